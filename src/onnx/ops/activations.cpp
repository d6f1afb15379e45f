#include <numbers>

#include "onnx/ops/common.h"

namespace ferrule::onnx {

Expr sigmoid(const Expr& x) { return like(x, 1) / (exp(-x) + 1); }

Expr softplus(const Expr& x) { return maximum(x, 0) + unary(Op::Log1p, exp(-abs(x))); }

Expr gelu(const Expr& x) {
  return x * like(x, 0.5) * (unary(Op::Erf, x * like(x, std::numbers::sqrt2 / 2)) + 1);
}

Expr gelu_by_tanh(const Expr& x) {
  const Expr inner =
      (x + x * x * x * like(x, 0.044715)) * like(x, std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * like(x, 0.5) * (unary(Op::Tanh, inner) + 1);
}

namespace {

/// Applies a function of floats to the first input.
template <Expr (*kFunction)(const Call&, const Expr&)>
Operands lower_activation(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  return {map_elements(x, x.dtype(),
                       [&](const Expr& v) { return kFunction(call, cast(v, float_type(x.dtype()))); })};
}

Expr alpha_of(const Call& call, const Expr& x, float otherwise) {
  return like(x, call.real("alpha", otherwise));
}

Expr apply_sigmoid(const Call& /*call*/, const Expr& x) { return sigmoid(x); }
Expr apply_softplus(const Call& /*call*/, const Expr& x) { return softplus(x); }
Expr apply_softsign(const Call& /*call*/, const Expr& x) { return x / (abs(x) + 1); }
Expr apply_mish(const Call& /*call*/, const Expr& x) { return x * unary(Op::Tanh, softplus(x)); }
Expr apply_swish(const Call& call, const Expr& x) { return x * sigmoid(x * alpha_of(call, x, 1)); }
Expr apply_quick_gelu(const Call& call, const Expr& x) { return x * sigmoid(x * alpha_of(call, x, 1.702F)); }

Expr apply_gelu(const Call& call, const Expr& x) {
  return call.choice("approximate", {"none", "tanh"}) == "none" ? gelu(x) : gelu_by_tanh(x);
}

Expr apply_leaky_relu(const Call& call, const Expr& x) {
  return select(less(x, 0), x * alpha_of(call, x, 0.01F), x);
}

Expr apply_thresholded_relu(const Call& call, const Expr& x) {
  return select(less(alpha_of(call, x, 1), x), x, like(x, 0));
}

Expr apply_elu(const Call& call, const Expr& x) {
  return select(less(x, 0), alpha_of(call, x, 1) * unary(Op::Expm1, x), x);
}

Expr apply_celu(const Call& call, const Expr& x) {
  const Expr alpha = alpha_of(call, x, 1);
  return maximum(x, 0) + minimum(alpha * unary(Op::Expm1, x / alpha), 0);
}

Expr apply_selu(const Call& call, const Expr& x) {
  const Expr negative = alpha_of(call, x, 1.67326319217681884765625F) * unary(Op::Expm1, x);
  return like(x, call.real("gamma", 1.05070102214813232421875F)) * select(less(0, x), x, negative);
}

Expr apply_hard_sigmoid(const Call& call, const Expr& x) {
  return clamp(x * alpha_of(call, x, 0.2F) + like(x, call.real("beta", 0.5F)), 0, 1);
}

Expr apply_hard_swish(const Call& /*call*/, const Expr& x) {
  return x * clamp(x * like(x, 1.0 / 6) + like(x, 0.5), 0, 1);
}

Expr apply_shrink(const Call& call, const Expr& x) {
  const Expr bias = like(x, call.real("bias", 0));
  const Expr threshold = like(x, call.real("lambd", 0.5F));
  return select(less(x, -threshold), x + bias, select(less(threshold, x), x - bias, like(x, 0)));
}

Operands lower_relu(Builder& /*b*/, const Call& call) {
  return {map_elements(call.input(0), call.input(0).dtype(), [](const Expr& x) { return maximum(x, 0); })};
}

Operands lower_prelu(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand& slope = call.input(1);
  expect_same_type(x, slope);
  if (call.opset < 7) fail("opset {} is too old for it. Convert the model to opset 7 or later", call.opset);
  return {b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    return select(less(x.at(i), 0), x.at(i) * slope.broadcast_at(i, x.shape()), x.at(i));
  })};
}

Operands lower_clip(Builder& /*b*/, const Call& call) {
  return {map_elements(call.input(0), call.input(0).dtype(), [&](Expr x) {
    if (call.has("min")) x = maximum(x, like(x, call.real("min", 0)));
    if (call.has_input(1)) x = maximum(x, cast(call.input(1).scalar(), x.dtype()));
    if (call.has("max")) x = minimum(x, like(x, call.real("max", 0)));
    if (call.has_input(2)) x = minimum(x, cast(call.input(2).scalar(), x.dtype()));
    return x;
  })};
}

template <Expr (*kGelu)(const Expr&)>
Operands lower_biased_gelu(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_float(x);
  if (call.has_input(1)) expect_same_type(x, call.input(1));
  return {b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    return kGelu(call.has_input(1) ? x.at(i) + call.input(1).broadcast_at(i, x.shape()) : x.at(i));
  })};
}

}  // namespace

Operators activation_operators() {
  return {
      {"Relu", lower_relu},
      {"PRelu", lower_prelu},
      {"Clip", lower_clip, "max min"},
      {"Celu", lower_activation<apply_celu>, "alpha"},
      {"Elu", lower_activation<apply_elu>, "alpha"},
      {"Gelu", lower_activation<apply_gelu>, "approximate"},
      {"HardSigmoid", lower_activation<apply_hard_sigmoid>, "alpha beta"},
      {"HardSwish", lower_activation<apply_hard_swish>},
      {"LeakyRelu", lower_activation<apply_leaky_relu>, "alpha"},
      {"Mish", lower_activation<apply_mish>},
      {"Selu", lower_activation<apply_selu>, "alpha gamma"},
      {"Shrink", lower_activation<apply_shrink>, "bias lambd"},
      {"Sigmoid", lower_activation<apply_sigmoid>},
      {"Softplus", lower_activation<apply_softplus>},
      {"Softsign", lower_activation<apply_softsign>},
      {"Swish", lower_activation<apply_swish>, "alpha"},
      {"ThresholdedRelu", lower_activation<apply_thresholded_relu>, "alpha"},
      {"com.microsoft.Gelu", lower_activation<apply_gelu>},
      {"com.microsoft.QuickGelu", lower_activation<apply_quick_gelu>, "alpha"},
      {"com.microsoft.BiasGelu", lower_biased_gelu<gelu>},
      {"com.microsoft.FastGelu", lower_biased_gelu<gelu_by_tanh>},
  };
}

}  // namespace ferrule::onnx
