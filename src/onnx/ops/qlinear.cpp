// ONNX Runtime's operators that dequantise their inputs, compute in floats and quantise the result.
#include "onnx/ops/common.h"
#include "onnx/ops/quantization.h"

namespace ferrule::onnx {
namespace {

/// The only element of an optional input, or 0.
Expr scalar_or_zero(const Call& call, size_t i) {
  return call.has_input(i) ? call.input(i).scalar() : Expr(0);
}

/// The real value of an element of input `i`, whose scale and zero point are the two inputs after it.
Expr dequantized(const Call& call, size_t i, const Expr& element) {
  return (as_real(element) - as_real(scalar_or_zero(call, i + 2))) * as_real(call.input(i + 1).scalar());
}

/// The inverse, by the scale in input `i` and the zero point after it.
Expr requantized(const Call& call, size_t i, const Expr& value) {
  return quantized(value / as_real(call.input(i).scalar()), scalar_or_zero(call, i + 1));
}

template <Op kOp>
Operands lower_qlinear_binary(Builder& b, const Call& call) {
  const Shape shape = b.broadcast(call.input(0).shape(), call.input(3).shape());
  return {b.map(call.input(0).dtype(), shape, [&](const Indices& i) {
    const Expr first = dequantized(call, 0, call.input(0).broadcast_at(i, shape));
    return requantized(call, 6,
                       binary(kOp, first, dequantized(call, 3, call.input(3).broadcast_at(i, shape))));
  })};
}

Operands lower_qlinear_sigmoid(Builder& /*b*/, const Call& call) {
  return {map_elements(call.input(0), call.input(0).dtype(), [&](const Expr& x) {
    return requantized(call, 3, sigmoid(dequantized(call, 0, x)));
  })};
}

Operands lower_qlinear_global_average_pool(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_rank_from(x, 3);
  const int first = call.flag("channels_last") ? 1 : 2;
  const int end = first + x.rank() - 2;
  const Operand sums = reduce_axes(b, Combine::Sum, x.shape(), axis_range(first, end),
                                   [&](const Indices& i) { return cast(x.at(i), DType::I32); });
  return {map_elements(sums, x.dtype(), [&](const Expr& sum) {
    return requantized(call, 3,
                       dequantized(call, 0, as_real(sum) / as_real(product(part(x.shape(), first, end)))));
  })};
}

Operand dequantized_input(const Call& call, size_t i) {
  return map_elements(call.input(i), DType::F32, [&](const Expr& x) { return dequantized(call, i, x); });
}

Operand requantized_result(const Call& call, size_t scale, const Operand& real, DType dtype) {
  return map_elements(real, dtype, [&](const Expr& x) { return requantized(call, scale, x); });
}

/// What a standard operator makes of `inputs`, with this node's attributes.
Operand as_standard(const Call& call, std::string_view op_type, Operands inputs,
                    int64_t opset = kNewestOpset) {
  Call standard = call;
  standard.inputs = std::move(inputs);
  standard.opset = opset;
  return find_operator("", op_type)->lower(standard.input(0).builder(), standard).at(0);
}

Operands lower_qlinear_leaky_relu(Builder& /*b*/, const Call& call) {
  const Operand real = as_standard(call, "LeakyRelu", {dequantized_input(call, 0)});
  return {requantized_result(call, 3, real, call.input(0).dtype())};
}

Operands lower_qlinear_softmax(Builder& /*b*/, const Call& call) {
  const Operand real = as_standard(call, "Softmax", {dequantized_input(call, 0)}, call.integer("opset"));
  return {requantized_result(call, 3, real, call.input(0).dtype())};
}

Operands lower_qlinear_average_pool(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  expect_rank_from(x, 3);
  const int channels = call.flag("channels_last") ? x.rank() - 1 : 1;
  const Operand real = as_standard(call, "AveragePool", {move_axis(dequantized_input(call, 0), channels, 1)});
  return {requantized_result(call, 3, move_axis(real, 1, channels), x.dtype())};
}

Operands lower_qlinear_concat(Builder& /*b*/, const Call& call) {
  if (call.inputs.size() < 5 || call.inputs.size() % 3 != 2)
    fail("it has {} inputs, but needs two, and three for each tensor", call.inputs.size());
  Operands parts;
  for (size_t i = 2; i < call.inputs.size(); i += 3)
    parts.push_back(requantized_result(call, 0, dequantized_input(call, i), call.input(1).dtype()));
  return {as_standard(call, "Concat", std::move(parts))};
}

Operands lower_qlinear_where(Builder& /*b*/, const Call& call) {
  const Operand real =
      as_standard(call, "Where", {call.input(0), dequantized_input(call, 1), dequantized_input(call, 4)});
  return {requantized_result(call, 7, real, call.input(1).dtype())};
}

}  // namespace

Operators qlinear_operators() {
  return {
      {"com.microsoft.QLinearAdd", lower_qlinear_binary<Op::Add>},
      {"com.microsoft.QLinearMul", lower_qlinear_binary<Op::Mul>},
      {"com.microsoft.QLinearSigmoid", lower_qlinear_sigmoid},
      {"com.microsoft.QLinearGlobalAveragePool", lower_qlinear_global_average_pool, "channels_last"},
      {"com.microsoft.QLinearAveragePool", lower_qlinear_average_pool,
       "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
      {"com.microsoft.QLinearConcat", lower_qlinear_concat, "axis"},
      {"com.microsoft.QLinearLeakyRelu", lower_qlinear_leaky_relu, "alpha"},
      {"com.microsoft.QLinearSoftmax", lower_qlinear_softmax, "axis opset"},
      {"com.microsoft.QLinearWhere", lower_qlinear_where},
  };
}

}  // namespace ferrule::onnx
