#pragma once

#include <vector>

#include "onnx/proto.h"

namespace ferrule::onnx {

/// The nodes that a graph's outputs depend on, each after those that it reads, and otherwise in the file's
/// order. Fails on a cycle, and on a tensor that two nodes produce.
std::vector<const NodeProto*> needed_nodes(const GraphProto& graph);

}  // namespace ferrule::onnx
