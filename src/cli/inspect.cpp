#include <algorithm>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/subject.h"
#include "profile/render/summary_tables.h"
#include "schedule/bind.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

using TableRows = std::vector<std::vector<std::string>>;

void add_int8_rows(const compiler::Description& description, TableRows& rows) {
  int64_t in_int8 = 0;
  int64_t in_floats = 0;
  int64_t conversions = 0;
  int64_t converted_bytes = 0;
  int64_t all_bytes = 0;
  for (const compiler::StepDescription& step : description.steps) {
    for (const compiler::StepDescription& part :
         step.super_kernel ? std::span(step.super_kernel->members) : std::span(&step, 1)) {
      in_int8 += part.int8 ? 1 : 0;
      in_floats += part.why_not_int8.empty() ? 0 : 1;
    }
    conversions += step.converts ? 1 : 0;
    converted_bytes += step.converts ? step.bytes : 0;
    all_bytes += step.bytes;
  }
  if (in_int8 + in_floats == 0) return;
  rows.push_back({"In int8", fmt::format("{} of {}", in_int8, counted(in_int8 + in_floats, "product"))});
  rows.push_back({"Conversions", fmt::format("{} moving {}, of {} in all; the others are fused",
                                             counted(conversions, "step"), format_bytes(converted_bytes),
                                             format_bytes(all_bytes))});
}

void add_super_kernel_total(const compiler::Description& description, TableRows& rows) {
  int64_t count = 0;
  int64_t members = 0;
  int64_t hits = 0;
  for (const compiler::StepDescription& step : description.steps) {
    if (!step.super_kernel) continue;
    ++count;
    members += std::ssize(step.super_kernel->members);
    hits += step.super_kernel->is_cache_hit() ? 1 : 0;
  }
  if (count == 0) return;
  rows.push_back({"Super kernels", fmt::format("{}, with {}; cache hits {}, misses {}", count,
                                               counted(members, "member"), hits, count - hits)});
}

void print_overview(const compiler::Description& description) {
  const std::vector<std::string> names = names_of(description.symbols);
  TableRows rows = {{"Model", description.model_name},
                    {"Target", description.target + (description.emulated ? ", emulated" : "")},
                    {"Precision", description.precision +
                                      (description.placeholder_scales ? ", with PLACEHOLDER scales" : "")}};
  const auto add_tensors = [&](const std::string& label, const std::vector<TensorInfo>& tensors) {
    for (const TensorInfo& tensor : tensors) {
      rows.push_back({label, fmt::format("{} {} {}", in_quotes(tensor.name), name_of(tensor.dtype),
                                         to_string(tensor.shape, names))});
    }
  };
  add_tensors("Input", description.inputs);
  add_tensors("Output", description.outputs);
  for (const SymbolInfo& symbol : description.symbols) {
    const std::string most =
        symbol.bounds.max >= kLargestSize ? "any size" : std::to_string(symbol.bounds.max);
    rows.push_back({"Symbol", fmt::format("{} from {} to {}; the figures below are for {}",
                                          in_quotes(symbol.name), symbol.bounds.min, most, symbol.typical)});
  }
  rows.push_back({"Weights", format_bytes(description.weight_bytes)});
  rows.push_back(
      {"Arena", fmt::format("{}, for at most {} alive together", format_bytes(description.arena_bytes),
                            format_bytes(description.peak_live_bytes))});
  const auto on_tensor_cores =
      std::count_if(description.steps.begin(), description.steps.end(),
                    [](const auto& step) { return step.variants[step.typical_variant].tensor_cores; });
  rows.push_back(
      {"Steps", fmt::format("{}, of which {} use tensor cores", description.steps.size(), on_tensor_cores)});
  add_super_kernel_total(description, rows);
  add_int8_rows(description, rows);
  print_table("<<", rows);
}

void add_remark(const std::string& text, TableRows& rows) {
  rows.push_back({"", "", "", "", "", "", "  " + text});
}

std::string megaflops_text(const compiler::StepDescription& step) {
  return fmt::format("{:.1f}", static_cast<double>(step.flops) / 1e6);
}

std::string heading_of(const compiler::SuperKernelDescription& group) {
  std::string cache = group.is_from_disk ? "hit, from disk" : "miss";
  if (!group.shares_with.empty()) cache = "hit, shared with " + in_quotes(group.shares_with);
  return fmt::format("{}: {}, binary {}, cache {}",
                     group.scope.empty() ? "found by the tuner" : "scope " + in_quotes(group.scope),
                     group.form, group.binary, cache);
}

void add_member_rows(const compiler::SuperKernelDescription& group, TableRows& rows) {
  for (const std::string& note : group.notes) add_remark(note, rows);
  for (const compiler::StepDescription& member : group.members) {
    rows.push_back({"", "  " + member.kind, megaflops_text(member), "", "",
                    "  " + member.variants[member.typical_variant].tactic,
                    "  " + profile::joined(member.onnx_nodes)});
    if (!member.why_not_int8.empty()) add_remark("  not in int8: " + member.why_not_int8, rows);
  }
}

void print_steps(const compiler::Description& description) {
  TableRows rows = {{"Step", "Kind", "MFLOP", "Bytes", "Tensor cores", "Tactic", "ONNX nodes"}};
  for (size_t i = 0; i < description.steps.size(); ++i) {
    const compiler::StepDescription& step = description.steps[i];
    const compiler::VariantDescription& typical = step.variants[step.typical_variant];
    rows.push_back({std::to_string(i), step.kind, megaflops_text(step), format_bytes(step.bytes),
                    typical.tensor_cores ? "yes" : "no", typical.tactic,
                    step.super_kernel ? heading_of(*step.super_kernel) : profile::joined(step.onnx_nodes)});
    if (step.super_kernel) {
      add_member_rows(*step.super_kernel, rows);
    } else if (!step.why_not_int8.empty()) {
      add_remark("not in int8: " + step.why_not_int8, rows);
    }
    if (step.converts) add_remark("converts to or from int8", rows);
    for (const compiler::VariantDescription& variant : step.variants) {
      if (step.variants.size() > 1) {
        rows.push_back({"", "", "", "", variant.tensor_cores ? "yes" : "no", "  " + variant.tactic,
                        variant.when == "true" ? "  otherwise" : "  when " + variant.when});
      }
      if (!variant.fallback_reason.empty()) add_remark("falls back: " + variant.fallback_reason, rows);
    }
  }
  print_table("><>><<<", rows);
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  Subject subject(arguments);
  // Only an engine that is compiled when it runs needs inputs, and those may be large.
  const bool has_inputs =
      !arguments.inputs.empty() || (!subject.is_model() && !arguments.build.shapes.empty());
  const std::vector<Tensor> inputs = has_inputs ? subject.given_or_random_inputs() : std::vector<Tensor>();
  const compiler::Description description = compiler::describe(*subject.engine(), inputs);
  if (arguments.json != "-") {
    print_overview(description);
    print_line();
    print_steps(description);
  }
  if (!arguments.json.empty()) write_json(arguments.json, description);
}

}  // namespace ferrule::cli
