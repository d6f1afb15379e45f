#include "helpers/chained_cases.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <random>

namespace ferrule::testing {
namespace {

class ChainedCaseBuilder {
 public:
  ChainedCaseBuilder(std::string name, DType dtype, const Dims& dims) : dtype_(dtype), dims_(dims) {
    result_.name = std::move(name);
    if (is_float(dtype)) result_.tolerance = dtype == DType::BF16 ? 2e-2 : 3e-3;
    last_ = input(dims);
  }

  void add(const ChainedLayer& layer, bool is_last) {
    if (layer.shortcut_depth == 0) {
      add_step(layer, std::nullopt);
    } else {
      add_with_shortcut(layer);
    }
    if (!layer.is_output && !is_last) return;
    graph().outputs.push_back(last_);
    result_.model.output_names.push_back("output" + std::to_string(last_));
  }

  const MatrixCase& result() const { return result_; }

 private:
  void add_with_shortcut(const ChainedLayer& layer) {
    Dims dims = dims_;
    for (size_t axis = 1; axis + 1 < dims.size(); ++axis) dims[axis] *= layer.shortcut_stride;
    dims.back() = layer.shortcut_depth;
    const std::array<std::pair<ValueId, Dims>, 2> sources = {{{last_, dims_}, {input(dims), dims}}};
    std::optional<ValueId> addend;
    for (const bool is_shortcut : {!layer.shortcut_is_later, layer.shortcut_is_later}) {
      std::tie(last_, dims_) = sources[is_shortcut ? 1 : 0];
      add_step({.columns = layer.columns,
                .activation = addend ? layer.activation : ChainedActivation::None,
                .stride = is_shortcut ? layer.shortcut_stride : 1},
               addend);
      addend = last_;
    }
  }

  void add_step(const ChainedLayer& layer, std::optional<ValueId> addend) {
    result_.model.origins.push_back({"layer" + std::to_string(result_.model.origins.size()), "Test"});
    const int64_t depth = dims_.back() * layer.filter * layer.filter;
    const double scale = std::sqrt(3.0 / static_cast<double>(depth));
    std::vector<ValueId> inputs = {dims_.size() == 2 ? product(layer, scale) : convolution(layer, scale)};
    const std::vector<Expr> i = indices_over(to_shape(dims_));
    const auto per_column = [&](double size) {
      inputs.push_back(graph().add_constant(noise(DType::F32, {layer.columns}, size)));
      return load(static_cast<int>(inputs.size()) - 1, DType::F32, {i.back()});
    };
    std::vector<Expr> at = i;
    std::rotate(at.begin() + 1, at.end() - 1, at.end());
    Expr body = cast(load(0, sum_type(), at), DType::F32);
    // Some 8-bit results saturate and most do not.
    if (is_integer(dtype_)) body = body * per_column(scale / 100);
    body = body + per_column(is_integer(dtype_) ? 50 : 1);
    if (addend || layer.has_residual) {
      inputs.push_back(addend ? *addend : input(dims_));
      const Expr residual = cast(load(static_cast<int>(inputs.size()) - 1, dtype_, i), DType::F32);
      body = body + (is_integer(dtype_) ? residual * like(body, 0.3) : residual);
    }
    body = activated(body, layer.activation);
    last_ = node(Map{is_float(dtype_) ? body : cast(unary(Op::Round, body), dtype_)}, inputs,
                 layer.gives_float32 ? DType::F32 : dtype_, dims_);
  }

  Graph& graph() { return result_.model.graph; }
  DType weight_type() const { return is_float(dtype_) ? dtype_ : DType::I8; }
  DType sum_type() const { return is_float(dtype_) ? DType::F32 : DType::I32; }

  static Expr activated(const Expr& x, ChainedActivation activation) {
    if (activation == ChainedActivation::Relu) return maximum(x, 0);
    if (activation == ChainedActivation::Gelu)
      return x * like(x, 0.5) * (unary(Op::Erf, x * like(x, std::sqrt(0.5))) + like(x, 1));
    // Not a number where the sum and the bias are zero, as they are in a tile's padding.
    if (activation == ChainedActivation::Reciprocal) return x * x * x / (x * x);
    return x;
  }

  /// Integers take their type's whole range.
  Tensor noise(DType type, const Dims& dims, double scale) {
    Tensor tensor(type, dims);
    std::uniform_real_distribution<double> uniform(-scale, scale);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      tensor.set(i, is_float(type)
                        ? Scalar{.f = static_cast<float>(uniform(random_))}
                        : Scalar{.i = lowest_value(type).i + static_cast<int64_t>(random_() % 256)});
    }
    return tensor;
  }

  ValueId input(const Dims& dims) {
    result_.inputs.push_back(noise(dtype_, dims, 1));
    graph().inputs.push_back(
        graph().add_value({"input" + std::to_string(result_.inputs.size()), dtype_, to_shape(dims)}));
    return graph().inputs.back();
  }

  ValueId node(Operation operation, std::vector<ValueId> inputs, DType type, const Dims& dims) {
    return graph().add_node(std::move(operation), std::move(inputs), {"", type, to_shape(dims)},
                            {static_cast<int>(result_.model.origins.size()) - 1});
  }

  ValueId product(const ChainedLayer& layer, double scale) {
    const ValueId weights = graph().add_constant(noise(weight_type(), {dims_.back(), layer.columns}, scale));
    dims_.back() = layer.columns;
    return node(MatMul{}, {last_, weights}, sum_type(), dims_);
  }

  ValueId convolution(const ChainedLayer& layer, double scale) {
    const Dims in = {dims_[0], dims_[3], dims_[1], dims_[2]};
    std::vector<Expr> i = indices_over(to_shape(in));
    std::rotate(i.begin() + 1, i.begin() + 2, i.end());
    const ValueId x = node(Map{load(0, dtype_, i)}, {last_}, dtype_, in);
    const ValueId weights =
        graph().add_constant(noise(weight_type(), {layer.columns, in[1], layer.filter, layer.filter}, scale));
    dims_ = {in[0], (in[2] - 1) / layer.stride + 1, (in[3] - 1) / layer.stride + 1, layer.columns};
    return node(Conv{{layer.stride, layer.stride}, {1, 1}, {layer.filter / 2, layer.filter / 2}, 1},
                {x, weights}, sum_type(), {dims_[0], dims_[3], dims_[1], dims_[2]});
  }

  DType dtype_;
  /// Of the last result, with its channels last.
  Dims dims_;
  ValueId last_ = 0;
  std::mt19937 random_{1};
  MatrixCase result_;
};

}  // namespace

MatrixCase chained_case(std::string name, DType dtype, const Dims& input,
                        const std::vector<ChainedLayer>& layers) {
  ChainedCaseBuilder builder(std::move(name), dtype, input);
  for (const ChainedLayer& layer : layers) builder.add(layer, &layer == &layers.back());
  return builder.result();
}

std::vector<MatrixCase> chained_cases() {
  using enum ChainedActivation;
  const ChainedLayer window{.columns = 64, .filter = 3};
  return {
      chained_case("bottleneck", DType::F16, {2, 13, 11, 64}, {window, {256, Relu, true, true}, {64}}),
      chained_case("ragged_bottleneck", DType::F16, {2, 19, 15, 40},
                   {{72, Reciprocal, true, true, 3, 2}, {168, Reciprocal, true}, {40, None, true}}),
      chained_case("widest_head", DType::F16, {1, 15, 14, 32},
                   {{.columns = 256, .filter = 3}, {392, Relu, true}}),
      chained_case("float32_result", DType::F16, {70, 328},
                   {{48}, {.columns = 264, .has_residual = true, .gives_float32 = true}}),
      chained_case("mlp", DType::BF16, {203, 96}, {{384, Gelu}, {96, None, true}}),
      chained_case("strided_input", DType::F16, {1, 21, 19, 136}, {{320, Relu, false, true, 1, 2}, {128}}),
      chained_case("int8_bottleneck", DType::I8, {2, 13, 11, 64},
                   {window, {256, Relu, true, true}, {64, None}}),
      chained_case("ragged_uint8", DType::U8, {150, 176}, {{336, Relu, true, true}, {48}}),
      chained_case("strided_shortcut", DType::F16, {2, 9, 11, 64},
                   {window, {192, Relu, false, true, 1, 1, 136, 2}, {56}}),
      chained_case("later_shortcut", DType::I8, {2, 9, 11, 48},
                   {window, {272, Relu, false, true, 1, 1, 80, 1, true}, {64}}),
      chained_case("ragged_window", DType::BF16, {3, 7, 61, 72},
                   {{.columns = 72, .filter = 3}, {168, Relu, true}, {40}}),
      // Each block takes several tiles, so that the rings of stages and of boxes wrap.
      chained_case("many_windows", DType::F16, {19, 41, 53, 24}, {{.columns = 16, .filter = 3}, {72}, {8}}),
      chained_case("many_tiles", DType::F16, {70001, 16}, {{24}, {136, Relu, true, true}, {16}}),
  };
}

}  // namespace ferrule::testing
