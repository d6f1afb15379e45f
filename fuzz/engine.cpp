// Takes any bytes as an engine file. A mutation would never get past the checksums, so they are made here.
#include "runtime/container.h"
#include "runtime/engine_file.h"
#include "schedule/bind.h"
#include "support/hash.h"
#include "target.h"

namespace ferrule::fuzz {
namespace {

/// seeds.py writes it between the blobs of real engines.
constexpr std::string_view kBlobSeparator = "\n--blob--\n";

/// A well-formed file around whatever lies between the separators.
std::string file_of_blobs(std::string_view text) {
  std::vector<Bytes> blobs;
  for (size_t end = 0; end != std::string_view::npos;) {
    end = text.find(kBlobSeparator);
    blobs.push_back(exact_copy(text.substr(0, end)));
    if (end != std::string_view::npos) text.remove_prefix(end + kBlobSeparator.size());
  }
  std::string file;
  for (const Bytes& piece : runtime::pack_blobs(blobs)) file += piece.view();
  return file;
}

/// The file with a header that vouches for its table of blobs, whatever that table says.
std::string with_trusted_table(std::string_view text) {
  constexpr size_t kCountAt = 12;
  constexpr size_t kChecksumAt = 16;
  constexpr size_t kTableAt = 32;
  constexpr size_t kEntryBytes = 24;
  std::string file(text);
  if (file.size() < kTableAt) return file;
  uint32_t blobs = 0;
  std::memcpy(&blobs, file.data() + kCountAt, sizeof(blobs));
  const Digest checksum = digest(text.substr(kTableAt, blobs * kEntryBytes));
  std::memcpy(file.data() + kChecksumAt, &checksum, sizeof(checksum));
  return file;
}

void decode(std::string_view file) {
  expect_success_or_refusal(file, [&] {
    const runtime::EngineFile engine = runtime::decode_engine_file(exact_copy(file), "fuzzed.engine");
    if (!engine.plan) return;
    // A plan that was accepted must be safe to size up.
    const std::vector<int64_t> symbols = typical_values(engine.plan->schedule.symbols);
    for (const auto& segment : engine.plan->segments) place_in_arena(segment.memory, symbols);
  });
}

}  // namespace
}  // namespace ferrule::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule::fuzz;
  const std::string_view text = as_text(data, size);
  decode(text);
  decode(ferrule::runtime::has_engine_magic(exact_copy(text)) ? with_trusted_table(text)
                                                              : file_of_blobs(text));
  return 0;
}
