// Reading protobuf fields, on top of protozero. It only asserts on a wrong wire type, so these check it.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <type_traits>
#include <vector>

#include "support/error.h"

namespace ferrule::onnx::wire {

using Reader = protozero::pbf_reader;
using Type = protozero::pbf_wire_type;

inline Reader open(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

inline void expect(const Reader& field, Type type) {
  if (field.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
}

inline std::string_view bytes(Reader& field) {
  expect(field, Type::length_delimited);
  const protozero::data_view view = field.get_view();
  return {view.data(), view.size()};
}

inline int64_t integer(Reader& field) {
  expect(field, Type::varint);
  return field.get_int64();
}

inline float real(Reader& field) {
  expect(field, Type::fixed32);
  return field.get_float();
}

/// Appends one occurrence of a repeated field of int64, float or double, packed or not.
template <class T>
void append(Reader& field, std::vector<T>& values) {
  const bool packed = field.wire_type() == Type::length_delimited;
  if constexpr (std::is_integral_v<T>) {
    if (!packed) return values.push_back(integer(field));
    for (const int64_t value : field.get_packed_int64()) values.push_back(value);
  } else if constexpr (std::is_same_v<T, float>) {
    if (!packed) return values.push_back(real(field));
    for (const float value : field.get_packed_float()) values.push_back(value);
  } else if (packed) {
    for (const double value : field.get_packed_double()) values.push_back(value);
  } else {
    expect(field, Type::fixed64);
    values.push_back(field.get_double());
  }
}

}  // namespace ferrule::onnx::wire
