#include "profile/collect/counters.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "driver/remedies.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::profile {
namespace {

class CounterGatherer {
 public:
  explicit CounterGatherer(const CounterRequest& request) : request_(request) {
    assembler_.on_measurement = [this](const inject::Measurement& measurement, Event event) {
      add(measurement, event);
    };
  }

  CounterResult read(const Session& session) {
    assembler_.read(session);
    Collected& collected = assembler_.result;
    collected.profile.tool = "ferrule counters";
    if (raw_.empty() && collected.failures.empty())
      collected.failures.push_back(why_nothing(session.command()[0]));
    if (!raw_.empty() && std::ssize(raw_) < request_.launch_count) {
      assembler_.add_notice(
          fmt::format("{} of the {} launches asked for were measured", raw_.size(), request_.launch_count));
    }
    if (assembler_.has_passed_over_graph)
      assembler_.add_notice(
          "kernels inside CUDA graphs were passed over, since counters need a launch of their own");
    collected.failures.insert(collected.failures.end(), missing_.begin(), missing_.end());
    return {std::move(collected), std::move(raw_)};
  }

 private:
  void add(const inject::Measurement& measurement, Event event) {
    Profile& profile = assembler_.result.profile;
    const inject::Label& label = assembler_.label(measurement.label);
    const auto [entry, is_new_chip] =
        catalogs_.try_emplace(measurement.chip, driver::cupti(), measurement.chip);
    std::map<std::string, double> values;
    for (size_t i = 0; i < measurement.metrics.size(); ++i)
      values[measurement.metrics[i]] = measurement.values.at(i);
    if (is_new_chip) report_missing(entry->second, measurement.chip, values);

    Counters& counters = profile.counters.emplace_back(Counters{profile.names[event.name], label.launch});
    for (const WantedMetric& wanted : request_.metrics) {
      for (const std::string& name : wanted.names) {
        const auto value = values.extract(name);
        if (!value) continue;
        if (!std::isfinite(value.mapped())) {
          assembler_.add_notice(
              fmt::format("the GPU gave no value for {}; try it alone with --metrics", name));
          continue;
        }
        counters.metrics.push_back({name, wanted.group, unit_of(entry->second, name), value.mapped()});
        if (name == kDurationMetric) event.duration_ns = std::llround(value.mapped());
      }
    }
    profile.events.push_back(event);
    raw_.push_back({label.name, measurement.chip, measurement.image});
  }

  void report_missing(const driver::MetricCatalog& catalog, const std::string& chip,
                      const std::map<std::string, double>& values) {
    for (const WantedMetric& wanted : request_.metrics) {
      if (std::ranges::any_of(wanted.names, [&](const std::string& name) { return values.contains(name); }))
        continue;
      const std::string text = missing_metric_text(catalog, chip, wanted.names[0]);
      assembler_.add_notice(text);
      if (wanted.group == kRequestedGroup) missing_.push_back(text);
    }
  }

  std::string why_nothing(const std::string& program) const {
    std::vector<std::string> names;
    for (const NameId name : assembler_.kernels) names.push_back(assembler_.result.profile.names[name]);
    if (names.empty() && assembler_.has_launched) return "no kernel was launched outside a CUDA graph";
    if (names.empty()) return driver::remedy::no_kernel_launched(program);
    return fmt::format(
        "no launch{}{} was made; the kernels were {}",
        request_.kernel_pattern.empty() ? "" : " of a kernel like " + in_quotes(request_.kernel_pattern),
        request_.launch_skip == 0 ? "" : fmt::format(" after the first {}", request_.launch_skip),
        quoted_list(names));
  }

  const CounterRequest& request_;
  Assembler assembler_;
  std::map<std::string, driver::MetricCatalog> catalogs_;
  std::vector<CounterResult::RawData> raw_;
  /// About the metrics that were asked for by name.
  std::vector<std::string> missing_;
};

}  // namespace

CounterResult collect_counters(const std::vector<std::string>& command, const CounterRequest& request) {
  std::set<std::string> names;
  for (const WantedMetric& wanted : request.metrics) names.insert(wanted.names.begin(), wanted.names.end());
  const Session session(command, {.mode = inject::Mode::Counters,
                                  .kernel_pattern = request.kernel_pattern,
                                  .launch_skip = request.launch_skip,
                                  .launch_count = request.launch_count,
                                  .flushes_caches = request.flushes_caches,
                                  .metrics = {names.begin(), names.end()}});
  return CounterGatherer(request).read(session);
}

}  // namespace ferrule::profile
