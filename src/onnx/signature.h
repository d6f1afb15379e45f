#pragma once

#include "onnx/import.h"
#include "onnx/proto.h"

namespace ferrule::onnx {

/// The graph's inputs, less those that have an initializer, with the user's shapes and ranges applied.
Signature make_signature(const GraphProto& graph, const ImportOptions& options);

}  // namespace ferrule::onnx
