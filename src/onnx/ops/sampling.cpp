// Operators that read an image at places that come from data.
#include "onnx/ops/common.h"

namespace ferrule::onnx {
namespace {

/// One of the pixels along an axis that a sample blends.
struct Neighbour {
  Expr index;
  Expr weight;
  /// False for a pixel of the zero padding.
  Expr inside = boolean(true);
};
using Neighbours = std::vector<Neighbour>;

/// The weighted pixels around a point. `outer` holds the indices of the axes in front.
std::vector<Expr> weighted_pixels(const Operand& x, const Indices& outer, std::span<const Neighbours> axes,
                                  const Expr& weight, const Expr& guard) {
  if (axes.empty()) return {weight * cast(x.at(outer, guard), weight.dtype())};
  std::vector<Expr> terms;
  for (const Neighbour& n : axes[0]) {
    terms = joined(terms, weighted_pixels(x, joined(outer, {n.index}), axes.subspan(1), weight * n.weight,
                                          guard && n.inside));
  }
  return terms;
}

Expr combined(Op op, const std::vector<Expr>& terms) {
  Expr total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) total = binary(op, total, terms[i]);
  return total;
}

/// Folds a pixel or a place into [low, low + span] as mirrors at both ends would.
Expr mirrored(const Expr& x, const Expr& low, const Expr& span) {
  const Expr phase = binary(Op::Rem, abs(x - low), span * 2);
  return select(less(0, span), low + minimum(phase, span * 2 - phase), low);
}

Neighbours grid_neighbours(const Call& call, const Expr& normalized, const Expr& size) {
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = call.flag("align_corners");
  const Expr length = cast(size, normalized.dtype());
  const Expr half = like(length, 0.5);
  Expr place = aligned ? (normalized + 1) * half * (length - 1) : ((normalized + 1) * length - 1) * half;
  place = clamp(place, like(place, -0x1p40), like(place, 0x1p40));

  const auto neighbour = [&](Expr index, const Expr& weight) -> Neighbour {
    if (padding == "zeros") return {index, weight, in_range(index, size)};
    // Pixel centres are odd in units of half a pixel, with the image's edge at 0.
    if (padding == "reflection") {
      index = aligned ? mirrored(index, 0, size - 1) : floor_div(mirrored(2 * index + 1, 0, 2 * size), 2);
    }
    return {clamp(index, 0, size - 1), weight};
  };
  const auto pixel = [](const Expr& whole) { return clamp(to_index(whole), -kLargestSize, kLargestSize); };
  if (mode == "nearest") return {neighbour(pixel(unary(Op::Round, place)), like(place, 1))};
  const Expr whole = pixel(floor(place));
  const Expr fraction = place - floor(place);
  if (mode.ends_with("linear")) return {neighbour(whole, 1 - fraction), neighbour(whole + 1, fraction)};
  Neighbours taps;
  for (int step = -1; step <= 2; ++step)
    taps.push_back(neighbour(whole + step, cubic_weight(fraction - step, -0.75)));
  return taps;
}

Operands lower_grid_sample(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  expect_rank_from(x, 3);
  const int axes = x.rank() - 2;
  if (axes > 3) fail("more than 3 spatial axes are not supported");
  expect_float(call.input(1));
  const Shape places = part(call.input(1, x.rank()).shape(), 1, -1);
  const Operand grid = conform(call.input(1), joined(joined({x.dim(0)}, places), {axes}), "the grid");
  b.require(less(0, product(part(x.shape(), 2))), "its input {} has no pixels", {x.shape()});
  const DType type = x.dtype() == DType::F64 ? DType::F64 : compute_type(grid.dtype());
  return {b.map(x.dtype(), joined(part(x.shape(), 0, 2), places), [&](const Indices& i) {
    std::vector<Neighbours> around;
    for (int axis = 0; axis < axes; ++axis) {
      const Expr given = grid.at(joined(removed(i, 1), {axes - 1 - axis}));
      around.push_back(grid_neighbours(call, cast(given, type), x.dim(axis + 2)));
    }
    return combined(Op::Add, weighted_pixels(x, part(i, 0, 2), around, constant(type, 1.0), boolean(true)));
  })};
}

Operands lower_affine_grid(Builder& b, const Call& call) {
  expect_float(call.input(0));
  const Shape image = part(sizes_of(call.input(1)), 2);
  const int axes = static_cast<int>(image.size());
  if (axes != 2 && axes != 3) fail("its size must have 4 or 5 entries");
  const Operand theta = conform(call.input(0), {call.input(0, 3).dim(0), axes, axes + 1}, "theta");
  return {b.map(theta.dtype(), joined(joined({theta.dim(0)}, image), {axes}), [&](const Indices& i) {
    Expr sum = theta.at({i[0], i.back(), axes});
    for (int axis = 0; axis < axes; ++axis) {
      const Expr span = call.flag("align_corners") ? maximum(image[axis] - 1, 1) : image[axis];
      const Expr place = cast(2 * i[axis + 1] + 1 - image[axis], sum.dtype()) / cast(span, sum.dtype());
      sum = sum + theta.at({i[0], i.back(), axes - 1 - axis}) * place;
    }
    return sum;
  })};
}

/// The bins of RoiAlign along one axis of the image.
struct Bins {
  Expr start;
  Expr length;
  /// How many points a bin is sampled at.
  Expr samples;

  Neighbours around(const Expr& bin, const Expr& sample, const Expr& size) const {
    const DType type = start.dtype();
    const Expr place = start + cast(bin, type) * length +
                       (cast(sample, type) + constant(type, 0.5)) * length / cast(samples, type);
    const Expr inside = less_equal(-1, place) && less_equal(place, cast(size, type)) && less(0, size);
    const Expr held = clamp(place, 0, cast(size - 1, type));
    const Expr low = clamp(to_index(held), 0, size - 1);
    const Expr fraction = held - cast(low, type);
    return {{low, 1 - fraction, inside}, {minimum(low + 1, size - 1), fraction, inside}};
  }
};

Operands lower_roi_align(Builder& b, const Call& call) {
  const Operand& x = call.input(0, 4);
  expect_float(x);
  expect_same_type(x, call.input(1));
  const Expr count = call.input(1, 2).dim(0);
  const Operand rois = conform(call.input(1), {count, 4}, "the rois");
  const Operand images = conform(call.input(2), {count}, "the batch indices");
  const Shape shape = {count, x.dim(1), call.count("output_height", 1), call.count("output_width", 1)};
  const bool half_pixel =
      call.opset >= 16 &&
      call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const int64_t ratio = call.integer("sampling_ratio", 0);

  const auto bins = [&](const Expr& roi, int axis) -> Bins {
    const auto edge = [&](int entry) {
      const Expr given = rois.at({roi, entry});
      return given * like(given, call.real("spatial_scale", 1)) - like(given, half_pixel ? 0.5 : 0);
    };
    const Expr start = edge(1 - axis);
    const Expr extent = half_pixel ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1);
    const Expr length = extent / cast(shape[axis + 2], extent.dtype());
    return {start, length, ratio > 0 ? Expr(ratio) : maximum(to_index(unary(Op::Ceil, length)), 0)};
  };
  const auto most_samples = [&](int axis) {
    if (ratio > 0) return Expr(call.count("sampling_ratio"));
    const Operand most = b.reduce(Combine::Max, {}, {count},
                                  [&](const Indices&, const Indices& k) { return bins(k[0], axis).samples; });
    return b.size(maximum(most.at({}), 0), 2);
  };

  const bool average = call.choice("mode", {"avg", "max"}) == "avg";
  const Combine combine = average ? Combine::Sum : Combine::Max;
  const Shape extents = {most_samples(0), most_samples(1)};
  const Operand pooled = b.reduce(combine, shape, extents, [&](const Indices& i, const Indices& k) {
    const Bins rows = bins(i[0], 0);
    const Bins columns = bins(i[0], 1);
    const Expr image = to_index(images.at({i[0]}));
    const Expr valid = in_range(image, x.dim(0));
    const std::vector<Neighbours> around = {rows.around(i[2], k[0], x.dim(2)),
                                            columns.around(i[3], k[1], x.dim(3))};
    const Expr sample = combined(average ? Op::Add : Op::Max,
                                 weighted_pixels(x, {image, i[1]}, around, constant(x.dtype(), 1.0), valid));
    const Expr used = less(k[0], rows.samples) && less(k[1], columns.samples);
    return check(select(used, sample, neutral_element(combine, sample.dtype())), valid);
  });
  return {b.map(x.dtype(), shape, [&](const Indices& i) {
    const Expr samples = bins(i[0], 0).samples * bins(i[0], 1).samples;
    const Expr value = average ? pooled.at(i) / cast(samples, pooled.dtype()) : pooled.at(i);
    return select(less(0, samples), value, like(value, 0));
  })};
}

Operands lower_max_roi_pool(Builder& b, const Call& call) {
  const Operand& x = call.input(0, 4);
  expect_float(x);
  expect_float(call.input(1));
  const Operand rois = conform(call.input(1), {call.input(1, 2).dim(0), 5}, "the rois");
  const Dims& pooled_size = call.integers("pooled_shape");
  if (pooled_size.size() != 2 || std::min(pooled_size[0], pooled_size[1]) < 1)
    fail("its pooled_shape must be two sizes");
  const Shape shape = {rois.dim(0), x.dim(1), pooled_size[0], pooled_size[1]};

  // The first pixel of an output's bin along an axis, or with `past` the one after its last.
  const auto limit = [&](const Indices& i, int axis, bool past) {
    const auto edge = [&](int entry) {
      const Expr given = rois.at({i[0], entry});
      const Expr scaled = given * like(given, call.real("spatial_scale", 1));
      const Expr rounded = floor(abs(scaled) + like(given, 0.5));
      return select(less(scaled, 0), -rounded, rounded);
    };
    const Expr start = edge(2 - axis);
    const Expr bin = maximum(edge(4 - axis) - start + 1, 1) / cast(shape[axis + 2], start.dtype());
    const Expr offset =
        unary(past ? Op::Ceil : Op::Floor, cast(i[axis + 2] + (past ? 1 : 0), bin.dtype()) * bin);
    return clamp(to_index(start + offset), 0, x.dim(axis + 2));
  };
  const auto longest = [&](int axis) {
    const Operand most = b.reduce(
        Combine::Max, {}, replaced(shape, 1, 1),
        [&](const Indices&, const Indices& i) { return limit(i, axis, true) - limit(i, axis, false); });
    return b.size(maximum(most.at({}), 0), 4);
  };
  const Shape extents = {longest(0), longest(1)};
  const Operand maxima = b.reduce(Combine::Max, shape, extents, [&](const Indices& i, const Indices& k) {
    const Indices at = {to_index(rois.at({i[0], 0})), i[1], limit(i, 0, false) + k[0],
                        limit(i, 1, false) + k[1]};
    const Expr valid = in_range(at[0], x.dim(0));
    const Expr used = valid && less(at[2], limit(i, 0, true)) && less(at[3], limit(i, 1, true));
    return check(select(used, x.at(at, used), neutral_element(Combine::Max, compute_type(x.dtype()))), valid);
  });
  return {b.map(x.dtype(), shape, [&](const Indices& i) {
    return maxima.at(
        i, less(limit(i, 0, false), limit(i, 0, true)) && less(limit(i, 1, false), limit(i, 1, true)));
  })};
}

}  // namespace

Operators sampling_operators() {
  return {
      {"GridSample", lower_grid_sample, "align_corners mode padding_mode", "Up to 3 spatial axes."},
      {"AffineGrid", lower_affine_grid, "align_corners"},
      {"RoiAlign", lower_roi_align,
       "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
      {"MaxRoiPool", lower_max_roi_pool, "pooled_shape spatial_scale"},
  };
}

}  // namespace ferrule::onnx
