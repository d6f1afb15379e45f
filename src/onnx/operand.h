#pragma once

#include <optional>
#include <string>
#include <vector>

#include "expr/shape.h"

namespace ferrule::onnx {

class Builder;
class Operand;
struct OperandData;

using Operands = std::vector<Operand>;
using Indices = std::vector<Expr>;

/// A tensor while a model is imported: a constant, a few expressions of the symbols, or a value of the graph.
/// A handle to data that its Builder owns.
class Operand {
 public:
  /// An optional input that is left out.
  Operand() = default;
  explicit Operand(OperandData* data) : data_(data) {}

  bool defined() const { return data_ != nullptr; }
  Builder& builder() const;
  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end. Fails if there is no such axis, as `axis` does.
  const Expr& dim(int64_t axis) const { return shape()[this->axis(axis)]; }
  int axis(int64_t axis) const;
  Expr size() const { return product(shape()); }

  /// Null unless it is a constant.
  const Tensor* constant() const;
  /// Whether its elements follow from the symbols alone.
  bool is_known() const;
  /// Null unless it is a sequence.
  const Operands* items() const;

  /// An element, as `compute_type(dtype())`; zero where `guard` is false. Only a Builder can use the result.
  Expr at(Indices indices, const Expr& guard = boolean(true)) const;
  /// The element at `indices` of the operand broadcast to `shape`. Requires that it can be.
  Expr broadcast_at(const Indices& indices, const Shape& shape) const;
  /// The only element. Requires that there is just one.
  Expr scalar() const;

  OperandData& data() const { return *data_; }

 private:
  OperandData* data_ = nullptr;
};

struct OperandData {
  Builder* builder = nullptr;
  /// The slot of its loads, until a node numbers its inputs.
  int id = 0;
  DType dtype = DType::F32;
  Shape shape;
  std::string name;
  Tensor constant;
  /// Row-major, for a small tensor that is computed from sizes.
  std::vector<Expr> elements;
  std::optional<Operands> items;
  /// What it is computed from.
  Operands sources;
  bool is_model_input = false;
};

/// Counts a negative axis from the end. Fails if there is no such axis.
int normalize_axis(int64_t axis, int rank);

/// `choices[position]`, for a position that is in range.
Expr pick(std::span<const Expr> choices, const Expr& position);

}  // namespace ferrule::onnx
