#include "cuda/super/local_step.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// Each term of a window is written out.
constexpr int64_t kMostWindowTerms = 49;
/// Past the axes of any generated function's own parameters.
constexpr int kFirstNamedCoordinate = 16;

void load_widest_vectors(CodeWriter& writer, std::span<const Expr> roots) {
  for (const int width : {8, 4, 2}) writer.load_vectors(roots, width);
}

/// The float that a byte is rounded from, also where it is padded with zeros; undefined for other bytes.
Expr before_rounding(const Expr& byte) {
  if (byte.is(0)) return constant(DType::F32, 0.0);
  if (byte.op() == Op::Select && byte.operand(2).is(0)) {
    const Expr inside = before_rounding(byte.operand(1));
    return inside.defined() ? select(byte.operand(0), inside, like(inside, 0)) : inside;
  }
  const bool rounds =
      byte.op() == Op::Cast && byte.operand(0).op() == Op::Round && byte.operand(0).dtype() == DType::F32;
  return rounds ? byte.operand(0).operand(0) : Expr();
}

}  // namespace

std::optional<LocalStep> as_local_step(const StepView& view) {
  const Step& step = view.step;
  LocalStep local;
  if (const auto* conv = step.as<ConvAnchor>()) {
    if (conv->conv.groups == 1 || !conv->weights.shape[1].is(1) || !step.domain[1].is(conv->conv.groups))
      return std::nullopt;
    local = {reduction_with_outputs_innermost(view), Packing::OutputsInnermost};
  } else if (const auto* reduce = step.as<Reduce>()) {
    local.window = *reduce;
  }
  if (step.as<NoAnchor>() == nullptr) {
    if (!local.window || !static_dims(local.window->extents)) return std::nullopt;
    if (local.terms() < 1 || local.terms() > kMostWindowTerms) return std::nullopt;
  }
  const auto can_fail = [](const Expr& expr) { return expr.op() == Op::Check; };
  if (std::ranges::any_of(post_order(expressions_of(step)), can_fail)) return std::nullopt;
  return local;
}

bool feeds_only_next(const GroupView& group, int producer, int slot) {
  const Step& step = group.member(producer).step;
  const int buffer = group.member(producer + 1).step.buffers[slot];
  if (step.stores.size() != 1 || step.buffers[step.stores[0].slot] != buffer || !group.is_inner(buffer) ||
      reads(step, buffer) || writes(group.member(producer + 1).step, buffer))
    return false;
  for (int position = 0; position < group.count; ++position) {
    const bool is_end = position == producer || position == producer + 1;
    if (std::ranges::count(group.member(position).step.buffers, buffer) != (is_end ? 1 : 0)) return false;
  }
  // Only the anchor may read it.
  const auto is_read = [&](const Expr& expr) { return expr.op() == Op::Load && expr.id() == slot; };
  return std::ranges::none_of(group.member(producer + 1).step.stores, [&](const Store& store) {
    return std::ranges::any_of(post_order(std::vector{store.value, store.offset}), is_read);
  });
}

bool stores_densely(const Step& step) {
  return step.stores.size() == 1 &&
         step.stores[0].offset == flatten_indices(indices_over(step.domain), step.domain, step.order);
}

int store_instructions(const Step& step) {
  int count = 0;
  for (const Store& store : step.stores) {
    ++count;
    for (const Expr& expr : post_order(store.value)) {
      const bool is_slow = (expr.op() >= Op::Sqrt && expr.op() <= Op::Atanh) || expr.op() == Op::Div;
      if (is_float(expr.dtype()) && expr.op() >= Op::Cast) count += is_slow ? 5 : 1;
    }
  }
  return count;
}

void write_windows(CodeWriter& writer, const Reduce& window, std::span<const std::vector<Expr>> points) {
  const DType dtype = window.body.dtype();
  const auto lanes = static_cast<int>(points.size());
  const Expr neutral = neutral_element(window.combine, dtype);
  const bool adds_floats = window.combine == Combine::Sum && is_float(dtype);
  if (adds_floats) writer.line(fmt::format("{} sums[{}] = {{}};", value_type(dtype), lanes));
  std::vector<Expr> totals(lanes, neutral);
  for (int64_t term = 0; term < product(window.extents).value().i; ++term) {
    const std::vector<Expr> tap = unflatten_offset(term, window.extents);
    std::vector<Expr> terms;
    for (std::vector<Expr> at : points) {
      at.insert(at.end(), tap.begin(), tap.end());
      terms.push_back(substitute_indices(window.body, at));
    }
    load_widest_vectors(writer, terms);
    for (int lane = 0; lane < lanes; ++lane) {
      if (adds_floats) {
        writer.accumulate_product(fmt::format("sums[{}]", lane), terms[lane]);
      } else {
        totals[lane] = binary(combining_op(window.combine, dtype), totals[lane], terms[lane]);
      }
    }
  }
  for (int lane = 0; lane < lanes; ++lane) {
    writer.bind(lane_accumulator(dtype, lane),
                adds_floats ? fmt::format("sums[{}]", lane) : writer.value(totals[lane]));
  }
}

void write_chunk(CodeWriter& writer, const StepView& view, const LocalStep& local, const Expr& offset) {
  const Step& step = view.step;
  const DType dtype = view.buffer(step.stores[0].slot).dtype;
  std::vector<std::vector<Expr>> points(kOperandChunkBytes / size_of(dtype));
  for (size_t lane = 0; lane < points.size(); ++lane)
    points[lane] = unflatten_offset(offset + static_cast<int64_t>(lane), step.domain, step.order);
  // Coordinates that all lanes share get names, which keeps the many offsets made from them small.
  for (size_t axis = 0; local.window && axis < step.domain.size(); ++axis) {
    const Expr coordinate = points[0][axis];
    const Expr name = index(kFirstNamedCoordinate + static_cast<int>(axis), step.domain[axis]);
    if (name.op() != Op::Index ||
        !std::ranges::all_of(points, [&](const auto& point) { return point[axis] == coordinate; }))
      continue;
    writer.bind(name, writer.value(coordinate));
    for (std::vector<Expr>& point : points) point[axis] = name;
  }
  const std::vector<Expr> values = stores_by_lane(step, points)[0].values;
  load_widest_vectors(writer, values);
  if (local.window) write_windows(writer, *local.window, points);
  std::vector<Expr> floats;
  if (dtype == DType::I8 || dtype == DType::U8)
    std::ranges::transform(values, std::back_inserter(floats), before_rounding);
  if (!floats.empty() && std::ranges::all_of(floats, &Expr::defined))
    return writer.line(
        fmt::format("return op::round_to_bytes<{}>({});", stored_type(dtype), writer.lane_array(floats)));
  writer.line(fmt::format("return as_vector<{}>({});", stored_type(dtype), writer.lane_array(values)));
}

}  // namespace ferrule::cuda
