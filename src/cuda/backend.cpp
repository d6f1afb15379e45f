#include "cuda/backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>

#include "cuda/chips.h"
#include "cuda/super/group_planner.h"
#include "cuda/tuner.h"
#include "cuda/tuning_points.h"
#include "cuda/variants.h"
#include "expr/traverse.h"
#include "schedule/bind.h"
#include "support/parallel.h"
#include "support/text.h"

namespace ferrule::cuda {
namespace {

/// The candidates that are timed for a step, by effort.
constexpr std::array<size_t, 6> kTimedCandidates = {1, 6, 16, 40, 80, 1000};
/// Without timing, these many stand by in case the compiler finds fault with the first.
constexpr size_t kSpareCandidates = 4;
constexpr int kLeastEffortInChain = 3;
/// Less work takes as long as an empty kernel, whatever the tactic.
constexpr int64_t kLeastTimedFlops = 1 << 16;
/// Tuning in the chain takes time in the square of its length.
constexpr size_t kLongestTunedChain = 1000;

class PlanMaker {
 public:
  PlanMaker(const Program& program, const Options& options, const Reporter& reporter)
      : program_(program),
        options_(options),
        reporter_(reporter),
        effort_(options.device ? options.effort : 0),
        target_(target_for(options.architecture, options.device)),
        points_(tuning_points(program.schedule, effort_ >= kLeastEffortInChain)),
        compiler_(target_, DiskCache(options.cache_folder), reporter),
        builder_(program, target_, compiler_),
        tuner_(program, options, builder_, compiler_, reporter),
        group_planner_(program, target_, compiler_, builder_, tuner_, reporter) {}

  runtime::Plan make() {
    enter_contests();
    compile_candidates();
    const auto timed = std::ranges::count_if(contests_, &Contest::timed);
    int64_t done = 0;
    for (Contest& contest : contests_) {
      if (!contest.timed) continue;
      tuner_.rank_alone(contest);
      reporter_.progress("timing tactics", ++done, timed);
    }
    for (int segment = 0; segment < static_cast<int>(program_.segments.size()); ++segment)
      plan_segment(segment);
    group_planner_.finish_scopes(typical_values(program_.schedule.symbols));
    return builder_.finish(reporter_);
  }

 private:
  StepView view_of(int segment, int step) const {
    return {program_, program_.segments[segment], program_.segments[segment].steps[step]};
  }

  bool is_worth_timing(const Step& step, const TuningPoint& point) const {
    if (effort_ == 0 || !point.timed || evaluate(step.info.flops, point.symbols) < kLeastTimedFlops)
      return false;
    return evaluate(step.footprint, point.symbols) < options_.device.value().memory_bytes / 8;
  }

  void enter_contests() {
    std::map<std::string, Contest*> by_description;
    for (int segment = 0; segment < static_cast<int>(program_.segments.size()); ++segment) {
      auto& by_point = contests_by_segment_.emplace_back(points_.size());
      for (int number = 0; number < static_cast<int>(program_.segments[segment].steps.size()); ++number) {
        const Step& step = view_of(segment, number).step;
        const std::string structure = structure_of(program_.segments[segment], step);
        for (size_t point = 0; point < points_.size(); ++point) {
          const std::vector<int64_t>& symbols = points_[point].symbols;
          // A step without arithmetic to count has one kernel for all sizes.
          const std::string sizes =
              step.info.flops.is(0) ? ""
                                    : to_string(evaluate_shape(
                                          {product(step.domain), step.info.flops, step.footprint}, symbols));
          Contest*& contest = by_description[structure + sizes];
          if (contest == nullptr)
            contest = &contests_.emplace_back(Contest{
                segment, number, symbols, structure + sizes, is_worth_timing(step, points_[point]), {}});
          by_point[point].push_back(contest);
        }
      }
    }
    parallel_for(static_cast<int64_t>(contests_.size()), [&](int64_t i) {
      reporter_.stop_if_asked();
      Contest& contest = contests_[i];
      contest.candidates = list_candidates(view_of(contest.segment, contest.step), target_, contest.symbols,
                                           contest.timed ? kTimedCandidates.at(effort_) : kSpareCandidates);
      std::vector<Candidate>& ranked = contest.candidates.ranked;
      if (evaluate(ranked[0].launch.when, contest.symbols) == 0 || ranked.size() == 1) contest.timed = false;
    });
  }

  /// Compiles what may be needed, and drops the tensor-core candidates that came out flawed.
  void compile_candidates() {
    for (bool dropped = true; dropped;) {
      std::vector<const std::string*> sources;
      for (const Contest& contest : contests_) {
        const std::vector<Candidate>& ranked = contest.candidates.ranked;
        for (size_t i = 0; i < (contest.timed ? ranked.size() : 1); ++i) sources.push_back(&ranked[i].source);
        if (contest.timed || !ranked[0].launch.when.is_true())
          sources.push_back(&contest.candidates.baseline.source);
      }
      compiler_.compile(sources);
      dropped = false;
      for (Contest& contest : contests_) dropped |= drop_flawed(contest);
    }
  }

  bool drop_flawed(Contest& contest) {
    std::vector<Candidate>& ranked = contest.candidates.ranked;
    const size_t before = ranked.size();
    for (size_t i = contest.timed ? before : 1; i-- > 0;) {
      const auto& [cubin, flaw, was_cached] = compiler_.get(ranked[i].source);
      // A flawed kernel on tensor cores still beats the generic one.
      const bool is_last_of_its_kind = i == 0 && (ranked.size() == 1 || !ranked[1].launch.tensor_cores);
      if (flaw.empty() || (cubin.size > 0 && (!ranked[i].launch.tensor_cores || is_last_of_its_kind)))
        continue;
      if (ranked[i].source == contest.candidates.baseline.source) continue;
      reporter_.detail(fmt::format("step {}: dropped {}: {}",
                                   in_quotes(view_of(contest.segment, contest.step).step.info.name),
                                   ranked[i].launch.tactic, flaw));
      ranked.erase(ranked.begin() + static_cast<ptrdiff_t>(i));
    }
    if (!ranked.empty()) return ranked.size() != before;
    ranked = {contest.candidates.baseline};
    ranked[0].launch.fallback_reason = "none of its other kernels compiles";
    return true;
  }

  Selection select_at(int segment, size_t point) {
    const std::vector<const Contest*>& contests = contests_by_segment_[segment][point];
    Selection selection;
    bool is_runnable = effort_ > 0 && points_[point].timed && fits_the_device(segment, points_[point]);
    for (const Contest* contest : contests) {
      selection.candidates.push_back(contest->candidates.ranked.data());
      is_runnable = is_runnable && evaluate(contest->candidates.ranked[0].launch.when, contest->symbols) != 0;
    }
    const auto is_linked = [](const Contest* contest) {
      return contest->timed && contest->candidates.ranked[0].chain;
    };
    const bool times_whole =
        is_runnable && effort_ >= kLeastEffortInChain && contests.size() <= kLongestTunedChain;
    if (times_whole && std::ranges::count_if(contests, is_linked) > 1) {
      reporter_.progress("tuning the whole chain", static_cast<int64_t>(point),
                         static_cast<int64_t>(points_.size()));
      tuner_.refine_in_chain(segment, points_[point].symbols, contests, selection);
    }
    selection.groups =
        group_planner_.choose({segment, points_[point].symbols, contests, is_runnable ? effort_ : 0,
                               times_whole && options_.discovers_super_kernels},
                              selection);
    return selection;
  }

  bool fits_the_device(int segment, const TuningPoint& point) const {
    return place_in_arena(program_.segments[segment].memory, point.symbols).bytes <
           options_.device.value().memory_bytes / 4;
  }

  void plan_segment(int segment) {
    std::vector<PointLaunches> by_point;
    for (size_t point = 0; point < points_.size(); ++point) {
      Selection selection = select_at(segment, point);
      std::vector<runtime::Launch> joined = builder_.link(segment, selection);
      selection.groups.clear();
      by_point.push_back({std::move(joined), builder_.link(segment, selection)});
    }
    std::vector<std::vector<runtime::Launch>> variants =
        variants_by_step(program_.segments[segment], points_, std::move(by_point));
    for (int step = 0; step < std::ssize(variants); ++step) {
      if (!variants[step].back().when.is_true())
        variants[step].push_back(
            builder_.link(segment, step, contests_by_segment_[segment].back()[step]->candidates.baseline));
      builder_.plan().segments[segment].steps[step].variants = std::move(variants[step]);
    }
  }

  const Program& program_;
  const Options& options_;
  const Reporter& reporter_;
  int effort_;
  Target target_;
  std::vector<TuningPoint> points_;
  KernelCompiler compiler_;
  PlanBuilder builder_;
  Tuner tuner_;
  GroupPlanner group_planner_;
  std::deque<Contest> contests_;
  /// By segment, point and step.
  std::vector<std::vector<std::vector<const Contest*>>> contests_by_segment_;
};

}  // namespace

runtime::Plan make_plan(const Program& program, const Options& options, const Reporter& reporter) {
  return PlanMaker(program, options, reporter).make();
}

}  // namespace ferrule::cuda
