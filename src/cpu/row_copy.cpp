#include "cpu/row_copy.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace ferrule::cpu {
namespace {

template <class StoredType, class LaneType>
struct PlainFormat {
  using Stored = StoredType;
  using Lane = LaneType;
  static Lane widen(Stored value) { return static_cast<Lane>(value); }  // NOLINT(bugprone-signed-char-misuse)
  static Stored narrow(Lane value) { return static_cast<Stored>(value); }
};

struct BoolFormat : PlainFormat<uint8_t, BoolLane> {
  static Lane widen(Stored value) { return value != 0 ? 1 : 0; }
};

template <float (*Widen)(uint16_t), uint16_t (*Narrow)(float)>
struct ShortFloatFormat {
  using Stored = uint16_t;
  using Lane = float;
  static Lane widen(Stored value) { return Widen(value); }
  static Stored narrow(Lane value) { return Narrow(value); }
};

template <class Visitor>
void visit_format(DType stored, const Visitor& visit) {
  switch (stored) {
    case DType::Bool: return visit(BoolFormat());
    case DType::I8: return visit(PlainFormat<int8_t, int64_t>());
    case DType::I16: return visit(PlainFormat<int16_t, int64_t>());
    case DType::I32: return visit(PlainFormat<int32_t, int64_t>());
    case DType::U8: return visit(PlainFormat<uint8_t, int64_t>());
    case DType::U16: return visit(PlainFormat<uint16_t, int64_t>());
    case DType::U32: return visit(PlainFormat<uint32_t, int64_t>());
    case DType::I64:
    case DType::U64: return visit(PlainFormat<int64_t, int64_t>());
    case DType::F16: return visit(ShortFloatFormat<from_half, to_half>());
    case DType::BF16: return visit(ShortFloatFormat<from_bfloat, to_bfloat>());
    case DType::F32: return visit(PlainFormat<float, float>());
    case DType::F64: return visit(PlainFormat<double, double>());
  }
}

template <class Format>
constexpr bool kIsStoredAsLane = std::is_same_v<typename Format::Stored, typename Format::Lane>;

// `copy` is taken by value, so that the compiler need not reload its fields after each store.
template <class Format>
void read_rows_as(const RowCopy copy, const typename Format::Stored* buffer, typename Format::Lane* lanes) {
  if (copy.columns == 1) {
    for (int row = 0; row < copy.rows; ++row, lanes += copy.pitch) {
      const bool wanted = copy.row_guards == nullptr || copy.row_guards[row] != 0;
      *lanes = wanted ? Format::widen(buffer[copy.offset + copy.row_offsets[row]]) : 0;
    }
    return;
  }
  for (int row = 0; row < copy.rows; ++row, lanes += copy.pitch) {
    if (copy.row_guards != nullptr && copy.row_guards[row] == 0) {
      std::fill_n(lanes, copy.columns, 0);
      continue;
    }
    const auto* from = buffer + (copy.offset + copy.row_offsets[row]);
    if (kIsStoredAsLane<Format> && copy.stride == 1) {
      std::memcpy(lanes, from, copy.columns * sizeof(*lanes));
    } else {
      for (int column = 0; column < copy.columns; ++column) {
        lanes[column] = Format::widen(from[column * copy.stride]);
      }
    }
  }
}

template <class Format>
void write_rows_as(const RowCopy copy, typename Format::Stored* buffer, const typename Format::Lane* lanes) {
  for (int row = 0; row < copy.rows; ++row, lanes += copy.pitch) {
    if (copy.row_guards != nullptr && copy.row_guards[row] == 0) continue;
    auto* to = buffer + (copy.offset + copy.row_offsets[row]);
    if (kIsStoredAsLane<Format> && copy.stride == 1 && copy.columns > 1) {
      std::memcpy(to, lanes, copy.columns * sizeof(*lanes));
    } else {
      for (int column = 0; column < copy.columns; ++column) {
        to[column * copy.stride] = Format::narrow(lanes[column]);
      }
    }
  }
}

}  // namespace

void read_rows(const RowCopy& copy, const void* buffer, DType stored, void* lanes) {
  visit_format(stored, [&]<class Format>(Format) {
    read_rows_as<Format>(copy, static_cast<const typename Format::Stored*>(buffer),
                         static_cast<typename Format::Lane*>(lanes));
  });
}

void write_rows(const RowCopy& copy, void* buffer, DType stored, const void* lanes) {
  visit_format(stored, [&]<class Format>(Format) {
    write_rows_as<Format>(copy, static_cast<typename Format::Stored*>(buffer),
                          static_cast<const typename Format::Lane*>(lanes));
  });
}

}  // namespace ferrule::cpu
