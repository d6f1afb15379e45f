// Interval analysis.
#include <algorithm>

#include "expr/node.h"

namespace ferrule {
namespace {

__extension__ using Wide = __int128;

/// The bounds of a node whose extremes are among `candidates`, were its arithmetic exact.
Bounds spanning(const ExprNode& node, std::initializer_list<Wide> candidates) {
  const Bounds type = bounds_of(node.dtype);
  const auto [low, high] = std::minmax(candidates);
  // Data may wrap. What is made of sizes describes memory, so it never gets that far.
  const bool may_wrap =
      node.has_data || !node.has_symbols || node.dtype != DType::I64 || low > type.max || high < type.min;
  if (may_wrap && (low < type.min || high > type.max)) return type;
  return {static_cast<int64_t>(std::max<Wide>(low, type.min)),
          static_cast<int64_t>(std::min<Wide>(high, type.max))};
}

Bounds quotient_bounds(const ExprNode& node, Bounds a, Bounds b) {
  if (b.min < 0 || b.max == 0) return bounds_of(node.dtype);
  const auto divide = [&](int64_t x, int64_t y) { return apply(node.op, DType::I64, {.i = x}, {.i = y}).i; };
  const int64_t least = std::max<int64_t>(b.min, 1);
  const int64_t by_least = divide(a.min, b.min);  // 0 for a divisor of 0.
  return spanning(node, {by_least, divide(a.min, least), divide(a.min, b.max), divide(a.max, least),
                         divide(a.max, b.max)});
}

Bounds binary_bounds(const ExprNode& node, Bounds a, Bounds b) {
  const Wide low = a.min;
  const Wide high = a.max;
  switch (node.op) {
    case Op::Add: return spanning(node, {low + b.min, high + b.max});
    case Op::Sub: return spanning(node, {low - b.max, high - b.min});
    case Op::Mul: return spanning(node, {low * b.min, low * b.max, high * b.min, high * b.max});
    case Op::Div:
    case Op::FloorDiv: return quotient_bounds(node, a, b);
    case Op::FloorMod:
      if (b.min < 0 || b.max == 0) break;
      return {0, a.min >= 0 ? std::min(a.max, b.max - 1) : b.max - 1};
    case Op::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::Max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    default: break;
  }
  return bounds_of(node.dtype);
}

}  // namespace

Bounds bounds_of(DType dtype) {
  if (is_float(dtype) || dtype == DType::U64) return {};
  return {lowest_value(dtype).i, highest_value(dtype).i};
}

Bounds bounds_of(const ExprNode& node) {
  // A uint64 does not fit the int64 of Bounds, so nothing is known of it.
  if (is_float(node.dtype) || node.dtype == DType::U64) return {};
  const Bounds type = bounds_of(node.dtype);
  const auto of = [&](size_t i) { return node.operands[i].bounds(); };
  switch (node.op) {
    case Op::Constant: return {node.value.i, node.value.i};
    case Op::Symbol: return node.bounds;
    case Op::Index: return {0, std::max<int64_t>(node.extent.bounds().max, 1) - 1};
    case Op::Check: return of(0);
    case Op::Cast: return of(0).min >= type.min && of(0).max <= type.max ? of(0) : type;
    case Op::Select: return {std::min(of(1).min, of(2).min), std::max(of(1).max, of(2).max)};
    case Op::Abs: return spanning(node, {0, std::max<Wide>(-Wide{of(0).min}, of(0).max)});
    case Op::Load: return type;
    default:
      return node.operands.size() == 2 && node.dtype != DType::Bool ? binary_bounds(node, of(0), of(1))
                                                                    : type;
  }
}

}  // namespace ferrule
