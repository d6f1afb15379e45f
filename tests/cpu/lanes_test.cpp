#include "cpu/lanes.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "cpu/harness.h"
#include "cpu/row_copy.h"

namespace ferrule::cpu {
namespace {

using testing::for_each_instruction_set;
using Scalars = std::vector<Scalar>;

constexpr std::array kComputeTypes = {DType::Bool, DType::I8,  DType::I16, DType::I32, DType::I64, DType::U8,
                                      DType::U16,  DType::U32, DType::U64, DType::F32, DType::F64};

Scalars edge_values(DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Scalars values{lowest_value(dtype), highest_value(dtype)};
  for (const double value :
       {0.0,       1e-42,     6e-8, 0.49999997, 0.5,   1.0,    1.5,       2.0,
        2.5,       3.0,       7.0,  88.7,       103.0, 200.0,  65519.0,   65520.0,
        8388607.5, 8388609.0, 3e9,  5e9,        1e19,  3.4e38, kInfinity, std::nan("")}) {
    values.push_back(cast_scalar({.f = value}, DType::F64, dtype));
    values.push_back(cast_scalar({.f = -value}, DType::F64, dtype));
  }
  return values;
}

Scalars run_lanes(const LaneOperation& operation, const Scalars& a, const Scalars& b = {}) {
  const int count = static_cast<int>(a.size());
  std::vector<int64_t> first(count + kVectorLanes);
  std::vector<int64_t> second(first.size());
  std::vector<int64_t> result(first.size());
  for (int i = 0; i < count; ++i) write_lane(first.data(), operation.operand_type, i, a[i]);
  for (int i = 0; i < std::ssize(b); ++i) write_lane(second.data(), operation.operand_type, i, b[i]);
  lane_function(operation)(
      {operation, {{{first.data()}, {b.empty() ? nullptr : second.data()}}}, result.data(), count});
  Scalars values;
  for (int i = 0; i < count; ++i) values.push_back(read_lane(result.data(), operation.result_type, i));
  return values;
}

/// In float32 steps. A wrong sign, even of zero, and a wrong NaN are far off.
int64_t distance(Scalar expected, Scalar actual, DType dtype) {
  constexpr int64_t kFar = int64_t{1} << 40;
  if (is_float(dtype) && (std::isnan(expected.f) || std::isnan(actual.f))) {
    return std::isnan(expected.f) && std::isnan(actual.f) ? 0 : kFar;
  }
  if (dtype != DType::F32) return expected.i == actual.i ? 0 : kFar;
  const auto bits = [](Scalar value) {
    return int64_t{std::bit_cast<uint32_t>(static_cast<float>(value.f))};
  };
  return std::abs(bits(expected) - bits(actual));
}

int64_t allowed_distance(Op op) {
  return op == Op::Exp || op == Op::Log || op == Op::Erf || op == Op::Tanh ? 2 : 0;
}

bool takes(Op op, DType dtype) {
  if (op < Op::Neg) return op >= Op::Floor ? is_float(dtype) : dtype == DType::F32;
  const bool is_logical = op == Op::Not || op == Op::And || op == Op::Or || op == Op::Xor;
  if (dtype == DType::Bool) return is_logical || op >= Op::Equal;
  const bool needs_integers =
      is_logical || op == Op::FloorDiv || op == Op::FloorMod || op == Op::ShiftLeft || op == Op::ShiftRight;
  return !needs_integers || is_integer(dtype);
}

void expect_as_defined(Op op, DType dtype, const Scalars& a, const Scalars& b) {
  const DType result_type = op >= Op::Equal ? DType::Bool : dtype;
  const Scalars actual = run_lanes({op, dtype, result_type}, a, b);
  for (size_t i = 0; i < a.size(); ++i) {
    const Scalar expected = apply(op, dtype, a[i], b.empty() ? Scalar{} : b[i]);
    if (distance(expected, actual[i], result_type) <= allowed_distance(op)) continue;
    FAIL() << name_of(op) << " of " << name_of(dtype) << " " << (is_float(dtype) ? a[i].f : a[i].i) << " is "
           << distance(expected, actual[i], result_type) << " steps off";
  }
}

TEST(Lanes, EveryOperationMatchesItsDefinitionAtTheEdges) {
  for_each_instruction_set([] {
    for (const DType dtype : kComputeTypes) {
      const Scalars values = edge_values(dtype);
      Scalars a;
      Scalars b;
      for (const Scalar first : values) {
        a.insert(a.end(), values.size(), first);
        b.insert(b.end(), values.begin(), values.end());
      }
      for (Op op = Op::RoundToHalf; op < Op::Select; op = static_cast<Op>(static_cast<int>(op) + 1)) {
        if (takes(op, dtype))
          expect_as_defined(op, dtype, op < Op::Add ? values : a, op < Op::Add ? Scalars() : b);
      }
    }
  });
}

TEST(Lanes, EveryCastMatchesItsDefinition) {
  for (const DType from : kComputeTypes) {
    const Scalars values = edge_values(from);
    for (const DType to : kComputeTypes) {
      const Scalars actual = run_lanes({Op::Cast, from, to}, values);
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_EQ(distance(cast_scalar(values[i], from, to), actual[i], to), 0)
            << name_of(from) << " to " << name_of(to) << ", value " << i;
      }
    }
  }
}

TEST(Lanes, VectorFunctionsAreAccurateOverAllFloats) {
  Scalars values;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 30011) {
    values.push_back({.f = std::bit_cast<float>(static_cast<uint32_t>(bits))});
  }
  for_each_instruction_set([&] {
    for (const Op op : {Op::Exp, Op::Log, Op::Erf, Op::Tanh, Op::Round, Op::RoundToHalf, Op::RoundToBfloat}) {
      expect_as_defined(op, DType::F32, values, {});
    }
  });
}

TEST(RowCopy, WidensAndRoundsEveryShortFloat) {
  constexpr int kCount = 1 << 16;
  std::vector<uint16_t> stored(kCount);
  for (int i = 0; i < kCount; ++i) stored[i] = static_cast<uint16_t>(i);
  const int64_t start = 0;
  const RowCopy copy{.row_offsets = &start, .rows = 1, .columns = kCount};
  for (const DType dtype : {DType::F16, DType::BF16}) {
    std::vector<float> lanes(kCount);
    read_rows(copy, stored.data(), dtype, lanes.data());
    for (int i = 0; i < kCount; ++i) {
      ASSERT_EQ(distance(read_scalar(stored.data(), dtype, i), {.f = lanes[i]}, DType::F32), 0) << i;
    }
    // Halfway between neighbours, where rounding is hardest.
    for (int i = 0; i + 1 < kCount; ++i) lanes[i] = lanes[i] / 2 + lanes[i + 1] / 2;
    std::vector<uint16_t> rounded(kCount);
    write_rows(copy, rounded.data(), dtype, lanes.data());
    for (int i = 0; i < kCount; ++i) {
      const Scalar expected = cast_scalar({.f = lanes[i]}, DType::F32, dtype);
      ASSERT_EQ(distance(expected, read_scalar(rounded.data(), dtype, i), DType::F32), 0) << i;
    }
  }
}

}  // namespace
}  // namespace ferrule::cpu
