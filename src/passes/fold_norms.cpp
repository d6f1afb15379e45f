// With y = (x - mean) * scale * gain + shift, where mean and scale are a row's and gain and shift a column's:
//
//     y W = scale * (x W') - mean * scale * column_sums(W') + shift W,      W' = gain * W
//
// So a product can read x itself, and needs a row's sums only in its epilogue. The product that makes x
// leaves them, in parts.
#include <algorithm>
#include <cmath>

#include "expr/traverse.h"
#include "passes/merge_steps.h"
#include "passes/normalisation.h"
#include "passes/step_editor.h"

namespace ferrule::passes {
namespace {

/// Fewer rows go to the matrix-vector kernel, which sums no spans.
constexpr int64_t kLeastFoldedRows = 5;

constexpr int kNarrowestSpan = 32;

/// Wide spans leave fewer sums to read, but a tile must hold whole spans, so the rows must always be enough
/// to fill a chip with such tiles.
int widest_span(const Normalisation& norm) {
  constexpr int64_t kLeastTiles = 192;
  const int64_t row_tiles = std::min(norm.rows.bounds().min / 64, kLeastTiles);
  for (const int span : {192, 128, 64}) {
    if (norm.length % span == 0 && row_tiles * (norm.length / span) >= kLeastTiles) return span;
  }
  return kNarrowestSpan;
}

struct FoldedWeights {
  Tensor matrix;
  Tensor column_sums;
  std::vector<double> shifted;
};

class NormFolder {
 public:
  NormFolder(StepEditor& editor, ConstantPool& constants, int position, Normalisation norm)
      : editor_(editor), constants_(constants), position_(position), norm_(std::move(norm)) {}

  /// The first reader must be a product. Others that are none compute the norm's result for themselves.
  void fold() {
    const std::optional<int> maker = maker_of_input();
    if (!maker) return;
    const std::set<int> readers = editor_.readers(norm_.result);
    std::map<int, FoldedWeights> products;
    for (const int reader : readers) {
      std::optional<FoldedWeights> weights =
          is_foldable_product(*editor_.step(reader)) ? weights_for(*editor_.step(reader)) : std::nullopt;
      if (weights) products.emplace(reader, std::move(*weights));
      if (!weights && (products.empty() || !can_recompute(*editor_.step(reader)))) return;
    }
    if (products.empty()) return;
    if (products.size() < readers.size())
      factors_ = editor_.add_buffer({.dtype = DType::F32, .shape = {norm_.rows, 2}});
    sum_spans_in(*maker);
    const StepInfo norm_info = editor_.remove(position_);
    for (const int reader : readers) {
      Step step = *editor_.step(reader);
      if (const auto product = products.find(reader); product != products.end()) {
        fold_into(step, product->second, reader == *readers.begin());
        step.info.onnx_nodes.insert(step.info.onnx_nodes.begin(), norm_info.onnx_nodes.begin(),
                                    norm_info.onnx_nodes.end());
      } else {
        transform_step(
            step, [&](const Expr& root) { return recomputed(root); }, std::identity());
      }
      editor_.replace(reader, std::move(step));
    }
  }

 private:
  /// Whether Hopper's matrix kernel takes the step, and its rows are the norm's.
  bool is_plain_product(const Step& step) const {
    const auto* anchor = step.as<MatMulAnchor>();
    if (anchor == nullptr) return false;
    const View& a = anchor->a;
    const View& b = anchor->b;
    const std::vector<Expr> at = indices_over(a.shape);
    const DType dtype = editor_.buffer(norm_.input).dtype;
    const bool has_dense_rows = editor_.buffer(a.slot).dtype == dtype &&
                                a.offset_of(at) == flatten_indices(at, a.shape) &&
                                a.shape.back().as_integer() > 0 && is_multiple_of(a.shape.back(), 8) &&
                                product(std::span(a.shape).first(a.shape.size() - 1)) == norm_.rows;
    const bool has_one_matrix =
        editor_.buffer(b.slot).place == Place::Constant && editor_.buffer(b.slot).dtype == dtype &&
        b.offset.as_integer() && static_dims(b.strides) && b.shape.back().as_integer() > 1 &&
        std::all_of(b.strides.begin(), b.strides.end() - 2, [](const Expr& stride) { return stride.is(0); });
    return has_dense_rows && has_one_matrix && step.order.back() + 1 == std::ssize(step.domain);
  }

  std::optional<int> maker_of_input() const {
    const std::optional<int> maker = editor_.only_writer(norm_.input);
    if (!maker) return std::nullopt;
    const Step& step = *editor_.step(*maker);
    const bool fits = is_plain_product(step) && summed_span(step) == 0 &&
                      step.domain.back().is(norm_.length) &&
                      std::ranges::find(step.stores, norm_.input, &Store::slot)->offset ==
                          flatten_indices(indices_over(step.domain), step.domain);
    return fits ? maker : std::nullopt;
  }

  static Expr row_of(const Step& step) {
    const Shape rows(step.domain.begin(), step.domain.end() - 1);
    return flatten_indices(indices_over(rows), rows);
  }

  /// They are sums of x as it is stored, so that its mean cancels in the products that read it.
  void sum_spans_in(int maker) {
    const int span = widest_span(norm_);
    const int64_t spans = norm_.length / span;
    totals_ = {editor_.add_buffer({.dtype = DType::F32, .shape = {spans, norm_.rows, 2}}), spans};
    Step step = *editor_.step(maker);
    const Expr x = cast(std::ranges::find(step.stores, norm_.input, &Store::slot)->value,
                        editor_.buffer(norm_.input).dtype);
    const Expr offset = (floor_div(indices_over(step.domain).back(), span) * norm_.rows + row_of(step)) * 2;
    step.stores.push_back({totals_.slot, offset, x, span});
    step.stores.push_back({totals_.slot, offset + 1, x * x, span});
    editor_.replace(maker, std::move(step));
  }

  bool loads_result(const Step& step) const {
    return std::ranges::any_of(post_order(expressions_of(step)), [&](const Expr& part) {
      return part.op() == Op::Load && part.id() == norm_.result;
    });
  }

  bool is_foldable_product(const Step& step) const {
    if (!is_plain_product(step) || row_totals_of(step) || loads_result(step)) return false;
    const View& a = step.as<MatMulAnchor>()->a;
    return a.slot == norm_.result && a.shape.back().is(norm_.length);
  }

  /// As a residual does: once for each element, and by expressions alone.
  bool can_recompute(const Step& step) const {
    Step rest = step;
    bool has_view_of_result = false;
    transform_step(rest, std::identity(), [&](int slot) {
      has_view_of_result = has_view_of_result || slot == norm_.result;
      return slot;
    });
    const bool has_plain_domain = step.as<MatMulAnchor>() != nullptr || step.as<NoAnchor>() != nullptr ||
                                  step.as<NormAnchor>() != nullptr;
    return !has_view_of_result && has_plain_domain && product(step.domain) == norm_.rows * norm_.length;
  }

  Expr recomputed(const Expr& root) const {
    return rewrite(root, [&](const Expr& expr) {
      if (expr.op() != Op::Load || expr.id() != norm_.result) return expr;
      const Expr& offset = load_indices(expr)[0];
      const Expr row = floor_div(offset, norm_.length);
      const auto factor = [&](int which) { return load(factors_.value(), DType::F32, {row * 2 + which}); };
      Expr value = load(norm_.input, DType::F32, {offset}) * factor(0);
      if (norm_.mean.defined()) value = value + factor(1);
      const auto in_column = [&](int buffer) {
        return load(buffer, DType::F32, {floor_mod(offset, norm_.length)});
      };
      if (norm_.gain) value = value * in_column(*norm_.gain);
      if (norm_.shift) value = value + in_column(*norm_.shift);
      return select(load_guard(expr), guarded(value, load_guard(expr)), like(value, 0));
    });
  }

  Tensor floats_of(int buffer) const {
    return constants_.at(editor_.buffer(buffer).position).converted(DType::F32);
  }

  /// Nothing if the type of the weights cannot hold their products with the gains.
  std::optional<FoldedWeights> weights_for(const Step& step) const {
    const View& b = step.as<MatMulAnchor>()->b;
    const int64_t columns = b.shape.back().value().i;
    const Tensor stored =
        constants_.at(editor_.buffer(b.slot).position)
            .gathered({norm_.length, columns}, {b.strides.end()[-2].value().i, b.strides.back().value().i},
                      b.offset.value().i);
    Tensor exact = stored.converted(DType::F32);
    const Tensor gains = norm_.gain ? floats_of(*norm_.gain) : Tensor();
    const Tensor shifts = norm_.shift ? floats_of(*norm_.shift) : Tensor();
    std::vector<double> shifted(columns);
    for (int64_t depth = 0; depth < norm_.length; ++depth) {
      const std::span<float> row = exact.mutable_values<float>().subspan(depth * columns, columns);
      const float gain = gains.defined() ? gains.values<float>()[depth] : 1;
      const double shift = shifts.defined() ? shifts.values<float>()[depth] : 0;
      for (int64_t column = 0; column < columns; ++column) {
        shifted[column] += shift * row[column];
        row[column] *= gain;
      }
    }

    // The sums are of the rounded weights, so that a row's mean cancels however large it is.
    const Tensor matrix = exact.converted(stored.dtype());
    const Tensor rounded = matrix.converted(DType::F32);
    std::vector<double> sums(columns);
    double error = 0;
    double size = 0;
    for (int64_t first = 0; first < rounded.size(); first += columns) {
      for (int64_t column = 0; column < columns; ++column) {
        const double weight = exact.values<float>()[first + column];
        const double kept = rounded.values<float>()[first + column];
        sums[column] += kept;
        error += (kept - weight) * (kept - weight);
        size += weight * weight;
      }
    }
    const double roundoff = stored.dtype() == DType::F16 ? 0x1p-11 : 0x1p-8;
    if (!std::isfinite(error) || error > roundoff * roundoff * size) return std::nullopt;
    return FoldedWeights{matrix, Tensor::from(DType::F64, {columns}, sums).converted(DType::F32), shifted};
  }

  int add_constant(const Tensor& tensor) {
    return editor_.add_buffer({.dtype = tensor.dtype(),
                               .shape = to_shape(tensor.dims()),
                               .place = Place::Constant,
                               .position = constants_.position_of(tensor)});
  }

  /// The sum of the Accumulator and a constant of its column, if the Accumulator is used nowhere else.
  std::optional<Expr> biased_sum(const Step& step, const Expr& column) const {
    const Expr sum = accumulator(DType::F32);
    std::vector<Expr> users;
    for (const Expr& part : post_order(expressions_of(step))) {
      if (std::ranges::find(part.operands(), sum) != part.operands().end()) users.push_back(part);
    }
    if (users.size() != 1 || users[0].op() != Op::Add ||
        std::ranges::find(step.stores, sum, &Store::value) != step.stores.end())
      return std::nullopt;
    return column_constant(editor_, users[0].operand(users[0].operand(0) == sum ? 1 : 0), column)
               ? std::optional(users[0])
               : std::nullopt;
  }

  void fold_into(Step& step, const FoldedWeights& weights, bool is_first) {
    auto& anchor = std::get<MatMulAnchor>(step.anchor);
    const std::vector<Expr> at = indices_over(step.domain);
    const int64_t columns = weights.column_sums.size();
    anchor.row_totals = totals_;
    anchor.a.slot = norm_.input;
    anchor.b.slot = add_constant(weights.matrix);
    anchor.b.offset = 0;
    anchor.b.strides.end()[-2] = columns;
    anchor.b.strides.back() = 1;

    const Expr sum = accumulator(DType::F32);
    const std::optional<Expr> biased = biased_sum(step, at.back());
    std::vector<double> addends = weights.shifted;
    if (biased) {
      const Tensor bias = floats_of(biased->operand(biased->operand(0) == sum ? 1 : 0).id());
      for (int64_t column = 0; column < columns; ++column) addends[column] += bias.values<float>()[column];
    }
    const auto in_column = [&](const Tensor& tensor) {
      return load(add_constant(tensor), DType::F32, {at.back()});
    };
    const Expr offset = norm_.mean.defined() ? -(norm_.mean * norm_.scale) : like(sum, 0);
    Expr rest = norm_.mean.defined() ? offset * in_column(weights.column_sums) : Expr();
    if (biased || norm_.shift) {
      const Expr addend = in_column(Tensor::from(DType::F64, {columns}, addends).converted(DType::F32));
      rest = rest.defined() ? rest + addend : addend;
    }
    const Expr folded = rest.defined() ? sum * norm_.scale + rest : sum * norm_.scale;
    for (Store& store : step.stores)
      store.value = rewrite(store.value,
                            [&](const Expr& expr) { return expr == biased.value_or(sum) ? folded : expr; });

    if (!is_first || !factors_) return;
    const Expr row = row_of(step);
    step.stores.push_back({*factors_, row * 2, norm_.scale});
    step.stores.push_back({*factors_, row * 2 + 1, offset});
  }

  StepEditor& editor_;
  ConstantPool& constants_;
  int position_;
  Normalisation norm_;
  RowTotals totals_;
  /// For each row, what x is multiplied by and what is then added.
  std::optional<int> factors_;
};

/// The norm, and the steps that folding would share its work among.
std::vector<const Step*> steps_around(const StepEditor& editor, int position, const Normalisation& norm) {
  std::vector<const Step*> steps = {editor.step(position)};
  if (const std::optional<int> maker = editor.only_writer(norm.input)) steps.push_back(editor.step(*maker));
  for (const int reader : editor.readers(norm.result)) steps.push_back(editor.step(reader));
  return steps;
}

}  // namespace

void fold_norms(Segment& segment, ConstantPool& constants, std::span<const int64_t> typical_symbols,
                const ScopeMap& scopes) {
  if (std::ranges::none_of(segment.steps, [](const Step& step) { return step.as<NormAnchor>() != nullptr; }))
    return;
  StepEditor editor(segment);
  for (int position = 0; position < editor.size(); ++position) {
    std::optional<Normalisation> norm = as_normalisation(editor, *editor.step(position));
    if (norm && norm->length % kNarrowestSpan == 0 &&
        evaluate(norm->rows, typical_symbols) >= kLeastFoldedRows &&
        scopes.may_join(steps_around(editor, position, *norm)))
      NormFolder(editor, constants, position, std::move(*norm)).fold();
  }
  editor.finish();
}

}  // namespace ferrule::passes
