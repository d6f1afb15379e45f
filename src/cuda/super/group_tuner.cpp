#include "cuda/super/group_tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "cuda/workbench.h"
#include "support/text.h"

namespace ferrule::cuda {
namespace {

/// Neighbours can make up for so much of a loss alone, through the cache and early starts.
constexpr double kSlowestWorthTrying = 1.12;
constexpr size_t kGroupFinalists = 3;
constexpr double kMicrosecondsOfTrial = 8000;
/// A group must gain this share of the whole to be told from noise.
constexpr double kLeastGroupGain = 0.0015;

bool share_a_step(const GroupChoice& a, const GroupChoice& b) {
  return a.first < b.end() && b.first < a.end();
}

/// With as many of a contest's groups as do not overlap each other. They replace the groups that they
/// overlap, or else give way to them.
std::vector<GroupChoice> with_groups(std::vector<GroupChoice> choices, const GroupContest& contest,
                                     const Candidate& candidate, bool replaces) {
  int free_from = 0;
  for (const Proposal& group : contest.groups) {
    if (group.first < free_from) continue;
    const GroupChoice added{group.first, &candidate};
    const auto is_in_the_way = [&](const GroupChoice& other) { return share_a_step(added, other); };
    if (!replaces && std::ranges::any_of(choices, is_in_the_way)) continue;
    std::erase_if(choices, is_in_the_way);
    choices.push_back(added);
    free_from = added.end();
  }
  return choices;
}

}  // namespace

GroupTuner::GroupTuner(const Program& program, Tuner& tuner, PlanBuilder& builder, const Reporter& reporter,
                       int segment, std::span<const int64_t> symbols,
                       std::span<const Contest* const> contests, const Selection& separate)
    : program_(program),
      tuner_(tuner),
      builder_(builder),
      reporter_(reporter),
      segment_(segment),
      symbols_(symbols),
      contests_(contests),
      separate_(separate) {}

std::string GroupTuner::key_of(const GroupContest& contest) const {
  const Proposal& group = contest.groups[0];
  std::string key = GroupView{program_, program_.segments[segment_], group.first, group.count}.structure();
  for (int step = group.first; step < group.first + group.count; ++step)
    key += fmt::format("\n{} {}", tuner_.key_of(*contests_[step]), separate_.candidates[step]->launch.tactic);
  for (const Candidate& candidate : contest.ranked)
    key += fmt::format("\n{} {}", candidate.launch.tactic, digest(candidate.source).hex());
  return digest(key).hex();
}

std::string GroupTuner::name_of_group(const Proposal& group) const {
  const std::vector<Step>& steps = program_.segments[segment_].steps;
  return fmt::format("{} from {} to {}", counted(group.count, "step"),
                     in_quotes(steps[group.first].info.name),
                     in_quotes(steps[group.first + group.count - 1].info.name));
}

std::vector<int> GroupTuner::measure_alone(const GroupContest& contest) {
  Workbench& bench = tuner_.workbench();
  const Proposal& proposal = contest.groups[0];
  const GroupView group{program_, program_.segments[segment_], proposal.first, proposal.count};
  std::vector<runtime::Launch> separate;
  std::set<int> seen;
  std::vector<int> poisoned;
  std::vector<int> results;
  for (int position = 0; position < group.count; ++position) {
    const Step& step = group.member(position).step;
    separate.push_back(
        builder_.link(segment_, group.first + position, *separate_.candidates[group.first + position]));
    for (const int buffer : step.buffers) {
      if (writes(step, buffer) && !group.is_inner(buffer)) results.push_back(buffer);
      if (seen.insert(buffer).second && writes(step, buffer)) poisoned.push_back(buffer);
    }
  }
  // The rest of a concatenation, which is written elsewhere, must not turn to NaN before a member reads it.
  std::erase_if(poisoned, [&](int buffer) {
    const std::span earlier = std::span(group.segment.steps).first(group.first);
    return std::ranges::any_of(earlier, [&](const Step& step) { return writes(step, buffer); });
  });
  const std::vector<int> buffers(seen.begin(), seen.end());
  Workbench::Memory expected = bench.separate_buffers(segment_, symbols_, buffers);
  Workbench::Memory memory = bench.separate_buffers(segment_, symbols_, buffers);
  for (int position = 0; position < group.count; ++position) {
    for (Workbench::Memory* side : {&expected, &memory})
      bench.fill_row_totals(group.member(position).step, *side);
  }
  for (const runtime::Launch& launch : separate)
    bench.run_once(launch, expected,
                   &launch == separate.data() ? std::span<const int>(poisoned) : std::span<const int>());

  const int repeats = bench.repeats_for(separate, memory);
  std::vector<driver::Graph> graphs = {bench.capture(separate, memory, repeats)};
  std::vector<int> right;
  for (int position = 0; position < std::ssize(contest.ranked); ++position) {
    const runtime::Launch launch = builder_.link_group(segment_, {group.first, &contest.ranked[position]})[0];
    bench.run_once(launch, memory, poisoned);
    if (const double distance = bench.distance(memory, expected, results); distance > kLargestDistance) {
      reporter_.notice(
          fmt::format("{}: the super kernel '{}' is {:.1e} away from separate launches and is not used",
                      name_of_group(proposal), launch.tactic, distance));
      continue;
    }
    right.push_back(position);
    graphs.push_back(bench.capture({&launch, 1}, memory, repeats));
  }
  const std::vector<double> times = bench.time(graphs, 5);
  const auto nanoseconds = [&](size_t graph) {
    return static_cast<int>(std::min(times[graph] * 1000 / repeats, 2e9));
  };
  std::vector<int> numbers = {nanoseconds(0)};
  for (size_t i = 0; i < right.size(); ++i) numbers.insert(numbers.end(), {right[i], nanoseconds(i + 1)});
  return numbers;
}

void GroupTuner::rank_alone(GroupContest& contest) {
  const std::vector<int> numbers =
      tuner_.remembered("group " + key_of(contest), [&] { return measure_alone(contest); });
  std::vector<std::pair<int, int>> ranking;
  for (size_t i = 1; i + 1 < numbers.size(); i += 2) ranking.emplace_back(numbers[i + 1], numbers[i]);
  std::ranges::sort(ranking);
  contest.separate_ns = numbers.at(0);
  std::vector<Candidate> ranked;
  for (const auto& [nanoseconds, position] : ranking) {
    ranked.push_back(contest.ranked.at(position));
    contest.ranked_ns.push_back(nanoseconds);
    reporter_.detail(fmt::format("{}: {:.2f} us for {} (predicted rank {}), {:.2f} us apart",
                                 name_of_group(contest.groups[0]), nanoseconds / 1e3,
                                 ranked.back().launch.tactic, position + 1, contest.separate_ns / 1e3));
  }
  contest.ranked = std::move(ranked);
}

std::vector<int> GroupTuner::measure_in_segment(std::span<const GroupContest* const> contests,
                                                const std::vector<GroupChoice>& marked) {
  Workbench& bench = tuner_.workbench();
  Workbench::Memory memory = bench.whole_segment(segment_, symbols_);
  const auto capture = [&](const std::vector<GroupChoice>& groups) {
    Selection selection = separate_;
    selection.groups = groups;
    const std::vector<runtime::Launch> launches = builder_.link(segment_, selection);
    bench.rearrange(memory, memory_with_groups(program_.segments[segment_].memory, groups, symbols_));
    return bench.capture(launches, memory);
  };
  const double before = bench.time(std::vector{capture(marked)}, 3)[0];
  const int rounds = std::clamp(static_cast<int>(kMicrosecondsOfTrial / before), 7, 21);

  std::vector<GroupChoice> best = marked;
  for (const GroupContest* contest : contests) {
    reporter_.stop_if_asked();
    std::vector<std::vector<GroupChoice>> trials = {best};
    for (size_t i = 0; i < std::min(contest->ranked.size(), kGroupFinalists); ++i) {
      if (contest->ranked_ns[i] > kSlowestWorthTrying * contest->separate_ns) break;
      trials.push_back(with_groups(best, *contest, contest->ranked[i], true));
      std::vector<GroupChoice> modest = with_groups(best, *contest, contest->ranked[i], false);
      if (modest.size() > best.size() &&
          !std::equal(modest.begin(), modest.end(), trials.back().begin(), trials.back().end(),
                      [](const GroupChoice& a, const GroupChoice& b) {
                        return a.first == b.first && a.candidate == b.candidate;
                      }))
        trials.push_back(std::move(modest));
    }
    std::vector<driver::Graph> graphs;
    graphs.reserve(trials.size());
    for (const std::vector<GroupChoice>& trial : trials) graphs.push_back(capture(trial));
    const std::vector<double> times = bench.time(graphs, rounds);
    const size_t winner = std::min_element(times.begin() + 1, times.end()) - times.begin();
    const bool is_kept = times[winner] < times[0] * (1 - kLeastGroupGain);
    reporter_.detail(fmt::format("{}, {} in all: the segment takes {:.1f} us with {} and {:.1f} us without",
                                 name_of_group(contest->groups[0]),
                                 counted(std::ssize(contest->groups), "such group"), times[winner],
                                 trials[winner].back().candidate->launch.tactic, times[0]));
    if (is_kept) best = trials[winner];
  }
  // Each choice above was the least of several noisy times, so their sum has to prove itself afresh.
  const std::vector<double> times = bench.time(std::vector{capture(marked), capture(best)}, 2 * rounds);
  reporter_.detail(fmt::format("segment {}: {:.1f} us with discovered super kernels, {:.1f} us without",
                               segment_, times[1], times[0]));
  std::vector<int> numbers;
  for (int contest = 0; contest < std::ssize(contests) && times[1] < times[0]; ++contest) {
    const std::vector<Candidate>& ranked = contests[contest]->ranked;
    for (const GroupChoice& choice : best) {
      for (int position = 0; position < std::ssize(ranked); ++position) {
        if (choice.candidate == &ranked[position])
          numbers.insert(numbers.end(), {contest, position, choice.first});
      }
    }
  }
  return numbers;
}

std::vector<GroupChoice> GroupTuner::discover(std::span<const GroupContest* const> contests,
                                              const std::vector<GroupChoice>& marked) {
  std::vector<const GroupContest*> hopeful;
  std::ranges::copy_if(contests, std::back_inserter(hopeful), [](const GroupContest* contest) {
    return !contest->ranked.empty() && contest->ranked_ns[0] <= kSlowestWorthTrying * contest->separate_ns;
  });
  if (hopeful.empty()) return marked;
  std::ranges::stable_sort(
      hopeful, {}, [](const GroupContest* contest) { return contest->ranked_ns[0] - contest->separate_ns; });
  std::string key = fmt::format("discovery {} {}", separate_.reverses, separate_.prefetches);
  for (const Contest* contest : contests_) key += " " + tuner_.key_of(*contest);
  for (const GroupChoice& choice : marked)
    key += fmt::format(" {} {}", choice.first, digest(choice.candidate->source).hex());
  for (const GroupContest* contest : hopeful) {
    key += " " + key_of(*contest);
    for (const Proposal& group : contest->groups) key += fmt::format(" {}", group.first);
  }
  const std::vector<int> numbers =
      tuner_.remembered(key, [&] { return measure_in_segment(hopeful, marked); });
  std::vector<GroupChoice> choices = marked;
  for (size_t i = 0; i + 2 < numbers.size(); i += 3)
    choices.push_back({numbers[i + 2], &hopeful.at(numbers[i])->ranked.at(numbers[i + 1])});
  return choices;
}

}  // namespace ferrule::cuda
