// Quantised operators. Integer products take int32 operands whose zero points are already subtracted.
#include "onnx/ops/quantization.h"

#include "onnx/ops/window.h"
#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

/// The scale or zero point for an element of `x`: one for the tensor, for each position of an axis, or for
/// each block along it.
Expr parameter_at(const Operand& parameter, const Operand& x, int64_t axis, int64_t block, const Indices& i) {
  if (parameter.size().is(1) && block == 0) return parameter.scalar();
  const int along = x.axis(axis);
  if (block == 0) return conform(parameter, {x.dim(along)}, "a scale or zero point").at({i[along]});
  const Shape blocks = replaced(x.shape(), along, ceil_div(x.dim(along), block));
  return conform(parameter, blocks, "a scale or zero point")
      .at(replaced(i, along, floor_div(i[along], block)));
}

int64_t block_size_of(const Call& call) {
  return call.integer("block_size", 0) == 0 ? 0 : call.count("block_size");
}

void expect_quantized(DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) > 4) fail("{} is not a quantised type", name_of(dtype));
}

Operands lower_quantize_linear(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand& scale = call.input(1);
  const Operand zero_point = call.optional_input(2);
  const auto stated = [&](std::string_view name, DType otherwise) {
    return call.integer(name, 0) != 0 ? element_type(call.integer(name)) : otherwise;
  };
  const DType dtype = zero_point.defined() ? zero_point.dtype() : stated("output_dtype", DType::U8);
  expect_quantized(dtype);
  const DType precision = stated("precision", is_float(scale.dtype()) ? scale.dtype() : DType::F64);
  return {b.map(dtype, x.shape(), [&](const Indices& i) {
    const auto at = [&](const Operand& p) {
      return parameter_at(p, x, call.integer("axis", 1), block_size_of(call), i);
    };
    const Expr steps = cast(cast(x.at(i), precision) / cast(at(scale), precision), precision);
    return quantized(steps, zero_point.defined() ? at(zero_point) : Expr(0));
  })};
}

Operands lower_dequantize_linear(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand& scale = call.input(1);
  expect_quantized(x.dtype());
  const DType dtype =
      call.integer("output_dtype", 0) != 0 ? element_type(call.integer("output_dtype")) : scale.dtype();
  const DType type = float_type(dtype);
  return {b.map(dtype, x.shape(), [&](const Indices& i) {
    const auto at = [&](const Operand& p) {
      return cast(parameter_at(p, x, call.integer("axis", 1), block_size_of(call), i), type);
    };
    const Expr value = cast(x.at(i), type);
    return (call.has_input(2) ? value - at(call.input(2)) : value) * at(scale);
  })};
}

/// The uint8 values, scale and zero point that cover the range of `x` and zero.
Operands quantize_dynamically(const Operand& x) {
  Builder& b = x.builder();
  expect_float(x);
  const auto extreme = [&](Combine combine) {
    return b.reduce(combine, {}, x.shape(), [&](const Indices&, const Indices& i) { return x.at(i); }).at({});
  };
  const Expr low = minimum(extreme(Combine::Min), 0);
  const Expr range = maximum(extreme(Combine::Max), 0) - low;
  const Operand scale = b.tensor_of(DType::F32, {}, {select(equal(range, 0), like(range, 1), range / 255)});
  const Operand zero_point = b.tensor_of(DType::U8, {}, {quantized(-low / scale.at({}), 0)});
  return {map_elements(x, DType::U8,
                       [&](const Expr& value) { return quantized(value / scale.at({}), zero_point.at({})); }),
          scale, zero_point};
}

Operands lower_dynamic_quantize_linear(Builder& /*b*/, const Call& call) {
  return quantize_dynamically(call.input(0));
}

/// A parameter of a product, shaped to broadcast. A list runs along the axis that has `trailing` axes after
/// it.
Operand along_axis(const Operand& parameter, int trailing) {
  if (parameter.size().is(1)) return reshape(parameter, {});
  return parameter.rank() == 1 ? reshape(parameter, joined(parameter.shape(), Shape(trailing, 1)))
                               : parameter;
}

Operand centred(const Operand& x, const Operand& zero_point, int trailing) {
  expect_quantized(x.dtype());
  if (!zero_point.defined()) return convert(x, DType::I32);
  const Operand zero = along_axis(zero_point, trailing);
  return x.builder().map(x.shape(), [&](const Indices& i) {
    return cast(x.at(i), DType::I32) - cast(zero.broadcast_at(i, x.shape()), DType::I32);
  });
}

Operand integer_matmul(const Operand& a, const Operand& a_zero, const Operand& c, const Operand& c_zero) {
  const Operand left = centred(a, a_zero, 1);
  return matmul(left, centred(c, c_zero, 0));
}

Operand integer_conv(const Call& call, const Operand& x_zero, const Operand& weights, const Operand& w_zero) {
  expect_rank_from(weights, 3);
  const Operand x = centred(call.input(0), x_zero, weights.rank() - 2);
  return convolve(call, x, centred(weights, w_zero, weights.rank() - 1));
}

Operands lower_matmul_integer(Builder& /*b*/, const Call& call) {
  return {integer_matmul(call.input(0), call.optional_input(2), call.input(1), call.optional_input(3))};
}

Operands lower_conv_integer(Builder& /*b*/, const Call& call) {
  return {integer_conv(call, call.optional_input(2), call.input(1), call.optional_input(3))};
}

/// `(sums + bias) * first_scale * second_scale`, quantised by the node's inputs `output_scale` and the one
/// after it, or else as floats. The operands broadcast, and the bias may be undefined.
Operand rescale(const Call& call, const Operand& sums, const Operand& bias, const Operand& first_scale,
                const Operand& second_scale, size_t output_scale) {
  const bool requantize = call.has_input(output_scale);
  const DType dtype = requantize ? call.input(output_scale + 1).dtype() : DType::F32;
  return sums.builder().map(dtype, sums.shape(), [&](const Indices& i) {
    const auto at = [&](const Operand& p) { return p.broadcast_at(i, sums.shape()); };
    const Expr sum = as_real(bias.defined() ? sums.at(i) + cast(at(bias), DType::I32) : sums.at(i));
    const Expr scale = as_real(at(first_scale)) * as_real(at(second_scale));
    if (!requantize) return sum * scale;
    return quantized(sum * (scale / as_real(call.input(output_scale).scalar())),
                     call.input(output_scale + 1).scalar());
  });
}

Operands lower_qlinear_matmul(Builder& /*b*/, const Call& call) {
  const Operand sums = integer_matmul(call.input(0), call.input(2), call.input(3), call.input(5));
  return {rescale(call, sums, {}, along_axis(call.input(1), 1), along_axis(call.input(4), 0), 6)};
}

Operands lower_qlinear_conv(Builder& /*b*/, const Call& call) {
  const Operand sums = integer_conv(call, call.input(2), call.input(3), call.input(5));
  const int trailing = sums.rank() - 2;
  const Operand bias = call.has_input(8) ? along_axis(call.input(8), trailing) : Operand();
  return {
      rescale(call, sums, bias, along_axis(call.input(1), trailing), along_axis(call.input(4), trailing), 6)};
}

Operands lower_qgemm(Builder& /*b*/, const Call& call) {
  const auto factor = [&](size_t i, std::string_view flag) {
    return call.flag(flag) ? transpose(call.input(i), {1, 0}) : call.input(i, 2);
  };
  const Operand left = factor(0, "transA");
  const Operand sums = integer_matmul(left, call.input(2), factor(3, "transB"), call.input(5));
  const Operand scale = map_elements(along_axis(call.input(1), 1), DType::F32,
                                     [&](const Expr& x) { return x * like(x, call.real("alpha", 1)); });
  return {rescale(call, sums, call.optional_input(6), scale, along_axis(call.input(4), 0), 7)};
}

/// The product of two quantised matrices, each given with its scale and zero point, as floats plus a bias.
Operand product_as_floats(const Operands& left, const Operands& right, const Operand& bias) {
  const Operand sums = integer_matmul(left[0], left[2], right[0], right[2]);
  const Operand rows = along_axis(left[1], 1);
  const Operand columns = along_axis(right[1], 0);
  return sums.builder().map(columns.dtype(), sums.shape(), [&](const Indices& i) {
    const auto at = [&](const Operand& p) { return as_real(p.broadcast_at(i, sums.shape())); };
    const Expr value = as_real(sums.at(i)) * (at(rows) * at(columns));
    return bias.defined() ? value + at(bias) : value;
  });
}

Operands lower_matmul_integer_to_float(Builder& /*b*/, const Call& call) {
  return {product_as_floats({call.input(0), call.input(2), call.optional_input(4)},
                            {call.input(1), call.input(3), call.optional_input(5)}, call.optional_input(6))};
}

Operands lower_dynamic_quantize_matmul(Builder& /*b*/, const Call& call) {
  return {product_as_floats(quantize_dynamically(call.input(0)),
                            {call.input(1), call.input(2), call.optional_input(3)}, call.optional_input(4))};
}

Operands lower_matmul_nbits(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_float(x);
  if (call.has_input(4)) fail("its input g_idx is not supported");
  const int64_t bits = call.count("bits", 4);
  const int64_t block = call.count("block_size");
  if ((bits != 2 && bits != 4 && bits != 8) || block % 4 != 0)
    fail("{} bits in blocks of {} are not supported", bits, block);
  const Expr columns = call.count("N");
  const Expr blocks = ceil_div(call.count("K"), block);
  const auto by_column = [&](size_t i, const Expr& entries) {
    b.require(equal(call.input(i).size(), columns * entries),
              "its input {} has the shape {}, but needs {} entries",
              {static_cast<int64_t>(i), call.input(i).shape(), columns * entries});
    return reshape(call.input(i), {columns, entries});
  };
  const auto field = [&](const Operand& bytes, const Expr& column, const Expr& position) {
    const Expr byte = cast(bytes.at({column, floor_div(position, 8 / bits)}), DType::I32);
    return binary(Op::ShiftRight, byte, cast(floor_mod(position, 8 / bits) * bits, DType::I32)) &&
           ((1 << bits) - 1);
  };
  const Operand packed = by_column(1, blocks * (block * bits / 8));
  const Operand scales = by_column(2, blocks);
  const bool packed_zeros = call.has_input(3) && call.input(3).dtype() == DType::U8;
  const Operand zeros =
      call.has_input(3) ? by_column(3, packed_zeros ? ceil_div(blocks, 8 / bits) : blocks) : Operand();

  const Operand weights = b.map(x.dtype(), {call.count("K"), columns}, [&](const Indices& i) {
    const Expr group = floor_div(i[0], block);
    Expr zero = 1 << (bits - 1);
    if (zeros.defined()) zero = packed_zeros ? field(zeros, i[1], group) : zeros.at({i[1], group});
    return (as_real(field(packed, i[1], i[0])) - as_real(zero)) * as_real(scales.at({i[1], group}));
  });
  const Operand sums = matmul(x, weights);
  return {b.map(x.dtype(), sums.shape(), [&](const Indices& i) {
    return call.has_input(5) ? sums.at(i) + call.input(5).broadcast_at(i, sums.shape()) : sums.at(i);
  })};
}

}  // namespace

Operators quantization_operators() {
  constexpr std::string_view kWindow = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"QuantizeLinear", lower_quantize_linear, "axis block_size output_dtype precision saturate"},
      {"DequantizeLinear", lower_dequantize_linear, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", lower_dynamic_quantize_linear},
      {"MatMulInteger", lower_matmul_integer},
      {"ConvInteger", lower_conv_integer, kWindow},
      {"QLinearMatMul", lower_qlinear_matmul},
      {"QLinearConv", lower_qlinear_conv, kWindow},
      {"com.microsoft.QuantizeLinear", lower_quantize_linear, "axis"},
      {"com.microsoft.DequantizeLinear", lower_dequantize_linear, "axis"},
      {"com.microsoft.QGemm", lower_qgemm, "alpha transA transB"},
      {"com.microsoft.MatMulIntegerToFloat", lower_matmul_integer_to_float},
      {"com.microsoft.DynamicQuantizeMatMul", lower_dynamic_quantize_matmul},
      {"com.microsoft.MatMulNBits", lower_matmul_nbits, "K N accuracy_level bits block_size",
       "The weights are unpacked to floats when the engine is built. Refuses `g_idx`."},
  };
}

}  // namespace ferrule::onnx
