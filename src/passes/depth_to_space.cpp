#include "passes/depth_to_space.h"

#include <algorithm>

namespace ferrule::passes {
namespace {

/// Shorter runs of a group's channels would be stored one element at a time.
constexpr int64_t kWholeRun = 8;

}  // namespace

std::optional<std::vector<Expr>> invert_depth_to_space(const Expr& access, const Shape& shape,
                                                       const Shape& source, int64_t groups,
                                                       std::span<const Expr> source_at) {
  if (shape.size() != source.size() || shape.size() < 3 || shape[0] != source[0] ||
      !load_guard(access).is_true())
    return std::nullopt;
  const int64_t run = shape[1].as_integer().value_or(0) / groups;
  if (run == 0 || !shape[1].is(run * groups) || (groups > 1 && run % kWholeRun != 0)) return std::nullopt;

  // The source's channel counts groups, then the phase along each axis, then the channels of a run.
  const std::vector<Expr> own = indices_over(shape);
  Shape counts = {groups};
  std::vector<Expr> digits = {floor_div(own[1], run)};
  std::vector<Expr> expected = own;
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    const int64_t phases =
        source[axis].is(0) ? 0 : floor_div(shape[axis], source[axis]).as_integer().value_or(0);
    if (phases <= 0 || shape[axis] != source[axis] * phases) return std::nullopt;
    counts.emplace_back(phases);
    digits.push_back(floor_mod(own[axis], phases));
    expected[axis] = floor_div(own[axis], phases);
  }
  counts.emplace_back(run);
  digits.push_back(floor_mod(own[1], run));
  expected[1] = flatten_indices(digits, counts);
  if (product(counts) != source[1] || !std::ranges::equal(load_indices(access), expected))
    return std::nullopt;

  digits = unflatten_offset(source_at[1], counts);
  std::vector<Expr> at = {source_at[0], digits.front() * run + digits.back()};
  for (size_t axis = 2; axis < shape.size(); ++axis)
    at.push_back(source_at[axis] * counts[axis - 1] + digits[axis - 1]);
  return at;
}

}  // namespace ferrule::passes
