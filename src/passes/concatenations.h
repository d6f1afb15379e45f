#pragma once

#include <map>
#include <set>
#include <span>

#include "ir/graph.h"

namespace ferrule::passes {

/// The concatenations that cost no copy, because each part's producer writes it where the whole has it.
class Concatenations {
 public:
  Concatenations() = default;
  /// Gives each part the layout of its whole.
  explicit Concatenations(Graph& graph);

  /// Whether the value is such a concatenation, whose node then needs no step.
  bool is_whole(ValueId id) const { return wholes_.contains(id); }
  /// The value whose buffer holds this one: its whole, or itself.
  ValueId home_of(ValueId id) const;
  /// Where an element lies in that buffer.
  Expr offset_of(const Graph& graph, ValueId id, std::span<const Expr> at) const;

 private:
  struct Part {
    ValueId whole = 0;
    int axis = 0;
    int64_t start = 0;
  };

  std::map<ValueId, Part> parts_;
  std::set<ValueId> wholes_;
};

}  // namespace ferrule::passes
