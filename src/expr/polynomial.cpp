#include "expr/polynomial.h"

#include <algorithm>
#include <iterator>

#include "expr/node.h"
#include "support/error.h"

namespace ferrule {
namespace {

constexpr size_t kMostTerms = 4096;
constexpr size_t kHighestDegree = 64;

bool atom_before(const Expr& a, const Expr& b) { return a.identity() < b.identity(); }

bool term_before(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_before);
}

int64_t wrapping_sum(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + b); }
int64_t wrapping_product(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * b); }

/// A product of data with data stays whole: multiplying it out proves nothing and can grow without end.
bool is_open_product(const Expr& expr) {
  return expr.op() == Op::Mul && !(expr.operand(0).has_data() && expr.operand(1).has_data());
}

Term term_of(const Expr& product) {
  Term term;
  const Expr* rest = &product;
  for (bool last = false; !last;) {
    last = !is_open_product(*rest);
    const Expr& factor = last ? *rest : rest->operand(1);
    if (factor.op() == Op::Constant) {
      term.coefficient = factor.value().i;
    } else {
      term.atoms.push_back(factor);
    }
    if (!last) rest = &rest->operand(0);
  }
  std::ranges::sort(term.atoms, atom_before);
  return term;
}

std::vector<Term> terms_of(const Expr& sum) {
  std::vector<Term> terms;
  const Expr* rest = &sum;
  for (; rest->op() == Op::Add; rest = &rest->operand(0)) terms.push_back(term_of(rest->operand(1)));
  terms.push_back(term_of(*rest));
  return terms;
}

Expr chained(Op op, const Expr& so_far, const Expr& next) {
  return so_far.defined() ? make_node({.op = op, .operands = {so_far, next}}) : next;
}

enum class Side { Lower, Upper };

Polynomial bound(const Polynomial& sum, Side side);

/// An expression with fewer indices that lies on `side` of `atom`; else the atom itself.
Expr atom_bound(const Expr& atom, Side side) {
  const bool upper = side == Side::Upper;
  const Op op = atom.op();
  if (op == Op::Index) return upper ? atom.extent() - 1 : 0;
  if (!atom.has_indices()) return atom;
  if (op == Op::FloorMod && atom.operand(1).bounds().min >= 0) return upper ? atom.operand(1) - 1 : 0;
  if (op == Op::FloorDiv && atom.operand(1).bounds().min >= 0 && !atom.operand(1).has_indices()) {
    return floor_div(bound(Polynomial(atom.operand(0)), side).to_expr(), atom.operand(1));
  }
  if (op == (upper ? Op::Min : Op::Max)) {
    for (const Expr& operand : atom.operands()) {
      if (!operand.has_indices()) return operand;
    }
  }
  return atom;
}

Polynomial bound(const Polynomial& sum, Side side) {
  Polynomial result;
  for (const Term& term : sum.terms()) {
    const Side atom_side = (term.coefficient > 0) == (side == Side::Upper) ? Side::Upper : Side::Lower;
    const bool alone = term.atoms.size() == 1;
    const bool monotonic =
        alone || std::ranges::all_of(term.atoms, [](const Expr& a) { return a.bounds().min >= 0; });
    Polynomial product(Expr(term.coefficient));
    for (const Expr& atom : term.atoms) {
      const Expr limit = monotonic ? atom_bound(atom, atom_side) : atom;
      const bool usable = alone || atom_side == Side::Upper || limit.bounds().min >= 0;
      product = product * Polynomial(usable ? limit : atom);
    }
    result = result + product;
  }
  return result;
}

/// Huge constants stand for "no limit", as in Slice, and arithmetic on them would wrap.
bool is_moderate(const Polynomial& sum) {
  constexpr int64_t kHuge = int64_t{1} << 60;
  return std::ranges::all_of(sum.terms(),
                             [](const Term& t) { return t.coefficient > -kHuge && t.coefficient < kHuge; });
}

}  // namespace

std::optional<Term> divide(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(term.atoms, divisor.atoms, atom_before)) {
    return std::nullopt;
  }
  Term quotient{term.coefficient / divisor.coefficient};
  std::ranges::set_difference(term.atoms, divisor.atoms, std::back_inserter(quotient.atoms), atom_before);
  return quotient;
}

Polynomial::Polynomial(const Expr& expr) : Polynomial(terms_of(expr)) {}

Polynomial::Polynomial(std::vector<Term> terms) {
  std::ranges::sort(terms, term_before);
  for (Term& term : terms) {
    if (!terms_.empty() && terms_.back().atoms == term.atoms) {
      terms_.back().coefficient = wrapping_sum(terms_.back().coefficient, term.coefficient);
    } else {
      terms_.push_back(std::move(term));
    }
  }
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
}

int64_t Polynomial::constant_term() const {
  return !terms_.empty() && terms_.back().atoms.empty() ? terms_.back().coefficient : 0;
}

Expr Polynomial::to_expr() const {
  Expr sum;
  for (const Term& term : terms_) {
    Expr product;
    for (const Expr& atom : term.atoms) product = chained(Op::Mul, product, atom);
    if (term.coefficient != 1 || term.atoms.empty()) product = chained(Op::Mul, product, term.coefficient);
    sum = chained(Op::Add, sum, product);
  }
  return sum.defined() ? sum : 0;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  std::vector<Term> terms = terms_;
  terms.insert(terms.end(), other.terms_.begin(), other.terms_.end());
  return Polynomial(std::move(terms));
}

Polynomial Polynomial::operator-(const Polynomial& other) const {
  std::vector<Term> terms = terms_;
  for (const Term& term : other.terms_) terms.push_back({wrapping_product(term.coefficient, -1), term.atoms});
  return Polynomial(std::move(terms));
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  if (terms_.size() * other.terms_.size() > kMostTerms)
    fail("a size or index has more than {} terms", kMostTerms);
  std::vector<Term> terms;
  for (const Term& a : terms_) {
    for (const Term& b : other.terms_) {
      Term product{wrapping_product(a.coefficient, b.coefficient)};
      std::ranges::merge(a.atoms, b.atoms, std::back_inserter(product.atoms), atom_before);
      if (product.atoms.size() > kHighestDegree)
        fail("a size or index has more than {} factors", kHighestDegree);
      terms.push_back(std::move(product));
    }
  }
  return Polynomial(std::move(terms));
}

bool proves_at_most(const Expr& a, const Expr& b) {
  if (a.bounds().max <= b.bounds().min || a == b) return true;
  if (a.has_data() || b.has_data() || a.bounds().min > b.bounds().max) return false;
  if (may_have_wrapped(a) || may_have_wrapped(b)) return false;
  const Polynomial left(a);
  const Polynomial right(b);
  if (!is_moderate(left) || !is_moderate(right)) return false;
  if (bound(right - left, Side::Lower).to_expr().bounds().min >= 0) return true;
  const auto any_operand = [](const Expr& of, const auto& holds) {
    return std::ranges::any_of(of.operands(), holds);
  };
  // One level is enough for a clamped size, and keeps the search short.
  const auto plainly_at_most = [](const Expr& x, const Expr& y) {
    return x == y || x.bounds().max <= y.bounds().min;
  };
  return (a.op() == Op::Min && any_operand(a, [&](const Expr& x) { return plainly_at_most(x, b); })) ||
         (b.op() == Op::Max && any_operand(b, [&](const Expr& y) { return plainly_at_most(a, y); }));
}

}  // namespace ferrule
