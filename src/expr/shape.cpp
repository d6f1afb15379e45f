#include "expr/shape.h"

#include <algorithm>
#include <numeric>

#include "expr/polynomial.h"
#include "expr/traverse.h"

namespace ferrule {

Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

std::optional<Dims> static_dims(const Shape& shape) {
  Dims dims;
  for (const Expr& dim : shape) {
    if (dim.op() != Op::Constant) return std::nullopt;
    dims.push_back(dim.value().i);
  }
  return dims;
}

Dims evaluate_shape(const Shape& shape, std::span<const int64_t> symbols) {
  Dims dims;
  dims.reserve(shape.size());
  for (const Expr& dim : shape) dims.push_back(evaluate(dim, symbols));
  return dims;
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

std::string to_string(const Shape& shape, std::span<const std::string> symbol_names) {
  std::string text;
  for (const Expr& dim : shape) text += (text.empty() ? "" : "x") + to_string(dim, symbol_names);
  return shape.empty() ? "scalar" : text;
}

std::vector<Expr> indices_over(const Shape& shape, int first_axis) {
  std::vector<Expr> indices;
  indices.reserve(shape.size());
  for (const Expr& dim : shape) indices.push_back(index(first_axis++, dim));
  return indices;
}

Layout axis_order(const Layout& layout, size_t rank) {
  if (!layout.empty()) return layout;
  Layout order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<Expr> strides_of(const Shape& shape, const Layout& layout) {
  const Layout order = axis_order(layout, shape.size());
  std::vector<Expr> strides(shape.size());
  Expr stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = stride * shape[order[i]];
  }
  return strides;
}

Expr flatten_indices(std::span<const Expr> indices, const Shape& shape, const Layout& layout) {
  // Outermost first, so that each quotient meets its remainder before the next size multiplies both.
  Expr offset = 0;
  for (const int axis : axis_order(layout, shape.size())) offset = offset * shape[axis] + indices[axis];
  return offset;
}

std::vector<Expr> unflatten_offset(const Expr& offset, const Shape& shape, const Layout& layout) {
  const Layout order = axis_order(layout, shape.size());
  size_t outermost = 0;
  while (outermost < order.size() && shape[order[outermost]].is(1)) ++outermost;
  std::vector<Expr> indices(shape.size(), 0);
  Expr rest = offset;
  for (size_t i = order.size(); i-- > outermost;) {
    const Expr& dim = shape[order[i]];
    indices[order[i]] = i == outermost ? rest : floor_mod(rest, dim);
    if (i > outermost) rest = floor_div(rest, dim);
  }
  return indices;
}

bool uses_axis(const Expr& expr, int axis) {
  if (expr.op() == Op::Index) return expr.id() == axis;
  return expr.has_indices() &&
         std::ranges::any_of(find_all(expr, Op::Index), [&](const Expr& i) { return i.id() == axis; });
}

std::optional<Linear> as_linear(const Expr& expr, int axis) {
  if (expr.dtype() != DType::I64) return std::nullopt;
  const auto varies = [&](const Expr& atom) { return uses_axis(atom, axis); };
  const Polynomial sum(expr);
  std::vector<Term> coefficient;
  std::vector<Term> rest;
  for (Term term : sum.terms()) {
    const auto found = std::ranges::find_if(term.atoms, varies);
    if (found == term.atoms.end()) {
      rest.push_back(std::move(term));
      continue;
    }
    if (found->op() != Op::Index) return std::nullopt;
    term.atoms.erase(found);
    if (std::ranges::any_of(term.atoms, varies)) return std::nullopt;
    coefficient.push_back(std::move(term));
  }
  return Linear{Polynomial(std::move(coefficient)).to_expr(), Polynomial(std::move(rest)).to_expr()};
}

std::optional<Affine> as_affine(const Expr& expr, size_t rank) {
  if (expr.has_data()) return std::nullopt;
  Affine affine{expr, {}};
  for (size_t axis = 0; axis < rank; ++axis) {
    const std::optional<Linear> linear = as_linear(affine.offset, static_cast<int>(axis));
    if (!linear || linear->coefficient.has_indices()) return std::nullopt;
    affine.offset = linear->rest;
    affine.strides.push_back(linear->coefficient);
  }
  if (affine.offset.has_indices()) return std::nullopt;
  return affine;
}

bool is_multiple_of(const Expr& expr, int64_t factor) {
  const Polynomial sum(expr);
  return std::ranges::all_of(sum.terms(), [&](const Term& term) { return term.coefficient % factor == 0; });
}

int64_t constant_term(const Expr& expr) { return Polynomial(expr).constant_term(); }

}  // namespace ferrule
