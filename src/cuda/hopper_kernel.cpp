#include "cuda/hopper_kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/hopper_tactics.h"
#include "cuda/matrix_tiling.h"
#include "cuda/weights.h"
#include "cuda/wgmma.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

std::string tile_struct(const HopperTactic& tactic, const MatrixProblem& problem,
                        const MatrixEpilogue& epilogue, bool takes_windows) {
  const DType dtype = problem.dtype;
  return fmt::format(R"(struct Tile {{
  using Sum = {};
  static constexpr int kGroups = {}, kBlocks = {}, kColumns = {}, kDepth = {}, kSplits = {}, kStagings = {};
  static constexpr int kSharers = {}, kParts = {};
  static constexpr bool kLoadsEarly = {}, kPingPong = {}, kTradesRegisters = {}, kTakesWindows = {};

{}}};
)",
                     is_float(dtype) ? "float" : "int", tactic.groups, tactic.blocks, tactic.columns,
                     kDepthBytes / size_of(dtype), tactic.splits, tactic.stagings, tactic.sharers,
                     problem.parts_per_step, tactic.loads_early(epilogue), tactic.ping_pong,
                     tactic.trades_registers, takes_windows,

                     wgmma_function("multiply", dtype, tactic.columns));
}

Candidate hopper_kernel(const StepView& view, const MatrixProblem& problem, const MatrixEpilogue& epilogue,
                        const HopperTactic& tactic, const Target& target) {
  KernelInterface interface(view);
  const auto add_map = [&](const char* name, const runtime::TensorMap& map) {
    interface.add("const __grid_constant__ sm90::TensorMap", name, map);
  };
  const auto add_integer = [&](const char* name, const Expr& value) {
    return interface.add("int", name, runtime::Integer{value});
  };
  runtime::TensorMap input = problem.input;
  input.box.push_back(tactic.rows());
  add_map("input", input);
  if (epilogue.result) add_map("result", *epilogue.result);
  if (epilogue.addend) add_map("addend", *epilogue.addend);

  const size_t problem_begin = interface.parameters().size();
  interface.add("const char*", "weights", runtime::Address{view.packed_slot()});
  add_integer("rows", problem.rows);
  add_integer("columns", problem.columns);
  add_integer("depth_steps", problem.depth_steps);
  add_integer("stages", tactic.stages);
  const ChainArguments chain{add_integer("reversed", 0),
                             interface.add("const char*", "prefetch", runtime::Address{view.packed_slot()})};
  add_integer("prefetch_bytes", 0);

  const size_t window_begin = interface.parameters().size();
  const ConvWindow& window = problem.window;
  add_integer("steps_per_tap", problem.steps_per_tap);
  add_integer("filter_width", window.filter[0]);
  add_integer("output_width", window.output[0]);
  add_integer("output_height", window.output[1]);
  add_integer("stride_x", window.stride[0]);
  add_integer("stride_y", window.stride[1]);
  add_integer("dilation_x", window.dilation[0]);
  add_integer("dilation_y", window.dilation[1]);
  add_integer("pad_x", window.pad[0]);
  add_integer("pad_y", window.pad[1]);

  Candidate candidate{.packing = Packing::MatrixTiles, .chain = chain};
  candidate.kernel_name = fmt::format(
      "ferrule_wgmma_{}_{}x{}{}{}", name_of(problem.dtype), tactic.rows(), tactic.columns,
      tactic.splits > 1 ? fmt::format("_split{}", tactic.splits) : "", tactic.stagings > 0 ? "_staged" : "");
  if (tactic.sharers > 1) candidate.kernel_name += "_multicast";
  if (tactic.ping_pong) candidate.kernel_name += "_pingpong";
  std::vector<KernelInterface::Parameter> parameters = interface.parameters();
  parameters.insert(parameters.end(), epilogue.parameters.begin(), epilogue.parameters.end());
  const std::span own = interface.parameters();
  candidate.text = {
      .header = "sm90_matrix.cuh",
      .definitions =
          fmt::format("{}\n{}", tile_struct(tactic, problem, epilogue, view.step.as<ConvAnchor>() != nullptr),
                      epilogue.source),
      .parameters = parameters,
      .body = fmt::format(R"(  extern __shared__ __align__(1024) char shared[];
  const sm90::MatrixProblem problem{{{}}};
  sm90::MatrixKernel<Tile, Epilogue>(shared, problem).run(input, {{{}}}, {}, {}, {{{}}});
)",
                          names(own.subspan(problem_begin, window_begin - problem_begin)),
                          names(own.subspan(window_begin)), epilogue.result ? "result" : "input",
                          epilogue.addend ? "addend" : "input", names(epilogue.parameters)),
      .resident = tactic.resident_by_registers(epilogue)};

  const Expr tiles =
      ceil_div(problem.rows, tactic.rows() * tactic.sharers) * ceil_div(problem.columns, tactic.columns);
  candidate.launch = {
      .when = problem.when,
      .blocks = tactic.splits > 1 ? tiles
                                  : minimum(tiles, target.multiprocessors * tactic.resident / tactic.sharers),
      .cluster = tactic.splits * tactic.sharers,
      .threads = tactic.threads(),
      .shared_bytes = tactic.shared_bytes(epilogue),
      .arguments = interface.arguments(),
      .tactic = tactic.name(),
      .tensor_cores = true};
  candidate.launch.arguments.insert(candidate.launch.arguments.end(), epilogue.arguments.begin(),
                                    epilogue.arguments.end());
  // A member is called for one tile at a time, in a block that keeps its registers and has no cluster.
  if (candidate.launch.cluster == 1 && !tactic.ping_pong && !tactic.trades_registers) {
    candidate.tiling = matrix_tiling(view.step, problem.result(), tiles, tactic.rows(), tactic.columns);
    candidate.tiling->asynchronous = true;
  }
  write_source(candidate);
  return candidate;
}

}  // namespace

std::vector<Candidate> hopper_candidates(const StepView& view, const MatrixProblem& problem,
                                         const Target& target, std::span<const int64_t> symbols,
                                         size_t limit) {
  const HopperEpilogues epilogues{matrix_epilogue(view, problem, false).value(),
                                  matrix_epilogue(view, problem, true)};
  std::vector<HopperTactic> tactics =
      hopper_tactics(problem, epilogues, std::max<int64_t>(evaluate(problem.rows, symbols), 1), target);
  tactics.resize(std::min(tactics.size(), limit));
  std::vector<Candidate> candidates;
  for (const HopperTactic& tactic : tactics) {
    candidates.push_back(hopper_kernel(view, problem, epilogues.of(tactic), tactic, target));
  }
  return candidates;
}

}  // namespace ferrule::cuda
