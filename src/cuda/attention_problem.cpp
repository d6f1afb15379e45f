#include "cuda/attention_problem.h"

#include <fmt/core.h>

#include "cuda/code_writer.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kLanesPerOctet = 8;

/// The factor, if the score only scales the product, and in float16, where no product is so large that
/// folding the factor into the exponential could overflow; else 0.
double plain_scale(const Expr& score, DType dtype) {
  if (dtype != DType::F16) return 0;
  if (score.op() == Op::Accumulator) return 1;
  for (size_t i = 0; score.op() == Op::Add && i < 2; ++i) {
    if (score.operand(i) == like(score, 0)) return plain_scale(score.operand(1 - i), dtype);
  }
  const bool scales = (score.op() == Op::Mul || score.op() == Op::Div) &&
                      score.operand(0).op() == Op::Accumulator && score.operand(1).op() == Op::Constant;
  if (!scales) return 0;
  const double scale = score.op() == Op::Mul ? score.operand(1).value().f : 1 / score.operand(1).value().f;
  return scale > 1e-6 && scale <= 1 ? scale : 0;
}

}  // namespace

AttentionSizes::AttentionSizes(const Step& step)
    : anchor(std::get<AttentionAnchor>(step.anchor)),
      batch_shape(step.domain.begin(), step.domain.end() - 2),
      queries(step.domain.end()[-2]),
      keys(anchor.keys.shape.end()[-2]),
      head(anchor.keys.shape.back().value().i),
      value(step.domain.back().value().i) {}

std::vector<Expr> AttentionSizes::at(const Expr& first, const Expr& second) const {
  std::vector<Expr> point = unflatten_offset(index(0, product(batch_shape)), batch_shape);
  point.insert(point.end(), {first, second});
  return point;
}

Expr score_at(const AttentionAnchor& anchor, std::span<const Expr> point, int lane) {
  return rewrite(substitute_indices(anchor.score, point), [&](const Expr& expr) {
    return expr.op() == Op::Accumulator ? lane_accumulator(DType::F32, lane) : expr;
  });
}

std::string attention_constants(const StepView& view) {
  const AttentionSizes sizes(view.step);
  const DType dtype = view.buffer(sizes.anchor.queries.slot).dtype;
  return fmt::format(R"(  using Element = {};
  static constexpr int kHead = {}, kValue = {};
  static constexpr bool kZeroIfNan = {};
  static constexpr float kScale = {:a};
)",
                     stored_type(dtype), sizes.head, sizes.value, sizes.anchor.zero_if_nan,
                     plain_scale(sizes.anchor.score, dtype));
}

std::string count_method(KernelInterface& interface, std::string_view name, const Expr& count) {
  CodeWriter writer(interface, {}, 4);
  const std::string value = writer.value(count);
  return fmt::format("  int {}_count() const {{\n{}    return {};\n  }}\n", name, writer.code(), value);
}

std::string score_and_finish_methods(KernelInterface& interface, const Step& step, int lanes) {
  const AttentionSizes sizes(step);
  const Expr row = index(1, sizes.queries);
  std::vector<Expr> scores;
  for (int lane = 0; lane < lanes; ++lane) {
    const Expr key = index(2, ceil_div(sizes.keys, lanes)) * lanes + lane;
    scores.push_back(guarded(score_at(sizes.anchor, sizes.at(row, key), lane), less(key, sizes.keys)));
  }
  CodeWriter scoring(interface, {"batch", "row", "vector"}, 4);
  scoring.bind_accumulators(DType::F32, lanes, "scores");
  scoring.load_vectors(scores, lanes);
  scoring.line(
      fmt::format("for (int i = 0; i < {}; ++i) scores[i] = {}[i];", lanes, scoring.lane_array(scores)));

  std::vector<std::vector<Expr>> outputs;
  for (int lane = 0; lane < kLanesPerOctet; ++lane)
    outputs.push_back(sizes.at(row, index(2, sizes.value / kLanesPerOctet) * kLanesPerOctet + lane));
  CodeWriter finishing(interface, {"batch", "row", "octet"}, 4);
  finishing.bind_accumulators(DType::F32, kLanesPerOctet, "sums");
  finishing.store_all(stores_by_lane(step, outputs), kLanesPerOctet);
  return fmt::format(R"(  void score(int batch, int row, int vector, float (&scores)[{}]) const {{
{}  }}
  void finish(int batch, int row, int octet, const float (&sums)[8]) const {{
{}  }}
)",
                     lanes, scoring.code(), finishing.code());
}

}  // namespace ferrule::cuda
