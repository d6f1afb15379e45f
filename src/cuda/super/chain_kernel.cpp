#include "cuda/super/chain_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/chips.h"
#include "cuda/super/chain_memory.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kMostChainTeams = 8;
/// A block reads another's tensor slowly, and each has its own copy of a constant.
constexpr int kLargestClusterTensor = 16 << 10;

enum class Keeping : uint8_t {
  Nothing,
  OnChip,
  /// While the kernel before still runs, the chain also runs once on zeros. Each of its instructions is used
  /// about once, so that otherwise every one has to be fetched from the L2 cache as it is needed.
  Rehearsed
};

struct ChainTactic {
  int blocks = 1;
  int threads = 512;
  Keeping keeping = Keeping::OnChip;
  double microseconds = 0;
};

/// A multiprocessor streams about 100 KB a microsecond, and generic code does about 100,000 operations.
double chain_microseconds(const GroupRequest& request, const ChainTactic& tactic) {
  const double member = (tactic.blocks == 1 ? 0.35 : 0.8) - (tactic.keeping == Keeping::Rehearsed ? 0.05 : 0);
  double total = 0;
  for (int position = 0; position < request.group.count; ++position) {
    const StepInfo& info = request.group.member(position).step.info;
    const auto work = static_cast<double>(evaluate(maximum(info.bytes, info.flops), request.symbols));
    total += member + work / 1e5 / tactic.blocks * (tactic.threads > 512 ? 1 : 1.1);
  }
  return total;
}

std::vector<ChainTactic> chain_tactics(const GroupRequest& request) {
  const int asked = request.marked ? request.marked->blocks : 0;
  const int largest = request.target.architecture >= 90 ? kLargestChainCluster : 1;
  const bool has_time_before =
      request.target.architecture >= 90 && (!request.marked || request.marked->early_start);
  std::vector<ChainTactic> tactics;
  for (const int blocks : asked > 0 ? std::vector{std::min(asked, largest)} : std::vector{1, 4, 8}) {
    if (blocks > largest) continue;
    for (const int threads : blocks == 1 ? std::vector{512, 1024} : std::vector{512}) {
      tactics.push_back({blocks, threads});
      if (has_time_before) tactics.push_back({blocks, threads, Keeping::Rehearsed});
    }
    if (blocks > 1) tactics.push_back({blocks, 512, Keeping::Nothing});
  }
  for (ChainTactic& tactic : tactics) tactic.microseconds = chain_microseconds(request, tactic);
  std::ranges::stable_sort(tactics, {}, &ChainTactic::microseconds);
  return tactics;
}

class ChainWriter {
 public:
  ChainWriter(const GroupRequest& request, const ChainTactic& tactic)
      : request_(request),
        group_(request.group),
        tactic_(tactic),
        writer_(group_, "chain.cuh"),
        most_bytes_(chip_of(request.target.architecture).shared_bytes_per_block() - kMemberStaticBytes),
        threads_(tactic.threads) {
    Target small = request.target;
    small.multiprocessors = tactic.blocks;
    for (int position = 0; position < group_.count; ++position) {
      kernels_.push_back(member_kernel(group_.member(position), small, request.symbols,
                                       int64_t{tactic.blocks} * tactic.threads));
      threads_ = std::min(threads_, most_threads_beside(kernels_.back()) / 32 * 32);
    }
    for (const Candidate& kernel : kernels_) threads_ = std::max(threads_, kernel.launch.threads);
  }

  Candidate write() {
    place_members();
    const int64_t largest = tactic_.keeping == Keeping::Nothing ? 0
                            : tactic_.blocks > 1                ? kLargestClusterTensor
                                                                : most_bytes_;
    const bool would_rehearse = tactic_.keeping == Keeping::Rehearsed;
    ChainMemory memory(
        group_, kernels_,
        {tactic_.blocks, team_area_, most_bytes_, largest, would_rehearse ? most_bytes_ : largest}, writer_);
    const std::string members = call_members(memory);
    const bool rehearses = would_rehearse && memory.holds_every_tensor();

    std::string body = fmt::format("  const member::Chain<{}, {}> chain(ticks);\n", tactic_.blocks, threads_);
    if (request_.marked && !request_.marked->early_start) body += "  chain.await_previous();\n";
    body += memory.fetch_constants();
    if (rehearses) body += fmt::format("  chain.clear({}, {});\n", team_area_, memory.tensors_end());
    // Every block must have started before another uses its shared memory.
    if (memory.end() > team_area_) body += "  chain.await_staged();\n  chain.sync();\n";
    if (rehearses) {
      body += fmt::format(R"(  i32* const real_failure = failure;
#pragma unroll 1
  for (int pass = chain.first_pass(); pass < 2; ++pass) {{
  const bool is_real = pass > 0;
  i32* const failure = is_real ? real_failure : chain.ignored_failure();
{}  }}
)",
                          members);
    } else {
      body += "  constexpr bool is_real = true;\n" + members + "  chain.await_previous();\n";
    }
    Candidate whole = writer_.finish(
        "chain",
        {.blocks = 1,
         .cluster = tactic_.blocks,
         .threads = threads_,
         .shared_bytes = memory.end(),
         .tactic = fmt::format("chain blocks {} threads {} tensors on chip {}{}", tactic_.blocks, threads_,
                               memory.tensor_count(), rehearses ? " rehearsed" : "")},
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
      const int room = std::max(most_bytes_ / 2, bytes);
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
        code += "  if (is_real) chain.await_previous();\n" + memory.fetch_inputs();
        if (!memory.fetch_inputs().empty()) code += "  chain.await_staged();\n  chain.sync_block();\n";
      }
      code += fmt::format("  chain.run<Place{}>({}, is_real, {});\n", position, calls[position].tiles,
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
  return chain_tactics(request).front().microseconds < kLaunchMicroseconds * request.group.count;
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
