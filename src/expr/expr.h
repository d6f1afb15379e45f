// Immutable scalar expressions: dimensions, indices and the arithmetic of operators alike.
// Each constructor simplifies, and int64 sums and products take a normal form, so `==` on two dimensions
// tells whether they are known to be equal.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expr/scalar.h"
#include "support/hash.h"

namespace ferrule {

/// The values that an integer or bool expression can take. int64's own extremes stand for "unbounded".
struct Bounds {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();
};

/// The upper bound of a symbol that has no stated range.
constexpr int64_t kLargestSize = int64_t{1} << 40;

struct ExprNode;

class Expr {
 public:
  /// Undefined: only `defined()` may be called.
  Expr() = default;
  /// An int64 constant. Beside an operand of another type, it takes that type.
  Expr(int64_t value);                                    // NOLINT(google-explicit-constructor)
  Expr(int value) : Expr(static_cast<int64_t>(value)) {}  // NOLINT(google-explicit-constructor)
  Expr(double) = delete;                                  // A float needs a type: use `constant` or `like`.
  Expr(bool) = delete;                                    // Use `boolean`.
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  Op op() const;
  /// Never a 16-bit float: see `compute_type`.
  DType dtype() const;
  const std::vector<Expr>& operands() const;
  const Expr& operand(size_t i) const { return operands()[i]; }
  /// The number of a Symbol, the axis of an Index, the slot of a Load.
  int id() const;
  /// Of a Constant.
  Scalar value() const;
  /// Of an Index. It is no operand: traversals do not enter it.
  const Expr& extent() const;
  Bounds bounds() const;
  /// Equal exactly for equal structure, and the same in every process.
  const Digest& identity() const;
  /// The longest path to a leaf.
  int depth() const;

  bool has_indices() const;
  bool has_symbols() const;
  /// Whether a Load, a Check or the Accumulator is in it.
  bool has_data() const;

  /// The value of an integer or bool constant.
  std::optional<int64_t> as_integer() const;
  bool is(int64_t number) const { return as_integer() == number; }
  bool is_true() const { return is(1); }
  bool is_false() const { return is(0); }

  /// Structural. For an expression that compares, use `equal`.
  bool operator==(const Expr& other) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr.identity().low; }
};

// Leaves.
Expr constant(DType dtype, Scalar value);
/// Converts `value` to `compute_type(dtype)`.
Expr constant(DType dtype, double value);
inline Expr like(const Expr& other, double value) { return constant(other.dtype(), value); }
Expr boolean(bool value);
/// A symbol whose bounds are equal is that constant.
Expr symbol(int id, Bounds bounds = {0, kLargestSize});
/// The index over an extent of 1 is the constant 0.
Expr index(int axis, const Expr& extent);
Expr accumulator(DType dtype);

/// Reads input `slot`, giving `compute_type(stored)`. The indices must be in range wherever `guard` holds.
Expr load(int slot, DType stored, std::vector<Expr> indices, const Expr& guard = boolean(true));
inline const Expr& load_guard(const Expr& load) { return load.operand(0); }
inline std::span<const Expr> load_indices(const Expr& load) { return std::span(load.operands()).subspan(1); }
/// For indices that come from data: the run fails with "index out of range" where `condition` is false.
Expr check(const Expr& value, const Expr& condition);

/// To a 16-bit float type, gives the float32 that is rounded to it.
Expr cast(const Expr& value, DType to);
Expr bitcast(const Expr& value, DType to);
Expr unary(Op op, const Expr& a);
Expr binary(Op op, const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);

inline Expr operator-(const Expr& a) { return unary(Op::Neg, a); }
inline Expr operator!(const Expr& a) { return unary(Op::Not, a); }
inline Expr operator+(const Expr& a, const Expr& b) { return binary(Op::Add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(Op::Sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return binary(Op::Mul, a, b); }
/// Op::Div. Sizes and indices use `floor_div`, which simplifies.
inline Expr operator/(const Expr& a, const Expr& b) { return binary(Op::Div, a, b); }
inline Expr operator&&(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
inline Expr operator||(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }
/// The simplifier takes a divisor made of sizes to be non-zero: where it is zero, the result is arbitrary.
inline Expr floor_div(const Expr& a, const Expr& b) { return binary(Op::FloorDiv, a, b); }
inline Expr floor_mod(const Expr& a, const Expr& b) { return binary(Op::FloorMod, a, b); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return floor_div(a + b - 1, b); }
inline Expr minimum(const Expr& a, const Expr& b) { return binary(Op::Min, a, b); }
inline Expr maximum(const Expr& a, const Expr& b) { return binary(Op::Max, a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return binary(Op::Equal, a, b); }
inline Expr less(const Expr& a, const Expr& b) { return binary(Op::Less, a, b); }
inline Expr less_equal(const Expr& a, const Expr& b) { return binary(Op::LessEqual, a, b); }
inline Expr in_range(const Expr& i, const Expr& extent) { return less_equal(0, i) && less(i, extent); }

/// The same operation on other operands, simplified.
Expr with_operands(const Expr& expr, std::vector<Expr> operands);

/// "(s0 * 3 + i1)". Shared parts of a large expression are named once. `symbol_names` is indexed by id.
std::string to_string(const Expr& expr, std::span<const std::string> symbol_names = {});

}  // namespace ferrule
