#include "helpers/matrix_cases.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace ferrule::testing {
namespace {

enum class Ending : uint8_t { Bias, Residual, TwoResults, WideResult, ChannelsFirst };

struct CaseBuilder {
  CaseBuilder(std::string name, DType type, Ending how, bool every_tactic = false)
      : dtype(type), ending(how) {
    result.name = std::move(name);
    result.tolerance = dtype == DType::BF16 ? 8e-3 : 2e-3;
    result.tries_every_tactic = every_tactic;
    result.model.origins = {{"node", "Test"}};
  }

  Tensor noise(DType type, const Dims& dims, double scale) {
    Tensor tensor(type, dims);
    std::uniform_real_distribution<double> uniform(-scale, scale);
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, {.f = static_cast<float>(uniform(random))});
    return tensor;
  }

  ValueId input(const Dims& dims) {
    result.inputs.push_back(noise(dtype, dims, 1));
    graph().inputs.push_back(
        graph().add_value({"input" + std::to_string(result.inputs.size()), dtype, to_shape(dims)}));
    return graph().inputs.back();
  }

  ValueId node(Operation operation, std::vector<ValueId> inputs, DType type, const Dims& dims) {
    return graph().add_node(std::move(operation), std::move(inputs), {"", type, to_shape(dims)}, {0});
  }

  void output(ValueId id) {
    graph().outputs.push_back(id);
    result.model.output_names.push_back("output" + std::to_string(id));
  }

  /// `sum_at` reads the matrix result from slot 0 at the output's coordinates.
  MatrixCase finish(ValueId sum, const Expr& sum_at, const Dims& dims, size_t column_axis) {
    const std::vector<Expr> i = indices_over(to_shape(dims));
    std::vector<ValueId> inputs = {sum, graph().add_constant(noise(DType::F32, {dims[column_axis]}, 1))};
    Expr body = sum_at + load(1, DType::F32, {i[column_axis]});
    if (ending == Ending::TwoResults) output(node(Map{unary(Op::Tanh, body)}, inputs, DType::F32, dims));
    if (ending != Ending::Bias) {
      inputs.push_back(input(dims));
      body = body + load(2, dtype, i);
    }
    output(node(Map{maximum(body, 0)}, inputs, ending == Ending::WideResult ? DType::F32 : dtype, dims));
    return result;
  }

  /// The input and the output are channels-last in memory: `pixels` is [N, spatial..., C].
  MatrixCase conv(const Dims& pixels, const Dims& filter, const Dims& strides, const Dims& dilations,
                  const Dims& before, const Dims& after) {
    const size_t rank = pixels.size();
    Dims in = {pixels[0], pixels.back()};
    Dims out = {pixels[0], filter[0]};
    for (size_t axis = 0; axis + 2 < rank; ++axis) {
      in.push_back(pixels[axis + 1]);
      out.push_back((in.back() + before[axis] + after[axis] - (filter[axis + 2] - 1) * dilations[axis] - 1) /
                        strides[axis] +
                    1);
    }
    std::vector<Expr> i = indices_over(to_shape(in));
    std::rotate(i.begin() + 1, i.begin() + 2, i.end());
    const ValueId x = node(Map{load(0, dtype, i)}, {input(pixels)}, dtype, in);
    const ValueId weights = graph().add_constant(
        noise(dtype, filter,
              std::sqrt(3.0 * static_cast<double>(filter[0]) / static_cast<double>(element_count(filter)))));
    const ValueId sum = node(Conv{strides, dilations, to_shape(before), 1, dtype == DType::F32}, {x, weights},
                             DType::F32, out);
    if (ending == Ending::ChannelsFirst)
      return finish(sum, load(0, DType::F32, indices_over(to_shape(out))), out, 1);
    std::rotate(out.begin() + 1, out.begin() + 2, out.end());
    i = indices_over(to_shape(out));
    std::rotate(i.begin() + 1, i.end() - 1, i.end());
    return finish(sum, load(0, DType::F32, i), out, rank - 1);
  }

  MatrixCase product(int64_t rows, int64_t depth, int64_t columns) {
    const ValueId a = input({rows, depth});
    const ValueId b =
        graph().add_constant(noise(dtype, {depth, columns}, std::sqrt(3.0 / static_cast<double>(depth))));
    const Dims dims = {rows, columns};
    return finish(node(MatMul{dtype == DType::F32}, {a, b}, DType::F32, dims),
                  load(0, DType::F32, indices_over(to_shape(dims))), dims, 1);
  }

  Graph& graph() { return result.model.graph; }

  DType dtype;
  Ending ending;
  std::mt19937 random{1};
  MatrixCase result;
};

}  // namespace

std::vector<MatrixCase> matrix_cases() {
  const DType half = DType::F16;
  return {
      CaseBuilder("unequal_window", half, Ending::Residual, true)
          .conv({3, 21, 17, 136}, {744, 136, 3, 2}, {2, 1}, {1, 3}, {0, 2}, {3, 1}),
      CaseBuilder("many_tiles", half, Ending::Residual, true).product(12011, 72, 744),
      CaseBuilder("many_tiles_without_addend", half, Ending::Bias, true)
          .conv({5, 99, 101, 40}, {184, 40, 1, 2}, {1, 1}, {1, 1}, {0, 1}, {0, 0}),
      CaseBuilder("strided_pointwise", half, Ending::Residual, true)
          .conv({2, 15, 14, 200}, {120, 200, 1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0}),
      CaseBuilder("one_row", half, Ending::WideResult).product(1, 2056, 1000),
      CaseBuilder("odd_columns", half, Ending::Residual).product(77, 520, 101),
      CaseBuilder("two_results", half, Ending::TwoResults).product(333, 264, 200),
      CaseBuilder("stem", half, Ending::Bias)
          .conv({2, 45, 39, 3}, {64, 3, 7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}),
      CaseBuilder("odd_channels", half, Ending::ChannelsFirst)
          .conv({1, 19, 23, 21}, {43, 21, 3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}),
      CaseBuilder("one_dimension", half, Ending::Bias).conv({3, 301, 80}, {96, 80, 5}, {3}, {2}, {8}, {0}),
      CaseBuilder("bfloat16", DType::BF16, Ending::Residual)
          .conv({2, 13, 11, 72}, {136, 72, 3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}),
      CaseBuilder("tf32", DType::F32, Ending::Residual)
          .conv({2, 13, 11, 44}, {136, 44, 3, 3}, {1, 2}, {1, 1}, {1, 1}, {1, 1}),
  };
}

}  // namespace ferrule::testing
