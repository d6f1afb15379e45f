#pragma once

#include <cstdint>

namespace ferrule {

/// The type of a tensor's elements. A Bool is one byte, 0 or 1.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

}  // namespace ferrule
