#include "onnx/ops/common.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

Operands lower_constant(Builder& b, const Call& call) {
  if (call.has("value")) return {b.constant(call.tensor("value"))};
  if (call.has("value_int"))
    return {b.constant(Tensor::from(DType::I64, {}, Dims{call.integer("value_int")}))};
  if (call.has("value_float")) return {filled(b, DType::F32, {}, call.real("value_float", 0))};
  if (call.has("value_floats")) {
    const std::vector<float> values = call.reals("value_floats");
    return {b.constant(Tensor::from(DType::F32, {static_cast<int64_t>(values.size())}, values))};
  }
  if (!call.has("value_ints")) fail("it has no value");
  const Dims& values = call.integers("value_ints");
  return {b.constant(Tensor::from(DType::I64, {static_cast<int64_t>(values.size())}, values))};
}

Operands lower_constant_of_shape(Builder& b, const Call& call) {
  const Shape shape = sizes_of(call.input(0));
  if (!call.has("value")) return {filled(b, DType::F32, shape, 0)};
  const Operand value = b.constant(call.tensor("value"));
  return {b.map(value.dtype(), shape, [&](const Indices&) { return value.scalar(); })};
}

Operands lower_shape(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const auto position = [&](std::string_view name, int64_t otherwise) {
    return static_cast<int>(std::clamp<int64_t>(call.integer(name, otherwise), -x.rank(), x.rank()));
  };
  const Shape sizes = part(x.shape(), position("start", 0), position("end", x.rank()));
  return {b.tensor_of(DType::I64, {static_cast<int64_t>(sizes.size())}, sizes)};
}

Operands lower_size(Builder& b, const Call& call) {
  return {b.tensor_of(DType::I64, {}, {call.input(0).size()})};
}

Operands lower_range(Builder& b, const Call& call) {
  const DType dtype = call.variadic_inputs()[0].dtype();
  const auto argument = [&](size_t i) {
    return is_float(dtype) ? call.input(i).scalar() : to_index(call.input(i).scalar());
  };
  const Expr start = argument(0);
  const Expr limit = argument(1);
  const Expr delta = argument(2);
  b.require(!equal(delta, 0), "its step is 0");
  Expr count;
  if (is_float(dtype)) {
    const auto wide = [](const Expr& x) { return cast(x, DType::F64); };
    count = to_index(unary(Op::Ceil, (wide(limit) - wide(start)) / wide(delta)));
  } else {
    count = select(less(0, delta), ceil_div(limit - start, delta), ceil_div(start - limit, -delta));
  }
  return {b.map(dtype, {b.size(maximum(count, 0))},
                [&](const Indices& i) { return start + cast(i[0], start.dtype()) * delta; })};
}

Operands lower_eye_like(Builder& b, const Call& call) {
  const Operand& x = call.input(0, 2);
  const DType dtype = call.has("dtype") ? element_type(call.integer("dtype")) : x.dtype();
  return {
      b.map(dtype, x.shape(), [&](const Indices& i) { return equal(i[1] - i[0], call.integer("k", 0)); })};
}

Operands lower_one_hot(Builder& b, const Call& call) {
  const Operand& indices = call.input(0);
  const Expr depth = b.size(call.input(1).scalar());
  const Operand values = conform(call.input(2), {2}, "the off and on values");
  const int axis = normalize_axis(call.integer("axis", -1), indices.rank() + 1);
  return {b.map(values.dtype(), inserted(indices.shape(), axis, depth), [&](const Indices& i) {
    const Expr hot = to_index(indices.at(removed(i, axis)));
    return select(equal(hot, i[axis]) || equal(hot, i[axis] - depth), values.at({1}), values.at({0}));
  })};
}

}  // namespace

Operators creation_operators() {
  return {
      {"Constant", lower_constant, "value value_float value_floats value_int value_ints"},
      {"ConstantOfShape", lower_constant_of_shape, "value"},
      {"Shape", lower_shape, "end start"},
      {"Size", lower_size},
      {"Range", lower_range, "stash_type"},
      {"EyeLike", lower_eye_like, "dtype k"},
      {"OneHot", lower_one_hot, "axis"},
  };
}

}  // namespace ferrule::onnx
