#pragma once

#include <cmath>
#include <random>

#include "ir/graph.h"

namespace ferrule::testing {

/// From wide and shallow layers to narrow and deep ones, so that the tuner picks unlike tactics.
class ResidualNetwork {
 public:
  explicit ResidualNetwork(Dims image = {1, 3, 112, 112}) : image_(std::move(image)) {
    model_.origins = {{"node", "Test"}};
    model_.output_names = {"output"};
    graph().inputs = {graph().add_value({"input", DType::F32, to_shape(image_)})};
    Layer x = layer({graph().inputs[0], 3, image_[2]}, 64, 7, 2);
    x = bottleneck(bottleneck(x));
    x = bottleneck(layer(x, 256, 3, 4));
    x = layer(x, 512, 3, 2);
    graph().outputs = {layer(layer(x, 512, 3), 512, 3, 1, &x).value};
  }

  const Model& model() const { return model_; }
  std::vector<Tensor> new_inputs() { return {noise(image_, 1)}; }

 private:
  struct Layer {
    ValueId value = 0;
    int64_t channels = 0;
    int64_t size = 0;
  };

  Graph& graph() { return model_.graph; }

  Tensor noise(const Dims& dims, double scale) {
    Tensor tensor(DType::F32, dims);
    std::uniform_real_distribution<double> uniform(-scale, scale);
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, {.f = static_cast<float>(uniform(random_))});
    return tensor;
  }

  /// A convolution, the shortcut if there is one, and a ReLU.
  Layer layer(const Layer& x, int64_t channels, int64_t window, int64_t stride = 1,
              const Layer* shortcut = nullptr) {
    const int64_t size = x.size / stride;
    const Value result = {"", DType::F32, to_shape(Dims{image_[0], channels, size, size})};
    const double scale = std::sqrt(6.0 / static_cast<double>(x.channels * window * window));
    const ValueId weights = graph().add_constant(noise({channels, x.channels, window, window}, scale));
    const Conv conv{{stride, stride}, {1, 1}, to_shape(Dims{window / 2, window / 2})};
    std::vector<ValueId> terms = {graph().add_node(conv, {x.value, weights}, result, {0})};
    Expr sum = load(0, DType::F32, indices_over(result.shape));
    if (shortcut != nullptr) {
      terms.push_back(shortcut->value);
      sum = sum + load(1, DType::F32, indices_over(result.shape));
    }
    return {graph().add_node(Map{maximum(sum, 0)}, terms, result, {0}), channels, size};
  }

  Layer bottleneck(const Layer& x) { return layer(layer(layer(x, 64, 1), 64, 3), x.channels, 1, 1, &x); }

  const Dims image_;
  std::mt19937 random_{1};
  Model model_;
};

}  // namespace ferrule::testing
