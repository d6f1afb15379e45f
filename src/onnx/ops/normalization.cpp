// Softmax, norms and losses. Their inner values have the compute type, so a 16-bit float cannot overflow
// there.
#include "onnx/ops/normalization.h"

#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

Operand mean_of(const Operand& x, const std::vector<int>& axes, const Builder::Formula& term) {
  Expr count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  const Operand sum = reduce_axes(x.builder(), Combine::Sum, x.shape(), axes, term);
  return map_elements(sum, sum.dtype(),
                      [&](const Expr& total) { return total / cast(count, total.dtype()); });
}

/// `x` less its largest element over some axes, and the sum of the exponentials of that.
struct Exponentials {
  Operand x;
  Operand largest;
  Operand sum;

  Exponentials(const Operand& input, const std::vector<int>& axes) : x(input) {
    expect_float(x);
    Builder& b = x.builder();
    largest = reduce_axes(b, Combine::Max, x.shape(), axes, [&](const Indices& i) { return x.at(i); });
    sum = reduce_axes(b, Combine::Sum, x.shape(), axes, [&](const Indices& i) { return exp(shifted(i)); });
  }
  Expr shifted(const Indices& i) const { return x.at(i) - largest.broadcast_at(i, x.shape()); }
  Expr total(const Indices& i) const { return sum.broadcast_at(i, x.shape()); }
};

/// Before opset 13, softmax and its kin flatten everything from their axis on.
std::vector<int> softmax_axes(const Call& call) {
  const Operand& x = call.input(0);
  if (call.opset >= 13) return {x.axis(call.integer("axis", -1))};
  return axis_range(x.axis(call.integer("axis", x.rank() == 1 ? 0 : 1)), x.rank());
}

Operands lower_softmax(Builder& /*b*/, const Call& call) {
  return {softmax(call.input(0), softmax_axes(call), call.input(0).dtype())};
}

Operands lower_log_softmax(Builder& /*b*/, const Call& call) {
  return {log_softmax(call.input(0), softmax_axes(call), call.input(0).dtype())};
}

Operands lower_hardmax(Builder& b, const Call& call) {
  const Shape& shape = call.input(0).shape();
  const std::vector<int> axes = softmax_axes(call);
  const int axis = axes[0];
  const Expr length = product(part(shape, axis, axes.back() + 1));
  const Operand x =
      reshape(call.input(0), joined(joined(part(shape, 0, axis), {length}), part(shape, axes.back() + 1)));
  const Operand first = position_of_extreme(x, axis, Combine::Max, false);
  const Operand hot = b.map(x.dtype(), x.shape(),
                            [&](const Indices& i) { return equal(i[axis], first.at(replaced(i, axis, 0))); });
  return {reshape(hot, shape)};
}

Operands lower_batch_normalization(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_float(x);
  expect_rank_from(x, 1);
  const DType type = compute_type(x.dtype());
  // Without `spatial`, each position has parameters of its own.
  const int last_axis = call.flag("spatial", true) ? 2 : x.rank();
  const Shape channels = x.rank() == 1 ? Shape{1} : part(x.shape(), 1, last_axis);
  const auto parameter = [&](size_t i, std::string_view role) {
    return conform(call.input(i), channels, role);
  };
  const Operand gamma = parameter(1, "the scale");
  const Operand beta = parameter(2, "the bias");
  Operand mean = parameter(3, "the mean");
  Operand variance = parameter(4, "the variance");
  const auto wide = [](const Operand& p, const Indices& c) { return cast(p.at(c), DType::F64); };

  Operands outputs(1);
  if (call.flag("training_mode")) {
    expect_rank_from(x, 2);
    std::vector<int> axes = axis_range(last_axis, x.rank());
    axes.push_back(0);
    const Moments moments(x, axes, 0);
    const Expr momentum = constant(DType::F64, call.real("momentum", 0.9F));
    for (Operand* running : {&mean, &variance}) {
      const Operand current = reshape(running == &mean ? moments.mean : moments.variance, channels);
      outputs.push_back(b.map(running->dtype(), channels, [&](const Indices& c) {
        return wide(*running, c) * momentum + wide(current, c) * (1 - momentum);
      }));
      *running = current;
    }
  }

  const Expr epsilon = constant(DType::F64, call.real("epsilon", 1e-5F));
  const auto factor = [&](const Indices& c) { return wide(gamma, c) / sqrt(wide(variance, c) + epsilon); };
  const Operand scale = b.map(type, channels, factor);
  const Operand shift =
      b.map(type, channels, [&](const Indices& c) { return wide(beta, c) - wide(mean, c) * factor(c); });
  outputs[0] = b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Indices c = x.rank() == 1 ? Indices{0} : part(i, 1, last_axis);
    return x.at(i) * scale.at(c) + shift.at(c);
  });
  return outputs;
}

/// A parameter with one value for each channel of `x`, shaped to broadcast.
Operand per_channel(const Operand& parameter, const Operand& x, std::string_view role) {
  return reshape(conform(parameter, {x.dim(1)}, role), joined({x.dim(1)}, Shape(x.rank() - 2, 1)));
}

Operands lower_instance_normalization(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  expect_rank_from(x, 2);
  const Moments moments(x, axis_range(2, x.rank()), call.real("epsilon", 1e-5F));
  const Operand scale = per_channel(call.input(1), x, "the scale");
  return {scale_and_shift(x, moments, scale, per_channel(call.input(2), x, "the bias"), x.dtype())};
}

Operands lower_group_normalization(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_rank_from(x, 2);
  const int64_t groups = call.count("num_groups");
  const Expr members = exact_quotient(b, x.dim(1), groups);
  const Operand grouped = reshape(x, joined({x.dim(0), groups, members}, part(x.shape(), 2)));
  const Moments moments(grouped, axis_range(2, grouped.rank()), call.real("epsilon", 1e-5F));
  // Until opset 21 the parameters were one for each group.
  const Expr own = call.opset < 21 && call.input(1, 1).dim(0).is(groups) ? Expr(1) : members;
  const auto parameter = [&](size_t i, std::string_view role) {
    return reshape(conform(call.input(i), {groups * own}, role),
                   joined({groups, own}, Shape(x.rank() - 2, 1)));
  };
  const Operand scale = parameter(1, "the scale");
  return {reshape(scale_and_shift(grouped, moments, scale, parameter(2, "the bias"), x.dtype()), x.shape())};
}

Moments trailing_moments(const Call& call, bool centred) {
  const Operand& x = call.input(0);
  return {x, axis_range(x.axis(call.integer("axis", -1)), x.rank()), call.real("epsilon", 1e-5F), centred};
}

Operands lower_layer_normalization(Builder& /*b*/, const Call& call) {
  const Operand& x = call.input(0);
  const Moments moments = trailing_moments(call, true);
  const auto stashed = [&](size_t i, const Operand& value) {
    return call.wants_output(i) ? convert(value, element_type(call.integer("stash_type", 1))) : Operand();
  };
  return {scale_and_shift(x, moments, call.input(1), call.optional_input(2), x.dtype()),
          stashed(1, moments.mean), stashed(2, moments.inverse_deviation)};
}

Operands lower_rms_normalization(Builder& /*b*/, const Call& call) {
  return {scale_and_shift(call.input(0), trailing_moments(call, false), call.input(1), {},
                          call.input(1).dtype())};
}

Operands lower_mean_variance_normalization(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Moments moments(x, normalize_axes(call.integers("axes", {0, 2, 3}), x.rank()), 0);
  return {b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Expr deviation = sqrt(moments.variance.broadcast_at(i, x.shape()));
    return (x.at(i) - moments.mean.broadcast_at(i, x.shape())) / (deviation + like(deviation, 1e-9));
  })};
}

Operands lower_lp_normalization(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_float(x);
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("its attribute 'p' is {}, but must be 1 or 2", p);
  const Operand sum = reduce_axes(b, Combine::Sum, x.shape(), {x.axis(call.integer("axis", -1))},
                                  [&](const Indices& i) { return p == 1 ? abs(x.at(i)) : square(x.at(i)); });
  return {b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Expr total = sum.broadcast_at(i, x.shape());
    return select(equal(total, 0), total, x.at(i) / (p == 1 ? total : sqrt(total)));
  })};
}

Operands lower_lrn(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_float(x);
  expect_rank_from(x, 2);
  const int64_t size = call.count("size");
  const Operand sum = b.reduce(Combine::Sum, x.shape(), {size}, [&](const Indices& i, const Indices& k) {
    const Expr channel = i[1] + k[0] - (size - 1) / 2;
    return square(x.at(replaced(i, 1, channel), in_range(channel, x.dim(1))));
  });
  return {b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Expr total = sum.at(i);
    const Expr base = like(total, call.real("bias", 1)) +
                      like(total, call.real("alpha", 1e-4F) / static_cast<double>(size)) * total;
    return x.at(i) / binary(Op::Pow, base, like(total, call.real("beta", 0.75F)));
  })};
}

Operand likelihood_loss(const Call& call, const Operand& log_probabilities, DType dtype) {
  Builder& b = log_probabilities.builder();
  const Expr& classes = log_probabilities.dim(1);
  const Shape shape = removed(log_probabilities.shape(), 1);
  const Operand labels = conform(call.input(1), shape, "the labels");
  const Operand weights = call.has_input(2) ? conform(call.input(2), {classes}, "the weights") : Operand();
  const auto label = [&](const Indices& i) { return to_index(labels.at(i)); };
  const auto ignored = [&](const Indices& i) {
    return call.has("ignore_index") ? equal(label(i), call.integer("ignore_index")) : boolean(false);
  };
  const auto counts = [&](const Indices& i) { return !ignored(i) && in_range(label(i), classes); };
  const auto weight = [&](const Indices& i) {
    return cast(weights.defined() ? weights.at({label(i)}, counts(i)) : counts(i), compute_type(dtype));
  };
  const auto loss = [&](const Indices& i) {
    return check(-log_probabilities.at(inserted(i, 1, label(i)), counts(i)) * weight(i),
                 ignored(i) || counts(i));
  };
  const auto total = [&](const Builder::Formula& term) {
    return b.reduce(Combine::Sum, {}, shape, [&](const Indices&, const Indices& i) { return term(i); })
        .at({});
  };

  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return b.map(dtype, shape, loss);
  const Expr sum = total(loss);
  return b.tensor_of(dtype, {}, {reduction == "sum" ? sum : sum / total(weight)});
}

Operands lower_negative_log_likelihood(Builder& /*b*/, const Call& call) {
  expect_float(call.input(0));
  return {likelihood_loss(call, call.input(0), call.input(0).dtype())};
}

Operands lower_softmax_cross_entropy(Builder& /*b*/, const Call& call) {
  const Operand& scores = call.input(0);
  const Operand log_probabilities = log_softmax(scores, {scores.axis(1)}, compute_type(scores.dtype()));
  return {likelihood_loss(call, log_probabilities, scores.dtype()),
          convert(log_probabilities, scores.dtype())};
}

}  // namespace

Moments::Moments(const Operand& x, const std::vector<int>& axes, double epsilon, bool centred) {
  expect_float(x);
  if (centred) mean = mean_of(x, axes, [&](const Indices& i) { return x.at(i); });
  variance = mean_of(x, axes, [&](const Indices& i) {
    return square(centred ? x.at(i) - mean.broadcast_at(i, x.shape()) : x.at(i));
  });
  inverse_deviation = map_elements(variance, variance.dtype(),
                                   [&](const Expr& v) { return like(v, 1) / sqrt(v + like(v, epsilon)); });
}

Expr Moments::normalized(const Operand& x, const Indices& i) const {
  const Expr centred = mean.defined() ? x.at(i) - mean.broadcast_at(i, x.shape()) : x.at(i);
  return centred * inverse_deviation.broadcast_at(i, x.shape());
}

Operand scale_and_shift(const Operand& x, const Moments& moments, const Operand& scale, const Operand& bias,
                        DType dtype) {
  return x.builder().map(dtype, x.shape(), [&](const Indices& i) {
    const Expr value = moments.normalized(x, i);
    const Expr scaled = value * cast(scale.broadcast_at(i, x.shape()), value.dtype());
    return bias.defined() ? scaled + cast(bias.broadcast_at(i, x.shape()), value.dtype()) : scaled;
  });
}

Operand softmax(const Operand& x, const std::vector<int>& axes, DType dtype) {
  const Exponentials parts(x, axes);
  return x.builder().map(dtype, x.shape(),
                         [&](const Indices& i) { return exp(parts.shifted(i)) / parts.total(i); });
}

Operand log_softmax(const Operand& x, const std::vector<int>& axes, DType dtype) {
  const Exponentials parts(x, axes);
  return x.builder().map(dtype, x.shape(),
                         [&](const Indices& i) { return parts.shifted(i) - log(parts.total(i)); });
}

Operators normalization_operators() {
  return {
      {"Softmax", lower_softmax, "axis"},
      {"LogSoftmax", lower_log_softmax, "axis"},
      {"Hardmax", lower_hardmax, "axis"},
      {"BatchNormalization", lower_batch_normalization, "epsilon momentum spatial training_mode",
       "The training outputs of opsets before 14 are refused."},
      {"InstanceNormalization", lower_instance_normalization, "epsilon"},
      {"GroupNormalization", lower_group_normalization, "epsilon num_groups stash_type"},
      {"LayerNormalization", lower_layer_normalization, "axis epsilon stash_type"},
      {"RMSNormalization", lower_rms_normalization, "axis epsilon stash_type"},
      {"SimplifiedLayerNormalization", lower_rms_normalization, "axis epsilon stash_type",
       "ONNX Runtime's name for RMSNormalization."},
      {"MeanVarianceNormalization", lower_mean_variance_normalization, "axes"},
      {"LpNormalization", lower_lp_normalization, "axis p"},
      {"LRN", lower_lrn, "alpha beta bias size"},
      {"NegativeLogLikelihoodLoss", lower_negative_log_likelihood, "ignore_index reduction"},
      {"SoftmaxCrossEntropyLoss", lower_softmax_cross_entropy, "ignore_index reduction"},
  };
}

}  // namespace ferrule::onnx
