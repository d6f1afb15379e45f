// What the builder knows and requires of sizes.
#include <algorithm>
#include <set>

#include "expr/traverse.h"
#include "onnx/builder.h"
#include "schedule/bind.h"

namespace ferrule::onnx {
namespace {

/// The typical value of a size that comes from data, where the operator has no better idea.
constexpr int64_t kUsualDataSize = 16;

/// Gives each number of the details a "{}" of its own.
Require spell_out(const Expr& condition, std::string_view message, const std::vector<Detail>& details) {
  Require require{condition, "", {}};
  for (const Detail& detail : details) {
    const size_t at = message.find("{}");
    require.message += message.substr(0, at);
    message.remove_prefix(at + 2);
    if (detail.values.empty()) require.message += "scalar";
    for (size_t i = 0; i < detail.values.size(); ++i) require.message += i == 0 ? "{}" : "x{}";
    require.values.insert(require.values.end(), detail.values.begin(), detail.values.end());
  }
  require.message += message;
  return require;
}

std::set<int> symbols_in(const std::vector<Expr>& roots) {
  std::set<int> ids;
  for (const Expr& expr : post_order(roots)) {
    if (expr.op() == Op::Symbol) ids.insert(expr.id());
  }
  return ids;
}

/// Whether trying values for their common symbols finds `from` to be 1 while `to` is larger.
bool seen_to_broadcast(const Expr& from, const Expr& to, const std::vector<SymbolInfo>& symbols) {
  const std::set<int> ids = symbols_in({from});
  std::vector<int64_t> values = typical_values(symbols);
  const auto broadcasts = [&] { return evaluate(from, values) == 1 && evaluate(to, values) > 1; };
  const auto set = [&](int id, int64_t value) {
    values[id] = std::clamp(value, symbols[id].bounds.min, symbols[id].bounds.max);
  };
  if (broadcasts()) return true;
  for (int64_t value = 1; value <= 1024; value += value < 16 ? 1 : 16) {
    for (const int id : ids) set(id, value);
    if (broadcasts()) return true;
  }
  for (const int single : ids) {
    for (const int others : {0, 2}) {
      for (const int id : ids) set(id, id == single ? 1 : others);
      if (broadcasts()) return true;
    }
  }
  return false;
}

}  // namespace

Expr Builder::simplified(const Expr& expr) const {
  if (!expr.has_symbols()) return expr;
  return rewrite(expr, [&](const Expr& part) {
    for (const Scope& scope : scopes_) {
      if (const auto found = scope.facts.find(part); found != scope.facts.end()) return found->second;
    }
    return part;
  });
}

void Builder::learn(const Expr& condition) {
  if (condition.op() == Op::Constant) return;
  auto& facts = scopes_.back().facts;
  facts.emplace(condition, boolean(true));
  facts.emplace(!condition, boolean(false));
  if (condition.op() == Op::Equal)
    facts.emplace(equal(condition.operand(1), condition.operand(0)), boolean(true));
  if (condition.op() == Op::And) {
    for (const Expr& part : condition.operands()) learn(part);
  }
}

void Builder::require(const Expr& condition, std::string_view message, const std::vector<Detail>& details) {
  Expr open = simplified(condition);
  if (open.is_true()) return;
  Require require = spell_out(open, message, details);
  if (open.is_false()) {
    const std::vector<std::string> names = names_of(symbols_);
    size_t at = 0;
    for (const Expr& value : require.values) {
      const std::string text = value.has_data() ? "?" : to_string(value, names);
      at = require.message.find("{}", at);
      require.message.replace(at, 2, text);
      at += text.size();
    }
    throw Error(require.message);
  }

  if (open.has_data()) require.condition = equal(bind(cast(open, DType::I64), {0, 1}, 1), 1);
  for (Expr& value : require.values) {
    value = cast(value, DType::I64);
    if (value.has_data()) {
      value = bind(maximum(minimum(value, kLargestSize), -kLargestSize), {-kLargestSize, kLargestSize}, 0);
    }
  }
  learn(require.condition);
  std::vector<Expr> used = require.values;
  used.push_back(require.condition);
  const bool on_inputs = scopes_.size() == 1 && *symbols_in(used).rbegin() < input_of_symbol_.size();
  append(std::move(require), {}, {});
  if (on_inputs) {
    first_nodes_.push_back(std::move(scopes_.back().graph.nodes.back()));
    scopes_.back().graph.nodes.pop_back();
  }
}

Expr Builder::new_symbol(Bounds bounds, int64_t typical, Operands sources) {
  const int id = static_cast<int>(symbols_.size());
  const std::string owner = origin_ >= 0 ? origins_[origin_].name : "model";
  symbols_.push_back(
      {fmt::format("{}.size{}", owner, id), bounds, std::clamp(typical, bounds.min, bounds.max)});
  symbol_sources_.push_back(std::move(sources));
  return symbol(id, bounds);
}

Expr Builder::bind(const Expr& expr, Bounds bounds, int64_t typical) {
  for (const Scope& scope : scopes_) {
    const auto found = scope.bindings.find(expr);
    if (found != scope.bindings.end() && found->second.bounds().min >= bounds.min) return found->second;
  }
  const Operand value = map(DType::I64, {}, [&](const Indices&) { return expr; });
  const int id = static_cast<int>(symbols_.size());
  const Expr bound = new_symbol(bounds, typical, {value});
  append(BindSymbol{id}, {value}, {});
  return scopes_.back().bindings[expr] = bound;
}

Expr Builder::size(const Expr& expr, std::optional<int64_t> typical) {
  Expr value = simplified(cast(expr, DType::I64));
  if (value.has_data() || value.depth() > 128) {
    const Bounds bounds{0, std::clamp<int64_t>(value.bounds().max, 1, kLargestSize)};
    return bind(value, bounds, typical.value_or(kUsualDataSize));
  }
  if (value.bounds().min < 0) {
    require(less_equal(0, value), "a size comes out as {}: the input is too small for this node", {value});
    // Exporters test sizes for -1 to tell them from the markers of Reshape and Expand.
    learn(!equal(value, -1));
    scopes_.back().facts.emplace(maximum(value, 0), value);
    scopes_.back().facts.emplace(minimum(value, 0), 0);
  }
  return value;
}

Expr Builder::same_size(const Expr& a, const Expr& b, std::string_view message,
                        const std::vector<Detail>& details) {
  if (a == b) return a;
  require(equal(a, b), message, details);
  const auto complexity = [](const Expr& size) { return size.has_symbols() ? 1 + size.depth() : 0; };
  return complexity(b) < complexity(a) ? b : a;
}

// Sizes such as S and min(S, 512) differ in form but are never broadcast to each other. Requiring them to be
// equal keeps indices plain, and a case that the trial values miss is refused, not computed wrongly.
bool Builder::may_broadcast(const Expr& from, const Expr& to) {
  if (simplified(equal(from, 1)).is_false() || to.is(1)) return false;
  if (!from.has_symbols() || symbols_in({from}) != symbols_in({to})) return true;
  const auto [entry, is_new] = may_broadcast_[from].emplace(to, false);
  if (is_new) entry->second = seen_to_broadcast(from, to, symbols_);
  return entry->second;
}

Expr Builder::broadcast_size(const Expr& a, const Expr& b) {
  if (a == b || b.is(1)) return a;
  if (!may_broadcast(a, b)) return may_broadcast(b, a) || a.depth() <= b.depth() ? a : b;
  if (!may_broadcast(b, a)) return b;

  // Either may be the 1. One form for each set of sizes keeps the result from growing layer by layer.
  Shape parts;
  for (const Expr& size : {a, b}) {
    const auto found = broadcast_parts_.find(size);
    for (const Expr& part : found == broadcast_parts_.end() ? Shape{size} : found->second)
      parts.push_back(part);
  }
  std::sort(parts.begin(), parts.end(),
            [](const Expr& x, const Expr& y) { return x.identity() < y.identity(); });
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  Expr result = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) result = select(equal(parts[i], 1), result, parts[i]);
  broadcast_parts_.emplace(result, std::move(parts));
  return result;
}

Shape Builder::broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    const Expr other = result[skipped + axis];
    const Expr merged = broadcast_size(other, shorter[axis]);
    for (const Expr& size : {other, shorter[axis]}) {
      if (size == merged || size.is(1)) continue;
      const Expr fits =
          may_broadcast(size, merged) ? equal(size, merged) || equal(size, 1) : equal(size, merged);
      require(fits, "the shapes {} and {} do not broadcast together", {a, b});
    }
    result[skipped + axis] = merged;
  }
  return result;
}

Expr Builder::broadcast_step(const Shape& from, int axis, const Shape& to) {
  const Expr& size = from[axis];
  const Expr& target = to[to.size() - from.size() + axis];
  if (size.is(1)) return 0;
  if (size == target || holds(equal(size, target))) return 1;
  const bool may_be_one = may_broadcast(size, target);
  require(may_be_one ? equal(size, target) || equal(size, 1) : equal(size, target),
          "the shape {} does not broadcast to {}", {from, to});
  return may_be_one ? cast(!equal(size, 1), DType::I64) : Expr(1);
}

int64_t Builder::typical_value(const Expr& size) const { return evaluate(size, typical_values(symbols_)); }

bool Builder::assume(const Expr& condition, bool usual) {
  const Expr open = simplified(condition);
  if (open.op() == Op::Constant) return open.is_true();
  if (open.has_data()) fail_unknown({}, {open}, "a condition that decides a rank");
  bool truth = usual;
  const std::set<int> ids = symbols_in({open});
  if (*ids.rbegin() < input_of_symbol_.size()) {
    std::set<std::string> inputs;
    for (const int id : ids) inputs.insert(input_of_symbol_[id]);
    if (std::ssize(assumptions_) == reversed_assumption_) truth = !usual;
    assumptions_.push_back({origins_[origin_].name, {inputs.begin(), inputs.end()}});
  }
  require(truth ? open : !open, "at these sizes its output would have another rank, which is not supported");
  return truth;
}

}  // namespace ferrule::onnx
