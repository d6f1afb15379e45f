#pragma once

#include <vector>

#include "runtime/engine_file.h"

namespace ferrule::runtime {

/// The blobs of an engine file. The first is the JSON manifest, which refers to the others by position.
std::vector<Bytes> to_blobs(const EngineFile& engine);

/// Checks the manifest's form; `validate` checks what its plan says.
EngineFile from_blobs(const std::vector<Bytes>& blobs);

}  // namespace ferrule::runtime
