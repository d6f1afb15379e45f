#include "cuda/super/chain_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/chips.h"
#include "cuda/super/chain_memory.h"
#include "cuda/super/slices.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kMostChainTeams = 8;
/// A block reads another's tensor slowly, and each has its own copy of a constant.
constexpr int kLargestClusterTensor = 16 << 10;

/// Of shared memory, what the teams leave for tensors and constants.
constexpr int kLeastRoomForTensors = 24 << 10;

struct ChainTactic {
  int blocks = 1;
  int threads = 512;
  /// Each has so many blocks to itself.
  int slices = 1;
  bool keeps_on_chip = true;
  /// As in MemberRequest, for the members that have much of the work.
  size_t choice = 0;
  double microseconds = 0;
};

/// A multiprocessor streams about 100 KB a microsecond, and generic code does about 100,000 operations.
double member_microseconds(const Step& step, std::span<const int64_t> symbols) {
  return static_cast<double>(evaluate(maximum(step.footprint, step.info.flops), symbols)) / 1e5;
}

double work_microseconds(const GroupRequest& request) {
  double total = 0;
  for (int position = 0; position < request.group.count; ++position)
    total += member_microseconds(request.group.member(position).step, request.symbols);
  return total;
}

std::vector<ChainTactic> chain_tactics(const GroupRequest& request) {
  const int asked = request.marked ? request.marked->blocks : 0;
  const int largest = most_chain_blocks(request.target);
  std::vector<ChainTactic> tactics;
  for (const int blocks : asked > 0 ? std::vector{std::min(asked, largest)} : std::vector{1, 4, 8}) {
    if (blocks > largest) continue;
    const int slices =
        independent_slices(request.group, std::max(request.target.multiprocessors / blocks, 1));
    for (size_t choice = 0; choice < 4; ++choice)
      tactics.push_back({blocks, 512, slices, blocks == 1, choice});
    tactics.push_back({blocks, 1024, slices, blocks == 1});
    tactics.push_back(blocks == 1 ? ChainTactic{1, 1024, slices, true, 1} : ChainTactic{blocks, 512, slices});
  }
  const double work = work_microseconds(request);
  for (ChainTactic& tactic : tactics) {
    const double barriers = (tactic.blocks == 1 ? 0.35 : 0.6) * request.group.count;
    tactic.microseconds = (barriers + 2 * work / tactic.blocks / tactic.slices) *
                          (1 + 0.1 * static_cast<double>(tactic.choice));
  }
  std::ranges::stable_sort(tactics, {}, &ChainTactic::microseconds);
  return tactics;
}

class ChainWriter {
 public:
  ChainWriter(const GroupRequest& request, const ChainTactic& tactic)
      : request_(request),
        group_(request.group),
        tactic_(tactic),
        writer_(group_, "chain.cuh", tactic.slices > 1),
        most_bytes_(chip_of(request.target.architecture).shared_bytes_per_block() - kMemberStaticBytes),
        threads_(tactic.threads) {
    Target small = request.target;
    small.multiprocessors = tactic.blocks;
    std::vector<int64_t> symbols(request.symbols.begin(), request.symbols.end());
    const Expr slice = symbol(static_cast<int>(symbols.size()), {0, tactic.slices - 1});
    symbols.push_back(0);
    const double work = work_microseconds(request);
    for (int position = 0; position < group_.count; ++position) {
      const Step& whole = group_.member(position).step;
      const Step step = tactic.slices > 1 ? slice_of(whole, tactic.slices, slice) : whole;
      const size_t choice = member_microseconds(whole, symbols) > work / 5 ? tactic.choice : 0;
      kernels_.push_back(member_kernel(
          {group_.program, group_.segment, step},
          {small, symbols, int64_t{tactic.blocks} * tactic.threads, choice, tactic.slices > 1}));
      if (tactic.slices > 1)
        point_rows_at_slice(kernels_.back(), {group_.program, group_.segment, step}, slice);
      threads_ = std::min(threads_, most_threads_beside(kernels_.back()) / 32 * 32);
    }
    for (const Candidate& kernel : kernels_) threads_ = std::max(threads_, kernel.launch.threads);
  }

  Candidate write() {
    place_members();
    const int64_t largest = !tactic_.keeps_on_chip ? 0
                            : tactic_.blocks > 1   ? kLargestClusterTensor
                                                   : most_bytes_;
    ChainMemory memory(group_, kernels_, {tactic_.blocks, team_area_, most_bytes_, largest, tactic_.slices},
                       writer_);
    const std::string members = call_members(memory);
    std::string body = fmt::format("  const member::Chain<{}, {}> chain(ticks);\n", tactic_.blocks, threads_);
    if (tactic_.slices > 1) body += "  const int slice = chain.slice();\n";
    if (request_.marked && !request_.marked->early_start) body += "  chain.await_previous();\n";
    body += memory.fetch_constants();
    // Every block must have started before another uses its shared memory.
    if (memory.end() > team_area_) body += "  chain.await_staged();\n  chain.sync();\n";
    body += members + "  chain.await_previous();\n";
    Candidate whole = writer_.finish(
        "chain",
        {.blocks = tactic_.slices,
         .cluster = tactic_.blocks,
         .threads = threads_,
         .shared_bytes = memory.end(),
         .tactic =
             fmt::format("chain slices {} blocks {} threads {} tensors on chip {} choice {}", tactic_.slices,
                         tactic_.blocks, threads_, memory.tensor_count(), tactic_.choice + 1)},
        1, body);
    whole.form = SuperForm::Chain;
    whole.on_chip = memory.never_written();
    return whole;
  }

 private:
  struct ChainSeat {
    TeamPlace place;
    int first_block = 0;
    std::string_view barrier_before;
  };

  /// Members of one level take different warps and blocks while there are any, and so run side by side.
  void place_members() {
    const std::vector<int> levels = levels_of(group_);
    order_.resize(group_.count);
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](int position) { return levels[position]; });
    seats_.resize(group_.count);
    ChainSeat next;
    int level = 0;
    for (const int position : order_) {
      const Candidate& kernel = kernels_[position];
      const bool is_asynchronous = kernel.tiling.value().asynchronous;
      const int64_t tiles = std::max<int64_t>(evaluate(kernel.tiling.value().tiles, request_.symbols), 1);
      const int bytes = team_bytes(kernel);
      const int room = std::max(most_bytes_ - kLeastRoomForTensors, bytes);
      const int teams =
          is_asynchronous ? 1
                          : static_cast<int>(std::min<int64_t>(
                                {kMostChainTeams, threads_ / kernel.launch.threads,
                                 (tiles + tactic_.blocks - 1) / tactic_.blocks, room / std::max(bytes, 1)}));
      const int barriers = group_.member(position).step.as<NoAnchor>() != nullptr ? 0 : teams;
      if (levels[position] != level) {
        next = {.barrier_before = "  chain.sync();\n"};
      } else if (position != order_[0] &&
                 (is_asynchronous || next.place.shared_offset + teams * bytes > room ||
                  next.place.first_barrier + barriers > kFirstTeamBarrier + kTeamBarriers)) {
        next = {.first_block = next.first_block, .barrier_before = "  chain.sync_block();\n"};
      }
      level = levels[position];
      if (next.place.first_thread + teams * kernel.launch.threads > threads_) next.place.first_thread = 0;
      next.place.teams = teams;
      next.place.has_one_round = kernel.tiling.value().tiles.bounds().max <= int64_t{teams} * tactic_.blocks;
      seats_[position] = next;
      next.barrier_before = "";
      next.first_block = static_cast<int>((next.first_block + tiles) % tactic_.blocks);
      next.place.first_thread += teams * kernel.launch.threads;
      next.place.first_barrier += barriers;
      next.place.shared_offset += teams * bytes;
      team_area_ = std::max(team_area_, next.place.shared_offset);
    }
  }

  std::string call_members(ChainMemory& memory) {
    std::vector<MemberWriter::Call> calls;
    calls.reserve(group_.count);
    for (int position = 0; position < group_.count; ++position) {
      calls.push_back(writer_.add_member(
          kernels_[position], seats_[position].place, {{"kFirstBlock", seats_[position].first_block}},
          [&](const Parameter& parameter, int slot) { return memory.redirect(position, parameter, slot); }));
    }
    std::string code;
    bool has_waited = false;
    for (const int position : order_) {
      code += seats_[position].barrier_before;
      // The other members load their weights first, and then wait by themselves.
      if (kernels_[position].tiling.value().plain_accesses && !std::exchange(has_waited, true)) {
        code += "  chain.await_previous();\n" + memory.fetch_inputs();
        if (!memory.fetch_inputs().empty()) code += "  chain.await_staged();\n  chain.sync_block();\n";
      }
      code += fmt::format("  chain.run<Place{}>({}, {});\n", position, calls[position].tiles,
                          calls[position].lambda);
    }
    // It also keeps each block there for as long as another may use its shared memory.
    if (memory.tensor_count() > 0) code += "  chain.sync();\n";
    return code + memory.publish_results();
  }

  const GroupRequest& request_;
  const GroupView& group_;
  ChainTactic tactic_;
  MemberWriter writer_;
  int most_bytes_;
  int threads_;
  std::vector<Candidate> kernels_;
  /// By position.
  std::vector<ChainSeat> seats_;
  /// The positions, in the order of running.
  std::vector<int> order_;
  /// Shared memory holds the teams' own, and then tensors and constants.
  int team_area_ = 0;
};

}  // namespace

bool suits_a_chain(const GroupRequest& request) {
  constexpr double kLaunchMicroseconds = 1.8;
  return chain_tactics(request).front().microseconds <
         kLaunchMicroseconds * request.group.count * (request.marked ? 1.5 : 1);
}

std::vector<Candidate> chain_candidates(const GroupRequest& request) {
  std::vector<Candidate> candidates;
  for (const ChainTactic& tactic : chain_tactics(request)) {
    if (candidates.size() == request.limit) break;
    Candidate candidate = ChainWriter(request, tactic).write();
    if (std::ranges::find(candidates, candidate.source, &Candidate::source) == candidates.end())
      candidates.push_back(std::move(candidate));
  }
  return candidates;
}

}  // namespace ferrule::cuda
