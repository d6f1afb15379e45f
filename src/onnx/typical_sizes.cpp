#include "onnx/typical_sizes.h"

#include <algorithm>

#include "expr/traverse.h"
#include "schedule/bind.h"

namespace ferrule::onnx {
namespace {

/// How far a guess may move, and how many values are tried for a whole model.
constexpr int64_t kFarthestMove = 4096;
constexpr int64_t kMostTrials = 50'000;

/// Changes one symbol of the last condition so that all of them hold.
void satisfy_last(std::span<const Expr> conditions, const std::vector<SymbolInfo>& symbols,
                  std::vector<int64_t>& values, int64_t& trials) {
  const auto holds = [&](const Expr& condition) { return evaluate(condition, values) != 0; };
  if (holds(conditions.back())) return;
  // The later symbols first: they are seldom the batch.
  std::vector<Expr> used = find_all(conditions.back(), Op::Symbol);
  std::sort(used.begin(), used.end(), [](const Expr& a, const Expr& b) { return a.id() > b.id(); });
  for (const Expr& candidate : used) {
    const Bounds bounds = symbols[candidate.id()].bounds;
    int64_t& value = values[candidate.id()];
    const int64_t guess = value;
    for (int64_t attempt = 1; attempt <= 2 * kFarthestMove && ++trials <= kMostTrials; ++attempt) {
      value = guess + (attempt % 2 == 1 ? (attempt + 1) / 2 : -attempt / 2);
      if (value < std::max<int64_t>(bounds.min, 1) || value > bounds.max) continue;
      if (std::all_of(conditions.rbegin(), conditions.rend(), holds)) return;
    }
    value = guess;
  }
}

}  // namespace

void fit_typical_sizes(Model& model) {
  std::vector<int64_t> values = typical_values(model.symbols);
  std::vector<Expr> conditions;
  int64_t trials = 0;
  for (const Node& node : model.graph.nodes) {
    if (!node.as<Require>()) break;
    conditions.push_back(node.as<Require>()->condition);
    satisfy_last(conditions, model.symbols, values, trials);
  }
  for (size_t id = 0; id < values.size(); ++id) model.symbols[id].typical = values[id];
}

}  // namespace ferrule::onnx
