#include "cuda/ampere_kernel.h"

#include <fmt/core.h>

#include <limits>

#include "cuda/ampere_tactics.h"
#include "cuda/matrix_tiling.h"
#include "ir/factors.h"

namespace ferrule::cuda {
namespace {

/// The groups of a convolution share cache lines, so they run side by side.
bool interleaves_batches(const AmpereProblem& problem) { return problem.result.groups > 1; }

std::string ampere_tile(const AmpereTactic& tactic, const AmpereProblem& problem) {
  return fmt::format(R"(struct Tile {{
  using Element = {};
  static constexpr int kRows = {}, kColumns = {}, kWarpRows = {}, kWarpColumns = {};
  static constexpr int kTeams = {}, kTeamThreads = {}, kStages = {};
  static constexpr bool kLoadsEarly = {}, kHasBatches = {}, kInterleavesBatches = {};
}};
)",
                     stored_type(problem.dtype), tactic.rows, tactic.columns, tactic.warp_rows,
                     tactic.warp_columns, tactic.teams, tactic.team_threads(), tactic.stages,
                     tactic.loads_early, !problem.batches.is(1), interleaves_batches(problem));
}

/// Makes the fields of a struct parameters of the kernel, and gives the list that initialises it.
template <class Part>
std::string pass_fields(Candidate& candidate, std::vector<KernelInterface::Parameter>& parameters,
                        const std::string& prefix, const Part& part) {
  const size_t first = parameters.size();
  for (const auto& [type, name] : part.parameters) parameters.push_back({type, prefix + name});
  candidate.launch.arguments.insert(candidate.launch.arguments.end(), part.arguments.begin(),
                                    part.arguments.end());
  return names(std::span(parameters).subspan(first));
}

Candidate ampere_kernel(const StepView& view, const AmpereProblem& problem, const MatrixEpilogue& epilogue,
                        const AmpereTactic& tactic) {
  const Expr row_tiles = ceil_div(problem.rows, tactic.rows);
  const Expr column_tiles = ceil_div(problem.result.columns, tactic.columns);
  const Expr tiles = problem.batches * row_tiles * column_tiles;
  const bool is_packed = problem.packing != Packing::None;

  KernelInterface interface(view);
  interface.add("u32", "rows", runtime::Integer{problem.rows});
  interface.add("u32", "columns", runtime::Integer{problem.result.columns});
  interface.add("u32", "rounds", runtime::Integer{ceil_div(problem.depth_steps, tactic.teams)});
  add_divisor(interface, "column_tiles", column_tiles);
  add_divisor(interface, "next_tiles", interleaves_batches(problem) ? problem.batches : row_tiles);
  interface.add("u32", "tiles", runtime::Integer{tiles});
  const ChainArguments chain{
      interface.add("int", "reversed", runtime::Integer{0}),
      interface.add("const char*", "prefetch",
                    runtime::Address{is_packed ? view.packed_slot() : factors_of(view.step).input.slot})};
  interface.add("u32", "prefetch_bytes", runtime::Integer{0});

  Candidate candidate{.packing = problem.packing};
  if (is_packed) candidate.chain = chain;
  candidate.launch = {.when = problem.when && less_equal(tiles, std::numeric_limits<int32_t>::max()),
                      .blocks = tiles,
                      .threads = tactic.threads(),
                      .shared_bytes = tactic.shared_bytes(problem),
                      .arguments = interface.arguments(),
                      .tactic = tactic.name() + (problem.input.chunk_instructions > 0 ? " computing"
                                                 : problem.input.source.empty()       ? ""
                                                                                      : " gathering"),
                      .tensor_cores = true};
  std::vector<KernelInterface::Parameter> parameters = interface.parameters();
  const std::string input =
      problem.input.locals + pass_fields(candidate, parameters, "input_", problem.input);
  const std::string weights = pass_fields(candidate, parameters, "weights_", problem.weights);
  const std::string ending = pass_fields(candidate, parameters, "", epilogue);
  candidate.kernel_name =
      fmt::format("ferrule_mma_{}_{}x{}{}", name_of(problem.dtype), tactic.rows, tactic.columns,
                  tactic.teams > 1 ? fmt::format("_split{}", tactic.teams) : "");
  candidate.text = {
      .header = "sm80_matrix.cuh",
      .definitions = fmt::format("{}\n{}{}{}", ampere_tile(tactic, problem), problem.input.source,
                                 problem.weights.source, epilogue.source),
      .parameters = parameters,
      .body = fmt::format(
          "  sm80::MatrixKernel<Tile, {}, {}, Epilogue>::run(\n      {{{}}}, {{{}}}, {{{}}}, {{{}}});\n",
          problem.input.type, problem.weights.type, names(interface.parameters()), input, weights, ending),
      .resident = tactic.resident_by_registers};
  candidate.tiling = problem.batches.is(1)
                         ? matrix_tiling(view.step, problem.result, tiles, tactic.rows, tactic.columns)
                         : Tiling{tiles};
  write_source(candidate);
  return candidate;
}

}  // namespace

std::vector<Candidate> ampere_candidates(const StepView& view, const AmpereProblem& problem,
                                         const Target& target, std::span<const int64_t> symbols,
                                         size_t limit) {
  const MatrixEpilogue epilogue = matrix_epilogue(view, problem.result);
  std::vector<Candidate> candidates;
  for (const AmpereTactic& tactic : ampere_tactics(problem, epilogue, target, symbols)) {
    if (candidates.size() == limit) break;
    candidates.push_back(ampere_kernel(view, problem, epilogue, tactic));
  }
  return candidates;
}

}  // namespace ferrule::cuda
