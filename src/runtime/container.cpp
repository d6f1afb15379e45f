#include "runtime/container.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "support/error.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace ferrule::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

constexpr std::string_view kEngineMagic = "FERRULE\n";
constexpr uint32_t kFormatVersion = 1;
constexpr size_t kBlobAlignment = 256;
/// Blobs are hashed in pieces, so that all cores can share one large blob.
constexpr size_t kHashedPiece = size_t{1} << 22;

struct FileHeader {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t blob_count;
  /// Of the table that follows.
  Digest checksum;
};

struct BlobEntry {
  uint64_t size;
  Digest checksum;
};

static_assert(sizeof(FileHeader) == 32 && sizeof(BlobEntry) == 24);

size_t padding_after(size_t offset) { return (kBlobAlignment - offset % kBlobAlignment) % kBlobAlignment; }

std::vector<Digest> blob_checksums(const std::vector<Bytes>& blobs) {
  std::vector<std::string_view> pieces;
  std::vector<size_t> first_piece;
  for (const Bytes& blob : blobs) {
    first_piece.push_back(pieces.size());
    for (size_t at = 0; at < blob.size; at += kHashedPiece)
      pieces.push_back(blob.view().substr(at, kHashedPiece));
  }
  first_piece.push_back(pieces.size());

  std::vector<Digest> digests(pieces.size());
  parallel_for(std::ssize(pieces), [&](int64_t i) { digests[i] = digest(pieces[i]); });
  std::vector<Digest> checksums;
  for (size_t i = 0; i < blobs.size(); ++i) {
    const size_t count = first_piece[i + 1] - first_piece[i];
    checksums.push_back(digest(digests.data() + first_piece[i], count * sizeof(Digest)));
  }
  return checksums;
}

[[noreturn]] void fail_as_altered(std::string_view part) {
  fail("is damaged: {} was altered; build the engine again", part);
}

std::vector<BlobEntry> read_blob_table(const Bytes& file) {
  if (file.size == 0) fail("is empty");
  if (!has_engine_magic(file) && !kEngineMagic.starts_with(file.view())) {
    fail("is not a Ferrule engine; build one from the ONNX model");
  }
  FileHeader header{};
  if (file.size < sizeof(header)) fail("is cut off: it ends within its header");
  std::memcpy(&header, file.data.get(), sizeof(header));
  if (header.version != kFormatVersion) {
    fail("has format version {}, but this Ferrule reads version {}: it is from a newer release, or damaged",
         header.version, kFormatVersion);
  }
  const size_t table_bytes = header.blob_count * sizeof(BlobEntry);
  if (table_bytes > file.size - sizeof(header))
    fail("is cut off or damaged: it ends within its table of blobs");
  const char* table = file.data.get() + sizeof(header);
  if (header.blob_count == 0 || digest(table, table_bytes) != header.checksum) fail_as_altered("its header");
  std::vector<BlobEntry> entries(header.blob_count);
  std::memcpy(entries.data(), table, table_bytes);
  return entries;
}

}  // namespace

bool has_engine_magic(const Bytes& file) { return file.view().starts_with(kEngineMagic); }

std::vector<Bytes> pack_blobs(const std::vector<Bytes>& blobs) {
  const std::vector<Digest> checksums = blob_checksums(blobs);
  std::string table;
  for (size_t i = 0; i < blobs.size(); ++i) {
    const BlobEntry entry{blobs[i].size, checksums[i]};
    table.append(reinterpret_cast<const char*>(&entry), sizeof(entry));
  }
  FileHeader header{{}, kFormatVersion, static_cast<uint32_t>(blobs.size()), digest(table)};
  std::copy(kEngineMagic.begin(), kEngineMagic.end(), header.magic.begin());

  std::vector<Bytes> pieces = {
      Bytes::own(std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + table)};
  const Bytes zeros = Bytes::own(std::string(kBlobAlignment, '\0'));
  size_t offset = pieces[0].size;
  for (const Bytes& blob : blobs) {
    pieces.push_back(zeros.slice(0, padding_after(offset)));
    pieces.push_back(blob);
    offset += padding_after(offset) + blob.size;
  }
  return pieces;
}

std::vector<Bytes> unpack_blobs(const Bytes& file) {
  const std::vector<BlobEntry> entries = read_blob_table(file);
  std::vector<Bytes> blobs;
  size_t offset = sizeof(FileHeader) + entries.size() * sizeof(BlobEntry);
  for (const BlobEntry& entry : entries) {
    const size_t start = offset + padding_after(offset);
    if (start > file.size || entry.size > file.size - start) {
      fail("is cut off: it ends after {} bytes, within blob {} of {}; copy or build it again", file.size,
           blobs.size() + 1, entries.size());
    }
    if (file.view().substr(offset, start - offset).find_first_not_of('\0') != std::string_view::npos) {
      fail_as_altered("the padding between its blobs");
    }
    blobs.push_back(file.slice(start, entry.size));
    offset = start + entry.size;
  }
  if (offset != file.size) fail("is damaged: it is {} bytes long, but should be {}", file.size, offset);

  const std::vector<Digest> checksums = blob_checksums(blobs);
  for (size_t i = 0; i < blobs.size(); ++i) {
    if (checksums[i] != entries[i].checksum)
      fail_as_altered(fmt::format("blob {} of {}", i + 1, blobs.size()));
  }
  return blobs;
}

}  // namespace ferrule::runtime
