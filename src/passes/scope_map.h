#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace ferrule::passes {

constexpr int kNoScope = -1;

inline bool scopes_clash(int a, int b) { return a != b && a != kNoScope && b != kNoScope; }

struct MarkedScope {
  std::string name;
  ScopeOptions options;
};

/// Which nodes and steps the user wants in which super kernel. A node that only moves data is mostly read
/// through, by steps of any scope, so it decides nothing unless it is all that a step does.
class ScopeMap {
 public:
  ScopeMap() = default;
  ScopeMap(const Model& model, std::vector<MarkedScope> scopes, std::span<const int> scope_of_origin);

  const std::vector<MarkedScope>& scopes() const { return scopes_; }

  int scope_of(const Node& node) const;
  int scope_of(const StepInfo& step) const;
  /// The step's nodes that compute something, and that were marked for another scope than the step's.
  std::vector<std::string> strays_in(const StepInfo& step) const;

  /// Whether one step may do the work of these.
  bool may_join(const std::vector<const Step*>& steps) const;

 private:
  struct Mark {
    int scope = kNoScope;
    bool computes = false;
    /// A sort is a step of its own, and other steps list its node only because they read through its slices.
    bool sorts = false;
  };

  void find_computing_origins(const Graph& graph);
  bool does_arithmetic(const StepInfo& step) const;
  Mark mark_of(const std::string& node, const StepInfo& step) const;

  std::vector<MarkedScope> scopes_;
  /// By origin.
  std::vector<Mark> marks_;
  std::unordered_map<std::string, int> origins_by_name_;
};

}  // namespace ferrule::passes
