#include <numbers>

#include "onnx/ops/common.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

Expr as_f64(const Expr& x) { return cast(x, DType::F64); }
Expr f64(double value) { return constant(DType::F64, value); }

/// The angle of `numerator / denominator` of a full turn.
Expr turn(const Expr& numerator, const Expr& denominator) {
  return f64(2 * std::numbers::pi) * as_f64(numerator) / as_f64(denominator);
}

/// The Fourier transform of `length` points along the second last axis of `x`, whose last axis holds the real
/// part and perhaps the imaginary one. One-sided, it keeps half of a spectrum, or makes a real signal from
/// half.
Operand fourier_transform(const Operand& x, const Expr& length, bool inverse, bool onesided) {
  Builder& b = x.builder();
  expect_float(x);
  const int64_t parts = b.value_of(x.dim(-1), "whether its input is real or complex");
  if (parts != 1 && parts != 2)
    fail("the last axis of its input has the size {}, but must have 1 or 2", parts);
  b.require(less(0, length), "the length of its transform is 0");
  const bool to_real = inverse && onesided;
  const Expr half = floor_div(length, 2) + 1;
  const Shape in = {minimum(x.dim(-2), to_real ? half : length), parts};
  const Shape out = {onesided && !inverse ? half : length, to_real ? 1 : 2};
  const DType type = compute_type(x.dtype());

  const Operand circle = b.map(type, {length, 2}, [&](const Indices& i) {
    const Expr angle = turn(inverse ? i[0] : -i[0], length);
    const Expr value = select(equal(i[1], 0), unary(Op::Cos, angle), unary(Op::Sin, angle));
    // Exact at quarter turns: the sign of a tiny imaginary part would decide between a phase of pi and -pi.
    const Expr exact = select(equal(floor_mod(i[0] * 4, length), 0), unary(Op::Round, value), value);
    return exact / as_f64(inverse ? length : Expr(1));
  });
  // What an input's point and part adds to an output's.
  const auto factor = [&](const Indices& from, const Indices& to) {
    Expr value = circle.at({floor_mod(from[0] * to[0], length), floor_mod(from[1] + to[1], 2)});
    value = select(less(to[1], from[1]), -value, value);
    // The missing half of a spectrum mirrors this one.
    return to_real ? select(equal(from[0], 0) || equal(from[0] * 2, length), value, value * 2) : value;
  };

  const Shape batch = part(x.shape(), 0, -2);
  const Operand used = convert(narrow(x, x.axis(-2), 0, in[0]), type);
  constexpr int64_t kLargestMatrix = int64_t{1} << 24;
  if ((product(in) * product(out)).bounds().max > kLargestMatrix) {
    return b.reduce(Combine::Sum, joined(batch, out), in, [&](const Indices& i, const Indices& k) {
      return used.at(joined(part(i, 0, -2), k)) * factor(k, part(i, -2));
    });
  }
  const Operand matrix =
      b.map(joined(in, out), [&](const Indices& i) { return factor(part(i, 0, 2), part(i, 2)); });
  const Operand rows = reshape(used, joined(batch, {product(in)}));
  return reshape(matmul(rows, reshape(matrix, {product(in), product(out)})), joined(batch, out));
}

Operands lower_dft(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const int axis = x.axis(call.has_input(2) ? b.value_of(to_index(call.input(2).scalar()), "its axis")
                                            : call.integer("axis", call.opset < 20 ? 1 : -2));
  if (axis == x.rank() - 1) fail("its axis must not be the last, which holds the complex parts");
  const bool inverse = call.flag("inverse");
  const bool onesided = call.flag("onesided");
  const Expr implied = inverse && onesided ? (x.dim(axis) - 1) * 2 : x.dim(axis);
  const Expr length = b.size(call.has_input(1) ? call.input(1).scalar() : implied);
  return {convert(move_axis(fourier_transform(move_axis(x, axis, -2), length, inverse, onesided), -2, axis),
                  x.dtype())};
}

Operands lower_stft(Builder& b, const Call& call) {
  const Operand x = call.input(0).rank() == 2 ? reshape(call.input(0), joined(call.input(0).shape(), {1}))
                                              : call.input(0, 3);
  const Operand window = call.has_input(2) ? call.input(2, 1) : Operand();
  const Expr step = b.size(call.input(1).scalar());
  Expr length = window.defined() ? window.dim(0) : x.dim(1);
  if (call.has_input(3)) {
    const Expr stated = b.size(call.input(3).scalar());
    length = window.defined() ? b.same_size(length, stated, "its window has {} points, but its frames {}",
                                            {length, stated})
                              : stated;
  }
  b.require(less(0, step) && less_equal(length, x.dim(1)),
            "frames of {} at steps of {} do not fit a signal of {}", {length, step, x.dim(1)});
  const Expr count = b.size(floor_div(x.dim(1) - length, maximum(step, 1)) + 1);
  const Operand frames = b.map({x.dim(0), count, length, x.dim(2)}, [&](const Indices& i) {
    const Expr sample = x.at({i[0], i[1] * step + i[2], i[3]});
    return window.defined() ? sample * window.at({i[2]}) : sample;
  });
  return {convert(fourier_transform(frames, length, false, call.flag("onesided", true)), x.dtype())};
}

Operand cosine_window(Builder& b, const Call& call, double a0, double a1, double a2) {
  const Expr size = b.size(call.input(0).scalar());
  return b.map(element_type(call.integer("output_datatype", 1)), {size}, [&](const Indices& i) {
    const Expr angle = turn(i[0], call.flag("periodic", true) ? size : size - 1);
    return f64(a0) - f64(a1) * unary(Op::Cos, angle) + f64(a2) * unary(Op::Cos, angle * 2);
  });
}

Operands lower_hann_window(Builder& b, const Call& call) { return {cosine_window(b, call, 0.5, 0.5, 0)}; }
Operands lower_hamming_window(Builder& b, const Call& call) {
  return {cosine_window(b, call, 25.0 / 46, 21.0 / 46, 0)};
}
Operands lower_blackman_window(Builder& b, const Call& call) {
  return {cosine_window(b, call, 0.42, 0.5, 0.08)};
}

Operands lower_mel_weight_matrix(Builder& b, const Call& call) {
  const Expr bands = b.size(call.input(0).scalar());
  const Expr length = b.size(call.input(1).scalar());
  // Bands are evenly spaced in log(1 + f / 700), whatever constant turns that into mels.
  const auto pitch = [&](size_t input) { return unary(Op::Log1p, as_f64(call.input(input).scalar()) / 700); };
  const Operand edges = b.map({bands + 2}, [&](const Indices& i) {
    const Expr hertz =
        unary(Op::Expm1, pitch(3) + (pitch(4) - pitch(3)) * as_f64(i[0]) / as_f64(bands + 2)) * 700;
    return floor(as_f64(length + 1) * hertz / as_f64(call.input(2).scalar()));
  });
  return {b.map(element_type(call.integer("output_datatype", 1)), {floor_div(length, 2) + 1, bands},
                [&](const Indices& i) {
                  const Expr bin = as_f64(i[0]);
                  const Expr centre = edges.at({i[1] + 1});
                  const Expr foot = select(less(bin, centre), edges.at({i[1]}), edges.at({i[1] + 2}));
                  return select(
                      equal(bin, centre), f64(1),
                      select(equal(foot, centre), f64(0), maximum((bin - foot) / (centre - foot), 0)));
                })};
}

}  // namespace

Operators signal_operators() {
  return {
      {"DFT", lower_dft, "axis inverse onesided",
       "A matrix product: its work grows with the square of the length."},
      {"STFT", lower_stft, "onesided"},
      {"HannWindow", lower_hann_window, "output_datatype periodic"},
      {"HammingWindow", lower_hamming_window, "output_datatype periodic"},
      {"BlackmanWindow", lower_blackman_window, "output_datatype periodic"},
      {"MelWeightMatrix", lower_mel_weight_matrix, "output_datatype"},
  };
}

}  // namespace ferrule::onnx
