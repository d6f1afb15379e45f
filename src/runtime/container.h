// The outer form of an engine file: a list of checksummed, aligned blobs. docs/engines.md has the layout.
#pragma once

#include <vector>

#include "support/bytes.h"

namespace ferrule::runtime {

/// Whether a file starts as an engine does.
bool has_engine_magic(const Bytes& file);

/// The pieces of a file, in order. The blobs are shared, not copied.
std::vector<Bytes> pack_blobs(const std::vector<Bytes>& blobs);

/// Checks every byte of `file`. An error goes on from the file's name: "is cut off: ...".
std::vector<Bytes> unpack_blobs(const Bytes& file);

}  // namespace ferrule::runtime
