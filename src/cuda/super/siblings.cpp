#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/hopper_call.h"
#include "cuda/super/joined_products.h"
#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// Beside so much work a launch is nothing, and only a shared input is a reason to join.
constexpr int64_t kMostFlopsOfStrangers = int64_t{1} << 34;
/// A tile's epilogue takes about as long as so many steps of its depth.
constexpr int64_t kStepsForAnEpilogue = 4;

struct Sibling {
  MatrixProblem problem;
  HopperEpilogues epilogues;
  int64_t rows = 0;
  /// Its share of the chip.
  Target share;
  std::vector<HopperTactic> tactics = {};

  double work() const {
    const int64_t spans = (problem.columns + kColumnSpan - 1) / kColumnSpan;
    // Loading the input costs about as much as two spans of columns.
    return static_cast<double>(rows) *
           static_cast<double>((spans + 2) * (problem.depth_steps + kStepsForAnEpilogue));
  }
};

/// A tactic for each sibling.
struct SiblingTactics {
  std::vector<HopperTactic> tactics;
  /// Of the slowest.
  double cycles = 0;
};

bool are_independent(const GroupView& group) {
  for (int later = 1; later < group.count; ++later) {
    for (int earlier = 0; earlier < later; ++earlier) {
      const Step& step = group.member(earlier).step;
      for (const Store& store : step.stores) {
        if (reads(group.member(later).step, step.buffers[store.slot])) return false;
      }
    }
  }
  return true;
}

bool may_gain_side_by_side(const GroupRequest& request) {
  bool shares_input = true;
  int64_t flops = 0;
  for (int position = 0; position < request.group.count; ++position) {
    const Step& step = request.group.member(position).step;
    shares_input = shares_input && matrix_input_of(step) == matrix_input_of(request.group.member(0).step);
    flops += evaluate(step.info.flops, request.symbols);
  }
  return shares_input || flops <= kMostFlopsOfStrangers;
}

std::vector<Sibling> siblings_of(const GroupRequest& request, const std::vector<MatrixProblem>& problems) {
  std::vector<Sibling> siblings;
  double work = 0;
  for (const MatrixProblem& problem : problems) {
    const StepView view = request.group.member(static_cast<int>(siblings.size()));
    siblings.push_back({problem,
                        {matrix_epilogue(view, problem, false).value(), matrix_epilogue(view, problem, true)},
                        std::max<int64_t>(evaluate(problem.rows, request.symbols), 1),
                        request.target});
    work += siblings.back().work();
  }
  int left = request.target.multiprocessors;
  for (Sibling& sibling : siblings) {
    const auto later = static_cast<int>(&siblings.back() - &sibling);
    const auto fair = static_cast<int>(std::lround(left * sibling.work() / work));
    sibling.share.multiprocessors = std::max(std::min(fair, left - later), 1);
    left -= sibling.share.multiprocessors;
    work -= sibling.work();
    sibling.tactics = hopper_tactics(sibling.problem, sibling.epilogues, sibling.rows, sibling.share);
  }
  return siblings;
}

/// The sibling's best tactic, and its cycles, among those for blocks like the leader's.
std::optional<std::pair<HopperTactic, double>> best_beside(const HopperTactic& leader,
                                                           const Sibling& sibling) {
  std::optional<std::pair<HopperTactic, double>> best;
  for (HopperTactic tactic : sibling.tactics) {
    const MatrixEpilogue& epilogue = sibling.epilogues.of(tactic);
    if (tactic.threads() != leader.threads() ||
        tactic.splits * tactic.sharers != leader.splits * leader.sharers ||
        tactic.resident_by_registers(epilogue) < leader.resident ||
        tactic.shared_bytes(epilogue) > shared_bytes_for_each(leader.resident))
      continue;
    tactic.resident = leader.resident;
    const double cycles = estimated_cycles(tactic, sibling.problem, epilogue, sibling.rows, sibling.share);
    if (!best || cycles < best->second) best = {tactic, cycles};
  }
  return best;
}

/// One for each tactic of the largest sibling that the others can match, the most promising first.
std::vector<SiblingTactics> ranked_sibling_tactics(const std::vector<Sibling>& siblings) {
  const Sibling& largest = *std::ranges::max_element(siblings, {}, &Sibling::work);
  std::vector<SiblingTactics> ranked;
  for (const HopperTactic& leader : largest.tactics) {
    SiblingTactics all{
        {},
        estimated_cycles(leader, largest.problem, largest.epilogues.of(leader), largest.rows, largest.share)};
    for (const Sibling& sibling : siblings) {
      const auto best = &sibling == &largest ? std::pair(leader, 0.0) : best_beside(leader, sibling);
      if (!best) break;
      all.tactics.push_back(best->first);
      all.cycles = std::max(all.cycles, best->second);
    }
    if (all.tactics.size() == siblings.size()) ranked.push_back(std::move(all));
  }
  std::ranges::stable_sort(ranked, {}, &SiblingTactics::cycles);
  return ranked;
}

/// Gives the member the blocks after those that the launch has so far.
void add_sibling(Candidate& candidate, const GroupView& group, int position, const Sibling& sibling,
                 const HopperTactic& tactic) {
  const MatrixEpilogue& epilogue = sibling.epilogues.of(tactic);
  const runtime::Launch own = hopper_launch(tactic, sibling.problem, epilogue, sibling.share);
  const std::string name = fmt::format("member{}", position);
  HopperCall call(candidate, group.first_slot(position), name + "_");
  const std::string input = call.input(sibling.problem, tactic);
  const std::string outputs = call.outputs(epilogue, input);
  const std::string first_block = call.integer("first_block", candidate.launch.blocks);
  const std::string blocks = call.integer("blocks", own.blocks);
  const std::string problem = call.problem(group.member(position), sibling.problem, tactic);
  const std::string window = call.window(sibling.problem);
  KernelText& text = candidate.text;
  text.body += fmt::format(R"(  if (const sm90::SomeBlocks own{{{2}, {3}}}; own.has_this_block()) {{
    sm90::stamp_member(ticks, {1}, -1);
    const sm90::MatrixProblem problem{4};
    sm90::MatrixKernel<{0}::Tile, {0}::Epilogue, sm90::SomeBlocks>(shared, problem, own)
        .run({5}, {6}, {7}, {8});
    return sm90::stamp_member(ticks, {1}, 1);
  }}
)",
                           name, position, first_block, blocks, problem, input, window, outputs,
                           call.epilogue(epilogue));
  text.definitions += in_namespace(
      name, hopper_tile_struct(tactic, sibling.problem, epilogue, sibling.problem.window.filter[0] > 0) +
                "\n" + epilogue.source);
  const int resident = tactic.resident_by_registers(epilogue);
  text.resident = position == 0 ? resident : std::min(text.resident, resident);

  runtime::Launch& launch = candidate.launch;
  launch.when = launch.when && own.when;
  launch.blocks = launch.blocks + own.blocks;
  launch.cluster = own.cluster;
  launch.threads = own.threads;
  launch.shared_bytes = std::max(launch.shared_bytes, own.shared_bytes);
  launch.tactic += (position == 0 ? "" : " beside ") + own.tactic;
  candidate.members.push_back({Packing::MatrixTiles, own.tactic, true});
}

Candidate sibling_kernel(const GroupView& group, const std::vector<Sibling>& siblings,
                         const std::vector<HopperTactic>& tactics) {
  Candidate candidate;
  candidate.kernel_name =
      "ferrule_wgmma_siblings_" + hopper_kernel_suffix(tactics[0], siblings[0].problem.dtype);
  candidate.launch.when = boolean(true);
  candidate.launch.blocks = 0;
  candidate.launch.tensor_cores = true;
  candidate.text.header = "sm90_joined.cuh";
  candidate.text.body = "  extern __shared__ __align__(1024) char shared[];\n";
  for (int position = 0; position < group.count; ++position)
    add_sibling(candidate, group, position, siblings[position], tactics[position]);
  take_member_ticks(candidate);
  write_source(candidate);
  return candidate;
}

}  // namespace

std::vector<Candidate> sibling_candidates(const GroupRequest& request) {
  const std::vector<MatrixProblem> problems = joinable_problems(request);
  if (problems.size() < 2 || !are_independent(request.group) ||
      (!request.marked && !may_gain_side_by_side(request)))
    return {};
  const std::vector<Sibling> siblings = siblings_of(request, problems);
  std::vector<Candidate> candidates;
  for (const SiblingTactics& choice : ranked_sibling_tactics(siblings)) {
    if (candidates.size() == request.limit) break;
    candidates.push_back(sibling_kernel(request.group, siblings, choice.tactics));
  }
  return candidates;
}

}  // namespace ferrule::cuda
