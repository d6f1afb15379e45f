#include "io/convert.h"

#include <cmath>

#include "support/error.h"
#include "support/text.h"

namespace ferrule::io {
namespace {

std::string element_text(const Tensor& tensor, int64_t i) {
  if (is_float(tensor.dtype())) return fmt::format("{}", tensor.as_double(i));
  if (tensor.dtype() == DType::U64) return std::to_string(static_cast<uint64_t>(tensor.at(i).i));
  return std::to_string(tensor.at(i).i);
}

bool survives(const Tensor& from, const Tensor& to, int64_t i) {
  if (is_float(from.dtype())) return std::isfinite(to.as_double(i)) || !std::isfinite(from.as_double(i));
  // A uint64 is held as its bit pattern, so equal bits are an equal value only below 2^63.
  const bool has_uint64 = from.dtype() == DType::U64 || to.dtype() == DType::U64;
  return from.at(i).i == to.at(i).i && !(has_uint64 && from.at(i).i < 0);
}

void require_zeros_and_ones(const Tensor& tensor, const TensorInfo& input) {
  for (const uint8_t byte : tensor.values<uint8_t>()) {
    if (byte > 1) fail("input {} is bool, but its file holds the byte {}", in_quotes(input.name), byte);
  }
}

}  // namespace

Tensor convert_for_input(const Tensor& tensor, const TensorInfo& input, const Reporter& reporter) {
  const DType from = tensor.dtype();
  const DType to = input.dtype;
  if (from == to) {
    if (to == DType::Bool) require_zeros_and_ones(tensor, input);
    return tensor;
  }
  const bool allowed = (from == DType::F64 && is_float(to)) || (from == DType::F32 && to == DType::BF16) ||
                       (is_integer(from) && is_integer(to));
  if (!allowed) {
    fail("input {} is {}, but the engine takes {}; convert it first", in_quotes(input.name), name_of(from),
         name_of(to));
  }
  Tensor converted = tensor.converted(to);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!survives(tensor, converted, i)) {
      fail("input {} is {} and holds {} (element {}), which does not fit the {} that the engine takes",
           in_quotes(input.name), name_of(from), element_text(tensor, i), i, name_of(to));
    }
  }
  reporter.notice(
      fmt::format("converted input {} from {} to {}", in_quotes(input.name), name_of(from), name_of(to)));
  return converted;
}

}  // namespace ferrule::io
