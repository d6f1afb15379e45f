// An engine has no state, so a random element is a hash of its node's seed and its position.
#include <bit>
#include <numbers>

#include "onnx/ops/common.h"
#include "onnx/tensors.h"
#include "support/text.h"

namespace ferrule::onnx {
namespace {

class Draws {
 public:
  Draws(Builder& b, const Call& call, uint64_t seed)
      : seed_(call.has("seed") ? seed : ~uint64_t{0} - b.origin()) {
    call.reporter.notice(fmt::format("the {} that gives {} draws the same numbers in every run",
                                     call.node.op_type, in_quotes(call.node.outputs[0])));
  }
  Draws(Builder& b, const Call& call) : Draws(b, call, std::bit_cast<uint64_t>(call.real("seed", 0))) {}

  /// In [0, 1), from the output function of SplitMix64.
  Expr uniform(const Expr& position) const {
    const auto word = [](uint64_t bits) {
      return constant(DType::U64, Scalar{.i = static_cast<int64_t>(bits)});
    };
    const auto fold = [](const Expr& x, int count) {
      return binary(Op::Xor, x, binary(Op::ShiftRight, x, count));
    };
    Expr x = (cast(position, DType::U64) + word(digest(&seed_, sizeof seed_).low)) * word(0x9e3779b97f4a7c15);
    x = fold(x, 30) * word(0xbf58476d1ce4e5b9);
    x = fold(x, 27) * word(0x94d049bb133111eb);
    return cast(binary(Op::ShiftRight, fold(x, 31), 40), DType::F32) * constant(DType::F32, 0x1p-24);
  }

  /// By the Box-Muller transform.
  Expr normal(const Expr& position) const {
    const Expr angle = uniform(position * 2 + 1) * constant(DType::F32, 2 * std::numbers::pi);
    return sqrt(log(1 - uniform(position * 2)) * -2) * unary(Op::Cos, angle);
  }

 private:
  uint64_t seed_;
};

DType drawn_type(const Call& call) {
  if (call.has("dtype")) return element_type(call.integer("dtype"));
  return call.has_input(0) ? call.input(0).dtype() : DType::F32;
}

template <bool kNormal>
Operands lower_random(Builder& b, const Call& call) {
  const Shape shape = call.has("shape") ? to_shape(call.integers("shape")) : call.input(0).shape();
  const Draws draws(b, call);
  const double offset = call.real(kNormal ? "mean" : "low", 0);
  const double factor = kNormal ? call.real("scale", 1) : call.real("high", 1) - offset;
  return {b.map(drawn_type(call), shape, [&](const Indices& i) {
    const Expr position = flatten_indices(i, shape);
    const Expr drawn = kNormal ? draws.normal(position) : draws.uniform(position);
    return drawn * like(drawn, factor) + like(drawn, offset);
  })};
}

Operands lower_bernoulli(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Draws draws(b, call);
  return {b.map(drawn_type(call), x.shape(), [&](const Indices& i) {
    return less(draws.uniform(flatten_indices(i, x.shape())), cast(x.at(i), DType::F32));
  })};
}

Operands lower_multinomial(Builder& b, const Call& call) {
  const Operand& x = call.input(0, 2);
  const Draws draws(b, call);
  const Operand chances = softmax(x, {1}, compute_type(x.dtype()));
  const Operand bounds = b.node(Prefix{Combine::Sum}, {chances}, chances.dtype(), x.shape());
  const Shape shape = {x.dim(0), call.count("sample_size", 1)};
  const Operand classes =
      b.reduce(Combine::Sum, shape, {b.size(x.dim(1) - 1)}, [&](const Indices& i, const Indices& k) {
        const Expr drawn =
            cast(draws.uniform(flatten_indices(i, shape)), bounds.dtype()) * bounds.at({i[0], x.dim(1) - 1});
        return to_index(less_equal(bounds.at({i[0], k[0]}), drawn));
      });
  return {convert(classes, call.has("dtype") ? element_type(call.integer("dtype")) : DType::I32)};
}

Operands lower_dropout(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const DType mask_type = call.opset < 10 ? x.dtype() : DType::Bool;
  const Expr training = call.has_input(2) ? cast(call.input(2).scalar(), DType::Bool) : boolean(false);
  if (training.is_false()) return {x, call.wants_output(1) ? filled(b, mask_type, x.shape(), 1) : Operand()};

  expect_float(x);
  const Draws draws(b, call, call.integer("seed", 0));
  const Expr stated =
      call.has_input(1) ? cast(call.input(1).scalar(), DType::F32) : constant(DType::F32, 0.5);
  const Expr ratio = select(training, stated, like(stated, 0));
  const Operand kept = b.map(x.shape(), [&](const Indices& i) {
    return less_equal(ratio, draws.uniform(flatten_indices(i, x.shape())));
  });
  return {
      b.map(x.dtype(), x.shape(),
            [&](const Indices& i) { return x.at(i, kept.at(i)) / cast(1 - ratio, compute_type(x.dtype())); }),
      kept};
}

}  // namespace

Operators random_operators() {
  return {
      {"RandomUniform", lower_random<false>, "dtype high low seed shape"},
      {"RandomUniformLike", lower_random<false>, "dtype high low seed"},
      {"RandomNormal", lower_random<true>, "dtype mean scale seed shape"},
      {"RandomNormalLike", lower_random<true>, "dtype mean scale seed"},
      {"Bernoulli", lower_bernoulli, "dtype seed"},
      {"Multinomial", lower_multinomial, "dtype sample_size seed"},
      {"Dropout", lower_dropout, "ratio seed", "Draws only in training mode."},
  };
}

}  // namespace ferrule::onnx
