#include "passes/scope_map.h"

#include <algorithm>

namespace ferrule::passes {
namespace {

bool only_picks_elements(const Expr& body) {
  if (body.op() == Op::Load || !body.has_data()) return true;
  return body.op() == Op::Select && !body.operand(0).has_data() && only_picks_elements(body.operand(1)) &&
         only_picks_elements(body.operand(2));
}

}  // namespace

ScopeMap::ScopeMap(const Model& model, std::vector<MarkedScope> scopes, std::span<const int> scope_of_origin)
    : scopes_(std::move(scopes)) {
  for (int origin = 0; origin < std::ssize(model.origins); ++origin) {
    marks_.push_back({scope_of_origin[origin]});
    origins_by_name_[model.origins[origin].name] = origin;
  }
  find_computing_origins(model.graph);
}

void ScopeMap::find_computing_origins(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (const auto* branch = node.as<If>()) {
      find_computing_origins(*branch->then_body);
      find_computing_origins(*branch->else_body);
    }
    if (const auto* loop = node.as<Loop>()) find_computing_origins(*loop->body);
    const auto* map = node.as<Map>();
    if (node.is_control() || (map != nullptr && only_picks_elements(map->body))) continue;
    for (const int origin : node.origins)
      (node.as<Sort>() != nullptr ? marks_[origin].sorts : marks_[origin].computes) = true;
  }
}

ScopeMap::Mark ScopeMap::mark_of(const std::string& node, const StepInfo& step) const {
  const auto found = origins_by_name_.find(node);
  Mark mark = found == origins_by_name_.end() ? Mark{} : marks_[found->second];
  mark.computes = mark.computes || (mark.sorts && step.kind == "sort");
  return mark;
}

int ScopeMap::scope_of(const Node& node) const {
  int scope = kNoScope;
  if (scopes_.empty()) return scope;
  for (const int origin : node.origins) {
    if (marks_[origin].computes && marks_[origin].scope != kNoScope) scope = marks_[origin].scope;
  }
  return scope;
}

bool ScopeMap::does_arithmetic(const StepInfo& step) const {
  return std::ranges::any_of(step.onnx_nodes,
                             [&](const std::string& node) { return mark_of(node, step).computes; });
}

int ScopeMap::scope_of(const StepInfo& step) const {
  if (scopes_.empty()) return kNoScope;
  const bool computes = does_arithmetic(step);
  const auto decides = [&](const std::string& node) {
    const Mark mark = mark_of(node, step);
    return mark.scope != kNoScope && mark.computes == computes;
  };
  if (decides(step.name)) return mark_of(step.name, step).scope;
  const auto last = std::find_if(step.onnx_nodes.rbegin(), step.onnx_nodes.rend(), decides);
  return last == step.onnx_nodes.rend() ? kNoScope : mark_of(*last, step).scope;
}

bool ScopeMap::may_join(const std::vector<const Step*>& steps) const {
  int joint = kNoScope;
  for (const Step* step : steps) {
    const int scope = does_arithmetic(step->info) ? scope_of(step->info) : kNoScope;
    if (scopes_clash(joint, scope)) return false;
    joint = std::max(joint, scope);
  }
  return true;
}

std::vector<std::string> ScopeMap::strays_in(const StepInfo& step) const {
  const int scope = scope_of(step);
  std::vector<std::string> strays;
  for (const std::string& node : step.onnx_nodes) {
    const Mark mark = mark_of(node, step);
    if (mark.computes && scopes_clash(mark.scope, scope)) strays.push_back(node);
  }
  return strays;
}

}  // namespace ferrule::passes
