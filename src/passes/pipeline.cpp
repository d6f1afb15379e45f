#include "passes/pipeline.h"

#include "ir/traffic.h"
#include "passes/emit_steps.h"
#include "passes/fuse.h"
#include "passes/gather_scopes.h"
#include "passes/merge_steps.h"
#include "passes/pair_products.h"
#include "passes/passes.h"
#include "passes/plan_memory.h"
#include "passes/split_segments.h"
#include "schedule/bind.h"
#include "support/error.h"

namespace ferrule::passes {

Program lower(Model model, const Options& options, const Reporter& reporter) {
  verify(model);
  if (options.optimize) use_integer_products(model.graph);
  SplitModel split = split_segments(model);
  model.graph = {};

  int stage = 0;
  const auto run_pass = [&](std::string_view name, const std::function<void(Graph&)>& pass) {
    std::string text;
    for (Graph& graph : split.segments) {
      reporter.stop_if_asked();
      pass(graph);
      remove_dead_code(graph);
      if (reporter.dump) text += to_string(Model{graph, {}, model.symbols, model.origins}) + "\n";
    }
    if (reporter.dump) reporter.dump(fmt::format("pass_{}_{}.txt", ++stage, name), text);
  };
  run_pass("fold_constants", [](Graph& /*folded while splitting*/) {});
  if (options.optimize) run_pass("use_picked_integer_products", use_picked_integer_products);
  // Scales fold before weights are rounded, and packing needs to know the rounded type.
  if (options.optimize) run_pass("fold_channel_scales", fold_channel_scales);
  if (options.scales) {
    run_pass("quantize", [&](Graph& graph) { quantize(graph, options); });
    run_pass("use_integer_products", use_integer_products);
  }
  if (options.optimize) run_pass("fold_requantisation", fold_requantisation);
  if (options.optimize) run_pass("hoist_operand_scales", hoist_operand_scales);
  if (options.optimize) run_pass("split_grouped_heads", split_grouped_heads);
  if (options.optimize && options.for_gpu) run_pass("merge_sibling_products", merge_sibling_products);
  run_pass("choose_precision", [&](Graph& graph) { choose_precision(graph, options); });
  if (options.optimize && options.tensor_cores)
    run_pass("pack_narrow_convolutions", pack_narrow_convolutions);
  run_pass("choose_layouts", choose_layouts);
  std::map<const Graph*, Concatenations> concatenations;
  if (options.optimize) {
    run_pass("inline_movement", [&](Graph& graph) {
      concatenations[&graph] = Concatenations(graph);
      inline_movement(graph, concatenations[&graph]);
    });
  }
  const std::vector<int64_t> typical = typical_values(model.symbols);
  if (options.for_gpu)
    run_pass("split_long_reductions", [&](Graph& graph) { split_long_reductions(graph, typical); });

  Program program{std::move(split.schedule), {}, {}};
  ConstantPool constants;
  for (const Graph& graph : split.segments) {
    reporter.stop_if_asked();
    program.segments.push_back(
        emit_steps(graph, fuse(graph, concatenations[&graph], typical, options), model.origins, constants));
    if (options.optimize && options.for_gpu) {
      merge_row_steps(program.segments.back(), typical, options.scopes);
      if (options.tensor_cores) merge_attention_steps(program.segments.back(), options.scopes);
      merge_sibling_maps(program.segments.back(), options.scopes);
      if (options.fold_norms) fold_norms(program.segments.back(), constants, typical, options.scopes);
      if (options.pair_products) pair_products(program.segments.back());
      if (options.tensor_cores) delay_query_products(program.segments.back());
    }
  }
  gather_scopes(program.segments, options.scopes, reporter);
  for (Segment& segment : program.segments) {
    plan_memory(segment, typical);
    for (Step& step : segment.steps) step.info.bytes = bytes_moved(segment, {&step, 1});
  }
  program.constants = constants.take();
  if (reporter.dump) reporter.dump("steps.txt", to_string(program));
  return program;
}

}  // namespace ferrule::passes
