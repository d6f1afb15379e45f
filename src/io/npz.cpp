#include "io/npz.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "io/npy.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::io {
namespace {

// The signatures and field offsets are those of the zip specification.
constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kDirectoryEnd = "PK\5\6";
constexpr std::string_view kDirectoryEnd64 = "PK\6\6";
constexpr std::string_view kDirectoryLocator64 = "PK\6\7";
/// A 32-bit field with this value has its real one among the entry's extra fields.
constexpr uint64_t kSeeExtraField = 0xffffffff;
constexpr int kDeflated = 8;
/// Deflate cannot do better, so a larger claim is refused before memory is taken for it.
constexpr uint64_t kBestDeflateRatio = 1032;

struct ZipEntry {
  std::string name;
  bool encrypted = false;
  uint64_t method = 0;
  uint64_t crc = 0;
  uint64_t packed_size = 0;
  uint64_t size = 0;
  uint64_t header_offset = 0;
};

std::string_view part_of(std::string_view bytes, uint64_t offset, uint64_t count) {
  if (offset > bytes.size() || count > bytes.size() - offset) fail("it is cut off or damaged");
  return bytes.substr(offset, count);
}

uint64_t number_at(std::string_view bytes, uint64_t offset, size_t width) {
  uint64_t number = 0;
  std::memcpy(&number, part_of(bytes, offset, width).data(), width);
  return number;
}

/// The rest of the file from a record that must have this signature.
std::string_view record_at(std::string_view file, uint64_t offset, std::string_view signature) {
  if (part_of(file, offset, signature.size()) != signature) fail("its directory is damaged");
  return file.substr(offset);
}

void read_wide_fields(std::string_view extra, ZipEntry& entry) {
  while (!extra.empty()) {
    const std::string_view field = part_of(extra, 4, number_at(extra, 2, 2));
    if (number_at(extra, 0, 2) == 1) {
      uint64_t offset = 0;
      for (uint64_t* value : {&entry.size, &entry.packed_size, &entry.header_offset}) {
        if (*value != kSeeExtraField) continue;
        *value = number_at(field, offset, 8);
        offset += 8;
      }
    }
    extra.remove_prefix(4 + field.size());
  }
}

std::vector<ZipEntry> read_directory(std::string_view file) {
  constexpr size_t kEndBytes = 22;
  constexpr size_t kLocatorBytes = 20;
  const size_t end =
      file.size() < kEndBytes ? std::string_view::npos : file.rfind(kDirectoryEnd, file.size() - kEndBytes);
  if (end == std::string_view::npos) fail("it is cut off, or is no zip archive; write it with numpy.savez");
  uint64_t count = number_at(file, end + 10, 2);
  uint64_t offset = number_at(file, end + 16, 4);
  if (end >= kLocatorBytes && file.substr(end - kLocatorBytes).starts_with(kDirectoryLocator64)) {
    const std::string_view wide =
        record_at(file, number_at(file, end - kLocatorBytes + 8, 8), kDirectoryEnd64);
    count = number_at(wide, 32, 8);
    offset = number_at(wide, 48, 8);
  }

  std::vector<ZipEntry> entries;
  while (entries.size() < count) {
    constexpr size_t kFixedBytes = 46;
    const std::string_view record = record_at(file, offset, kDirectoryEntry);
    const std::string_view name = part_of(record, kFixedBytes, number_at(record, 28, 2));
    const std::string_view extra = part_of(record, kFixedBytes + name.size(), number_at(record, 30, 2));
    entries.push_back({std::string(name), (number_at(record, 8, 2) & 1U) != 0, number_at(record, 10, 2),
                       number_at(record, 16, 4), number_at(record, 20, 4), number_at(record, 24, 4),
                       number_at(record, 42, 4)});
    read_wide_fields(extra, entries.back());
    offset += kFixedBytes + name.size() + extra.size() + number_at(record, 32, 2);
  }
  return entries;
}

Bytes inflated(std::string_view packed, const ZipEntry& entry) {
  if (entry.size / kBestDeflateRatio > packed.size()) fail("{} is damaged", in_quotes(entry.name));
  const auto memory = std::static_pointer_cast<char>(allocate_host(static_cast<int64_t>(entry.size)));
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail("there is no memory to unpack it");
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = reinterpret_cast<Bytef*>(memory.get());
  int status = Z_OK;
  while (status == Z_OK) {
    constexpr uint64_t kLongestCall = std::numeric_limits<uInt>::max();
    stream.avail_in = std::min<uint64_t>(packed.size() - stream.total_in, kLongestCall);
    stream.avail_out = std::min<uint64_t>(entry.size - stream.total_out, kLongestCall);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool whole = status == Z_STREAM_END && stream.total_out == entry.size;
  inflateEnd(&stream);
  if (!whole) fail("{} is damaged", in_quotes(entry.name));
  return {memory, entry.size};
}

Bytes content_of(const Bytes& file, const ZipEntry& entry) {
  if (entry.encrypted || (entry.method != 0 && entry.method != kDeflated)) {
    fail("{} is encrypted, or packed in a way that NumPy does not use", in_quotes(entry.name));
  }
  const std::string_view header = record_at(file.view(), entry.header_offset, kLocalHeader);
  const uint64_t start = 30 + number_at(header, 26, 2) + number_at(header, 28, 2);
  const std::string_view packed = part_of(header, start, entry.packed_size);
  Bytes content = entry.method == kDeflated ? inflated(packed, entry)
                                            : file.slice(entry.header_offset + start, packed.size());
  if (crc32_z(0, reinterpret_cast<const Bytef*>(content.data.get()), content.size) != entry.crc) {
    fail("{} does not match its checksum", in_quotes(entry.name));
  }
  return content;
}

}  // namespace

bool is_npz(const Bytes& file) {
  return file.view().starts_with(kLocalHeader) || file.view().starts_with(kDirectoryEnd);
}

std::map<std::string, Tensor> decode_npz(const Bytes& file, const std::string& name) {
  constexpr std::string_view kSuffix = ".npy";
  try {
    std::map<std::string, Tensor> arrays;
    for (const ZipEntry& entry : read_directory(file.view())) {
      if (!entry.name.ends_with(kSuffix)) {
        fail("it holds {}, which is no array; write it with numpy.savez", in_quotes(entry.name));
      }
      const std::string key = entry.name.substr(0, entry.name.size() - kSuffix.size());
      if (arrays.contains(key)) fail("it holds {} twice", in_quotes(key));
      arrays[key] = decode_npy(content_of(file, entry), entry.name);
    }
    return arrays;
  } catch (const Error& error) {
    fail("cannot read {} as a .npz file: {}", in_quotes(name), error.what());
  }
}

}  // namespace ferrule::io
