#include "onnx/operand.h"

#include "onnx/builder.h"

namespace ferrule::onnx {

Builder& Operand::builder() const { return *data_->builder; }
DType Operand::dtype() const { return data_->dtype; }
const Shape& Operand::shape() const { return data_->shape; }
int Operand::axis(int64_t axis) const { return normalize_axis(axis, rank()); }
const Tensor* Operand::constant() const { return data_->constant.defined() ? &data_->constant : nullptr; }
bool Operand::is_known() const { return constant() != nullptr || !data_->elements.empty(); }
const Operands* Operand::items() const { return data_->items ? &*data_->items : nullptr; }

Expr Operand::at(Indices indices, const Expr& guard) const {
  if (indices.size() != shape().size()) {
    fail("an input has the shape {}, but must have {} axes", builder().describe(shape()), indices.size());
  }
  Expr zero = ferrule::constant(dtype(), 0.0);
  if (guard.is_false() || is_empty(shape())) return zero;
  if (!is_known()) return load(data_->id, dtype(), std::move(indices), guard);

  const Expr position = flatten_indices(indices, shape());
  const Tensor* tensor = constant();
  if (const std::optional<int64_t> fixed = position.as_integer()) {
    if (*fixed < 0 || *fixed >= *size().as_integer()) return zero;
    return select(
        guard, tensor ? ferrule::constant(zero.dtype(), tensor->at(*fixed)) : data_->elements[*fixed], zero);
  }
  if (tensor) return load(data_->id, dtype(), std::move(indices), guard);
  return select(guard, pick(data_->elements, position), zero);
}

Expr Operand::broadcast_at(const Indices& indices, const Shape& shape) const {
  const int skipped = static_cast<int>(shape.size()) - rank();
  Indices own;
  for (int axis = 0; axis < rank(); ++axis) {
    if (axis + skipped < 0) {
      builder().require(equal(dim(axis), 1), "the shape {} does not broadcast to {}", {this->shape(), shape});
      own.emplace_back(0);
    } else {
      own.push_back(indices[axis + skipped] * builder().broadcast_step(this->shape(), axis, shape));
    }
  }
  return at(std::move(own));
}

Expr Operand::scalar() const {
  builder().require(equal(size(), 1), "an input has the shape {}, but must hold one element", {shape()});
  return at(Indices(rank(), 0));
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} in a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Expr pick(std::span<const Expr> choices, const Expr& position) {
  const std::function<Expr(int64_t, int64_t)> among = [&](int64_t begin, int64_t end) {
    if (end - begin == 1) return choices[begin];
    const int64_t middle = (begin + end) / 2;
    return select(less(position, middle), among(begin, middle), among(middle, end));
  };
  return among(0, static_cast<int64_t>(choices.size()));
}

}  // namespace ferrule::onnx
