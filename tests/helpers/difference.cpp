#include "helpers/difference.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace ferrule::testing {
namespace {

std::string difference_of(const Tensor& expected, const Tensor& actual, double tolerance) {
  if (expected.dtype() != actual.dtype() || expected.dims() != actual.dims()) {
    return fmt::format("is {} {}, not {} {}", name_of(actual.dtype()), to_string(actual.dims()),
                       name_of(expected.dtype()), to_string(expected.dims()));
  }
  double scale = 1;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected.as_double(i))) scale = std::max(scale, std::abs(expected.as_double(i)));
  }
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected.as_double(i);
    const double found = actual.as_double(i);
    const bool agrees = is_float(expected.dtype())
                            ? wanted == found || (std::isnan(wanted) && std::isnan(found)) ||
                                  std::abs(wanted - found) <= tolerance * scale
                            : expected.at(i).i == actual.at(i).i;
    if (!agrees) {
      return fmt::format("({}) has {} at {}, not {}", to_string(expected.dims()), found, i, wanted);
    }
  }
  return {};
}

}  // namespace

std::string first_difference(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual,
                             double tolerance) {
  if (expected.size() != actual.size())
    return fmt::format("{} outputs, not {}", actual.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string difference = difference_of(expected[i], actual[i], tolerance);
    if (!difference.empty()) return fmt::format("output {} {}", i, difference);
  }
  return {};
}

}  // namespace ferrule::testing
