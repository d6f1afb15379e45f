// Floor division and its remainder on int64: the rules that let reshapes cancel.
#include <algorithm>
#include <numeric>

#include "expr/node.h"
#include "expr/polynomial.h"

namespace ferrule {
namespace {

/// dividend = quotient * divisor + remainder
struct Division {
  Polynomial quotient;
  Polynomial remainder;
};

/// Long division. The divisor's leading coefficient is positive.
Division long_division(const Polynomial& dividend, const Polynomial& divisor) {
  Division result{{}, dividend};
  for (size_t round = 0; round < dividend.terms().size(); ++round) {
    std::optional<Term> part;
    for (const Term& term : result.remainder.terms()) {
      if ((part = divide(term, divisor.terms().front()))) break;
    }
    if (!part) break;
    const Polynomial step({*part});
    result = {result.quotient + step, result.remainder - step * divisor};
  }
  if (result.remainder.terms().size() > dividend.terms().size()) return {{}, dividend};
  if (divisor.terms().front().atoms.empty()) {
    const Polynomial whole(Expr(apply(Op::FloorDiv, DType::I64, {.i = result.remainder.constant_term()},
                                      {.i = divisor.constant_term()})
                                    .i));
    result = {result.quotient + whole, result.remainder - whole * divisor};
  }
  return result;
}

bool lies_below(const Expr& value, const Expr& limit) {
  return proves_at_most(0, value) && proves_at_most(value + 1, limit);
}

Term common_factor(const Term& a, const Term& positive) {
  Term common{std::gcd(a.coefficient % positive.coefficient, positive.coefficient)};
  for (const Expr& atom : positive.atoms) {
    common.atoms.push_back(atom);
    if (atom.bounds().min < 0 || !divide({1, a.atoms}, {1, common.atoms})) common.atoms.pop_back();
  }
  return common;
}

/// With 0 <= v < g: (g u + v) / (g d) = u / d, and (g u + v) % (g d) = g (u % d) + v.
std::optional<Expr> without_common_factor(Op op, const Polynomial& dividend, const Term& divisor) {
  for (const Term& term : dividend.terms()) {
    const Term common = common_factor(term, divisor);
    if (term.atoms.empty() || (common.coefficient == 1 && common.atoms.empty())) continue;
    const Polynomial factor({common});
    const Division split = long_division(dividend, factor);
    if (!lies_below(split.remainder.to_expr(), factor.to_expr())) continue;
    const Expr smaller =
        binary(op, split.quotient.to_expr(), Polynomial({*divide(divisor, common)}).to_expr());
    return op == Op::FloorDiv ? smaller : smaller * factor.to_expr() + split.remainder.to_expr();
  }
  return std::nullopt;
}

/// (x / c + k) / d = (x + k c) / (c d), and (x % (k d)) % d = x % d.
std::optional<Expr> without_nesting(Op op, const Polynomial& dividend, const Expr& divisor) {
  const Expr added = dividend.constant_term();
  const Expr inner = (dividend - Polynomial(added)).to_expr();
  if (inner.op() != op || inner.has_data()) return std::nullopt;
  const Expr& inner_divisor = inner.operand(1);
  constexpr int64_t kLargest = int64_t{1} << 30;
  const auto is_small = [](const Expr& e) {
    return Polynomial(e).terms().size() == 1 && e.bounds().min >= 0 &&
           Polynomial(e).terms()[0].coefficient < kLargest;
  };
  if (!is_small(inner_divisor) || !is_small(divisor)) return std::nullopt;
  if (op == Op::FloorDiv) return floor_div(inner.operand(0) + added * inner_divisor, inner_divisor * divisor);
  if (!floor_mod(inner_divisor, divisor).is(0)) return std::nullopt;
  return floor_mod(inner.operand(0) + added, divisor);
}

/// For a dividend with no whole multiple of the divisor left in it.
Expr divide_remainder(Op op, const Polynomial& dividend, const Expr& divisor) {
  Expr value = dividend.to_expr();
  if (lies_below(value, divisor)) return op == Op::FloorDiv ? 0 : value;
  const Expr quotient = make_node({.op = Op::FloorDiv, .operands = {value, divisor}});
  if (quotient.op() == Op::Constant) return op == Op::FloorDiv ? quotient : value - quotient * divisor;
  if (const Polynomial whole(divisor); whole.terms().size() == 1) {
    if (const auto reduced = without_common_factor(op, dividend, whole.terms()[0])) return *reduced;
  }
  if (const auto merged = without_nesting(op, dividend, divisor)) return *merged;
  return make_node({.op = op, .operands = {value, divisor}});
}

size_t count_divisions(const Polynomial& sum) {
  size_t count = 0;
  for (const Term& term : sum.terms()) {
    count += std::ranges::count_if(
        term.atoms, [](const Expr& a) { return a.op() == Op::FloorDiv || a.op() == Op::FloorMod; });
  }
  return count;
}

std::optional<Polynomial> rejoin_one(const Polynomial& sum, size_t divisions) {
  for (const Term& term : sum.terms()) {
    for (const Expr& atom : term.atoms) {
      if (atom.op() != Op::FloorMod || atom.has_data()) continue;
      const Polynomial x(atom.operand(0));
      const Polynomial whole =
          Polynomial(floor_div(atom.operand(0), atom.operand(1))) * Polynomial(atom.operand(1));
      const Polynomial scale({*divide(term, {1, {atom}})});
      Polynomial candidate = sum - Polynomial({term}) + scale * (x - whole);
      if (atom.operand(1).bounds().min >= 0 &&
          count_divisions(candidate) + 2 <= divisions + count_divisions(x) &&
          count_divisions(candidate) < divisions) {
        return candidate;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Expr simplified_division(Op op, const Expr& dividend, const Expr& divisor) {
  if (divisor.is(0) || dividend.is(0)) return 0;
  if (divisor.is(1)) return op == Op::FloorDiv ? dividend : 0;
  const Polynomial by(divisor);
  if (may_have_wrapped(dividend) || divisor.has_data() || divisor.has_indices() || divisor.bounds().min < 0 ||
      by.terms().front().coefficient < 0) {
    return make_node({.op = op, .operands = {dividend, divisor}});
  }
  const Division division = long_division(Polynomial(dividend), by);
  const Expr rest = divide_remainder(op, division.remainder, divisor);
  return op == Op::FloorDiv ? division.quotient.to_expr() + rest : rest;
}

Polynomial with_divisions_rejoined(Polynomial sum) {
  for (size_t divisions = count_divisions(sum); divisions >= 2; divisions = count_divisions(sum)) {
    std::optional<Polynomial> rejoined = rejoin_one(sum, divisions);
    if (!rejoined) break;
    sum = std::move(*rejoined);
  }
  return sum;
}

}  // namespace ferrule
