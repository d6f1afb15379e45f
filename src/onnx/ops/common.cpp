#include "onnx/ops/common.h"

#include <numeric>

namespace ferrule::onnx {
namespace {

/// The indices in `from` of the element that has the indices `at` in `to`.
Indices reshaped_indices(const Indices& at, const Shape& to, const Shape& from) {
  // Runs of axes with equal sizes are mapped apart, which spares the simplifier most divisions.
  Indices result;
  int to_begin = 0;
  while (result.size() < from.size()) {
    const int from_begin = static_cast<int>(result.size());
    int from_end = static_cast<int>(from.size());
    int to_end = static_cast<int>(to.size());
    for (int f = from_begin + 1; f < from_end; ++f) {
      const Expr run = product(part(from, from_begin, f));
      for (int t = to_begin; t <= to_end; ++t) {
        if (!(run == product(part(to, to_begin, t)))) continue;
        from_end = f;
        to_end = t;
      }
    }
    const Expr offset = flatten_indices(part(at, to_begin, to_end), part(to, to_begin, to_end));
    result = joined(result, unflatten_offset(offset, part(from, from_begin, from_end)));
    to_begin = to_end;
  }
  return result;
}

/// The element of the concatenation of `parts`, whose positions along `axis` begin at `starts`.
Expr concatenated_at(std::span<const Operand> parts, std::span<const Expr> starts, const Indices& i, int axis,
                     const Expr& guard) {
  if (parts.size() == 1) return parts[0].at(replaced(i, axis, i[axis] - starts[0]), guard);
  const size_t half = parts.size() / 2;
  const Expr in_front = less(i[axis], starts[half]);
  return select(in_front, concatenated_at(parts.first(half), starts, i, axis, guard && in_front),
                concatenated_at(parts.subspan(half), starts.subspan(half), i, axis, guard && !in_front));
}

}  // namespace

Indices part(const Indices& list, int begin, int end) {
  const int size = static_cast<int>(list.size());
  begin = std::clamp(begin < 0 ? begin + size : begin, 0, size);
  end = std::clamp(end < 0 ? end + size : end, begin, size);
  return {list.begin() + begin, list.begin() + end};
}

Indices joined(Indices first, const Indices& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Indices replaced(Indices list, int position, const Expr& entry) {
  list[position] = entry;
  return list;
}

Indices inserted(Indices list, int position, const Expr& entry) {
  list.insert(list.begin() + position, entry);
  return list;
}

Indices removed(Indices list, int position) {
  list.erase(list.begin() + position);
  return list;
}

std::vector<int> normalize_axes(const Dims& axes, int rank) {
  std::vector<int> result;
  std::vector<bool> seen(rank);
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    if (seen[axis]) fail("the axis {} is named twice", axis);
    seen[axis] = true;
    result.push_back(axis);
  }
  return result;
}

std::vector<int> axis_range(int begin, int end) {
  std::vector<int> axes(std::max(0, end - begin));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Expr all_in_range(const Indices& indices, const Shape& shape) {
  Expr inside = boolean(true);
  for (size_t axis = 0; axis < indices.size(); ++axis)
    inside = inside && in_range(indices[axis], shape[axis]);
  return inside;
}

void expect_same_type(const Operand& a, const Operand& b) {
  if (a.dtype() != b.dtype()) {
    fail("its inputs must have one type, but are {} and {}", name_of(a.dtype()), name_of(b.dtype()));
  }
}

void expect_float(const Operand& x) {
  if (!is_float(x.dtype())) fail("its input is {}, but must have a floating-point type", name_of(x.dtype()));
}

void expect_rank_from(const Operand& x, int lowest) {
  if (x.rank() < lowest) {
    fail("its input has the shape {}, but must have rank {} or more", x.builder().describe(x.shape()),
         lowest);
  }
}

Operand conform(const Operand& x, const Shape& shape, std::string_view role) {
  if (x.shape() == shape) return x;
  Expr fits = boolean(x.rank() == shape.size());
  for (int axis = 0; axis < x.rank() && !fits.is_false(); ++axis)
    fits = fits && equal(x.dim(axis), shape[axis]);
  x.builder().require(fits, fmt::format("the shape of {} is {{}}, but must be {{}}", role),
                      {x.shape(), shape});
  return x.builder().map(x.dtype(), shape, [&](const Indices& i) { return x.at(i); });
}

Expr exact_quotient(Builder& b, const Expr& total, const Expr& parts) {
  Expr quotient = floor_div(total, parts);
  b.require(equal(quotient * parts, total), "the size {} is not a multiple of {}", {total, parts});
  return quotient;
}

std::vector<Expr> elements_of(const Operand& list) {
  constexpr int64_t kLongestList = 1 << 14;
  const int64_t count = list.builder().value_of(list.size(), "the length of a list of sizes or axes");
  if (count > kLongestList)
    fail("a list of sizes or axes has {} entries; the most is {}", count, kLongestList);
  std::vector<Expr> elements;
  for (int64_t i = 0; i < count; ++i) elements.push_back(list.at(unflatten_offset(i, list.shape())));
  return elements;
}

Indices integers_of(const Operand& list) {
  Indices integers = elements_of(list);
  for (Expr& element : integers) element = to_index(element);
  return integers;
}

Shape sizes_of(const Operand& list) {
  Shape sizes = integers_of(list);
  for (Expr& size : sizes) size = list.builder().size(size);
  return sizes;
}

Operand filled(Builder& b, DType dtype, const Shape& shape, double value) {
  return b.map(dtype, shape, [&](const Indices&) { return constant(dtype, value); });
}

Operand convert(const Operand& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return map_elements(x, dtype, [](const Expr& value) { return value; });
}

Operand map_elements(const Operand& x, DType dtype, const std::function<Expr(const Expr&)>& function) {
  return x.builder().map(dtype, x.shape(), [&](const Indices& i) { return function(x.at(i)); });
}

Operand reshape(const Operand& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Builder& b = x.builder();
  const std::optional<Dims> dims = static_dims(shape);
  if (x.constant() && dims) return b.constant(x.constant()->reshaped(*dims));
  if (is_empty(shape) || is_empty(x.shape())) return filled(b, x.dtype(), shape, 0);
  return b.map(x.dtype(), shape,
               [&](const Indices& i) { return x.at(reshaped_indices(i, shape, x.shape())); });
}

Operand transpose(const Operand& x, const std::vector<int>& permutation) {
  if (permutation.size() != x.rank()) {
    fail("an input has the shape {}, but must have rank {}", x.builder().describe(x.shape()),
         permutation.size());
  }
  if (std::is_sorted(permutation.begin(), permutation.end())) return x;
  Shape shape;
  for (const int axis : permutation) shape.push_back(x.dim(axis));
  return x.builder().map(x.dtype(), shape, [&](const Indices& i) {
    Indices from(i.size());
    for (size_t axis = 0; axis < i.size(); ++axis) from[permutation[axis]] = i[axis];
    return x.at(from);
  });
}

Operand move_axis(const Operand& x, int from, int to) {
  std::vector<int> permutation = axis_range(0, x.rank());
  permutation.erase(permutation.begin() + x.axis(from));
  permutation.insert(permutation.begin() + x.axis(to), x.axis(from));
  return transpose(x, permutation);
}

Operand narrow(const Operand& x, int axis, const Expr& start, const Expr& length) {
  if (start.is(0) && length == x.dim(axis)) return x;
  return x.builder().map(x.dtype(), replaced(x.shape(), axis, length),
                         [&](const Indices& i) { return x.at(replaced(i, axis, i[axis] + start)); });
}

Operand take(const Operand& x, int axis, const Expr& position) {
  return x.builder().map(x.dtype(), removed(x.shape(), x.axis(axis)),
                         [&](const Indices& i) { return x.at(inserted(i, axis, position)); });
}

Operand concat(const Operands& parts, int axis) {
  Builder& b = parts[0].builder();
  // Every element of a node costs a load from each of its parts.
  constexpr size_t kMostParts = 32;
  if (parts.size() > kMostParts) {
    Operands groups;
    for (size_t first = 0; first < parts.size(); first += kMostParts) {
      const std::span<const Operand> group =
          std::span(parts).subspan(first, std::min(kMostParts, parts.size() - first));
      groups.push_back(concat({group.begin(), group.end()}, axis));
    }
    return concat(groups, axis);
  }

  const std::string_view misfit = "the shapes {} and {} cannot be joined along axis {}";
  Shape shape = replaced(parts[0].shape(), axis, 0);
  Operands present;
  Indices starts;
  for (const Operand& x : parts) {
    expect_same_type(parts[0], x);
    b.require(boolean(x.rank() == shape.size()), misfit, {parts[0].shape(), x.shape(), axis});
    for (int other = 0; other < x.rank(); ++other) {
      if (other == axis) continue;
      shape[other] = b.same_size(shape[other], x.dim(other), misfit, {parts[0].shape(), x.shape(), axis});
    }
    if (x.dim(axis).is(0)) continue;
    present.push_back(x);
    starts.push_back(shape[axis]);
    shape[axis] = shape[axis] + x.dim(axis);
  }
  if (present.empty()) return parts[0];
  if (present.size() == 1) return present[0];
  return b.map(parts[0].dtype(), shape,
               [&](const Indices& i) { return concatenated_at(present, starts, i, axis, boolean(true)); });
}

Operand stack(const Operands& parts, int axis) {
  Operands slices;
  for (const Operand& x : parts) {
    slices.push_back(reshape(x, inserted(x.shape(), normalize_axis(axis, x.rank() + 1), 1)));
  }
  return concat(slices, axis);
}

}  // namespace ferrule::onnx
