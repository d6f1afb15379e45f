#include "profile/analyze/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "profile/analyze/iterations.h"
#include "profile/analyze/roofline.h"
#include "profile/analyze/rules.h"
#include "profile/analyze/wording.h"
#include "profile/analyze/work.h"

namespace ferrule::profile {
namespace {

bool lacks_tensor_cores(const Device& device) {
  return (device.architecture > 0 && device.architecture < 70) || device.flops_per_s > 0 ||
         device.name.find("GTX") != std::string::npos;
}

Work work_of(const Kernel& kernel, const Step* step, bool is_layer) {
  if (kernel.kind == Kind::Communication) return Work::Communication;
  Work work = step != nullptr ? work_of_layer(step->kind) : Work::Other;
  if (work == Work::Other && is_layer) work = work_of_layer(kernel.category);
  // A compiler's step is named after one of its nodes, which need not be the one that counts.
  const bool is_counted = step != nullptr && step->bytes > 0;
  if (work == Work::Other && !is_counted)
    work = is_layer ? work_of_layer(kernel.name) : work_of_kernel(kernel.name);
  return work;
}

void judge_tensor_cores(Kernel& kernel, const Step* step, const Readings* readings, const Profile& profile) {
  const auto set_measured = [&kernel](bool is_used) {
    kernel.tensor_cores = is_used ? TensorCores::Used : TensorCores::NotUsed;
    kernel.is_tensor_use_measured = true;
  };
  if (readings != nullptr && readings->uses_tensor_cores == true) {
    if (kernel.work == Work::Other) kernel.work = Work::Matrix;
    return set_measured(true);
  }
  if (kernel.work == Work::SuperKernel && step != nullptr && step->tensor_cores == true)
    return set_measured(true);
  if (kernel.work != Work::Matrix && kernel.work != Work::Attention) return;
  if (!profile.devices.empty() &&
      std::all_of(profile.devices.begin(), profile.devices.end(), lacks_tensor_cores)) {
    return;
  }
  // With fewer FLOPs for each byte, as in a depthwise convolution, memory bounds even scalar code.
  constexpr double kLeastIntensity = 10;
  if (step != nullptr && step->tensor_cores != true && step->flops > 0 &&
      step->flops < kLeastIntensity * step->bytes) {
    return;
  }
  if (step != nullptr && step->tensor_cores) {
    set_measured(*step->tensor_cores);
  } else if (!profile.kernels_are_layers) {
    kernel.tensor_cores = tensor_cores_of_kernel(kernel.name, kernel.is_name_cut);
  } else {
    // A tactic is at best a part of a kernel's name, so only what it does say counts.
    kernel.tensor_cores = tensor_cores_of_kernel(step != nullptr ? step->tactic : "", true);
  }
  if (readings == nullptr || readings->uses_tensor_cores != false) return;
  // A tiny kernel barely stirs the pipe either.
  if (kernel.tensor_cores != TensorCores::Used || readings->tensor_share == 0.0) set_measured(false);
}

/// Fills `report.kernels`, and returns the readings of those with counters.
std::map<int, Readings> describe_kernels(const Profile& profile, Report& report) {
  std::unordered_map<std::string_view, int> rows;
  for (const Total& total : report.summary.kernels) {
    rows.try_emplace(total.name, report.kernels.size());
    report.kernels.push_back({total});
  }
  const auto row_of = [&](const std::string& name) {
    const auto [found, is_new] = rows.try_emplace(name, report.kernels.size());
    if (is_new) report.kernels.push_back({{.name = name}});
    return found->second;
  };

  std::map<int, std::vector<const Counters*>> launches;
  for (const Counters& counters : profile.counters) launches[row_of(counters.kernel)].push_back(&counters);
  std::map<int, Readings> readings;
  for (const auto& [row, counters] : launches) readings[row] = read_counters(counters);
  for (int i = 0; i < std::ssize(profile.steps); ++i) {
    Kernel& kernel = report.kernels[row_of(profile.steps[i].name)];
    if (kernel.step >= 0) continue;
    kernel.step = i;
    kernel.onnx_nodes = profile.steps[i].onnx_nodes;
  }

  for (int i = 0; i < std::ssize(report.kernels); ++i) {
    Kernel& kernel = report.kernels[i];
    const Step* step = kernel.step >= 0 ? &profile.steps[kernel.step] : nullptr;
    const auto found = readings.find(i);
    kernel.share = report.total_kernel_ns > 0 ? kernel.total_ns / report.total_kernel_ns : 0;
    kernel.work = work_of(kernel, step, profile.kernels_are_layers);
    judge_tensor_cores(kernel, step, found != readings.end() ? &found->second : nullptr, profile);
  }
  return readings;
}

void place_on_roofline(const Profile& profile, const std::map<int, Readings>& readings, Report& report) {
  const Device device = profile.devices.empty() ? Device() : profile.devices.front();
  for (int i = 0; i < std::ssize(report.kernels); ++i) {
    const Kernel& kernel = report.kernels[i];
    std::optional<RooflinePoint> point;
    if (const auto found = readings.find(i); found != readings.end()) {
      point = point_of_counters(found->second, device);
      if (!found->second.pipes.empty() || !found->second.memory.empty()) {
        report.utilization.push_back({i, found->second.pipes, found->second.memory});
      }
    }
    // The time of a kernel that overlaps others is not its own.
    if (!point && kernel.step >= 0 && !report.overlapped_ns)
      point = point_of_step(profile.steps[kernel.step], kernel, device);
    if (!point) continue;
    point->kernel = i;
    report.roofline.push_back(*point);
  }
}

/// Counts on several devices may repeat for each device, or be shared among them.
bool uses_one_device(const Profile& profile, const DeviceOrder& order) {
  const auto device_of = [&](uint32_t index) { return profile.tracks[profile.events[index].track].device; };
  return std::all_of(order.begin(), order.end(),
                     [&](uint32_t index) { return device_of(index) == device_of(order.front()); });
}

void count_iterations(const Profile& profile, const DeviceOrder& order, std::optional<int64_t> given,
                      Report& report) {
  const bool has_one_device = uses_one_device(profile, order);
  if (given) {
    report.iterations = {*given, Iterations::Source::Given};
  } else if (profile.iterations > 0) {
    report.iterations = {*profile.iterations};
  } else if (!profile.iteration_ns.empty()) {
    report.iterations = {std::ssize(profile.iteration_ns)};
  } else if (const std::optional<int64_t> count = iterations_in_counts(report.summary.kernels);
             count && has_one_device) {
    report.iterations = {*count, Iterations::Source::LaunchCounts};
  }
  report.iteration_ns = profile.iteration_ns;
  if (report.iteration_ns.empty() && report.iterations && has_one_device) {
    report.iteration_ns = time_of_each_iteration(profile, order, report.iterations->count);
  }
}

void measure_overlap(const Profile& profile, const DeviceOrder& order, Report& report) {
  constexpr double kLeastOverlap = 0.1;
  const std::vector<double> times = own_times(profile, order, [](const Event& event) {
    return event.kind == Kind::Kernel || event.kind == Kind::Communication;
  });
  const double busy_ns = std::accumulate(times.begin(), times.end(), 0.0);
  report.has_timeline = busy_ns > 0;
  std::unordered_map<std::string_view, double> by_name;
  for (NameId id = 0; id < times.size(); ++id) {
    if (times[id] > 0) by_name[profile.names[id]] = times[id];
  }
  for (Kernel& kernel : report.kernels)
    kernel.own_ns = busy_ns > 0 ? std::exchange(by_name[kernel.name], 0) : kernel.total_ns;
  if (busy_ns > 0 && busy_ns < (1 - kLeastOverlap) * report.total_kernel_ns) report.overlapped_ns = busy_ns;
}

void add_notices(const Profile& profile, Report& report) {
  if (!profile.cut_short.empty()) report.notices.push_back("The profile is cut short: " + profile.cut_short);
  if (profile.dropped_events > 0) {
    report.notices.push_back(fmt::format("{} events were dropped, so counts and totals are too low.",
                                         format_count(profile.dropped_events)));
  }
  report.notices.insert(report.notices.end(), profile.notices.begin(), profile.notices.end());
  if (report.overlapped_ns) {
    report.notices.push_back(fmt::format("Kernels overlap: their times add up to {}, but they run within {}.",
                                         format_time(report.total_kernel_ns),
                                         format_time(*report.overlapped_ns)));
  }
  if (const double unknown = share_hidden_by_cut_names(report); unknown >= kLeastShare) {
    report.notices.push_back(
        fmt::format("Tensor-core use is unknown for {} of the kernel time: the tool cut those names short. "
                    "Its CSV keeps them whole.",
                    format_share(unknown)));
  }
}

std::string devices_of(const Profile& profile) {
  std::set<std::string> names;
  for (const Device& device : profile.devices) {
    if (!device.name.empty()) names.insert(device.name);
  }
  return listed({names.begin(), names.end()}, 4);
}

}  // namespace

std::string_view word_for(Work work) {
  constexpr std::array kWords = {"matrix",    "matrix-vector", "attention",    "layout", "element-wise",
                                 "reduction", "communication", "super kernel", "other"};
  return kWords.at(static_cast<size_t>(work));
}

std::string_view word_for(TensorCores use) {
  return std::array{"", "yes", "no", "no sign", "unknown"}.at(static_cast<size_t>(use));
}

std::string_view word_for(Bound bound) {
  return std::array{"memory", "compute", "latency"}.at(static_cast<size_t>(bound));
}

std::string format_iterations(const Iterations& iterations) {
  constexpr std::array kSources = {"", " by its launch counts", " as given"};
  return fmt::format("{} iteration{}{}", format_count(iterations.count), iterations.count == 1 ? "" : "s",
                     kSources.at(static_cast<size_t>(iterations.source)));
}

bool times_only_inferences(const Report& report) {
  // An importer that has only the statistics of inferences gives them as one row.
  const std::vector<Total>& rows = report.summary.kernels;
  return rows.empty() || (rows.size() == 1 && rows.front().name == "(whole inference)");
}

double share_hidden_by_cut_names(const Report& report) {
  double share = 0;
  for (const Kernel& kernel : report.kernels) {
    if (kernel.is_name_cut && kernel.tensor_cores == TensorCores::Unknown) share += kernel.share;
  }
  return share;
}

Report make_report(const Profile& profile, std::optional<int64_t> iterations) {
  Report report = {.tool = profile.tool,
                   .subject = profile.subject,
                   .device = devices_of(profile),
                   .kernels_are_layers = profile.kernels_are_layers,
                   .is_incomplete = !profile.cut_short.empty() || profile.dropped_events > 0,
                   .summary = summarize(profile)};
  report.total_kernel_ns = report.summary.kernels.empty() ? std::accumulate(profile.iteration_ns.begin(),
                                                                            profile.iteration_ns.end(), 0.0)
                                                          : total_ns(report.summary.kernels);
  const std::map<int, Readings> readings = describe_kernels(profile, report);
  const DeviceOrder order = order_device_work(profile);
  count_iterations(profile, order, iterations, report);
  measure_overlap(profile, order, report);
  place_on_roofline(profile, readings, report);
  add_notices(profile, report);

  const Facts facts = {profile, report, order, readings};
  std::vector<Finding> findings;
  find_in_work(facts, findings);
  find_in_timing(facts, findings);
  find_in_hardware(facts, findings);
  for (Finding& finding : findings) finding.share = facts.share_of(finding.at_stake_ns);
  std::stable_sort(findings.begin(), findings.end(),
                   [](const Finding& x, const Finding& y) { return x.at_stake_ns > y.at_stake_ns; });
  report.findings = std::move(findings);
  return report;
}

}  // namespace ferrule::profile
