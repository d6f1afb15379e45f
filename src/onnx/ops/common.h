// The vocabulary that lowerings share.
#pragma once

#include <algorithm>
#include <limits>

#include "expr/traverse.h"
#include "onnx/operators.h"

namespace ferrule::onnx {

// Lists of sizes or indices.

/// The entries [begin, end). Negative positions count from the end.
Indices part(const Indices& list, int begin, int end = std::numeric_limits<int>::max());
Indices joined(Indices first, const Indices& second);
Indices replaced(Indices list, int position, const Expr& entry);
Indices inserted(Indices list, int position, const Expr& entry);
Indices removed(Indices list, int position);
/// Axes counted from the start, of which none may repeat.
std::vector<int> normalize_axes(const Dims& axes, int rank);
/// The axes [begin, end).
std::vector<int> axis_range(int begin, int end);

// Scalars.

inline Expr to_index(const Expr& value) { return cast(value, DType::I64); }
inline Expr clamp(const Expr& value, const Expr& low, const Expr& high) {
  return minimum(maximum(value, low), high);
}
inline Expr square(const Expr& x) { return x * x; }
inline Expr sqrt(const Expr& x) { return unary(Op::Sqrt, x); }
inline Expr exp(const Expr& x) { return unary(Op::Exp, x); }
inline Expr log(const Expr& x) { return unary(Op::Log, x); }
inline Expr abs(const Expr& x) { return unary(Op::Abs, x); }
inline Expr floor(const Expr& x) { return unary(Op::Floor, x); }
inline Expr is_nan(const Expr& x) { return !equal(x, x); }
inline Expr infinity_like(const Expr& x) { return like(x, std::numeric_limits<double>::infinity()); }
/// The type that does float arithmetic on values of `dtype`.
inline DType float_type(DType dtype) { return is_float(dtype) ? compute_type(dtype) : DType::F64; }
/// Whether each index is within its size.
Expr all_in_range(const Indices& indices, const Shape& shape);
Expr sigmoid(const Expr& x);
Expr softplus(const Expr& x);
Expr gelu(const Expr& x);
Expr gelu_by_tanh(const Expr& x);
/// The kernel of cubic convolution with the parameter `a`.
Expr cubic_weight(const Expr& distance, double a);

// Checks.

void expect_same_type(const Operand& a, const Operand& b);
void expect_float(const Operand& x);
void expect_rank_from(const Operand& x, int lowest);
/// Requires that `x` has this shape, and gives it with exactly these expressions for its sizes.
Operand conform(const Operand& x, const Shape& shape, std::string_view role);
/// `total / parts`, which must leave no remainder.
Expr exact_quotient(Builder& b, const Expr& total, const Expr& parts);

// Tensors.

/// The elements of a short list, such as a shape. They may have data.
std::vector<Expr> elements_of(const Operand& list);
/// The same as int64.
Indices integers_of(const Operand& list);
/// The same as dimensions.
Shape sizes_of(const Operand& list);

Operand filled(Builder& b, DType dtype, const Shape& shape, double value);
Operand convert(const Operand& x, DType dtype);
Operand map_elements(const Operand& x, DType dtype, const std::function<Expr(const Expr&)>& function);
/// To a shape that is known to have as many elements.
Operand reshape(const Operand& x, const Shape& shape);
Operand transpose(const Operand& x, const std::vector<int>& permutation);
Operand move_axis(const Operand& x, int from, int to);
/// `length` positions of an axis from `start`, which are known to be in range.
Operand narrow(const Operand& x, int axis, const Expr& start, const Expr& length);
/// One position of an axis, which is dropped.
Operand take(const Operand& x, int axis, const Expr& position);
Operand concat(const Operands& parts, int axis);
/// Along a new axis.
Operand stack(const Operands& parts, int axis);

/// Combines `term(indices)` over some axes of `shape`. They stay in the result with size 1.
Operand reduce_axes(Builder& b, Combine combine, const Shape& shape, const std::vector<int>& axes,
                    const Builder::Formula& term);
/// The first or last position of the largest or smallest element along an axis, which stays with size 1.
Operand position_of_extreme(const Operand& x, int axis, Combine extreme, bool last);
Operand softmax(const Operand& x, const std::vector<int>& axes, DType dtype);
Operand log_softmax(const Operand& x, const std::vector<int>& axes, DType dtype);

/// NumPy's matmul on operands of one type. The result has their compute type.
Operand matmul(Operand left, Operand right);
Operands lower_einsum(Builder& b, const Call& call);

/// A loop of exactly `trips` iterations. A very short one is unrolled.
Operands repeat(Builder& b, const Expr& trips, const Operands& carried, const Builder::LoopBody& body);

}  // namespace ferrule::onnx
