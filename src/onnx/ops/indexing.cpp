// Gathers and scatters. An index that comes from data is checked, so a wrong one fails the run.
#include "onnx/ops/common.h"

namespace ferrule::onnx {
namespace {

/// An index along an axis, with a negative one counted from the end, and whether it is in range.
struct Position {
  Expr index;
  Expr valid;
};

Position position_in(Builder& b, const Expr& given, const Expr& size) {
  if (!is_integer(given.dtype())) fail("its indices are {}, but must be integers", name_of(given.dtype()));
  const Expr value = to_index(given);
  const Expr wrapped = select(less(value, 0), value + size, value);
  if (value.has_data() || value.has_indices()) return {wrapped, in_range(wrapped, size)};
  b.require(in_range(wrapped, size), "the index {} is out of range for an axis of size {}", {value, size});
  return {b.simplified(wrapped), boolean(true)};
}

Expr checked_at(const Operand& x, const Indices& i, const Expr& valid) {
  return check(x.at(i, valid), valid);
}

Operands lower_gather(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand& indices = call.input(1);
  const int axis = x.axis(call.integer("axis", 0));
  const int end = axis + indices.rank();
  const Shape shape = joined(joined(part(x.shape(), 0, axis), indices.shape()), part(x.shape(), axis + 1));
  if (is_empty(shape)) return {filled(b, x.dtype(), shape, 0)};
  return {b.map(x.dtype(), shape, [&](const Indices& i) {
    const Position at = position_in(b, indices.at(part(i, axis, end)), x.dim(axis));
    return checked_at(x, joined(joined(part(i, 0, axis), {at.index}), part(i, end)), at.valid);
  })};
}

/// The axis of GatherElements or ScatterElements. Along the others, the indices must fit into the data.
int element_axis(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand& indices = call.input(1, x.rank());
  const int axis = x.axis(call.integer("axis", 0));
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    b.require(less_equal(indices.dim(other), x.dim(other)), "its indices, {}, are larger than its data, {}",
              {indices.shape(), x.shape()});
  }
  return axis;
}

Operands lower_gather_elements(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand& indices = call.input(1);
  const int axis = element_axis(b, call);
  if (is_empty(indices.shape())) return {filled(b, x.dtype(), indices.shape(), 0)};
  return {b.map(x.dtype(), indices.shape(), [&](const Indices& i) {
    const Position at = position_in(b, indices.at(i), x.dim(axis));
    return checked_at(x, replaced(i, axis, at.index), at.valid);
  })};
}

/// The index tuples of GatherND and ScatterND, which name slices of `data`.
struct Tuples {
  Operand data;
  Operand indices;
  int batch_axes = 0;
  int length = 0;

  Tuples(const Call& call, int64_t batch_dims) : data(call.input(0)), indices(call.input(1)) {
    Builder& b = data.builder();
    const int64_t entries = b.value_of(indices.dim(-1), "the length of its index tuples");
    if (batch_dims < 0 || batch_dims >= indices.rank() || batch_dims + entries > data.rank()) {
      fail("tuples of {} indices after {} batch axes do not fit data of rank {}", entries, batch_dims,
           data.rank());
    }
    batch_axes = static_cast<int>(batch_dims);
    length = static_cast<int>(entries);
    for (int axis = 0; axis < batch_axes; ++axis) {
      b.require(equal(data.dim(axis), indices.dim(axis)), "the batch axes of {} and {} differ",
                {data.shape(), indices.shape()});
    }
  }

  Shape slices() const {
    return joined(part(indices.shape(), 0, -1), part(data.shape(), batch_axes + length));
  }

  /// Where in the data an element of the slices lies, and whether that is in range.
  std::pair<Indices, Expr> locate(const Indices& i) const {
    Indices target = part(i, 0, batch_axes);
    Expr valid = boolean(true);
    for (int k = 0; k < length; ++k) {
      const Expr given = indices.at(joined(part(i, 0, indices.rank() - 1), {k}));
      const Position at = position_in(data.builder(), given, data.dim(batch_axes + k));
      target.push_back(at.index);
      valid = valid && at.valid;
    }
    return {joined(target, part(i, indices.rank() - 1)), valid};
  }
};

Operands lower_gather_nd(Builder& b, const Call& call) {
  const Tuples tuples(call, call.integer("batch_dims", 0));
  if (is_empty(tuples.slices())) return {filled(b, tuples.data.dtype(), tuples.slices(), 0)};
  return {b.map(tuples.data.dtype(), tuples.slices(), [&](const Indices& i) {
    const auto [target, valid] = tuples.locate(i);
    return checked_at(tuples.data, target, valid);
  })};
}

std::optional<Combine> scatter_reduction(const Call& call) {
  const std::string_view name = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (name == "none") return std::nullopt;
  if (name == "add") return Combine::Sum;
  if (name == "mul") return Combine::Product;
  return name == "max" ? Combine::Max : Combine::Min;
}

Operands lower_scatter_elements(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand& indices = call.input(1);
  const int axis = element_axis(b, call);
  const Operand updates = conform(call.input(2), indices.shape(), "the updates");
  if (is_empty(indices.shape())) return {x};
  return {b.scatter(x, indices.shape(), scatter_reduction(call), [&](const Indices& i) -> Builder::Update {
    const Position at = position_in(b, indices.at(i), x.dim(axis));
    return {replaced(i, axis, at.index), updates.at(i), check(at.valid, at.valid)};
  })};
}

Operands lower_scatter_nd(Builder& b, const Call& call) {
  const Tuples tuples(call, 0);
  const Operand updates = conform(call.input(2), tuples.slices(), "the updates");
  if (is_empty(updates.shape())) return {tuples.data};
  return {b.scatter(tuples.data, updates.shape(), scatter_reduction(call),
                    [&](const Indices& i) -> Builder::Update {
                      const auto [target, valid] = tuples.locate(i);
                      return {target, updates.at(i), check(valid, valid)};
                    })};
}

Operands lower_tensor_scatter(Builder& b, const Call& call) {
  const Operand& cache = call.input(0);
  const int axis = cache.axis(call.integer("axis", -2));
  if (axis == 0) fail("its axis must not be the batch axis");
  const Expr length = call.input(1, cache.rank()).dim(axis);
  const Operand update = conform(call.input(1), replaced(cache.shape(), axis, length), "the update");
  const Operand starts =
      call.has_input(2) ? conform(call.input(2), {cache.dim(0)}, "the write indices") : Operand();
  const bool circular = call.choice("mode", {"linear", "circular"}) == "circular";
  b.require(less_equal(length, cache.dim(axis)), "an update of {} is longer than the cache, {}",
            {update.shape(), cache.shape()});
  return {b.scatter(cache, update.shape(), std::nullopt, [&](const Indices& i) -> Builder::Update {
    Expr position = i[axis] + (starts.defined() ? to_index(starts.at({i[0]})) : Expr(0));
    if (circular) position = floor_mod(position, cache.dim(axis));
    const Expr valid = in_range(position, cache.dim(axis));
    return {replaced(i, axis, position), update.at(i), check(valid, valid)};
  })};
}

Operands lower_reverse_sequence(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const std::vector<int> axes =
      normalize_axes({call.integer("time_axis", 0), call.integer("batch_axis", 1)}, x.rank());
  const int time = axes[0];
  const int batch = axes[1];
  const Operand lengths = conform(call.input(1), {x.dim(batch)}, "the sequence lengths");
  return {b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Expr length = to_index(lengths.at({i[batch]}));
    const Expr from = select(less(i[time], length), length - 1 - i[time], i[time]);
    return checked_at(x, replaced(i, time, from), in_range(length, x.dim(time) + 1));
  })};
}

}  // namespace

Operators indexing_operators() {
  constexpr std::string_view kAnyWins = "Of several updates that replace one element, any may win.";
  return {
      {"Gather", lower_gather, "axis"},
      {"GatherElements", lower_gather_elements, "axis"},
      {"GatherND", lower_gather_nd, "batch_dims"},
      {"Scatter", lower_scatter_elements, "axis", kAnyWins},
      {"ScatterElements", lower_scatter_elements, "axis reduction", kAnyWins},
      {"ScatterND", lower_scatter_nd, "reduction", kAnyWins},
      {"TensorScatter", lower_tensor_scatter, "axis mode"},
      {"ReverseSequence", lower_reverse_sequence, "batch_axis time_axis"},
  };
}

}  // namespace ferrule::onnx
