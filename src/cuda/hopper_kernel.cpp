#include "cuda/hopper_kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/hopper_call.h"
#include "cuda/matrix_tiling.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

Candidate hopper_kernel(const StepView& view, const MatrixProblem& problem, const MatrixEpilogue& epilogue,
                        const HopperTactic& tactic, const Target& target) {
  Candidate candidate{.kernel_name = "ferrule_wgmma_" + hopper_kernel_suffix(tactic, problem.dtype),
                      .launch = hopper_launch(tactic, problem, epilogue, target),
                      .packing = Packing::MatrixTiles};
  HopperCall call(candidate);
  const std::string input = call.input(problem, tactic);
  const std::string outputs = call.outputs(epilogue, input);
  const std::string sizes = call.problem(view, problem, tactic);
  const std::string window = call.window(problem);
  KernelText& text = candidate.text;
  text.header = "sm90_matrix.cuh";
  text.definitions = hopper_tile_struct(tactic, problem, epilogue, view.step.as<ConvAnchor>() != nullptr) +
                     "\n" + epilogue.source;
  text.body = fmt::format(R"(  extern __shared__ __align__(1024) char shared[];
  const sm90::MatrixProblem problem{};
  sm90::MatrixKernel<Tile, Epilogue>(shared, problem).run({}, {}, {}, {});
)",
                          sizes, input, window, outputs, call.epilogue(epilogue));
  text.resident = tactic.resident_by_registers(epilogue);
  // A member is called for one tile at a time, in a block that keeps its registers and has no cluster.
  if (candidate.launch.cluster == 1 && !tactic.ping_pong && !tactic.trades_registers) {
    candidate.tiling =
        matrix_tiling(view.step, problem.result(), tactic.tiles(problem), tactic.rows(), tactic.columns);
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
