// The normal form of int64 arithmetic, and what can be proved from it. Only this folder includes it.
#pragma once

#include <optional>
#include <vector>

#include "expr/expr.h"

namespace ferrule {

/// A coefficient times a sorted product of atoms: expressions that are no sum or product themselves.
struct Term {
  int64_t coefficient = 1;
  std::vector<Expr> atoms;
};

/// Nothing unless `divisor`, whose coefficient is positive, goes into `term` as they are written.
std::optional<Term> divide(const Term& term, const Term& divisor);

/// Coefficients wrap as int64 does.
class Polynomial {
 public:
  Polynomial() = default;
  explicit Polynomial(const Expr& expr);
  explicit Polynomial(std::vector<Term> terms);

  /// By falling degree, so the constant is last.
  const std::vector<Term>& terms() const { return terms_; }
  int64_t constant_term() const;
  Expr to_expr() const;

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator-(const Polynomial& other) const;
  Polynomial operator*(const Polynomial& other) const;

 private:
  std::vector<Term> terms_;
};

/// Whether the rules of unbounded integers may not hold for an int64 expression.
inline bool may_have_wrapped(const Expr& expr) {
  return expr.bounds().min == Bounds{}.min && expr.bounds().max == Bounds{}.max;
}

/// Whether a <= b is certain, for int64 expressions.
bool proves_at_most(const Expr& a, const Expr& b);

/// Op::FloorDiv or Op::FloorMod on int64, simplified.
Expr simplified_division(Op op, const Expr& dividend, const Expr& divisor);

/// Applies (x / c) * c + x % c = x wherever it fits.
Polynomial with_divisions_rejoined(Polynomial sum);

}  // namespace ferrule
