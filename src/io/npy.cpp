#include "io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::io {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
/// NumPy's own limit.
constexpr size_t kMostNpyAxes = 64;

constexpr std::array<std::pair<DType, std::string_view>, 12> kTypeCodes = {{
    {DType::Bool, "b1"},
    {DType::I8, "i1"},
    {DType::I16, "i2"},
    {DType::I32, "i4"},
    {DType::I64, "i8"},
    {DType::U8, "u1"},
    {DType::U16, "u2"},
    {DType::U32, "u4"},
    {DType::U64, "u8"},
    {DType::F16, "f2"},
    {DType::F32, "f4"},
    {DType::F64, "f8"},
}};

struct NpyHeader {
  DType dtype = DType::F32;
  bool big_endian = false;
  bool column_major = false;
  Dims dims;
};

/// Reads the Python dict that describes an array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    std::optional<std::string_view> type;
    std::optional<bool> column_major;
    std::optional<Dims> dims;
    read_list("{", "}", [&] {
      const std::string_view key = read_string();
      expect(":");
      if (key == "descr") {
        if (take("[")) fail("it holds records, not plain numbers");
        type = read_string();
      } else if (key == "fortran_order") {
        column_major = take("True");
        if (!*column_major) expect("False");
      } else if (key == "shape") {
        dims.emplace();
        read_list("(", ")", [&] { dims->push_back(read_size()); });
      } else {
        fail("its header has the unknown key {}", in_quotes(key));
      }
    });
    if (!type || !column_major || !dims) fail("its header lacks the type, the order or the shape");
    if (dims->size() > kMostNpyAxes) fail("it has {} axes", dims->size());
    return {dtype_of(*type), type->starts_with('>'), *column_major, *std::move(dims)};
  }

 private:
  static DType dtype_of(std::string_view type) {
    const std::string_view code = type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const auto& [dtype, known] : kTypeCodes) {
      if (code == known) return dtype;
    }
    if (code.starts_with('O')) fail("it holds Python objects, not plain numbers");
    fail("its type {} is none of bool, the integers, float16, float32 and float64", in_quotes(type));
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail("its header is damaged at {}", in_quotes(rest_.substr(0, 20)));
  }

  template <class ReadItem>
  void read_list(std::string_view open, std::string_view close, const ReadItem& read_item) {
    expect(open);
    while (!take(close)) {
      read_item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view read_string() {
    const bool double_quoted = take("\"");
    if (!double_quoted) expect("'");
    const std::string_view quote = double_quoted ? "\"" : "'";
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  int64_t read_size() {
    int64_t size = -1;
    const auto parsed = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (size < 0) fail("its shape has a bad size at {}", in_quotes(rest_.substr(0, 20)));
    rest_.remove_prefix(parsed.ptr - rest_.data());
    take("L");  // Python 2 wrote "3L".
    return size;
  }

  std::string_view rest_;
};

Tensor with_bytes_swapped(const Tensor& tensor) {
  std::string bytes(tensor.bytes().view());
  const int width = size_of(tensor.dtype());
  for (auto element = bytes.begin(); element != bytes.end(); element += width)
    std::reverse(element, element + width);
  return {tensor.dtype(), tensor.dims(), Bytes::own(std::move(bytes))};
}

Tensor from_column_major(const Tensor& tensor) {
  Dims strides;
  int64_t stride = 1;
  for (const int64_t size : tensor.dims()) {
    strides.push_back(stride);
    stride *= size;
  }
  return tensor.gathered(tensor.dims(), strides);
}

Tensor parse_npy(const Bytes& file) {
  if (!is_npy(file)) fail("it does not start as one; write it with numpy.save");
  const size_t version_at = kNpyMagic.size();
  const size_t length_at = version_at + 2;
  if (file.size < length_at + sizeof(uint32_t)) fail("it is cut off within its header");
  const int version = static_cast<unsigned char>(file.view()[version_at]);
  if (version < 1 || version > 3) fail("its format version {} is not known", version);
  const size_t header_at = length_at + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  uint32_t length = 0;
  std::memcpy(&length, file.data.get() + length_at, header_at - length_at);
  if (length > file.size - header_at) fail("it is cut off within its header");

  const NpyHeader header = HeaderParser(file.view().substr(header_at, length)).parse();
  const Bytes data = file.slice(header_at + length, file.size - header_at - length);
  const auto width = static_cast<size_t>(size_of(header.dtype));
  const int64_t count = element_count(header.dims);
  if (data.size % width != 0 || data.size / width != static_cast<size_t>(count)) {
    fail("its shape {} needs {} of {}, but it has {} bytes of data", to_string(header.dims),
         counted(count, "element"), name_of(header.dtype), data.size);
  }
  Tensor tensor(header.dtype, header.dims, data);
  if (count == 0) return tensor;
  if (header.big_endian) tensor = with_bytes_swapped(tensor);
  return header.column_major ? from_column_major(tensor) : tensor;
}

}  // namespace

bool is_npy(const Bytes& file) { return file.view().starts_with(kNpyMagic); }

Tensor decode_npy(const Bytes& file, const std::string& name) {
  try {
    return parse_npy(file);
  } catch (const Error& error) {
    fail("cannot read {} as a .npy file: {}", in_quotes(name), error.what());
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const Tensor stored = tensor.dtype() == DType::BF16 ? tensor.converted(DType::F32) : tensor;
  const auto* type = std::find_if(kTypeCodes.begin(), kTypeCodes.end(),
                                  [&](const auto& entry) { return entry.first == stored.dtype(); });
  std::string shape;
  for (const int64_t size : stored.dims()) shape += fmt::format("{}, ", size);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   size_of(stored.dtype()) == 1 ? '|' : '<', type->second, shape);
  // The data starts at a multiple of 64 bytes, after a line end.
  const size_t before_header = kNpyMagic.size() + 4;
  header.append(63 - (before_header + header.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  write_file(path, {kNpyMagic, version_and_length, header, stored.bytes().view()});
}

}  // namespace ferrule::io
