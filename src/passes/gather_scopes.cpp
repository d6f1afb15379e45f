#include "passes/gather_scopes.h"

#include <algorithm>
#include <set>

#include "passes/step_order.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::passes {
namespace {

class ScopeGatherer {
 public:
  ScopeGatherer(Segment& segment, const ScopeMap& map)
      : segment_(segment), map_(map), needs_(prerequisites_of_steps(segment)) {
    for (int step = 0; step < std::ssize(segment.steps); ++step)
      pieces_.push_back({{step}, map.scope_of(segment.steps[step].info)});
    adopt_nameless_copies();
  }

  void run() {
    for (int scope = 0; scope < std::ssize(map_.scopes()); ++scope) gather(scope);
    std::vector<Step> steps;
    for (const Piece& piece : pieces_) {
      if (piece.scope != kNoScope) {
        const MarkedScope& marked = map_.scopes()[piece.scope];
        segment_.scopes.push_back({marked.name, marked.options, static_cast<int>(steps.size()),
                                   static_cast<int>(piece.steps.size()), piece.split_reason});
      }
      for (const int step : piece.steps) steps.push_back(std::move(segment_.steps[step]));
    }
    segment_.steps = std::move(steps);
    move_results_to_last_writers(segment_);
  }

 private:
  /// Steps that stay together. The pieces are always in an order in which they can run.
  struct Piece {
    std::vector<int> steps;
    int scope = kNoScope;
    std::string split_reason = {};
  };

  /// No glob can name a copy that the compiler added, so it goes with what it reads, or with its reader.
  void adopt_nameless_copies() {
    const auto adopt = [&](int copy, int neighbour) {
      if (segment_.steps[copy].info.onnx_nodes.empty() && pieces_[copy].scope == kNoScope)
        pieces_[copy].scope = pieces_[neighbour].scope;
    };
    for (int step = 0; step < std::ssize(needs_); ++step) {
      for (const int earlier : needs_[step]) {
        adopt(step, earlier);
        adopt(earlier, step);
      }
    }
  }

  void gather(int scope) {
    int open = -1;
    for (int position = 0; position < std::ssize(pieces_); ++position) {
      if (pieces_[position].scope != scope) continue;
      open = open < 0 ? position : join(open, position);
      position = open;
    }
  }

  /// Moves the piece at `late`, one step, up to the one at `early`. What it needs goes in front of both.
  /// Gives the position of the piece that holds the step.
  int join(int early, int late) {
    const int member = pieces_[late].steps.front();
    std::set<int> needed = needs_[member];
    std::vector<bool> goes_first(late - early);
    for (int position = late - 1; position > early; --position) {
      const std::vector<int>& steps = pieces_[position].steps;
      if (std::ranges::none_of(steps, [&](int step) { return needed.contains(step); })) continue;
      goes_first[position - early] = true;
      for (const int step : steps) {
        const auto source = std::ranges::find_first_of(pieces_[early].steps, needs_[step]);
        if (source != pieces_[early].steps.end()) {
          pieces_[late].split_reason =
              fmt::format("{} is not in the scope, but must run between {} and {}", name_of_step(step),
                          name_of_step(*source), name_of_step(member));
          return late;
        }
        needed.insert(needs_[step].begin(), needs_[step].end());
      }
    }
    pieces_[early].steps.push_back(member);
    pieces_.erase(pieces_.begin() + late);
    const auto first = pieces_.begin() + early;
    int joined = early;
    for (int position = early + 1; position < late; ++position) {
      if (!goes_first[position - early]) continue;
      const auto moved = first + (position - early);
      std::rotate(pieces_.begin() + joined++, moved, moved + 1);
    }
    return joined;
  }

  std::string name_of_step(int step) const { return in_quotes(segment_.steps[step].info.name); }

  Segment& segment_;
  const ScopeMap& map_;
  std::vector<std::set<int>> needs_;
  std::vector<Piece> pieces_;
};

void object_to_scope(const std::string& name, const ScopeOptions& options, const std::string& complaint,
                     const Reporter& reporter) {
  if (options.strict) fail("the super kernel {} is strict, but {}", in_quotes(name), complaint);
  reporter.notice(fmt::format("the super kernel {} {}", in_quotes(name), complaint));
}

/// A node that has a step in its own scope is no stray where others only read through a part of it.
void report_stray_nodes(const Segment& segment, const ScopeMap& map, const Reporter& reporter) {
  std::set<std::string> at_home;
  for (const Step& step : segment.steps) {
    const std::vector<std::string> strays = map.strays_in(step.info);
    for (const std::string& node : step.info.onnx_nodes) {
      if (std::ranges::find(strays, node) == strays.end()) at_home.insert(node);
    }
  }
  for (const Step& step : segment.steps) {
    std::vector<std::string> strays = map.strays_in(step.info);
    std::erase_if(strays, [&](const std::string& node) { return at_home.contains(node); });
    if (strays.empty()) continue;
    reporter.notice(
        fmt::format("the super kernel {} also does work of {}, of another scope, which was folded into {}",
                    in_quotes(map.scopes()[map.scope_of(step.info)].name), quoted_list(strays),
                    in_quotes(step.info.name)));
  }
}

}  // namespace

void gather_scopes(std::span<Segment> segments, const ScopeMap& map, const Reporter& reporter) {
  if (map.scopes().empty()) return;
  std::set<std::string> begun;
  for (Segment& segment : segments) {
    report_stray_nodes(segment, map, reporter);
    ScopeGatherer(segment, map).run();
    for (Scope& scope : segment.scopes) {
      if (begun.insert(scope.name).second) continue;
      if (scope.split_reason.empty()) {
        scope.split_reason = fmt::format("the host must read a size, branch or loop before {}",
                                         in_quotes(segment.steps[scope.first_step].info.name));
      }
      object_to_scope(scope.name, scope.options, "splits: " + scope.split_reason, reporter);
    }
  }
  for (const MarkedScope& scope : map.scopes()) {
    if (begun.contains(scope.name)) continue;
    reporter.notice(
        fmt::format("the super kernel {} needs no launch: its nodes are constant, or were folded into others",
                    in_quotes(scope.name)));
  }
}

}  // namespace ferrule::passes
