#include "cuda/super/tile_waits.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cuda/super/footprint.h"
#include "cuda/super/members.h"

namespace ferrule::cuda {
namespace {

constexpr int64_t kMostBands = 64;
/// Past so many bands of one member, its own counter is as good.
constexpr size_t kMostBandWaits = 8;
/// Divides the tasks into bands, and gives what each touches.
std::vector<Accesses> band_accesses(const StepView& view, const MemberTasks& member, MemberWaits& waits) {
  const Step& step = view.step;
  const Tiling& tiling = member.tiling;
  const std::optional<int64_t> points = product(step.domain).as_integer();
  waits.tasks = ceil_div(tiling.tiles, member.task_tiles).as_integer();
  if (!points || *points == 0 || !waits.tasks || *waits.tasks < 2 || tiling.band_points == 0)
    return {whole_buffers(step)};
  const AccessFinder finder(view);

  const int64_t row_tasks = std::max<int64_t>(tiling.band_tiles / member.task_tiles, 1);
  waits.band_tasks = (*waits.tasks + kMostBands * row_tasks - 1) / (kMostBands * row_tasks) * row_tasks;
  const int64_t tiles = waits.band_tasks * member.task_tiles;
  std::vector<Accesses> bands((*waits.tasks + waits.band_tasks - 1) / waits.band_tasks);
  for (int64_t band = 0; band < std::ssize(bands); ++band) {
    const int64_t first = band * tiles / tiling.band_tiles * tiling.band_points;
    const int64_t end = ((band + 1) * tiles + tiling.band_tiles - 1) / tiling.band_tiles * tiling.band_points;
    bands[band] = finder.of_points(std::min(first, *points - 1), std::min(end, *points) - 1);
  }
  return bands;
}

int tasks_in_band(const MemberWaits& member, int64_t band) {
  return static_cast<int>(std::min(member.band_tasks, member.tasks.value_or(0) - band * member.band_tasks));
}

std::vector<TileWait> waits_on(const MemberWaits& writer, int position, std::span<const Accesses> written,
                               const Accesses& reader) {
  std::vector<TileWait> waits;
  for (int band = 0; band < std::ssize(written) && writer.band_tasks > 0; ++band) {
    if (may_read(reader, written[band]))
      waits.push_back({writer.first_counter + band, tasks_in_band(writer, band)});
  }
  if (writer.band_tasks == 0 || waits.size() > kMostBandWaits || waits.size() == written.size())
    return {{position, 0}};
  return waits;
}

}  // namespace

std::optional<TileWaits> plan_waits(const GroupView& group, std::span<const MemberTasks> members) {
  TileWaits plan{std::vector<MemberWaits>(group.count), group.count};
  std::vector<std::vector<Accesses>> accesses;
  for (int position = 0; position < group.count; ++position) {
    MemberWaits& own = plan.members[position];
    const Step& step = group.member(position).step;
    accesses.push_back(band_accesses(group.member(position), members[position], own));
    own.first_counter = plan.counters;
    if (own.band_tasks > 0) plan.counters += static_cast<int>(accesses.back().size());

    std::vector<TileWait> whole_members;
    for (int earlier = 0; earlier < position; ++earlier) {
      if (!depends_on(step, group.member(earlier).step)) continue;
      whole_members.push_back({earlier, 0});
      plan.members[earlier].is_awaited = true;
    }
    if (whole_members.size() > kMostWaits) return std::nullopt;
    size_t longest = 0;
    for (const Accesses& band : accesses.back()) {
      std::vector<TileWait> waits;
      for (const TileWait& whole : whole_members) {
        const std::vector<TileWait> some =
            waits_on(plan.members[whole.counter], whole.counter, accesses[whole.counter], band);
        waits.insert(waits.end(), some.begin(), some.end());
      }
      // A scatter also waits for readers, whose stores say nothing about that.
      const bool is_coarse =
          waits.empty() || waits.size() > kMostWaits || step.as<ScatterAnchor>() != nullptr;
      longest = std::max(longest, own.waits.emplace_back(is_coarse ? whole_members : waits).size());
    }
    for (std::vector<TileWait>& waits : own.waits) {
      while (waits.size() < longest) waits.push_back(waits[0]);
    }
  }
  if (std::ranges::none_of(plan.members, &MemberWaits::is_awaited)) plan.counters = 0;
  return plan;
}

std::optional<std::string> why_deadlocks(const TileWaits& plan) {
  // What each counter is sure to reach through the tasks drawn so far; 0 stands for all of a member's.
  std::map<int, int> reached;
  for (int position = 0; position < std::ssize(plan.members); ++position) {
    const MemberWaits& member = plan.members[position];
    for (const std::vector<TileWait>& waits : member.waits) {
      for (const TileWait& wait : waits) {
        const auto count = reached.find(wait.counter);
        if (count == reached.end() || wait.counter >= plan.counters)
          return fmt::format("member {} waits on counter {}, which no earlier member raises", position,
                             wait.counter);
        if (wait.target != count->second)
          return fmt::format("member {} waits for counter {} to be {}, but it ends at {}", position,
                             wait.counter, wait.target, count->second);
      }
    }
    if (!member.is_awaited) continue;
    reached[position] = 0;
    for (int band = 0; band < std::ssize(member.waits) && member.band_tasks > 0; ++band)
      reached[member.first_counter + band] = tasks_in_band(member, band);
  }
  return std::nullopt;
}

}  // namespace ferrule::cuda
