#include "helpers/joined_cases.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "passes/pipeline.h"

namespace ferrule::testing {
namespace {

/// Makes a value of a step's scaled and biased sum, and of an earlier step's result.
using Combination = Expr (*)(const Expr& own, const Expr& earlier);

Expr alone(const Expr& own, const Expr& /*earlier*/) { return own; }
Expr rectified(const Expr& own, const Expr& /*earlier*/) { return maximum(own, 0); }
Expr residual(const Expr& own, const Expr& earlier) { return maximum(own + earlier, 0); }
Expr gated(const Expr& own, const Expr& earlier) { return own * earlier; }
Expr added_and_reused(const Expr& own, const Expr& earlier) { return maximum(own + earlier, own); }

class JoinedBuilder {
 public:
  JoinedBuilder(std::string name, DType dtype) : dtype_(dtype) {
    result_.name = std::move(name);
    if (is_float(dtype)) result_.tolerance = dtype == DType::BF16 ? 8e-3 : 2e-3;
    result_.model.origins = {{"node", "Test"}};
  }

  /// [rows, depth], or [N, H, W, C].
  ValueId input(const Dims& dims) {
    result_.inputs.push_back(noise(dtype_, dims, 1));
    graph().inputs.push_back(
        graph().add_value({"input" + std::to_string(result_.inputs.size()), dtype_, to_shape(dims)}));
    return graph().inputs.back();
  }

  /// A square window, padded to keep the size at stride 1.
  ValueId conv(ValueId pixels, int64_t outputs, int64_t window, int64_t stride, Combination combine,
               std::optional<ValueId> earlier = std::nullopt) {
    const Dims in = static_dims(graph().values[pixels].shape).value();
    const Dims planes = {in[0], in[3], in[1], in[2]};
    std::vector<Expr> i = indices_over(to_shape(planes));
    const ValueId x = node(Map{load(0, dtype_, {i[0], i[2], i[3], i[1]})}, {pixels}, dtype_, planes);
    const Dims out = {in[0], (in[1] - 1) / stride + 1, (in[2] - 1) / stride + 1, outputs};
    const int64_t depth = in[3] * window * window;
    const ValueId sum = node(
        Conv{{stride, stride}, {1, 1}, {window / 2, window / 2}, 1, dtype_ == DType::F32},
        {x, weights({outputs, in[3], window, window}, depth)}, sum_type(), {out[0], outputs, out[1], out[2]});
    i = indices_over(to_shape(out));
    return finish(sum, {i[0], i[3], i[1], i[2]}, out, depth, combine, earlier);
  }

  ValueId product(ValueId rows, int64_t columns, Combination combine,
                  std::optional<ValueId> earlier = std::nullopt) {
    const Dims in = static_dims(graph().values[rows].shape).value();
    const Dims out = {in[0], columns};
    const ValueId sum =
        node(MatMul{dtype_ == DType::F32}, {rows, weights({in[1], columns}, in[1])}, sum_type(), out);
    return finish(sum, indices_over(to_shape(out)), out, in[1], combine, earlier);
  }

  JoinedCase done(const std::vector<ValueId>& outputs, std::string joined_by, int members = 2) {
    for (const ValueId id : outputs) {
      graph().outputs.push_back(id);
      result_.model.output_names.push_back("output" + std::to_string(id));
    }
    result_.joined_by = std::move(joined_by);
    result_.members = members;
    return result_;
  }

 private:
  Graph& graph() { return result_.model.graph; }
  DType sum_type() const { return is_float(dtype_) ? DType::F32 : DType::I32; }
  static double unit_for(int64_t depth) { return std::sqrt(3.0 / static_cast<double>(depth)); }

  Tensor noise(DType type, const Dims& dims, double scale) {
    Tensor tensor(type, dims);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double value = uniform(random_);
      tensor.set(i, is_float(type) ? Scalar{.f = static_cast<float>(value * scale)}
                                   : Scalar{.i = std::lround(value * 127) + (type == DType::U8 ? 128 : 0)});
    }
    return tensor;
  }

  ValueId weights(const Dims& dims, int64_t depth) {
    return graph().add_constant(noise(is_float(dtype_) ? dtype_ : DType::I8, dims, unit_for(depth)));
  }

  ValueId node(Operation operation, std::vector<ValueId> inputs, DType type, const Dims& dims) {
    return graph().add_node(std::move(operation), std::move(inputs), {"", type, to_shape(dims)}, {0});
  }

  ValueId finish(ValueId sum, const std::vector<Expr>& sum_at, const Dims& dims, int64_t depth,
                 Combination combine, std::optional<ValueId> earlier) {
    const std::vector<Expr> i = indices_over(to_shape(dims));
    std::vector<ValueId> inputs = {sum};
    const auto per_column = [&](double scale) {
      inputs.push_back(graph().add_constant(noise(DType::F32, {dims.back()}, scale)));
      return load(static_cast<int>(inputs.size()) - 1, DType::F32, {i.back()});
    };
    Expr own = cast(load(0, sum_type(), sum_at), DType::F32);
    if (is_integer(dtype_)) own = own * per_column(unit_for(depth) / 100);
    own = own + per_column(is_float(dtype_) ? 1 : 50);
    Expr other;
    if (earlier) {
      inputs.push_back(*earlier);
      other = cast(load(static_cast<int>(inputs.size()) - 1, dtype_, i), DType::F32);
      if (is_integer(dtype_)) other = other * like(other, 0.3);
    }
    const Expr body = combine(own, other);
    return node(Map{is_float(dtype_) ? body : cast(unary(Op::Round, body), dtype_)}, inputs, dtype_, dims);
  }

  DType dtype_;
  std::mt19937 random_{1};
  JoinedCase result_;
};

constexpr const char* kInOneSum = "with a shortcut";
constexpr const char* kHeld = "with a held shortcut";
constexpr const char* kSideBySide = "beside";

/// The end of a residual block: a window over its narrow tensor, and a strided one over its input.
JoinedCase block_ending(std::string name, DType dtype, const Dims& input, int64_t narrow, int64_t window,
                        int64_t outputs) {
  JoinedBuilder b(std::move(name), dtype);
  const ValueId last =
      b.conv(b.input({input[0], (input[1] + 1) / 2, (input[2] + 1) / 2, narrow}), outputs, window, 1, alone);
  return b.done({b.conv(b.input(input), outputs, 1, 2, residual, last)}, is_float(dtype) ? kInOneSum : kHeld);
}

JoinedCase two_products(std::string name, DType dtype, int64_t rows, int64_t columns, Combination first,
                        Combination second, std::string joined_by) {
  JoinedBuilder b(std::move(name), dtype);
  const ValueId earlier = b.product(b.input({rows, 208}), columns, first);
  return b.done({b.product(b.input({rows, 16}), columns, second, earlier)}, std::move(joined_by));
}

JoinedCase shortcut_with_another_reader() {
  JoinedBuilder b("shortcut_with_another_reader", DType::F16);
  const ValueId earlier = b.product(b.input({70, 72}), 72, alone);
  return b.done({earlier, b.product(b.input({70, 72}), 72, residual, earlier)}, "");
}

JoinedCase shortcut_made_early() {
  JoinedBuilder b("shortcut_made_early", DType::F16);
  const ValueId x = b.input({2, 13, 11, 72});
  const ValueId projected = b.conv(x, 136, 1, 2, alone);
  return b.done({b.conv(b.conv(x, 40, 1, 1, rectified), 136, 3, 2, residual, projected)}, kInOneSum);
}

JoinedCase three_siblings(std::string name, DType dtype, const Dims& input) {
  JoinedBuilder b(std::move(name), dtype);
  const ValueId x = b.input(input);
  const ValueId first = b.conv(x, 80, 1, 1, rectified);
  const ValueId second = b.conv(x, 144, 1, 1, alone);
  return b.done({first, second, b.conv(x, 21, 3, 2, rectified)}, kSideBySide, 3);
}

}  // namespace

Program lower_for_hopper(const JoinedCase& test) {
  return passes::lower(test.model, {.tensor_cores = true, .for_gpu = true, .pair_products = true});
}

std::vector<JoinedCase> joined_cases() {
  return {
      block_ending("deep_block", DType::F16, {2, 15, 14, 520}, 72, 3, 136),
      block_ending("block_of_many_tiles", DType::F16, {3, 109, 113, 40}, 40, 3, 328),
      block_ending("bfloat16_block", DType::BF16, {2, 15, 14, 136}, 40, 1, 101),
      block_ending("tf32_block", DType::F32, {2, 15, 14, 68}, 44, 3, 72),
      block_ending("uint8_block_of_many_tiles", DType::U8, {3, 109, 113, 80}, 80, 3, 368),
      two_products("added_products", DType::F16, 333, 200, alone, residual, kInOneSum),
      two_products("int8_products", DType::I8, 333, 208, alone, residual, kHeld),
      two_products("rectified_before_the_sum", DType::F16, 77, 72, rectified, residual, kHeld),
      two_products("sum_used_twice", DType::BF16, 77, 72, alone, added_and_reused, kHeld),
      two_products("gate_of_many_tiles", DType::F16, 12011, 376, rectified, gated, kHeld),
      shortcut_with_another_reader(),
      shortcut_made_early(),
      three_siblings("deep_siblings", DType::F16, {1, 15, 14, 520}),
      three_siblings("uint8_siblings_of_many_tiles", DType::U8, {5, 55, 57, 80}),
  };
}

}  // namespace ferrule::testing
