#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ferrule/dtype.h"

namespace ferrule {

int size_of(DType dtype);
/// NumPy's spelling: "bool", "int8", "float16", "bfloat16"...
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= DType::U8 && dtype <= DType::U64; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

/// 16-bit floats exist only in memory: a load widens them to float32 and a store rounds.
constexpr DType compute_type(DType stored) {
  return stored == DType::F16 || stored == DType::BF16 ? DType::F32 : stored;
}

// Conversions round to nearest even, and overflow to infinity.
uint16_t to_half(float value);
float from_half(uint16_t bits);
uint16_t to_bfloat(float value);
float from_bfloat(uint16_t bits);

}  // namespace ferrule
