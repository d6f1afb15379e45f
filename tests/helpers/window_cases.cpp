#include "helpers/window_cases.h"

#include <cmath>
#include <random>

#include "expr/traverse.h"
#include "passes/pipeline.h"

namespace ferrule::testing {
namespace {

struct Slide {
  int64_t height = 1;
  int64_t width = 1;
  int64_t stride = 1;
  int64_t pad = 0;
  int64_t dilation = 1;
};

/// A chain of layers on a float32 image. Where bytes are involved, all sums are exact.
class Layers {
 public:
  Layers(const Dims& dims, DType dtype, bool has_symbolic_size = false) : is_exact_(is_integer(dtype)) {
    Shape shape = to_shape(dims);
    for (const size_t axis : has_symbolic_size ? std::vector<size_t>{0, 2, 3} : std::vector<size_t>{}) {
      const Bounds range = {axis == 0 ? 1 : 8, 64};
      shape[axis] = symbol(static_cast<int>(test_.model.symbols.size()), range);
      test_.model.symbols.push_back({"size" + std::to_string(axis), range, dims[axis]});
    }
    test_.model.origins = {{"node", "Test"}};
    test_.tolerance = is_exact_ ? 0 : dtype == DType::BF16 ? 2e-2 : 3e-3;
    last_ = input(dims, shape, is_exact_ ? 120 : 1);
    map(element(), dtype);
  }

  Layers& convolve(int64_t channels, const Slide& slide, DType result, bool is_depthwise = false) {
    const DType dtype = value().dtype;
    const int64_t depth = is_depthwise ? 1 : value().shape[1].value().i;
    const double gain = std::sqrt(3.0 / static_cast<double>(depth * slide.height * slide.width));
    const Tensor weights = noise(is_float(dtype) ? dtype : DType::I8,
                                 {channels, depth, slide.height, slide.width}, is_exact_ ? 8 : gain);
    const Conv conv{{slide.stride, slide.stride},
                    {slide.dilation, slide.dilation},
                    {slide.pad, slide.pad},
                    is_depthwise ? channels : 1};
    node(conv, {graph().add_constant(weights)}, is_float(dtype) ? DType::F32 : DType::I32,
         slid(channels, slide));
    Expr sum = cast(element(), DType::F32);
    if (is_exact_) sum = sum * like(sum, std::exp2(std::logb(gain / 8)));
    sum = sum + load(1, DType::F32, {index(1, channels)});
    return map(is_exact_ ? unary(Op::Round, sum) : maximum(sum, sum * like(sum, 0.25)), result,
               {graph().add_constant(noise(DType::F32, {channels}, is_exact_ ? 20 : 1))});
  }

  Layers& depthwise(const Slide& slide, DType result) {
    return convolve(value().shape[1].value().i, slide, result, true);
  }

  Layers& pool(Combine combine, const Slide& slide) {
    const Value from = value();
    const Shape shape = slid(from.shape[1], slide);
    const Shape extents = {slide.height, slide.width};
    std::vector<Expr> at = indices_over(shape);
    Expr inside = boolean(true);
    for (const int axis : {2, 3}) {
      at[axis] = at[axis] * slide.stride + index(axis + 2, extents[axis - 2]) * slide.dilation - slide.pad;
      inside = inside && in_range(at[axis], from.shape[axis]);
    }
    const Expr term = load(0, from.dtype, at, inside);
    if (combine == Combine::Max)
      return node(Reduce{combine, extents, select(inside, term, neutral_element(combine, term.dtype()))}, {},
                  from.dtype, shape);
    node(Reduce{combine, extents, term}, {}, DType::F32, shape);
    return map(element() * like(term, 0.25), from.dtype);
  }

  /// By a second input, with a factor for each image and channel.
  Layers& scale(DType result) {
    const Shape shape = {value().shape[0], value().shape[1]};
    const ValueId factors = input(static_dims(shape).value(), shape, 1);
    // As a result too, its operand stays a buffer of its own.
    output();
    return map(element() * load(1, DType::F32, indices_over(shape)), result, {factors});
  }

  WindowCase done(std::string name, int steps, std::string kernel) {
    output();
    test_.name = std::move(name);
    test_.steps = steps;
    test_.kernel = std::move(kernel);
    return test_;
  }

 private:
  Graph& graph() { return test_.model.graph; }
  const Value& value() { return graph().values[last_]; }
  Expr element() { return load(0, value().dtype, indices_over(value().shape)); }

  Tensor noise(DType dtype, const Dims& dims, double scale) {
    Tensor tensor(dtype, dims);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double any = std::uniform_real_distribution(-scale, scale)(random_);
      const double number = is_exact_ ? std::round(any) : static_cast<float>(any);
      tensor.set(i, is_float(dtype) ? Scalar{.f = number} : Scalar{.i = static_cast<int64_t>(number)});
    }
    return tensor;
  }

  ValueId input(const Dims& dims, const Shape& shape, double scale) {
    test_.inputs.push_back(noise(DType::F32, dims, scale));
    return graph().inputs.emplace_back(
        graph().add_value({"input" + std::to_string(test_.inputs.size()), DType::F32, shape}));
  }

  void output() {
    graph().outputs.push_back(last_);
    test_.model.output_names.push_back("output" + std::to_string(last_));
  }

  Shape slid(const Expr& channels, const Slide& slide) {
    const auto size = [&](size_t axis, int64_t taps) {
      return floor_div(value().shape[axis] + (2 * slide.pad - (taps - 1) * slide.dilation - 1),
                       slide.stride) +
             1;
    };
    return {value().shape[0], channels, size(2, slide.height), size(3, slide.width)};
  }

  Layers& node(Operation operation, std::vector<ValueId> others, DType dtype, Shape shape) {
    others.insert(others.begin(), last_);
    last_ = graph().add_node(std::move(operation), std::move(others), {"", dtype, std::move(shape)}, {0});
    return *this;
  }

  Layers& map(const Expr& body, DType dtype, std::vector<ValueId> others = {}) {
    return node(Map{is_float(dtype) ? body : cast(unary(Op::Round, body), dtype)}, std::move(others), dtype,
                value().shape);
  }

  bool is_exact_;
  std::mt19937_64 random_{8};
  WindowCase test_;
  ValueId last_ = 0;
};

}  // namespace

Program WindowCase::lowered() const { return passes::lower(model, {.tensor_cores = true, .for_gpu = true}); }

std::vector<WindowCase> window_cases() {
  using enum DType;
  const Slide stem = {7, 7, 2, 3};
  const Slide halving = {3, 3, 2, 1};
  const Slide same = {3, 3, 1, 1};
  return {
      Layers({2, 3, 21, 30}, F16)
          .convolve(64, stem, F16)
          .pool(Combine::Max, halving)
          .done("stem", 3, "patch"),
      Layers({2, 3, 19, 22}, I8)
          .convolve(40, stem, U8)
          .pool(Combine::Max, halving)
          .done("int8_stem", 3, "patch"),
      Layers({2, 3, 9, 13}, BF16, true)
          .convolve(24, same, BF16)
          .pool(Combine::Max, {2, 2, 2})
          .done("symbolic_stem", 3, "patch"),
      Layers({1, 3, 12, 14}, I8).convolve(16, halving, F16).done("stem_alone", 2, "patch"),
      Layers({1, 32, 9, 11}, U8)
          .convolve(72, {3, 2, 2, 1, 2}, I8)
          .pool(Combine::Max, {3, 2, 1, 1})
          .done("dilated_bytes", 3, "patch"),
      Layers({1, 64, 8, 9}, F16)
          .convolve(16, same, F16)
          .pool(Combine::Sum, {2, 2, 2, 1, 2})
          .done("deep_average", 3, "patch"),
      Layers({2, 24, 9, 7}, F16)
          .convolve(80, {}, F16)
          .depthwise({5, 5, 1, 2}, F16)
          .done("expansion", 3, "patch"),
      Layers({1, 16, 11, 15}, I8)
          .convolve(48, {}, F16)
          .depthwise(halving, U8)
          .convolve(24, {}, I8)
          .done("int8_inverted_residual", 2, "computing"),
      Layers({2, 200, 5, 7}, BF16)
          .depthwise(same, BF16)
          .convolve(40, {}, BF16)
          .done("separable", 2, "computing"),
      Layers({1, 24, 9, 10}, F16, true)
          .depthwise({5, 5, 2, 2}, F16)
          .convolve(16, {}, F16)
          .done("shallow_separable", 2, "computing"),
      Layers({2, 520, 3, 5}, F16).scale(F16).convolve(24, {}, F16).done("scaled", 2, "computing"),
      Layers({1, 48, 7, 9}, I8)
          .pool(Combine::Max, same)
          .convolve(40, {}, U8)
          .done("pooled_bytes", 2, "computing"),
  };
}

}  // namespace ferrule::testing
