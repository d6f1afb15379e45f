#include <algorithm>

#include "expr/traverse.h"
#include "passes/merge_steps.h"
#include "passes/step_editor.h"

namespace ferrule::passes {
namespace {

constexpr int64_t kLargestHead = 128;
constexpr int64_t kHeadAlignment = 8;

struct Softmax {
  Expr score;
  bool zero_if_nan = false;
};

std::optional<Softmax> as_softmax(const Step& step) {
  const auto* norm = step.as<NormAnchor>();
  if (norm == nullptr || norm->stages.size() != 2 || step.stores.size() != 1) return std::nullopt;
  const Expr& score = norm->stages[0].body;
  if (score.dtype() != DType::F32 || norm->stages[0].combine != Combine::Max ||
      norm->stages[1].combine != Combine::Sum)
    return std::nullopt;
  const Expr exponential = unary(Op::Exp, score - stage_result(0, DType::F32));
  if (norm->stages[1].body != exponential) return std::nullopt;
  // The kernel rounds the weights to 16 bits in any case.
  const Expr result = rewrite(step.stores[0].value, [&](const Expr& expr) {
    const bool rounds = expr.op() == Op::RoundToHalf || expr.op() == Op::RoundToBfloat;
    return rounds && expr.operand(0).op() == Op::Div && expr.operand(0).operand(0) == exponential
               ? expr.operand(0)
               : expr;
  });
  const Expr weight = exponential / stage_result(1, DType::F32);
  if (result == weight) return Softmax{score, false};
  if (result == select(!equal(weight, weight), like(weight, 0), weight)) return Softmax{score, true};
  return std::nullopt;
}

bool has_dense_heads(const StepEditor& editor, const View& view, DType dtype) {
  const auto size = view.shape.back().as_integer();
  if (view.offset.has_data() || editor.buffer(view.slot).dtype != dtype || !size || *size <= 0 ||
      *size > kLargestHead || !view.strides.back().is(1))
    return false;
  const auto is_aligned = [](const Expr& elements) { return is_multiple_of(elements, kHeadAlignment); };
  return is_aligned(*size) && is_aligned(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned);
}

View transposed(View view) {
  std::iter_swap(view.shape.end() - 2, view.shape.end() - 1);
  std::iter_swap(view.strides.end() - 2, view.strides.end() - 1);
  return view;
}

/// `scores` and `mix` are the two products, with `softmax` between them.
std::optional<Step> attention_of(const StepEditor& editor, const Step& scores, const Step& softmax,
                                 const Step& mix) {
  const auto* first = scores.as<MatMulAnchor>();
  const auto* second = mix.as<MatMulAnchor>();
  const std::optional<Softmax> form = as_softmax(softmax);
  if (second == nullptr || !form || second->a.shape != scores.domain ||
      second->a.slot != softmax.stores[0].slot)
    return std::nullopt;
  AttentionAnchor attention{first->a, transposed(first->b), second->b, {}, form->zero_if_nan};
  const DType dtype = editor.buffer(first->a.slot).dtype;
  for (const View* view : {&attention.queries, &attention.keys, &attention.values}) {
    if ((dtype != DType::F16 && dtype != DType::BF16) || !has_dense_heads(editor, *view, dtype) ||
        view->slot == second->a.slot)
      return std::nullopt;
  }

  // The softmax's rows and columns, in the coordinates of the scores.
  const std::vector<Expr> at = indices_over(scores.domain);
  const Shape row_shape(scores.domain.begin(), scores.domain.end() - 1);
  if (softmax.domain != Shape{product(row_shape), scores.domain.back()}) return std::nullopt;
  const std::vector<Expr> cell = {flatten_indices(std::span(at).first(row_shape.size()), row_shape),
                                  at.back()};
  bool fits = substitute_indices(softmax.stores[0].offset, cell) == second->a.offset_of(at);
  const Store& stored = scores.stores[0];
  attention.score = rewrite(substitute_indices(form->score, cell), [&](const Expr& expr) {
    if (expr.op() != Op::Load || expr.id() != stored.slot) return expr;
    fits = fits && load_guard(expr).is_true() && load_indices(expr)[0] == stored.offset;
    return stored.value;
  });
  const auto reads_weights = [&](const Expr& expr) {
    return expr.op() == Op::Load && expr.id() == second->a.slot;
  };
  if (!fits || std::ranges::any_of(post_order(expressions_of(mix)), reads_weights)) return std::nullopt;
  Step step = mix;
  step.anchor = attention;
  return step;
}

}  // namespace

void merge_attention_steps(Segment& segment, const ScopeMap& scopes) {
  if (std::ranges::none_of(segment.steps, [](const Step& step) { return step.as<NormAnchor>() != nullptr; }))
    return;
  StepEditor editor(segment);
  const auto sole_reader = [&](int position) -> std::optional<int> {
    const std::vector<Store>& stores = editor.step(position)->stores;
    const std::optional<int> reader = editor.first_reader(position);
    return reader && stores.size() == 1 && editor.is_private_to(stores[0].slot, *reader) ? reader
                                                                                         : std::nullopt;
  };
  for (int scores = 0; scores < editor.size(); ++scores) {
    if (editor.step(scores) == nullptr || editor.step(scores)->as<MatMulAnchor>() == nullptr) continue;
    const std::optional<int> softmax = sole_reader(scores);
    const std::optional<int> mix = softmax ? sole_reader(*softmax) : std::nullopt;
    if (!softmax || !mix || !scopes.may_join({editor.step(scores), editor.step(*softmax), editor.step(*mix)}))
      continue;
    if (std::optional<Step> attention =
            attention_of(editor, *editor.step(scores), *editor.step(*softmax), *editor.step(*mix))) {
      editor.merge(std::vector{scores, *softmax, *mix}, std::move(*attention), "attention");
    }
  }
  editor.finish();
}

}  // namespace ferrule::passes
