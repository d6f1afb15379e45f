#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "profile/analyze/wording.h"
#include "profile/render/summary_tables.h"
#include "profile/render/text.h"
#include "profile/render/text_parts.h"
#include "support/text.h"

namespace ferrule::profile {
namespace {

constexpr size_t kMostNodesInCell = 3;

/// Empty if either is unknown.
std::string quotient(double value, double divisor, int decimals) {
  return value > 0 && divisor > 0 ? fixed(value / divisor, decimals) : "";
}

/// Adds a column before the names, which come last because they are long.
void add_before_name(Table& table, Table::Column column, const std::function<std::string(size_t)>& cell) {
  table.columns.insert(table.columns.end() - 1, std::move(column));
  for (size_t i = 0; i < table.rows.size(); ++i) table.rows[i].insert(table.rows[i].end() - 1, cell(i));
}

Table with_short_names(Table table, bool are_layers, size_t most_rows) {
  for (size_t i = 0; i < std::min(table.rows.size(), most_rows); ++i) {
    table.rows[i].back() = name_cell(table.rows[i].back(), are_layers, most_rows);
  }
  return table;
}

void add_nodes(Table& table, const std::vector<Total>& kernels, const std::vector<Step>& steps) {
  std::unordered_map<std::string_view, const Step*> by_name;
  for (const Step& step : steps) by_name.try_emplace(step.name, &step);
  table.columns.push_back({"ONNX Nodes", false});
  for (size_t i = 0; i < kernels.size(); ++i) {
    const auto found = by_name.find(kernels[i].name);
    const bool says_more =
        found != by_name.end() && found->second->onnx_nodes != std::vector{kernels[i].name};
    table.rows[i].push_back(says_more ? listed(found->second->onnx_nodes, kMostNodesInCell) : "");
  }
}

/// All but the kernels.
/// A super kernel's members are ranges, each named "super kernel: member".
bool is_member_of(const Total& range, const Kernel& kernel) {
  return kernel.work == Work::SuperKernel && range.name.starts_with(kernel.name + ": ");
}

std::string members_text(const Report& report, size_t most_rows) {
  Table table = {
      .columns = {
          {"Time (%)"}, {"Avg (us)"}, {"Of Its Kernel (%)"}, {"Super Kernel", false}, {"Member", false}}};
  for (const Kernel& kernel : report.kernels) {
    if (kernel.work != Work::SuperKernel || kernel.step < 0) continue;
    for (const Total& range : report.summary.ranges) {
      if (!is_member_of(range, kernel)) continue;
      table.rows.push_back({quotient(range.total_ns, report.total_kernel_ns / 100, 1),
                            quotient(range.total_ns, 1e3 * static_cast<double>(range.count), 2),
                            quotient(range.total_ns, kernel.total_ns / 100, 1),
                            name_cell(kernel.name, true, most_rows),
                            name_cell(range.name.substr(kernel.name.size() + 2), true, most_rows)});
    }
  }
  return titled_table("** Members of super kernels:", std::move(table), most_rows);
}

Summary without_members(const Report& report) {
  Summary summary = report.summary;
  for (const Kernel& kernel : report.kernels) {
    if (kernel.work == Work::SuperKernel && kernel.step >= 0)
      std::erase_if(summary.ranges, [&](const Total& range) { return is_member_of(range, kernel); });
  }
  return summary;
}

std::string other_summaries_text(const Summary& summary, size_t most_rows) {
  std::string text;
  const auto add = [&](const char* title, Table table) {
    add_paragraph(text, titled_table(title, with_short_names(std::move(table), true, most_rows), most_rows));
  };
  std::vector<Total> timed = summary.memory;
  std::erase_if(timed,
                [](const Total& row) { return row.total_ns == 0 && row.total_bytes && !row.spread_ns.most; });
  add("** Memory operations by time (cuda_gpu_mem_time_sum):", time_table(timed, "Count", "Operation"));
  add("** Memory operations by size (cuda_gpu_mem_size_sum):", size_table(summary.memory));
  add("** API calls (cuda_api_sum):", time_table(summary.api, "Num Calls", "Name"));
  Table ranges = time_table(summary.ranges, "Instances", "Range");
  add_before_name(ranges, {"Style", false}, [&](size_t i) {
    return summary.ranges[i].kind == Kind::PushPopRange ? "PushPop" : "StartEnd";
  });
  add("** Ranges (nvtx_sum):", std::move(ranges));
  add("** Host operators, each with those inside it:",
      time_table(summary.host_operators, "Calls", "Operator"));
  return text;
}

/// Leaves the spread to `--all`, to make room for what the kernels do.
std::string kernels_text(const Profile& profile, const Report& report, size_t most_rows) {
  const bool are_layers = report.kernels_are_layers;
  Table table =
      with_short_names(time_table(report.summary.kernels, "Instances", "Name"), are_layers, most_rows);
  constexpr size_t kFirstOfSpread = 4;
  for (std::vector<std::string>& row : table.rows) {
    if (most_rows != SIZE_MAX) std::fill(row.begin() + kFirstOfSpread, row.end() - 1, "");
    if (report.total_kernel_ns <= 0) row[0] = row[1] = "";
  }
  add_before_name(table, {"Work", false},
                  [&](size_t i) { return std::string(word_for(report.kernels[i].work)); });
  add_before_name(table, {"Tensor Cores", false}, [&](size_t i) {
    const TensorCores use = report.kernels[i].tensor_cores;
    return std::string(are_layers && use == TensorCores::Unknown ? "" : word_for(use));
  });
  add_nodes(table, report.summary.kernels, profile.steps);
  return titled_table(are_layers ? "** Operators:" : "** Kernels:", std::move(table), most_rows);
}

std::string heading_text(const Profile& profile, const Report& report) {
  std::string text =
      printable(fmt::format("{}{}{}", report.tool.empty() ? "Profile" : "Profile by " + report.tool,
                            report.subject.empty() ? "" : " of " + shortened(report.subject, 200),
                            report.device.empty() ? "" : " on " + report.device)) +
      "\n";
  const std::vector<Total>& kernels = report.summary.kernels;
  if (report.total_kernel_ns <= 0) {
    return text + (profile.hotspots.empty() ? "It holds no kernel times.\n" : "");
  }
  text += format_time(report.total_kernel_ns);
  if (times_only_inferences(report)) {
    text += " in whole inferences";
  } else {
    int64_t launches = 0;
    for (const Total& kernel : kernels) launches += kernel.count;
    text += " in " + counted(std::ssize(kernels), report.kernels_are_layers ? "operator" : "kernel");
    if (launches > 0 && !report.kernels_are_layers) text += " and " + format_launches(launches);
  }
  if (report.iterations) {
    text += fmt::format("; {}", format_iterations(*report.iterations));
    if (report.iterations->count > 1) {
      const double ns = report.overlapped_ns.value_or(report.total_kernel_ns) / report.iterations->count;
      text += fmt::format(", {} each{}", format_time(ns), report.overlapped_ns ? " without the overlap" : "");
    }
  }
  return text + ".\n";
}

std::string bounds_text(const Report& report, size_t most_rows) {
  Table table = {.columns = {{"Bound", false}, {"Of Roof (%)"}, {"GFLOP/s"}, {"DRAM GB/s"}, {"Name", false}}};
  for (const RooflinePoint& point : report.roofline) {
    if (!point.is_measured || !point.bound) continue;
    table.rows.push_back(
        {std::string(word_for(*point.bound)), fixed(*point.roof_share * 100, 1),
         quotient(point.flops, point.time_ns, 1), quotient(point.bytes, point.time_ns, 1),
         name_cell(report.kernels[point.kernel].name, report.kernels_are_layers, most_rows)});
  }
  return titled_table("** Roofline, by counters:", std::move(table), most_rows);
}

std::string inferences_text(const Report& report) {
  if (report.iteration_ns.size() < 2) return "";
  std::vector<double> times = report.iteration_ns;
  std::sort(times.begin(), times.end());
  const auto at = [&](double rank) { return format_time(percentile(times, rank)); };
  return titled_table("** One inference:",
                      {.columns = {{"Min"}, {"Median"}, {"90%"}, {"99%"}, {"Max"}},
                       .rows = {{at(0), at(0.5), at(0.9), at(0.99), at(1)}}},
                      1);
}

}  // namespace

std::string summary_text(const Summary& summary, const std::vector<Step>& steps) {
  Table kernels = time_table(summary.kernels, "Instances", "Name");
  add_nodes(kernels, summary.kernels, steps);
  std::string text = titled_table("** Kernels (cuda_gpu_kern_sum):", std::move(kernels), SIZE_MAX);
  add_paragraph(text, other_summaries_text(summary, SIZE_MAX));
  return text;
}

std::string findings_text(const Report& report) {
  if (report.findings.empty()) return "No findings.\n";
  std::string text = "Findings, by the time at stake:\n";
  int number = 0;
  for (const Finding& finding : report.findings) text += finding_text(++number, "", finding, true);
  return text;
}

std::string steps_text(const Profile& profile, const Report& report, size_t most_rows) {
  std::unordered_map<int, const RooflinePoint*> points;
  for (const RooflinePoint& point : report.roofline) points[point.kernel] = &point;
  Table table = {.columns = {{"Time (%)"},
                             {"Avg (us)"},
                             {"MFLOP"},
                             {"MB"},
                             {"TFLOP/s"},
                             {"GB/s"},
                             {"Bound", false},
                             {"Of Roof (%)"},
                             {"Kind", false},
                             {"Tensor Cores", false},
                             {"Step", false},
                             {"ONNX Nodes", false}}};
  for (int i = 0; i < std::ssize(report.kernels); ++i) {
    const Kernel& kernel = report.kernels[i];
    if (kernel.step < 0) continue;
    const Step& step = profile.steps[kernel.step];
    const double ns = kernel.count > 0 ? kernel.total_ns / kernel.count : 0;

    static const RooflinePoint nowhere;
    const RooflinePoint& point = points.contains(i) ? *points[i] : nowhere;
    table.rows.push_back(
        {quotient(kernel.share, 0.01, 1), quotient(ns, 1e3, 2), quotient(step.flops, 1e6, 2),
         quotient(step.bytes, 1e6, 3), quotient(step.flops, ns * 1e3, 3), quotient(step.bytes, ns, 1),
         std::string(point.bound ? word_for(*point.bound) : ""),
         point.roof_share ? fixed(*point.roof_share * 100, 1) : "", step.kind,
         std::string(kernel.tensor_cores == TensorCores::Unknown ? "" : word_for(kernel.tensor_cores)),
         name_cell(step.name, true, most_rows), listed(step.onnx_nodes, kMostNodesInCell)});
  }
  std::string text = titled_table("** Steps:", std::move(table), most_rows);
  add_paragraph(text, members_text(report, most_rows));
  return text;
}

std::string report_text(const Profile& profile, const Report& report, size_t most_rows) {
  constexpr size_t kFewLaunches = 3;
  std::string text = heading_text(profile, report) + notices_text(report.notices);
  if (profile.hotspots.empty() || !report.findings.empty()) add_paragraph(text, findings_text(report));
  add_paragraph(text, inferences_text(report));
  // Steps that have only a name and a kind add nothing to the kernels' table.
  const bool has_step_figures = std::any_of(profile.steps.begin(), profile.steps.end(),
                                            [](const Step& step) { return step.bytes > 0; });
  const auto is_step = [](const Kernel& kernel) { return kernel.step >= 0; };
  if (!has_step_figures || most_rows == SIZE_MAX ||
      !std::all_of(report.kernels.begin(), report.kernels.end(), is_step)) {
    add_paragraph(text, kernels_text(profile, report, most_rows));
  }
  if (report.summary.kernels.empty() ? profile.hotspots.empty() : has_step_figures)
    add_paragraph(text, steps_text(profile, report, most_rows));
  add_paragraph(text, bounds_text(report, most_rows));
  add_paragraph(text, other_summaries_text(without_members(report), most_rows));
  add_paragraph(text, counters_text(profile, most_rows == SIZE_MAX ? most_rows : kFewLaunches));
  add_paragraph(text, annotation_text(profile));
  return text;
}

}  // namespace ferrule::profile
