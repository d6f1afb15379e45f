#include "cuda/super/persistent_kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/chips.h"
#include "cuda/generic_kernels.h"
#include "cuda/super/members.h"
#include "cuda/super/tile_waits.h"
#include "expr/traverse.h"
#include "support/error.h"

namespace ferrule::cuda {
namespace {

/// Far longer than a task takes, even while other processes have the GPU.
constexpr int kPatienceMicroseconds = 20'000'000;
/// Each task costs a draw and a wait, so a block should not have many more of one member.
constexpr int64_t kMostTasksPerBlock = 3;
/// The count of a run's blocks has 16 bits.
constexpr int kMostPersistentBlocks = 4096;

struct PersistentTactic {
  int least_threads = 128;
  int most_resident = 1;
};

/// As `Persistent` lays it out: a line, and four banks of two lines and the counters.
int persistent_scratch_bytes(int counters) { return 4 * (32 + 4 * (64 + (counters + 31) / 32 * 32)); }

class PersistentWriter {
 public:
  PersistentWriter(const GroupRequest& request, std::span<const Candidate> kernels,
                   const PersistentTactic& tactic)
      : request_(request),
        kernels_(kernels),
        threads_(tactic.least_threads),
        resident_(tactic.most_resident) {
    const Chip chip = chip_of(request.target.architecture);
    const auto room = [&] { return chip.shared_bytes_per_block(resident_) - kMemberStaticBytes; };
    for (const Candidate& kernel : kernels) threads_ = std::max(threads_, kernel.launch.threads);
    for (const Candidate& kernel : kernels) {
      while (resident_ > 1 &&
             (resident_ * threads_ > most_threads_beside(kernel) || team_bytes(kernel) > room()))
        --resident_;
    }
    const int asked = request.marked ? request.marked->blocks : 0;
    blocks_ = std::min(asked > 0 ? asked : request.target.multiprocessors * resident_, kMostPersistentBlocks);
    for (const Candidate& kernel : kernels) {
      const Tiling& tiling = kernel.tiling.value();
      const int64_t per_block =
          std::max<int64_t>((evaluate(tiling.tiles, request.symbols) + blocks_ - 1) / blocks_, 1);
      const int64_t teams =
          tiling.asynchronous
              ? 1
              : std::max<int64_t>(std::min<int64_t>({kTeamBarriers, threads_ / kernel.launch.threads,
                                                     per_block, room() / std::max(team_bytes(kernel), 1)}),
                                  1);
      const int64_t rounds = kernel.launch.tensor_cores ? 1
                                                        : (per_block + teams * kMostTasksPerBlock - 1) /
                                                              (teams * kMostTasksPerBlock);
      teams_.push_back(static_cast<int>(teams));
      tasks_.push_back({tiling, teams * std::min<int64_t>(rounds, 1 << 16)});
      shared_bytes_ = std::max(shared_bytes_, teams_.back() * team_bytes(kernel));
    }
  }

  std::optional<Candidate> write() const {
    const GroupView& group = request_.group;
    const std::optional<TileWaits> plan = plan_waits(group, tasks_);
    if (!plan) return std::nullopt;
    if (const auto reason = why_deadlocks(*plan))
      internal_error("a persistent kernel could halt: {}", *reason);

    MemberWriter writer(group, "persistent.cuh");
    const bool starts_early = !request_.marked || request_.marked->early_start;
    const bool waits = plan->counters > 0;
    if (waits) {
      writer.add_parameter({"u32", "patience_us"}, runtime::Integer{kPatienceMicroseconds});
      writer.add_parameter({"u32*", "scratch"}, runtime::Scratch{persistent_scratch_bytes(plan->counters)});
      writer.add_parameter({"const member::Wait*", "table"}, runtime::Address{group.table_slot()});
    }
    std::vector<int32_t> table;
    std::vector<std::string> counts;
    std::vector<std::string> calls;
    Expr tasks = 0;
    for (int position = 0; position < group.count; ++position) {
      const MemberWaits& own = plan->members[position];
      const auto [tiles, lambda] = writer.add_member(
          kernels_[position],
          {.teams = teams_[position], .has_one_round = tasks_[position].task_tiles == teams_[position]},
          {{"kTaskTiles", tasks_[position].task_tiles},
           {"kBandTasks", own.band_tasks},
           {"kFirstCounter", own.first_counter},
           {"kFirstWait", std::ssize(table) / 2},
           {"kWaits", std::ssize(own.waits[0])},
           {"kStartsEarly", starts_early ? 1 : 0},
           {"kIsAwaited", own.is_awaited ? 1 : 0}});
      for (const std::vector<TileWait>& band : own.waits) {
        for (const TileWait& wait : band) table.insert(table.end(), {wait.counter, wait.target});
      }
      counts.push_back(fmt::format("Block::tasks_of<Place{}>({})", position, tiles));
      calls.push_back(
          fmt::format("    if (block.run<Place{}>({}, {})) continue;\n", position, tiles, lambda));
      tasks = tasks + ceil_div(tasks_[position].tiling.tiles, tasks_[position].task_tiles);
    }
    const std::string body = fmt::format(
        R"(  using Block = member::Persistent<{}, {}>;
  Block block({{{}, ticks, failure, failure_code, {}}}, {{{}}});
  while (block.draw()) {{
{}  }}
)",
        group.count, plan->counters, waits ? "scratch, table" : "nullptr, nullptr",
        waits ? "patience_us" : "0", fmt::join(counts, ", "), fmt::join(calls, ""));
    Candidate whole =
        writer.finish(waits ? "persistent" : "side_by_side",
                      {.blocks = waits ? minimum(tasks, blocks_) : tasks,
                       .threads = threads_,
                       .shared_bytes = shared_bytes_,
                       .tactic = fmt::format("{} threads {} resident {}",
                                             waits ? "persistent" : "side by side", threads_, resident_)},
                      resident_, body);
    whole.launch.when = whole.launch.when && less(tasks, int64_t{1} << 30);
    whole.form = SuperForm::Persistent;
    whole.table = std::move(table);
    return whole;
  }

 private:
  const GroupRequest& request_;
  std::span<const Candidate> kernels_;
  int threads_;
  int resident_;
  int blocks_ = 0;
  int shared_bytes_ = 0;
  std::vector<int> teams_;
  std::vector<MemberTasks> tasks_;
};

}  // namespace

std::vector<Candidate> persistent_candidates(const GroupRequest& request,
                                             std::span<const CandidateList* const> tuned) {
  std::vector<Candidate> kernels;
  for (int position = 0; position < request.group.count; ++position) {
    const Candidate* best = tuned.empty() ? nullptr : first_member_in(tuned[position]->ranked);
    kernels.push_back(best != nullptr ? *best
                                      : member_kernel(request.group.member(position),
                                                      {request.target, request.symbols, kBusyThreads}));
  }
  std::vector<Candidate> candidates;
  for (const PersistentTactic& tactic : {PersistentTactic{128, 4}, {256, 2}, {512, 1}, {128, 1}}) {
    if (candidates.size() == request.limit) break;
    std::optional<Candidate> candidate = PersistentWriter(request, kernels, tactic).write();
    if (candidate && std::ranges::find(candidates, candidate->source, &Candidate::source) == candidates.end())
      candidates.push_back(std::move(*candidate));
  }
  return candidates;
}

}  // namespace ferrule::cuda
