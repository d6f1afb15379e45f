#include "expr/traverse.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "support/error.h"

namespace ferrule {
namespace {

/// Up to this depth a tree walk is quicker than remembering what was seen.
constexpr int kShallow = 8;

template <class OperandValue>
Scalar evaluate_node(const Expr& expr, std::span<const int64_t> symbols, std::span<const int64_t> indices,
                     const OperandValue& value_of) {
  const auto operand = [&](size_t i) -> Scalar { return value_of(expr.operand(i)); };
  switch (expr.op()) {
    case Op::Constant: return expr.value();
    case Op::Symbol:
    case Op::Index: {
      const auto values = expr.op() == Op::Symbol ? symbols : indices;
      if (static_cast<size_t>(expr.id()) >= values.size()) internal_error("{} has no value", to_string(expr));
      return {.i = values[expr.id()]};
    }
    case Op::Accumulator:
    case Op::Load:
    case Op::Check: internal_error("a size depends on data");
    case Op::Cast: return cast_scalar(operand(0), expr.operand(0).dtype(), expr.dtype());
    case Op::Bitcast: return bitcast_scalar(operand(0), expr.operand(0).dtype(), expr.dtype());
    case Op::Select: return operand(operand(0).i != 0 ? 1 : 2);
    default:
      return apply(expr.op(), expr.operand(0).dtype(), operand(0),
                   expr.operands().size() > 1 ? operand(1) : Scalar{});
  }
}

Scalar evaluate_tree(const Expr& expr, std::span<const int64_t> symbols, std::span<const int64_t> indices) {
  return evaluate_node(expr, symbols, indices,
                       [&](const Expr& operand) { return evaluate_tree(operand, symbols, indices); });
}

}  // namespace

std::vector<Expr> post_order(std::span<const Expr> roots) {
  struct Visit {
    const Expr* expr;
    size_t next_operand;
  };
  std::vector<Expr> order;
  std::unordered_set<Expr, ExprHash> seen;
  std::vector<Visit> stack;
  for (const Expr& root : roots) {
    if (seen.insert(root).second) stack.push_back({&root, 0});
    while (!stack.empty()) {
      Visit& top = stack.back();
      if (top.next_operand == top.expr->operands().size()) {
        order.push_back(*top.expr);
        stack.pop_back();
      } else if (const Expr& operand = top.expr->operand(top.next_operand++); seen.insert(operand).second) {
        stack.push_back({&operand, 0});
      }
    }
  }
  return order;
}

std::vector<Expr> find_all(const Expr& root, Op op) {
  std::vector<Expr> found = post_order(root);
  std::erase_if(found, [&](const Expr& expr) { return expr.op() != op; });
  return found;
}

Expr rewrite(const Expr& root, const std::function<Expr(const Expr&)>& replace) {
  std::unordered_map<Expr, Expr, ExprHash> rebuilt;
  for (const Expr& expr : post_order(root)) {
    std::vector<Expr> operands;
    operands.reserve(expr.operands().size());
    for (const Expr& operand : expr.operands()) operands.push_back(rebuilt.at(operand));
    const Expr same_kind = with_operands(expr, operands);
    // What collapses to a part of its operands has been through `replace` already.
    const bool collapsed = same_kind.op() != expr.op() ||
                           std::ranges::any_of(operands, [&](const Expr& e) { return e == same_kind; });
    rebuilt.emplace(expr, collapsed ? same_kind : replace(same_kind));
  }
  return rebuilt.at(root);
}

Expr substitute_indices(const Expr& root, std::span<const Expr> indices) {
  if (!root.has_indices()) return root;
  return rewrite(root, [&](const Expr& expr) {
    return expr.op() == Op::Index && static_cast<size_t>(expr.id()) < indices.size() ? indices[expr.id()]
                                                                                     : expr;
  });
}

Expr guarded(const Expr& root, const Expr& guard) {
  if (guard.is_true()) return root;
  return rewrite(root, [&](const Expr& expr) {
    if (expr.op() == Op::Check) return check(expr.operand(0), expr.operand(1) || !guard);
    // A negative slot stands for a value that the kernel has at hand.
    if (expr.op() != Op::Load || expr.id() < 0) return expr;
    std::vector<Expr> operands = expr.operands();
    operands[0] = operands[0] && guard;
    return with_operands(expr, std::move(operands));
  });
}

int64_t evaluate(const Expr& expr, std::span<const int64_t> symbols, std::span<const int64_t> indices) {
  if (expr.depth() <= kShallow) return evaluate_tree(expr, symbols, indices).i;
  std::unordered_map<Expr, Scalar, ExprHash> values;
  for (const Expr& part : post_order(expr)) {
    values[part] =
        evaluate_node(part, symbols, indices, [&](const Expr& operand) { return values.at(operand); });
  }
  return values.at(expr).i;
}

}  // namespace ferrule
