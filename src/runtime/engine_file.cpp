#include "runtime/engine_file.h"

#include "runtime/container.h"
#include "runtime/manifest.h"
#include "runtime/validate.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::runtime {

void write_engine_file(const std::string& path, const EngineFile& engine) {
  const std::vector<Bytes> pieces = pack_blobs(to_blobs(engine));
  std::vector<std::string_view> views;
  views.reserve(pieces.size());
  for (const Bytes& piece : pieces) views.push_back(piece.view());
  write_file(path, views);
}

EngineFile decode_engine_file(const Bytes& file, const std::string& name) {
  std::vector<Bytes> blobs;
  try {
    blobs = unpack_blobs(file);
  } catch (const Error& error) {
    fail("{} {}", in_quotes(name), error.what());
  }
  try {
    EngineFile engine = from_blobs(blobs);
    if (engine.plan) validate(*engine.plan);
    return engine;
  } catch (const Error& error) {
    fail("{} has an invalid manifest: {}", in_quotes(name), printable(error.what()));
  }
}

}  // namespace ferrule::runtime
