#include "cuda/super/group_planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>

#include "cuda/super/back_to_back.h"
#include "cuda/super/chain_kernel.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/text.h"

namespace ferrule::cuda {
namespace {

/// The candidates of each form, by effort. Without timing, some stand by in case the first is flawed.
constexpr std::array<size_t, 6> kGroupCandidates = {3, 3, 5, 8, 16, 64};

size_t candidate_limit(const Proposal& group, int effort) {
  const size_t limit = kGroupCandidates.at(effort);
  // Chains and persistent kernels compile all their members again, and many are tried.
  if (group.scope == nullptr && group.form != SuperForm::BackToBack)
    return limit / (group.form == SuperForm::Chain ? 2 : 4);
  if (group.count > 16) return (limit + 3) / 4;
  return group.scope != nullptr && effort > 0 ? limit * 3 / 2 : limit;
}

bool has_scatter(const GroupView& group) {
  const std::span steps = std::span(group.segment.steps).subspan(group.first, group.count);
  return std::ranges::any_of(steps, [](const Step& step) { return step.as<ScatterAnchor>() != nullptr; });
}

}  // namespace

std::vector<GroupContest*> GroupPlanner::enter_contests(const SegmentAtPoint& at) {
  const Segment& segment = program_.segments[at.segment];
  std::vector<Proposal> proposals = marked_groups(segment, at.symbols.size());
  if (at.discovers) std::ranges::copy(promising_groups(segment, at.symbols), std::back_inserter(proposals));
  std::vector<GroupContest*> contests;
  std::map<std::string, std::vector<GroupContest*>> by_structure;
  for (const Proposal& proposal : proposals) {
    if (proposal.count < 2) continue;
    const GroupView group{program_, segment, proposal.first, proposal.count};
    std::vector<GroupContest*>& alike = by_structure[group.structure()];
    const auto same = std::ranges::find_if(alike, [&](const GroupContest* contest) {
      const Proposal& other = contest->groups[0];
      if (other.scope == nullptr || proposal.scope == nullptr)
        return other.scope == proposal.scope && other.form == proposal.form;
      return other.scope->options == proposal.scope->options;
    });
    if (same != alike.end()) {
      (*same)->groups.push_back(proposal);
      continue;
    }
    contests.push_back(&contests_.emplace_back(
        GroupContest{.groups = {proposal}, .timed = at.effort > 0 && !has_scatter(group)}));
    alike.push_back(contests.back());
  }
  parallel_for(std::ssize(contests), [&](int64_t i) {
    const Proposal& first = contests[i]->groups[0];
    std::vector<const CandidateList*> tuned;
    for (const Contest* contest : at.contests.subspan(first.first, first.count))
      tuned.push_back(&contest->candidates);
    contests[i]->ranked =
        group_candidates({{program_, segment, first.first, first.count},
                          target_,
                          at.symbols,
                          candidate_limit(first, at.effort),
                          first.scope != nullptr ? std::optional(first.scope->options) : std::nullopt},
                         first.form, tuned);
  });
  return contests;
}

void GroupPlanner::compile_candidates(std::span<GroupContest* const> contests) {
  std::vector<const std::string*> sources;
  for (const GroupContest* contest : contests) {
    for (const Candidate& candidate : contest->ranked) {
      sources.push_back(&candidate.source);
      if (!contest->timed) break;
    }
  }
  compiler_.compile(sources);
  for (GroupContest* contest : contests) {
    const bool is_marked = contest->groups[0].scope != nullptr;
    std::vector<Candidate> kept;
    for (Candidate& candidate : contest->ranked) {
      // A flawed kernel of the form that suits the work still beats a sound one of another.
      if (!contest->timed && !kept.empty() && candidate.form != kept[0].form) break;
      const CompiledKernel& compiled = compiler_.get(candidate.source);
      if (!compiled.flaw.empty())
        reporter_.detail(
            fmt::format("the super kernel '{}' is flawed: {}", candidate.launch.tactic, compiled.flaw));
      if (compiled.cubin.size == 0 || (!compiled.flaw.empty() && !is_marked)) continue;
      const bool settles = !contest->timed && compiled.flaw.empty();
      if (settles) kept.clear();
      kept.push_back(std::move(candidate));
      if (settles) break;
    }
    contest->ranked = std::move(kept);
  }
}

std::optional<GroupChoice> GroupPlanner::choose_marked(int segment, const GroupContest& contest,
                                                       const Proposal& group) const {
  const Scope& scope = *group.scope;
  const auto object = [&](const std::string& reason) {
    if (scope.options.strict) fail("the super kernel {} is strict, but {}", in_quotes(scope.name), reason);
    return reason;
  };
  if (contest.ranked.empty()) {
    const std::string reason =
        object(fmt::format("its steps from {} on stay apart, since no kernel for them compiles and agrees "
                           "with their separate launches",
                           in_quotes(program_.segments[segment].steps[group.first].info.name)));
    reporter_.notice(fmt::format("super kernel {}: {}", in_quotes(scope.name), reason));
    return std::nullopt;
  }
  GroupChoice choice{group.first, contest.ranked.data(), scope.name, group.notes};
  if (scope.options.form != SuperForm::Any && choice.candidate->form != scope.options.form) {
    std::vector<std::string> steps;
    for (const Step& step : std::span(program_.segments[segment].steps).subspan(group.first, group.count))
      steps.push_back(fmt::format("{} of {}", step.info.kind, in_quotes(step.info.name)));
    choice.notes.push_back(
        object(fmt::format("no {} kernel takes its steps{}", form_name(scope.options.form),
                           group.count > kMostBackToBack ? fmt::format(", which are {}", group.count)
                                                         : fmt::format(": {}", fmt::join(steps, ", ")))));
  }
  if (const int most = most_chain_blocks(target_);
      choice.candidate->form == SuperForm::Chain && scope.options.blocks > most) {
    choice.notes.push_back(object(fmt::format("a chain on sm_{} has at most {}, not {}", target_.architecture,
                                              counted(most, "block"), scope.options.blocks)));
  }
  if (contest.timed && contest.ranked_ns[0] > contest.separate_ns) {
    choice.notes.push_back(fmt::format("it is slower than separate launches: {:.1f} us against {:.1f} us",
                                       contest.ranked_ns[0] / 1e3, contest.separate_ns / 1e3));
  }
  return choice;
}

std::vector<GroupChoice> GroupPlanner::choose(const SegmentAtPoint& at, const Selection& separate) {
  const std::vector<GroupContest*> contests = enter_contests(at);
  compile_candidates(contests);
  GroupTuner tuner(program_, tuner_, builder_, reporter_, at.segment, at.symbols, at.contests, separate);
  std::vector<GroupChoice> choices;
  std::vector<const GroupContest*> tried;
  int64_t done = 0;
  for (GroupContest* contest : contests) {
    if (contest->timed && !contest->ranked.empty()) tuner.rank_alone(*contest);
    if (contest->timed)
      reporter_.progress("timing super kernels", ++done,
                         std::ranges::count_if(contests, &GroupContest::timed));
    if (contest->groups[0].scope == nullptr) {
      tried.push_back(contest);
      continue;
    }
    for (const Proposal& group : contest->groups) {
      if (auto choice = choose_marked(at.segment, *contest, group)) choices.push_back(std::move(*choice));
    }
  }
  return tuner.discover(tried, choices);
}

void GroupPlanner::finish_scopes(std::span<const int64_t> typical) {
  runtime::Plan& plan = builder_.plan();
  std::map<int, std::string> first_users;
  for (size_t segment = 0; segment < plan.segments.size(); ++segment) {
    for (const Proposal& piece : marked_groups(program_.segments[segment], typical.size())) {
      runtime::PlannedStep& step = plan.segments[segment].steps[piece.first];
      for (runtime::Launch& variant : step.variants) {
        if (piece.count == 1)
          variant.super_kernel = {1, 0, piece.scope->name, "single", variant.tactic, {}, piece.notes};
      }
      const runtime::Launch& launch = choose_variant(step, typical);
      if (launch.super_kernel.members == 0) continue;
      const auto [user, is_first] = first_users.try_emplace(launch.binary, piece.scope->name);
      const std::string cache = !is_first ? fmt::format("hit, shared with {}", in_quotes(user->second))
                                : plan.binaries[launch.binary].was_cached ? "hit, from the disk cache"
                                                                          : "miss, compiled";
      std::string text =
          fmt::format("super kernel {}: {} in one launch, {}; binary: {}", in_quotes(piece.scope->name),
                      counted(piece.count, "step"), launch.tactic, cache);
      // The pass that split the scope has said so.
      for (const std::string& note : launch.super_kernel.notes)
        text += note == piece.scope->split_reason ? "" : "; " + note;
      reporter_.notice(text);
    }
  }
}

}  // namespace ferrule::cuda
