#include <algorithm>

#include "expr/traverse.h"
#include "passes/merge_steps.h"
#include "passes/step_editor.h"

namespace ferrule::passes {
namespace {

constexpr size_t kLargestNorm = 500;
/// One block takes a row, so long rows need to be many.
constexpr int64_t kLongestLoneRow = 32768;
constexpr int64_t kManyRows = 128;

/// Rewrites steps over the domain [rows, length], and gathers them.
class NormBuilder {
 public:
  NormBuilder(const Expr& rows, const Expr& length)
      : rows_(rows), length_(length), row_(index(0, rows)), column_(index(1, length)) {
    norm_.domain = {rows, length};
    norm_.order = {0, 1};
    norm_.anchor = NormAnchor{};
  }

  /// Fails unless the step has the same rows, and reads earlier results only where they were computed.
  bool add(const Step& step) {
    if (const auto* norm = step.as<NormAnchor>()) {
      norm_ = step;
      return !norm->stages.empty();
    }
    const auto* reduce = step.as<Reduce>();
    const Expr size = product(step.domain);
    const bool is_per_row = size == rows_;
    if (reduce != nullptr ? !is_per_row || product(reduce->extents) != length_
                          : step.as<NoAnchor>() == nullptr || (!is_per_row && size != rows_ * length_))
      return false;

    std::vector<Expr> at =
        unflatten_offset(is_per_row ? row_ : row_ * length_ + column_, step.domain, step.order);
    Expr result;
    if (reduce != nullptr) {
      for (const Expr& coordinate : unflatten_offset(column_, reduce->extents)) at.push_back(coordinate);
      std::vector<NormAnchor::Stage>& stages = std::get<NormAnchor>(norm_.anchor).stages;
      result = stage_result(static_cast<int>(stages.size()), reduce->body.dtype());
      stages.push_back({reduce->combine, resolved(reduce->body, at, {})});
    }
    std::vector<Store> stores;
    for (const Store& store : step.stores)
      stores.push_back({store.slot, substitute_indices(store.offset, at), resolved(store.value, at, result)});
    norm_.stores.insert(norm_.stores.end(), stores.begin(), stores.end());
    return fits_;
  }

  /// Threads share a row along its length, so that is how memory must lie.
  bool is_worthwhile() const {
    const std::vector<Expr> parts = post_order(expressions_of(norm_));
    const auto is_dense = [](const Expr& offset) {
      const auto linear = as_linear(offset, 1);
      return linear && linear->coefficient.is(1);
    };
    const bool reads_rows = std::ranges::any_of(
        parts, [&](const Expr& part) { return part.op() == Op::Load && is_dense(load_indices(part)[0]); });
    return reads_rows && parts.size() <= kLargestNorm;
  }

  const Step& norm() const { return norm_; }

 private:
  Expr resolved(const Expr& root, std::span<const Expr> at, const Expr& result) {
    return rewrite(substitute_indices(root, at), [&](const Expr& expr) {
      if (expr.op() == Op::Accumulator) return result;
      if (expr.op() != Op::Load) return expr;
      const auto store = std::ranges::find(norm_.stores, expr.id(), &Store::slot);
      if (store == norm_.stores.end()) return expr;
      fits_ = fits_ && load_guard(expr).is_true() && load_indices(expr)[0] == store->offset;
      return store->value;
    });
  }

  Expr rows_;
  Expr length_;
  Expr row_;
  Expr column_;
  Step norm_;
  bool fits_ = true;
};

std::optional<Shape> rows_of(const Step& step) {
  if (step.as<NormAnchor>() != nullptr) return step.domain;
  const auto* reduce = step.as<Reduce>();
  if (reduce == nullptr) return std::nullopt;
  return Shape{product(step.domain), product(reduce->extents)};
}

}  // namespace

void merge_row_steps(Segment& segment, std::span<const int64_t> typical_symbols, const ScopeMap& scopes) {
  if (std::ranges::none_of(segment.steps, [](const Step& step) { return step.as<Reduce>() != nullptr; }))
    return;
  StepEditor editor(segment);
  // A step moves down into its first reader, which no other step can be waiting on.
  for (int position = 0; position < editor.size(); ++position) {
    const Step& first = *editor.step(position);
    const std::optional<int> reader = editor.first_reader(position);
    if (!reader || editor.step(*reader)->as<NormAnchor>() != nullptr) continue;
    const Step& second = *editor.step(*reader);
    const std::optional<Shape> rows = rows_of(first) ? rows_of(first) : rows_of(second);
    if (!rows || (*rows)[1].bounds().max <= 1 || !scopes.may_join({&first, &second})) continue;
    const Dims sizes = evaluate_shape(*rows, typical_symbols);
    if (sizes[1] > kLongestLoneRow && sizes[0] < kManyRows) continue;
    NormBuilder builder((*rows)[0], (*rows)[1]);
    if (builder.add(first) && builder.add(second) && builder.is_worthwhile())
      editor.merge(std::vector{position, *reader}, builder.norm(), "norm");
  }
  editor.finish();
}

}  // namespace ferrule::passes
