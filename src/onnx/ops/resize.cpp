// Resize, one axis at a time.
#include <cmath>

#include "onnx/ops/common.h"

namespace ferrule::onnx {
namespace {

/// How one axis is resized.
struct Stretch {
  Expr from;
  Expr to;
  /// As a float32.
  Expr scale;
  /// The scale exactly, where it is a ratio of integers; else undefined.
  Expr numerator;
  Expr denominator;
  /// The region of tf_crop_and_resize.
  Expr region_start;
  Expr region_end;
};

/// A place on the input's axis.
struct Coordinate {
  Expr whole;
  /// In [0, 1).
  Expr fraction;
  /// Twice the fraction is `halves / unit`. They are integers where the place is known exactly.
  Expr halves;
  Expr unit;
};

Expr as_f32(const Expr& x) { return cast(x, DType::F32); }

Stretch stretch_by_scale(Builder& b, const Expr& from, const Expr& scale) {
  b.require(less(0, scale), "its scales must be above 0");
  if (scale.op() == Op::Constant && scale.value().f < 1 << 20) {
    for (int64_t denominator = 1; denominator <= 256; denominator *= 2) {
      const double scaled = scale.value().f * static_cast<double>(denominator);
      if (scaled != std::floor(scaled)) continue;
      const auto numerator = static_cast<int64_t>(scaled);
      return {from, floor_div(from * numerator, denominator), scale, numerator, denominator};
    }
  }
  return {from, b.size(to_index(as_f32(from) * scale), b.typical_value(from)), scale};
}

Stretch stretch_to_size(const Expr& from, const Expr& to) {
  const Expr whole = floor_div(to, from);
  if (whole.as_integer() > 0 && whole * from == to) return {from, to, as_f32(whole), whole, 1};
  return {from, to, as_f32(to) / as_f32(from), to, from};
}

/// With keep_aspect_ratio_policy, the axis that fits tightest or loosest gives every axis its scale.
void keep_aspect_ratio(Builder& b, std::vector<Stretch>& stretches, bool not_larger) {
  Expr numerator = stretches[0].to;
  Expr denominator = stretches[0].from;
  for (const Stretch& axis : stretches) {
    const Expr smaller = less(axis.to * denominator, numerator * axis.from);
    const Expr better = not_larger ? smaller : !smaller;
    numerator = select(better, axis.to, numerator);
    denominator = select(better, axis.from, denominator);
  }
  for (Stretch& axis : stretches) {
    const Expr to = b.size(floor_div(2 * axis.from * numerator + denominator, maximum(2 * denominator, 1)));
    axis = {axis.from, to, as_f32(numerator) / as_f32(denominator), numerator, denominator};
  }
}

class Resizer {
 public:
  Resizer(const Call& call, DType dtype)
      : call_(call),
        type_(dtype == DType::F64 ? DType::F64 : DType::F32),
        // Upsample, and Resize in opset 10, have only this transformation.
        is_old_(call.node.op_type == "Upsample" || call.opset < 11),
        mode_(call.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transformation_(is_old_ ? "asymmetric"
                                : call.choice("coordinate_transformation_mode",
                                              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                               "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                               "tf_crop_and_resize"})) {}

  bool is_old() const { return is_old_; }
  bool crops() const { return transformation_ == "tf_crop_and_resize"; }

  Operand resize(Operand x, const std::vector<int>& axes, const std::vector<Stretch>& stretches) const {
    Builder& b = x.builder();
    const DType dtype = x.dtype();
    for (size_t k = 0; k < axes.size(); ++k) {
      const Stretch& stretch = stretches[k];
      b.require(less(0, stretch.from) || equal(stretch.to, 0), "an empty axis cannot be resized to {}",
                {stretch.to});
      const bool same = stretch.scale == like(stretch.scale, 1) && stretch.from == stretch.to;
      if (same && !crops()) continue;
      x = mode_ == "nearest" ? pick_nearest(x, axes[k], stretch) : interpolate(x, axes[k], stretch);
    }
    if (!crops() && x.dtype() == dtype) return x;
    return b.map(dtype, x.shape(), [&](const Indices& i) {
      const Expr value = is_float(dtype) || x.dtype() == dtype ? x.at(i) : unary(Op::Round, x.at(i));
      Expr inside = boolean(true);
      for (size_t k = 0; k < axes.size() && crops(); ++k) {
        const Expr place = approximate_place(stretches[k], i[axes[k]]);
        inside = inside && less_equal(0, place) && less_equal(place, as_f32(stretches[k].from - 1));
      }
      return select(inside, value, like(value, call_.real("extrapolation_value", 0)));
    });
  }

 private:
  /// Whether align_corners counts the output's length as `scale * input`, unrounded. ONNX's own tests do,
  /// while PyTorch, and every runtime before opset 19, count its elements.
  bool aligns_to_fraction() const { return call_.opset >= 19 && call_.producer != "pytorch"; }

  Expr approximate_place(const Stretch& s, const Expr& i) const {
    const Expr x = as_f32(i);
    const Expr half = like(x, 0.5);
    const Expr last = as_f32(s.from - 1);
    if (transformation_ == "asymmetric") return x / s.scale;
    if (transformation_ == "tf_half_pixel_for_nn") return (x + half) / s.scale;
    if (transformation_ == "align_corners") {
      const Expr length = aligns_to_fraction() ? as_f32(s.from) * s.scale : as_f32(s.to);
      return select(less(1, s.to), x * last / (length - 1), like(x, 0));
    }
    if (crops()) {
      const Expr extent = s.region_end - s.region_start;
      return s.region_start * last +
             select(less(1, s.to), x * extent * last / as_f32(s.to - 1), half * extent * last);
    }
    Expr centred = (x + half) / s.scale - half;
    if (transformation_ == "pytorch_half_pixel") return select(less(1, s.to), centred, like(x, 0));
    if (transformation_ == "half_pixel") return centred;
    return centred + half * (as_f32(s.from) - as_f32(s.to) / s.scale);
  }

  /// The place as a ratio of integers, so that a tie between two neighbours does not hang on a rounding.
  std::pair<Expr, Expr> exact_place(const Stretch& s, const Expr& i) const {
    const Expr p = maximum(s.numerator, 1);
    const Expr& q = s.denominator;
    if (transformation_ == "asymmetric") return {i * q, p};
    if (transformation_ == "tf_half_pixel_for_nn") return {(2 * i + 1) * q, 2 * p};
    if (transformation_ == "align_corners") {
      if (aligns_to_fraction() && !(s.from * s.numerator == s.to * q)) {
        return {i * (s.from - 1) * q, maximum(s.from * p - q, 1)};
      }
      return {i * (s.from - 1), maximum(s.to - 1, 1)};
    }
    const Expr centred = (2 * i + 1) * q - p;
    if (transformation_ == "pytorch_half_pixel") return {select(less(1, s.to), centred, 0), 2 * p};
    if (transformation_ == "half_pixel") return {centred, 2 * p};
    return {centred + s.from * p - s.to * q, 2 * p};
  }

  Coordinate locate(const Stretch& s, const Expr& i) const {
    if (!s.numerator.defined() || crops()) {
      const Expr place = approximate_place(s, i);
      const Expr fraction = place - floor(place);
      const Expr whole = clamp(to_index(floor(place)), -kLargestSize, kLargestSize);
      return {whole, cast(fraction, type_), fraction * 2, like(fraction, 1)};
    }
    const auto [top, bottom] = exact_place(s, i);
    const Expr rest = floor_mod(top, bottom);
    return {floor_div(top, bottom), cast(rest, type_) / cast(bottom, type_), rest * 2, bottom};
  }

  Operand pick_nearest(const Operand& x, int axis, const Stretch& s) const {
    const std::string_view rounding =
        call_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    return x.builder().map(x.dtype(), replaced(x.shape(), axis, s.to), [&](const Indices& i) {
      const Coordinate at = locate(s, i[axis]);
      Expr up = less(at.unit, at.halves);
      if (rounding == "round_prefer_ceil") up = less_equal(at.unit, at.halves);
      if (rounding == "floor") up = boolean(false);
      if (rounding == "ceil") up = less(0, at.halves);
      if (is_old_) up = less(s.scale, 1) && less(0, at.halves);
      return x.at(replaced(i, axis, clamp(at.whole + to_index(up), 0, s.from - 1)));
    });
  }

  Expr filter(const Expr& distance) const {
    if (mode_ == "cubic") return cubic_weight(distance, call_.real("cubic_coeff_a", -0.75F));
    return maximum(1 - abs(distance), 0);
  }

  Operand interpolate(const Operand& x, int axis, const Stretch& s) const {
    Builder& b = x.builder();
    const Shape shape = replaced(x.shape(), axis, s.to);
    const int radius = mode_ == "cubic" ? 2 : 1;
    const bool antialias = call_.flag("antialias");
    const bool exclude_outside = call_.flag("exclude_outside");
    // Antialiasing widens the filter by as much as the axis shrinks.
    const Expr narrowing = cast(antialias ? minimum(s.scale, 1) : like(s.scale, 1), type_);
    const auto weight = [&](const Coordinate& at, const Expr& step) {
      const Expr value = filter((cast(step, type_) - at.fraction) * narrowing);
      return exclude_outside ? select(in_range(at.whole + step, s.from), value, like(value, 0)) : value;
    };
    const auto term = [&](const Indices& i, const Expr& step) {
      const Coordinate at = locate(s, i[axis]);
      return weight(at, step) * cast(x.at(replaced(i, axis, clamp(at.whole + step, 0, s.from - 1))), type_);
    };

    if (!antialias) {
      return b.map(shape, [&](const Indices& i) {
        Expr sum = term(i, 1 - radius);
        Expr total = weight(locate(s, i[axis]), 1 - radius);
        for (int step = 2 - radius; step <= radius; ++step) {
          sum = sum + term(i, step);
          total = total + weight(locate(s, i[axis]), step);
        }
        return exclude_outside ? sum / total : sum;
      });
    }
    const Expr reach =
        b.size(select(less(0, s.to), to_index(unary(Op::Ceil, like(narrowing, radius) / narrowing)), 0), 2);
    const Operand totals = b.reduce(
        Combine::Sum, {s.to}, {2 * reach},
        [&](const Indices& i, const Indices& k) { return weight(locate(s, i[0]), k[0] + 1 - reach); });
    const Operand sums = b.reduce(Combine::Sum, shape, {2 * reach}, [&](const Indices& i, const Indices& k) {
      return term(i, k[0] + 1 - reach);
    });
    return b.map(shape, [&](const Indices& i) { return sums.at(i) / totals.at({i[axis]}); });
  }

  const Call& call_;
  DType type_;
  bool is_old_;
  std::string_view mode_;
  std::string_view transformation_;
};

/// The elements of an input that an empty tensor may stand in for.
std::vector<Expr> optional_list(const Call& call, size_t i) {
  return call.has_input(i) ? elements_of(call.input(i)) : std::vector<Expr>{};
}

Operands lower_resize(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Resizer resizer(call, x.dtype());
  const std::vector<int> axes =
      call.has("axes") ? normalize_axes(call.integers("axes"), x.rank()) : axis_range(0, x.rank());
  std::vector<Expr> scales = optional_list(call, resizer.is_old() ? 1 : 2);
  for (const float scale : call.reals("scales")) scales.push_back(constant(DType::F32, scale));
  const Shape sizes = call.has_input(3) ? sizes_of(call.input(3)) : Shape{};
  if (axes.empty() || (sizes.empty() ? scales : sizes).size() != axes.size()) {
    fail("it has {} scales and {} sizes for {} axes", scales.size(), sizes.size(), axes.size());
  }

  std::vector<Stretch> stretches;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Expr& from = x.dim(axes[k]);
    stretches.push_back(sizes.empty() ? stretch_by_scale(b, from, as_f32(scales[k]))
                                      : stretch_to_size(from, sizes[k]));
  }
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !sizes.empty()) keep_aspect_ratio(b, stretches, policy == "not_larger");
  if (resizer.crops()) {
    const std::vector<Expr> region = optional_list(call, 1);
    if (region.size() != 2 * axes.size())
      fail("its roi has {} entries for {} axes", region.size(), axes.size());
    for (size_t k = 0; k < axes.size(); ++k) {
      stretches[k].region_start = as_f32(region[k]);
      stretches[k].region_end = as_f32(region[k + axes.size()]);
    }
  }
  return {resizer.resize(x, axes, stretches)};
}

}  // namespace

Expr cubic_weight(const Expr& distance, double a) {
  const Expr d = abs(distance);
  const Expr near = (like(d, a + 2) * d - like(d, a + 3)) * d * d + 1;
  const Expr far = like(d, a) * (d - 1) * square(d - 2);
  return select(less(d, 1), near, select(less(d, 2), far, like(d, 0)));
}

Operators resize_operators() {
  return {
      {"Resize", lower_resize,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy mode nearest_mode",
       "With `align_corners` and scales that give a fractional length, corners align to that length from "
       "opset 19 on, "
       "as in ONNX's tests. In older models and in PyTorch's they align to the last element."},
      {"Upsample", lower_resize, "mode scales"},
  };
}

}  // namespace ferrule::onnx
