// Operations on registers: arrays with one lane for each point of a tile.
// A lane holds a float32 as float, a float64 as double, a bool as an int32 of 0 or 1, and every integer type
// as an int64 that is extended as in Scalar.
#pragma once

#include <array>
#include <cstdint>

#include "expr/scalar.h"

namespace ferrule::cpu {

using BoolLane = int32_t;

/// No vector is wider. Registers are padded to a multiple of it, so that loops need no tail.
constexpr int kVectorLanes = 16;

constexpr int lane_bytes(DType dtype) {
  return dtype == DType::Bool || compute_type(dtype) == DType::F32 ? 4 : 8;
}

/// Lane `i` is at `data[i & mask]`, so a value that is the same everywhere needs only one vector.
struct LaneOperand {
  const void* data = nullptr;
  int mask = -1;

  template <class T>
  const T* at(int lane) const {
    return static_cast<const T*>(data) + (lane & mask);
  }
};

struct LaneOperation {
  Op op = Op::Constant;
  /// For a Select, the type of its values.
  DType operand_type = DType::F32;
  DType result_type = DType::F32;
};

struct LaneCall {
  LaneOperation operation;
  std::array<LaneOperand, 3> operands;
  void* result = nullptr;
  int count = 0;
};

using LaneFunction = void (*)(const LaneCall&);

/// The fastest function for any operation from Op::Cast to Op::Select.
LaneFunction lane_function(const LaneOperation& operation);

Scalar read_lane(const void* lanes, DType dtype, int lane);
void write_lane(void* lanes, DType dtype, int lane, Scalar value);
void fill_lanes(void* lanes, DType dtype, int count, Scalar value);

}  // namespace ferrule::cpu
