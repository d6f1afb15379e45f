#include <cmath>

#include "profile/import/labels.h"
#include "profile/import/ncu.h"
#include "profile/import/strings.h"
#include "support/text.h"

namespace ferrule::profile::importing {

bool is_duration_metric(std::string_view name) {
  return is_one_of(lowered(name), {"duration", "gpu__time_duration.sum", "gpu__time_duration.avg"});
}

void NcuLaunches::begin(std::string_view kernel, const Launch& launch, int64_t device,
                        std::string_view capability, int invocations) {
  end();
  builder_.set_tool("ncu");
  counters_ = {.kernel = std::string(kernel), .launch = launch};
  device_ = device;
  invocations_ = invocations;
  if (const auto version = parse_number(replaced(capability, ",", "."))) {
    builder_.device(device).architecture = within(std::round(*version * 10), 999);
  }
}

void NcuLaunches::add(std::string_view section, std::string_view name, std::string_view unit,
                      std::string_view value, int64_t line) {
  if (name == "device__attribute_display_name") builder_.device(device_).name = value.substr(0, 256);
  const std::optional<Quantity> quantity = parse_quantity(value);
  if (quantity) {
    mark_.observe(*quantity);
    builder_.charge(sizeof(Pending) + section.size() + name.size() + unit.size() + value.size());
    const Metric metric = {std::string(name), std::string(section),
                           std::string(unit.empty() ? quantity->unit : unit)};
    pending_.push_back({metric, std::string(value), line});
  } else if (is_duration_metric(name) && !is_missing(value)) {
    fail_at(line, "the duration {} is not a number", in_quotes(value));
  } else if (!name.empty() && !value.empty() && is_missing(value)) {
    builder_.add_notice("Some metrics are n/a: the chip lacks them, or ncu did not collect them.");
  }
}

void NcuLaunches::apply(const Metric& metric, std::optional<double>& duration) {
  const std::string name = lowered(metric.name);
  Launch& launch = counters_->launch;
  if (is_duration_metric(name)) {
    if (!duration) duration = metric.value;
  } else if (is_one_of(name, {"registers per thread", "launch__registers_per_thread"})) {
    launch.registers = within(metric.value);
  } else if (is_one_of(name,
                       {"static shared memory per block", "dynamic shared memory per block",
                        "launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic"})) {
    launch.shared_bytes += within(metric.value);
  } else if (is_one_of(name, {"grid size", "launch__grid_size"}) && launch.grid[0] == 0) {
    launch.grid = {within(metric.value, INT32_MAX), 1, 1};
  } else if (is_one_of(name, {"block size", "launch__block_size"}) && launch.block[0] == 0) {
    launch.block = {within(metric.value), 1, 1};
  } else if (is_one_of(name, {"# sms", "launch__sm_count", "device__attribute_multiprocessor_count"})) {
    builder_.device(device_).multiprocessors = within(metric.value);
  } else if (is_one_of(name, {"sm frequency", "sm__cycles_elapsed.avg.per_second"}) &&
             metric.unit == "cycle/s") {
    builder_.device(device_).clock_hz = std::max(metric.value, 0.0);
  }
}

void NcuLaunches::add_time(double duration) {
  const std::string& name = counters_->kernel;
  if (invocations_ <= 1) return builder_.add_launch_time(Kind::Kernel, name, duration, counters_->launch);
  builder_.add(Total{.name = name,
                     .is_name_cut = is_cut(name),
                     .count = invocations_,
                     .total_ns = duration * invocations_,
                     .launch = counters_->launch});
}

void NcuLaunches::end() {
  if (!counters_) return;
  std::optional<double> duration;
  for (Pending& pending : pending_) {
    Metric& metric = pending.metric;
    const Unit unit = parse_unit(metric.unit);
    // ncu prints no decimals or two.
    const Number value = mark_.resolve(*parse_quantity(pending.value), false, pending.value, pending.line);
    if (is_duration_metric(metric.name) && (unit.base != "ns" || value < 0)) {
      fail_at(pending.line, "the duration {} {} is not a time", in_quotes(pending.value),
              in_quotes(metric.unit));
    }
    metric.value = static_cast<double>(value * unit.scale);
    metric.unit = unit.base;
    apply(metric, duration);
    counters_->metrics.push_back(std::move(metric));
  }
  pending_.clear();
  if (duration) {
    add_time(*duration);
    builder_.add_notice(
        "By default ncu empties the caches and locks the clocks, so its times differ from a trace's.");
  } else if (!counters_->metrics.empty()) {
    builder_.add(Total{.name = counters_->kernel, .is_name_cut = is_cut(counters_->kernel)});
    builder_.add_notice("A launch has no time. Add gpu__time_duration.sum to the metrics of ncu.");
  }
  if (!counters_->metrics.empty()) builder_.add(std::move(*counters_));
  counters_.reset();
}

}  // namespace ferrule::profile::importing
