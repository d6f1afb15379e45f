#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expr/expr.h"
#include "expr/tensor.h"

namespace ferrule {

/// Dimensions: int64 expressions over symbols. A static shape is the constant case.
using Shape = std::vector<Expr>;

/// The order of a tensor's axes in memory, outermost first. Empty stands for row-major.
using Layout = std::vector<int>;

Shape to_shape(const Dims& dims);
std::optional<Dims> static_dims(const Shape& shape);
Dims evaluate_shape(const Shape& shape, std::span<const int64_t> symbols);
Expr product(std::span<const Expr> factors);
/// "Nx3x224x224", or "scalar".
std::string to_string(const Shape& shape, std::span<const std::string> symbol_names = {});

/// An Index for each dimension, with axes numbered from `first_axis`.
std::vector<Expr> indices_over(const Shape& shape, int first_axis = 0);

/// `layout` with row-major spelled out.
Layout axis_order(const Layout& layout, size_t rank);
/// In elements, by axis.
std::vector<Expr> strides_of(const Shape& shape, const Layout& layout = {});
Expr flatten_indices(std::span<const Expr> indices, const Shape& shape, const Layout& layout = {});
/// The inverse of `flatten_indices`, for an offset that is in range.
std::vector<Expr> unflatten_offset(const Expr& offset, const Shape& shape, const Layout& layout = {});

/// `offset + sum(strides[axis] * index(axis))`, where no part holds an index or data.
struct Affine {
  Expr offset;
  std::vector<Expr> strides;
};
/// Nothing if `expr` has another form, or uses an axis from `rank` on.
std::optional<Affine> as_affine(const Expr& expr, size_t rank);

/// `coefficient * index(axis) + rest`, where neither part uses that axis. `rest` may be anything else.
struct Linear {
  Expr coefficient;
  Expr rest;
};
std::optional<Linear> as_linear(const Expr& expr, int axis);
bool uses_axis(const Expr& expr, int axis);

/// Whether an int64 expression is known to be a multiple of `factor`.
bool is_multiple_of(const Expr& expr, int64_t factor);
/// The constant term of an int64 expression.
int64_t constant_term(const Expr& expr);

}  // namespace ferrule
