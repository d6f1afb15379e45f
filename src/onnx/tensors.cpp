#include "onnx/tensors.h"

#include <array>
#include <charconv>

#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

size_t parse_byte_count(std::string_view text, std::string_view key) {
  size_t count = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), count);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) {
    fail("its external data has the {} '{}', which is no count of bytes", key, text);
  }
  return count;
}

Bytes external_bytes(const TensorProto& proto, const Source& source, size_t needed) {
  const auto found = source.external_files.find(std::string(proto.location));
  if (found == source.external_files.end()) fail("its external data file '{}' is missing", proto.location);
  const Bytes& file = found->second;
  const size_t offset = proto.offset.empty() ? 0 : parse_byte_count(proto.offset, "offset");
  const size_t length = proto.length.empty() ? needed : parse_byte_count(proto.length, "length");
  if (offset > file.size || length > file.size - offset) {
    fail("'{}' is cut short: it has {} bytes, but the tensor takes {} from offset {}", proto.location,
         file.size, length, offset);
  }
  return file.slice(offset, length);
}

/// The values of the repeated field with this number.
template <class T>
std::vector<T> listed_values(const TensorProto& proto, uint32_t tag) {
  std::vector<T> values;
  try {
    for (wire::Reader field = wire::open(proto.message); field.next(tag);) wire::append(field, values);
  } catch (const protozero::exception&) {
    fail("its list of values is damaged");
  }
  return values;
}

template <class T>
Tensor as_row(DType dtype, const std::vector<T>& values) {
  return Tensor::from(dtype, {static_cast<int64_t>(values.size())}, values);
}

/// The elements of a tensor that has no raw data, as one row.
Tensor listed_elements(const TensorProto& proto, DType dtype) {
  enum Field : uint8_t { kFloats = 4, kInt32s = 5, kInt64s = 7, kDoubles = 10, kUint64s = 11 };
  if (dtype == DType::F32) return as_row(dtype, listed_values<float>(proto, kFloats));
  if (dtype == DType::F64) return as_row(dtype, listed_values<double>(proto, kDoubles));
  Field tag = dtype == DType::I64 ? kInt64s : kInt32s;
  if (dtype == DType::U32 || dtype == DType::U64) tag = kUint64s;
  const Tensor integers = as_row(DType::I64, listed_values<int64_t>(proto, tag));
  // A 16-bit float is listed as its bit pattern.
  if (is_float(dtype)) return {dtype, integers.dims(), integers.converted(DType::U16).bytes()};
  return integers.converted(dtype);
}

Tensor load_elements(const TensorProto& proto, const Source& source) {
  const DType dtype = element_type(proto.data_type);
  if (proto.dims.size() > kHighestRank)
    fail("it has {} axes; the limit is {}", proto.dims.size(), kHighestRank);
  const int64_t count = element_count(proto.dims);
  if (count > kLargestSize) fail("its shape {} is too large", to_string(proto.dims));

  if (!proto.is_external && !proto.raw_data) {
    const Tensor row = listed_elements(proto, dtype);
    if (row.size() != count) {
      fail("its shape {} needs {} values, but it holds {}", to_string(proto.dims), count, row.size());
    }
    return row.reshaped(proto.dims);
  }
  const size_t needed = count * size_of(dtype);
  const Bytes bytes = proto.is_external ? external_bytes(proto, source, needed)
                                        : source.model.slice(proto.raw_data->data() - source.model.data.get(),
                                                             proto.raw_data->size());
  if (bytes.size != needed) {
    fail("{} {} takes {} bytes, but it holds {}", name_of(dtype), to_string(proto.dims), needed, bytes.size);
  }
  if (count == 0) return {dtype, proto.dims};
  // Any byte but 0 is true, and kernels count on a true being 1.
  if (dtype == DType::Bool) return Tensor(DType::U8, proto.dims, bytes).converted(dtype);
  return {dtype, proto.dims, bytes};
}

}  // namespace

DType element_type(int64_t code) {
  static constexpr std::array<std::string_view, 27> kNames = {
      "undefined",      "float32",  "uint8",        "int8",           "uint16",
      "int16",          "int32",    "int64",        "string",         "bool",
      "float16",        "float64",  "uint32",       "uint64",         "complex64",
      "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
      "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
      "uint2",          "int2"};
  if (code < 0 || code >= kNames.size()) fail("the element type number {} is not supported", code);
  if (const std::optional<DType> dtype = dtype_named(kNames[code])) return *dtype;
  fail("the element type {} is not supported", kNames[code]);
}

Tensor load_tensor(const TensorProto& proto, const Source& source) {
  try {
    return load_elements(proto, source);
  } catch (const Error& error) {
    fail("tensor '{}': {}", proto.name, error.what());
  }
}

NamedTensor decode_tensor_file(const Bytes& bytes, const std::string& file_name) {
  try {
    const TensorProto proto = decode_tensor(bytes.view());
    if (proto.data_type == 0) fail("this is not a serialised ONNX tensor: it has no element type");
    return {std::string(proto.name), load_elements(proto, {file_name, bytes, {}})};
  } catch (const Error& error) {
    fail("{}: {}", file_name, error.what());
  }
}

}  // namespace ferrule::onnx
