#include "cuda/super/head_columns.h"

#include <algorithm>

#include "cuda/attention_problem.h"
#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

bool loads_what_is_written(const Step& reader, const Step& writer) {
  return std::ranges::any_of(post_order(expressions_of(reader)), [&](const Expr& expr) {
    return expr.op() == Op::Load && expr.id() >= 0 && writes(writer, reader.buffers[expr.id()]);
  });
}

/// Whether the tokens, and then the first `sequence_axes` axes, walk the rows in order.
bool has_tokens_as_rows(const View& view, size_t sequence_axes, const Expr& row_stride) {
  Expr stride = row_stride;
  const auto follows = [&](size_t axis) {
    const bool fits = view.shape[axis].is(1) || view.strides[axis] == stride;
    stride = stride * view.shape[axis];
    return fits;
  };
  bool fits = follows(view.shape.size() - 2);
  for (size_t axis = sequence_axes; axis-- > 0;) fits = fits && follows(axis);
  return fits;
}

std::optional<Expr> first_column_of_head(const View& view, const Shape& head_shape,
                                         const runtime::TensorMap& result) {
  const Expr heads = product(head_shape);
  std::vector<Expr> at(view.shape.size(), 0);
  std::ranges::copy(unflatten_offset(index(0, heads), head_shape), at.end() - 2 - std::ssize(head_shape));
  const Expr column = view.offset_of(at) - floor_div(result.base.byte_offset, size_of(result.dtype));
  if (column.has_symbols() || column.has_data() || !is_multiple_of(column, kColumnSpan)) return std::nullopt;
  for (int64_t head = 0; head < heads.value().i; ++head) {
    const int64_t first = evaluate(column, {}, {&head, 1});
    if (first < 0 || first + view.shape.back().value().i > result.dims[0].value().i) return std::nullopt;
  }
  return column;
}

}  // namespace

std::optional<HeadColumns> head_columns(const GroupView& group, const runtime::TensorMap& result) {
  const Step& projection = group.member(0).step;
  const Step& attention = group.member(1).step;
  const int buffer = projection.buffers[result.base.buffer];
  const AttentionSizes sizes(attention);
  if (!group.is_inner(buffer) || sizes.queries != sizes.keys || loads_what_is_written(attention, projection))
    return std::nullopt;

  const Shape& batch = sizes.batch_shape;
  size_t sequence_axes = 0;
  while (product(std::span(batch).first(sequence_axes)) * sizes.keys != result.dims[1]) {
    if (++sequence_axes > batch.size()) return std::nullopt;
  }
  const Shape head_shape(batch.begin() + static_cast<ptrdiff_t>(sequence_axes), batch.end());
  HeadColumns found{
      product(std::span(batch).first(sequence_axes)), product(head_shape).as_integer().value_or(0), {}};
  if (found.heads == 0) return std::nullopt;

  const Expr row_stride = floor_div(result.byte_strides[0], size_of(result.dtype));
  const std::array views = {&sizes.anchor.queries, &sizes.anchor.keys, &sizes.anchor.values};
  for (size_t i = 0; i < views.size(); ++i) {
    const std::optional<Expr> column = first_column_of_head(*views[i], head_shape, result);
    if (attention.buffers[views[i]->slot] != buffer ||
        !has_tokens_as_rows(*views[i], sequence_axes, row_stride) || !column)
      return std::nullopt;
    found.first_columns[i] = *column;
  }
  return found;
}

}  // namespace ferrule::cuda
