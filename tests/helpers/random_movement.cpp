// Random operations that only move elements.
#include <algorithm>
#include <numeric>

#include "helpers/random_builder.h"

namespace ferrule::testing {
namespace {

/// A value, one of its axes, and the indices of a result in which that axis has another extent.
struct Resized {
  Resized(const Operand& x, int changed_axis, const Expr& extent) : result(x), axis(changed_axis) {
    result.shape[axis] = extent;
    position = index(axis, extent);
  }

  std::vector<Expr> indices_with(const Expr& source) const {
    std::vector<Expr> indices = indices_over(result.shape);
    indices[axis] = source;
    return indices;
  }

  Operand result;
  int axis;
  Expr position;
};

int any_axis(RandomBuilder& builder, const Operand& x) { return builder.between(0, x.rank() - 1); }

/// A position from data, which counts from the end if it is negative, and whether it is in range.
std::pair<Expr, Expr> checked_position(const Expr& position, const Expr& extent) {
  const Expr wrapped = select(less(position, 0), position + extent, position);
  const Expr valid = in_range(wrapped, extent);
  return {check(wrapped, valid), valid};
}

}  // namespace

Operand transposed(RandomBuilder& builder, const Operand& x, const std::vector<int>& order) {
  Shape shape;
  std::vector<Expr> indices(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.shape[order[axis]]);
    indices[order[axis]] = index(axis, shape.back());
  }
  return builder.map({x}, x.with_shape(shape), x.at(0, indices));
}

void add_transpose(RandomBuilder& builder) {
  const Operand x = builder.pick_any(2);
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  for (int axis = x.rank() - 1; axis > 0; --axis) std::swap(order[axis], order[builder.between(0, axis)]);
  transposed(builder, x, order);
}

void add_reshape(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  Shape shape = x.shape;
  for (int changes = builder.between(1, 3); changes > 0; --changes) {
    const int axis = builder.between(0, static_cast<int>(shape.size()) - 1);
    if (axis > 0 && (shape.size() > 4 || builder.chance(50))) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else if (shape.size() <= 4) {
      const int wanted = builder.one_of({2, 2, 3, 4});
      const int factor = is_multiple_of(shape[axis], wanted) ? wanted : 1;
      shape[axis] = floor_div(shape[axis], factor);
      shape.insert(shape.begin() + axis + builder.between(0, 1), factor);
    }
  }
  builder.map({x}, x.with_shape(shape),
              x.at(0, unflatten_offset(flatten_indices(indices_over(shape), shape), x.shape)));
}

void add_slice(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  const int axis = any_axis(builder, x);
  const Expr& extent = x.shape[axis];
  // At times more is skipped than there is, which leaves nothing.
  const int skipped = builder.between(
      0, builder.chance(10) ? 3 : static_cast<int>(std::clamp<int64_t>(extent.bounds().min - 1, 0, 8)));
  const int step = builder.one_of({1, 1, 2, 3});
  const Resized slice(x, axis, ceil_div(maximum(extent - skipped, 0), step));
  const Expr source = slice.position * step + (builder.chance(70) ? skipped : 0);
  builder.map({x}, slice.result,
              x.at(0, slice.indices_with(builder.chance(20) ? extent - 1 - source : source)));
}

void add_padding(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  Shape shape = x.shape;
  std::vector<Expr> indices;
  Expr inside = boolean(true);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_padded = axis >= x.rank() - 2 || builder.chance(15);
    const int before = is_padded ? builder.between(0, 2) : 0;
    shape[axis] = shape[axis] + before + (is_padded ? builder.between(0, 2) : 0);
    const Expr source = index(axis, shape[axis]) - before;
    const bool repeats_edge = x.shape[axis].bounds().min > 0 && builder.chance(15);
    indices.push_back(repeats_edge ? minimum(maximum(source, 0), x.shape[axis] - 1) : source);
    if (!repeats_edge) inside = inside && in_range(source, x.shape[axis]);
  }
  const Expr value = x.at(0, indices, inside);
  builder.map({x}, x.with_shape(shape), builder.chance(60) ? value : select(inside, value, like(value, 1)));
}

void add_concatenation(RandomBuilder& builder) {
  std::vector<Operand> parts{builder.pick_any(1)};
  const Operand first = parts.front();
  const int axis = any_axis(builder, first);
  const auto joins = [&](const Operand& other) {
    if (other.dtype != first.dtype || other.rank() != first.rank()) return false;
    Shape shape = other.shape;
    shape[axis] = first.shape[axis];
    return shape == first.shape;
  };
  Expr total = first.shape[axis];
  for (int more = builder.between(1, 3); more > 0; --more) {
    const Operand other = builder.pick(joins).value_or(first);
    parts.push_back(builder.chance(50) ? random_elementwise(builder, other) : other);
    total = total + parts.back().shape[axis];
  }

  Resized joined(first, axis, total);
  Expr body;
  Expr end = total;
  for (int slot = static_cast<int>(parts.size()) - 1; slot >= 0; --slot) {
    const Operand& part = parts[slot];
    const Expr source = joined.position - (end - part.shape[axis]);
    const Expr value = part.at(slot, joined.indices_with(source), in_range(source, part.shape[axis]));
    body = body.defined() ? select(less(joined.position, end), value, body) : value;
    end = end - part.shape[axis];
    joined.result.exact = joined.result.exact && part.exact;
    joined.result.magnitude = std::max(joined.result.magnitude, part.magnitude);
  }
  builder.map(parts, joined.result, body);
}

void add_repetition(RandomBuilder& builder) {
  const Operand x = builder.pick_any();
  if (x.rank() == 0 || (x.rank() < 4 && builder.chance(30))) {
    Shape shape = x.shape;
    shape.insert(shape.begin(), builder.chance(50) ? builder.batch() : Expr(3));
    builder.map({x}, x.with_shape(shape), x.broadcast(0, shape));
    return;
  }
  const int axis = any_axis(builder, x);
  const int times = builder.between(2, 3);
  const Resized repeated(x, axis, x.shape[axis] * times);
  const Expr source =
      builder.chance(50) ? floor_div(repeated.position, times) : floor_mod(repeated.position, x.shape[axis]);
  builder.map({x}, repeated.result, x.at(0, repeated.indices_with(source)));
}

void add_gather(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  const int axis = any_axis(builder, x);
  const int limit = static_cast<int>(x.shape[axis].bounds().min);
  const Resized gathered(x, axis, builder.dimension());
  if (limit == 0 || !builder.fits(gathered.result.shape)) return;
  // One position for each element of the result, or one for each index of the axis.
  const bool by_element = static_dims(gathered.result.shape) && builder.chance(30);
  const Operand positions =
      builder.positions(by_element ? gathered.result.shape : Shape{gathered.result.shape[axis]}, limit);
  const Expr position =
      by_element ? positions.broadcast(1, positions.shape) : positions.at(1, {gathered.position});
  const auto [source, valid] = checked_position(position, x.shape[axis]);
  builder.map({x, positions}, gathered.result, x.at(0, gathered.indices_with(source), valid));
}

void add_lookup(RandomBuilder& builder) {
  // The positions are computed, at times by a reduction whose epilogue can then do the lookup.
  const auto found = builder.pick([](const Operand& x) { return x.exact && x.rank() > 0; });
  if (!found) return;
  Operand keys = *found;
  if (builder.chance(60)) {
    const Shape kept(keys.shape.begin() + 1, keys.shape.end());
    std::vector<Expr> indices = indices_over(kept);
    indices.insert(indices.begin(), index(keys.rank() - 1, keys.shape[0]));
    const Reduce sum{Combine::Sum, {keys.shape[0]}, cast(keys.at(0, indices), DType::I64)};
    keys = builder.add(sum, {keys}, {0, DType::I64, kept, true});
  }
  const Operand table = builder.weights(builder.float_type(), {7, 3}, 2);
  const Expr key = cast(keys.broadcast(0, keys.shape), DType::I64);
  const Expr column = keys.rank() == 0 ? 0 : minimum(indices_over(keys.shape).back(), builder.one_of({0, 2}));
  const Expr value = builder.chance(50) ? table.at(1, {floor_mod(key, 7), column})
                                        : table.at(1, {key, column}, in_range(key, 7));
  builder.map({keys, table}, table.with_shape(keys.shape), value);
}

void add_scatter(RandomBuilder& builder) {
  const Operand x = builder.pick_any(1);
  const int axis = any_axis(builder, x);
  const int limit = static_cast<int>(x.shape[axis].bounds().min);
  if (limit == 0) return;
  Scatter scatter;
  if (builder.chance(60))
    scatter.combine = x.dtype == DType::Bool ? Combine::Max : builder.one_of({Combine::Sum, Combine::Min});
  // Replacements must not collide, since any of them may win.
  const Resized updated(x, axis, scatter.combine ? builder.between(1, 4) : 1);
  scatter.extents = updated.result.shape;
  const Operand positions = builder.positions({scatter.extents[axis]}, limit);
  const Operand updates = builder.partner(x.dtype, scatter.extents);
  const auto [target, valid] = checked_position(positions.at(1, {updated.position}), x.shape[axis]);
  scatter.target = updated.indices_with(target);
  scatter.update = updates.broadcast(2, scatter.extents);
  scatter.guard =
      builder.chance(70) ? valid : valid && equal(floor_mod(indices_over(scatter.extents).back(), 2), 0);
  builder.add(scatter, {x, positions, updates}, x.rounded(x.magnitude + 2 * updates.magnitude));
}

}  // namespace ferrule::testing
