// Convolutions and matrix products. Floats are summed in double precision, and integers wrap.
#include <array>

#include "expr/traverse.h"
#include "reference/kernels.h"

namespace ferrule::reference {
namespace {

/// Multiplies rows of operands of type `Element` into a `Sum`.
template <class Element, class Sum, DType kElementType, DType kSumType>
struct Arithmetic {
  using Value = Element;
  static constexpr DType kType = kElementType;

  static Scalar dot(const Element* a, const Element* b, int64_t length, DType result) {
    // Independent sums, since one would wait for each addition in turn.
    std::array<Sum, 4> sums{};
    int64_t i = 0;
    for (; i + 4 <= length; i += 4) {
      sums[0] += static_cast<Sum>(a[i]) * b[i];
      sums[1] += static_cast<Sum>(a[i + 1]) * b[i + 1];
      sums[2] += static_cast<Sum>(a[i + 2]) * b[i + 2];
      sums[3] += static_cast<Sum>(a[i + 3]) * b[i + 3];
    }
    for (; i < length; ++i) sums[0] += static_cast<Sum>(a[i]) * b[i];
    const Sum total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return cast_scalar(read_scalar(&total, kSumType, 0), kSumType, compute_type(result));
  }
};

template <class Work>
Tensor with_arithmetic(DType dtype, const Work& work) {
  if (dtype == DType::F64) return work(Arithmetic<double, double, DType::F64, DType::F64>{});
  if (is_float(dtype)) return work(Arithmetic<float, double, DType::F32, DType::F64>{});
  return work(Arithmetic<uint64_t, uint64_t, DType::U64, DType::U64>{});
}

/// For each tap of the window at a flat output position: its offset in an input plane, or -1 in the padding.
Dims window_offsets(const Conv& conv, const Dims& pads, const Dims& input, const Dims& window,
                    const Dims& output, int64_t position) {
  Dims point(output.size());
  for (int axis = static_cast<int>(output.size()) - 1; axis >= 0; --axis) {
    point[axis] = position % output[axis];
    position /= output[axis];
  }
  Dims offsets = {0};
  for (size_t axis = 0; axis < input.size(); ++axis) {
    Dims longer;
    for (const int64_t outer : offsets) {
      for (int64_t tap = 0; tap < window[axis]; ++tap) {
        const int64_t at = point[axis] * conv.strides[axis] + tap * conv.dilations[axis] - pads[axis];
        longer.push_back(outer < 0 || at < 0 || at >= input[axis] ? -1 : outer * input[axis] + at);
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

template <class Math>
Tensor convolve(const Conv& conv, const Arguments& arguments) {
  using Element = typename Math::Value;
  const Tensor x = arguments.inputs[0].converted(Math::kType);
  const Tensor w = arguments.inputs[1].converted(Math::kType);
  Tensor output(arguments.dtype, arguments.dims);

  const auto spatial = [](const Tensor& t) { return Dims(t.dims().begin() + 2, t.dims().end()); };
  const Dims input_size = spatial(x);
  const Dims window = spatial(w);
  const Dims output_size = spatial(output);
  const Dims pads = evaluate_shape(conv.pads_before, arguments.symbols);
  const int64_t plane = element_count(input_size);
  const int64_t positions = element_count(output_size);
  const int64_t channels = x.dims()[1];
  const int64_t filters = w.dims()[0];
  const int64_t filter_size = w.dims()[1] * element_count(window);

  for_ranges(x.dims()[0] * positions, w.size(), [&](int64_t begin, int64_t end) {
    std::vector<Element> patch;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t image = item / positions;
      const int64_t position = item % positions;
      const Dims offsets = window_offsets(conv, pads, input_size, window, output_size, position);
      patch.clear();
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Element* from = x.values<Element>().data() + (image * channels + channel) * plane;
        for (const int64_t offset : offsets) patch.push_back(offset < 0 ? 0 : from[offset]);
      }
      for (int64_t filter = 0; filter < filters; ++filter) {
        const int64_t group = filter / (filters / conv.groups);
        output.set(
            (image * filters + filter) * positions + position,
            Math::dot(patch.data() + group * filter_size, w.values<Element>().data() + filter * filter_size,
                      filter_size, arguments.dtype));
      }
    }
  });
  return output;
}

/// The matrix of `operand` that a flat batch position of `output` reads.
int64_t matrix_at(const Dims& operand, const Dims& output, int64_t batch) {
  int64_t matrix = 0;
  int64_t stride = 1;
  for (int axis = static_cast<int>(output.size()) - 3; axis >= 0; --axis) {
    if (operand[axis] != 1) matrix += batch % output[axis] * stride;
    stride *= operand[axis];
    batch /= output[axis];
  }
  return matrix;
}

template <class Math>
Tensor multiply(const Arguments& arguments) {
  using Element = typename Math::Value;
  Tensor output(arguments.dtype, arguments.dims);
  const Tensor a = arguments.inputs[0].converted(Math::kType);
  const Tensor& b = arguments.inputs[1];
  const int64_t rows = arguments.dims[output.rank() - 2];
  const int64_t columns = arguments.dims.back();
  const int64_t depth = a.dims().back();
  const int64_t matrices = element_count(Dims(b.dims().begin(), b.dims().end() - 2));
  const Tensor b_transposed =
      b.gathered({matrices, columns, depth}, {depth * columns, 1, columns}).converted(Math::kType);

  for_ranges(output.size() / columns, columns * depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t left = matrix_at(a.dims(), output.dims(), row / rows) * rows + row % rows;
      const int64_t right = matrix_at(b.dims(), output.dims(), row / rows) * columns;
      for (int64_t column = 0; column < columns; ++column) {
        output.set(row * columns + column,
                   Math::dot(a.values<Element>().data() + left * depth,
                             b_transposed.values<Element>().data() + (right + column) * depth, depth,
                             arguments.dtype));
      }
    }
  });
  return output;
}

}  // namespace

Tensor compute(const Conv& conv, const Arguments& arguments) {
  return with_arithmetic(arguments.dtype,
                         [&](auto math) { return convolve<decltype(math)>(conv, arguments); });
}

Tensor compute(const MatMul& /*matmul*/, const Arguments& arguments) {
  return with_arithmetic(arguments.dtype, [&](auto math) { return multiply<decltype(math)>(arguments); });
}

}  // namespace ferrule::reference
