#include "cuda/super/chain_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/chips.h"
#include "cuda/super/members.h"
#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kMostChainTeams = 8;
/// Every block of a cluster would copy all of a constant, and read another block's tensor slowly.
constexpr int kLargestClusterTensor = 16 << 10;
constexpr int64_t kLargestChainPrefetch = 2 << 20;

struct ChainTactic {
  int blocks = 1;
  int threads = 512;
  /// Whether tensors and constants go to shared memory.
  bool keeps_on_chip = true;
  double microseconds = 0;
};

/// A multiprocessor streams about 60 KB a microsecond, and generic code does about 100,000 operations.
double chain_microseconds(const GroupRequest& request, const ChainTactic& tactic) {
  const double barrier = tactic.blocks == 1 ? 0.15 : 0.45;
  double total = tactic.keeps_on_chip ? 0 : 0.1;
  for (int position = 0; position < request.group.count; ++position) {
    const StepInfo& info = request.group.member(position).step.info;
    const auto size = [&](const Expr& amount) {
      return static_cast<double>(evaluate(amount, request.symbols));
    };
    total += barrier + std::max(size(info.bytes) / 6e4, size(info.flops) / 1e5) / tactic.blocks *
                           (tactic.threads > 512 ? 1 : 1.1);
  }
  return total;
}

std::vector<ChainTactic> chain_tactics(const GroupRequest& request) {
  const int asked = request.marked ? request.marked->blocks : 0;
  const int largest = request.target.architecture >= 90 ? kLargestChainCluster : 1;
  std::vector<ChainTactic> tactics;
  for (const int blocks : asked > 0 ? std::vector{std::min(asked, largest)} : std::vector{1, 4, 8}) {
    if (blocks > largest) continue;
    tactics.insert(tactics.end(), {{blocks, 512}, {blocks, 1024}});
    if (blocks > 1) tactics.push_back({blocks, 512, false});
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
        early_start_(!request.marked || request.marked->early_start),
        writer_(group_, "chain.cuh", early_start_),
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
    std::vector<std::string> calls;
    calls.reserve(group_.count);
    for (int position = 0; position < group_.count; ++position) {
      calls.push_back(writer_.add_member(
          kernels_[position], seats_[position].place, {{"kFirstBlock", seats_[position].first_block}},
          [&](const Parameter& parameter, int slot) { return redirect(position, parameter, slot); }));
    }
    std::string body = fmt::format("  const member::Chain<{}, {}> chain(ticks);\n{}", tactic_.blocks,
                                   threads_, early_start_ ? "" : "  chain.await_previous();\n");
    body += set_up_;
    if (shared_bytes_ > team_area_) body += "  chain.begin();\n";
    for (const int position : order_) {
      body += fmt::format("{0}  chain.run<Place{1}>(tiles{1}, {2});\n", seats_[position].barrier_before,
                          position, calls[position]);
    }
    body += "  chain.await_previous();\n";
    if (tactic_.blocks > 1 && !tensors_.empty()) body += "  chain.outlast_readers();\n";
    Candidate whole = writer_.finish("chain",
                                     {.blocks = 1,
                                      .cluster = tactic_.blocks,
                                      .threads = threads_,
                                      .shared_bytes = shared_bytes_,
                                      .tactic = fmt::format("chain blocks {} threads {} tensors on chip {}",
                                                            tactic_.blocks, threads_, tensors_.size())},
                                     1, body);
    whole.form = SuperForm::Chain;
    whole.on_chip = on_chip_;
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
      seats_[position] = next;
      next.barrier_before = "";
      next.first_block = static_cast<int>((next.first_block + tiles) % tactic_.blocks);
      next.place.first_thread += teams * kernel.launch.threads;
      next.place.first_barrier += barriers;
      next.place.shared_offset += teams * bytes;
      team_area_ = std::max(team_area_, next.place.shared_offset);
    }
    shared_bytes_ = team_area_;
    if (tactic_.keeps_on_chip) place_tensors();
  }

  /// Where in shared memory so many bytes go, if they fit.
  std::optional<int> reserve(int64_t bytes) {
    const int64_t largest = tactic_.blocks > 1 ? kLargestClusterTensor : most_bytes_;
    if (bytes <= 0 || bytes > largest || shared_bytes_ + bytes + 128 > most_bytes_) return std::nullopt;
    return std::exchange(shared_bytes_, shared_bytes_ + static_cast<int>(bytes + 127) / 128 * 128);
  }

  void place_tensors() {
    std::map<int, bool> is_plain;
    std::vector<int> in_order;
    for (int position = 0; position < group_.count; ++position) {
      for (const int buffer : group_.member(position).step.buffers) {
        const auto [entry, is_new] = is_plain.try_emplace(buffer, true);
        entry->second = entry->second && kernels_[position].tiling.value().plain_accesses;
        if (is_new) in_order.push_back(buffer);
      }
    }
    for (const int buffer : in_order) {
      if (!is_plain[buffer] || !group_.is_inner(buffer)) continue;
      if (const auto offset = reserve(group_.segment.memory.buffers[buffer].byte_size().bounds().max))
        tensors_[buffer] =
            fmt::format("chain.tensor({}, {})", std::ssize(tensors_) % tactic_.blocks, *offset);
    }
  }

  std::optional<std::string> redirect(int position, const Parameter& parameter, int slot) {
    const StepView view = group_.member(position);
    const Candidate& kernel = kernels_[position];
    const int own = slot - group_.first_slot(position);
    const bool is_packed = own == view.packed_slot();
    if (!is_packed && tensors_.contains(view.step.buffers[own])) {
      on_chip_.push_back(slot);
      return fmt::format("static_cast<{}>({})", parameter.type, tensors_[view.step.buffers[own]]);
    }
    if (!is_packed && view.buffer(own).place != Place::Constant) return std::nullopt;
    if (is_packed &&
        view.buffer(constant_weights(view).value().slot).byte_size().bounds().max > kLargestChainPrefetch)
      return std::nullopt;
    const int64_t bytes = is_packed ? static_cast<int64_t>(pack_weights(view, kernel.packing).size)
                                    : view.buffer(own).byte_size().bounds().max;
    const auto offset =
        tactic_.keeps_on_chip && kernel.tiling.value().plain_accesses ? reserve(bytes) : std::nullopt;
    if (!offset) {
      if (bytes <= kLargestChainPrefetch)
        set_up_ += fmt::format("  chain.prefetch({}, {});\n", parameter.name, bytes);
      return std::nullopt;
    }
    writer_.add_parameter(parameter, runtime::Address{slot});
    set_up_ += fmt::format("  const auto staged_{0} = chain.stage({0}, {1}, {2});\n", parameter.name, bytes,
                           *offset);
    return "staged_" + parameter.name;
  }

  const GroupRequest& request_;
  const GroupView& group_;
  ChainTactic tactic_;
  bool early_start_;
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
  int shared_bytes_ = 0;
  /// By buffer, the code for its address.
  std::map<int, std::string> tensors_;
  std::vector<int> on_chip_;
  std::string set_up_;
};

}  // namespace

bool suits_a_chain(const GroupRequest& request) {
  constexpr double kLaunchMicroseconds = 1.6;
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
