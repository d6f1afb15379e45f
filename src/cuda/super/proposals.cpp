#include "cuda/super/proposals.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include "cuda/super/back_to_back.h"
#include "cuda/super/chain_kernel.h"
#include "cuda/super/members.h"
#include "cuda/super/persistent_kernel.h"
#include "driver/nvrtc.h"
#include "expr/traverse.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::cuda {
namespace {

/// Compiling takes more than linear time in a kernel's length.
constexpr int kMostMarkedMembers = 128;
constexpr int kMostTriedMembers = 16;

struct WorkLimit {
  int64_t bytes = 0;
  int64_t flops = 0;
};

/// Chains are tried over runs of steps within each of these.
constexpr std::array<WorkLimit, 3> kChainLimits = {
    {{48 << 10, 1 << 16}, {256 << 10, 1 << 19}, {768 << 10, 1 << 21}}};
/// A larger step fills the GPU by itself, and gains nothing from another beside it.
constexpr WorkLimit kBranchLimit = {8 << 20, int64_t{1} << 30};

/// At most: a matrix kernel has three tensor maps and some twenty sizes.
int64_t parameter_bytes(const Step& step, size_t symbol_count) {
  const bool has_sizes = step.as<ConvAnchor>() != nullptr || step.as<MatMulAnchor>() != nullptr ||
                         step.as<AttentionAnchor>() != nullptr;
  return (has_sizes ? 496 : 16) + 8 * static_cast<int64_t>(step.buffers.size() + symbol_count);
}

class GroupFinder {
 public:
  GroupFinder(const Segment& segment, std::span<const int64_t> symbols)
      : steps_(segment.steps),
        count_(static_cast<int>(steps_.size())),
        symbols_(symbols),
        is_free_(count_, true) {
    for (const Scope& scope : segment.scopes)
      std::fill_n(is_free_.begin() + scope.first_step, scope.steps, false);
    // The tuner's noise sends all of a scatter's writes to one place, so it could not be checked.
    for (int step = 0; step < count_; ++step)
      is_free_[step] = is_free_[step] && steps_[step].as<ScatterAnchor>() == nullptr;
  }

  std::vector<Proposal> find() {
    for (int first = 0; first < count_; ++first) {
      for (int count = 2; count <= kMostBackToBack; ++count) propose(first, count, SuperForm::BackToBack);
    }
    for (const WorkLimit& limit : kChainLimits) {
      for_each_run(limit, [&](int first, int count) {
        for (; count > 0; first += kMostTriedMembers, count -= kMostTriedMembers) {
          const int length = std::min(count, kMostTriedMembers);
          propose(first, length, SuperForm::Chain);
          propose(first, length - 1, SuperForm::Chain);
          propose(first + 1, length - 1, SuperForm::Chain);
        }
      });
    }
    for_each_run(kBranchLimit, [&](int first, int count) { propose_branches(first, first + count); });
    std::vector<Proposal> proposals;
    for (const auto& [first, count, form] : found_) proposals.push_back({first, count, form});
    return proposals;
  }

 private:
  void propose(int first, int count, SuperForm form) {
    if (count < 2 || first + count > count_) return;
    if (std::all_of(is_free_.begin() + first, is_free_.begin() + first + count, std::identity()))
      found_.emplace(first, count, form);
  }

  template <class Visit>
  void for_each_run(const WorkLimit& limit, const Visit& visit) const {
    for (int first = 0, end = 0; first < count_; first = ++end) {
      while (end < count_ && is_free_[end] && evaluate(steps_[end].footprint, symbols_) <= limit.bytes &&
             evaluate(steps_[end].info.flops, symbols_) <= limit.flops)
        ++end;
      visit(first, end - first);
    }
  }

  bool needs_any(int step, int first) const {
    return std::any_of(steps_.begin() + first, steps_.begin() + step,
                       [&](const Step& earlier) { return depends_on(steps_[step], earlier); });
  }

  /// Neighbours that are independent, and the stretches in which some branch starts beside the first.
  void propose_branches(int begin, int end) {
    for (int first = begin, next = begin; first < end; first = next) {
      for (next = first + 1; next < end && next - first < kMostTriedMembers && !needs_any(next, first);)
        ++next;
      propose(first, next - first, SuperForm::Persistent);
    }
    for (int first = begin; first < end; ++first) {
      const int most = std::min(end, first + kMostTriedMembers);
      int last = first;
      for (int step = first + 1; step < most; ++step) {
        if (!needs_any(step, first)) last = step;
      }
      if (last == first) continue;
      while (last + 1 < most && depends_on(steps_[last + 1], steps_[last]) &&
             std::none_of(steps_.begin() + first, steps_.begin() + last,
                          [&](const Step& other) { return depends_on(steps_[last + 1], other); }))
        ++last;
      propose(first, last - first + 1, SuperForm::Persistent);
      first = last;
    }
  }

  const std::vector<Step>& steps_;
  int count_;
  std::span<const int64_t> symbols_;
  std::vector<bool> is_free_;
  std::set<std::tuple<int, int, SuperForm>> found_;
};

}  // namespace

std::vector<Proposal> marked_groups(const Segment& segment, size_t symbol_count) {
  const int64_t most_bytes = driver::nvrtc_version() >= 12010 ? 32000 : 3900;
  std::vector<Proposal> pieces;
  for (const Scope& scope : segment.scopes) {
    pieces.push_back({scope.first_step, 0, scope.options.form, &scope});
    if (!scope.split_reason.empty()) pieces.back().notes.push_back(scope.split_reason);
    int64_t bytes = 0;
    for (int number = scope.first_step; number < scope.first_step + scope.steps; ++number) {
      const Step& step = segment.steps[number];
      bytes += parameter_bytes(step, symbol_count);
      const int count = pieces.back().count;
      if (count == kMostMarkedMembers || (count > 0 && bytes > most_bytes)) {
        const std::string reason = fmt::format(
            "it splits before step {}, since one launch holds at most {}", in_quotes(step.info.name),
            bytes > most_bytes ? fmt::format("{} of arguments", format_bytes(most_bytes))
                               : counted(kMostMarkedMembers, "step"));
        if (scope.options.strict)
          fail("the super kernel {} is strict, but {}", in_quotes(scope.name), reason);
        pieces.push_back({number, 0, scope.options.form, &scope, {reason}});
        bytes = parameter_bytes(step, symbol_count);
      }
      ++pieces.back().count;
    }
  }
  return pieces;
}

std::vector<Proposal> promising_groups(const Segment& segment, std::span<const int64_t> symbols) {
  return GroupFinder(segment, symbols).find();
}

std::vector<Candidate> group_candidates(const GroupRequest& request, SuperForm form,
                                        std::span<const CandidateList* const> tuned) {
  std::vector<Candidate> all;
  const auto add = [&](std::vector<Candidate> more) {
    for (Candidate& candidate : more) {
      if (evaluate(candidate.launch.when, request.symbols) != 0) all.push_back(std::move(candidate));
    }
  };
  const bool is_any = form == SuperForm::Any;
  const int blocks = request.marked ? request.marked->blocks : 0;
  if ((form == SuperForm::BackToBack || (is_any && blocks == 0)) && request.group.count <= kMostBackToBack)
    add(back_to_back_candidates(request));
  if (!request.marked) {
    if (form == SuperForm::Chain && suits_a_chain(request)) add(chain_candidates(request));
    if (form == SuperForm::Persistent) add(persistent_candidates(request, tuned));
    return all;
  }
  // A marked scope is one launch even where the form that it asks for cannot take it.
  const bool is_free = is_any || (form == SuperForm::BackToBack && all.empty());
  if (form == SuperForm::Chain ||
      (is_free && blocks <= most_chain_blocks(request.target) && suits_a_chain(request)))
    add(chain_candidates(request));
  if (form == SuperForm::Persistent || is_free) add(persistent_candidates(request, tuned));
  if (all.empty()) add(chain_candidates(request));
  const ScopeOptions& options = *request.marked;
  for (Candidate& candidate : all) {
    candidate.source += fmt::format("// strict {} form {} blocks {} early start {}\n", options.strict,
                                    static_cast<int>(options.form), options.blocks, options.early_start);
  }
  return all;
}

}  // namespace ferrule::cuda
