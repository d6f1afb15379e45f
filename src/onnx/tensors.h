#pragma once

#include "onnx/import.h"
#include "onnx/proto.h"

namespace ferrule::onnx {

/// The most axes that a tensor may have.
constexpr int kHighestRank = 32;

/// The type with this number in TensorProto.DataType. Refuses others by their names.
DType element_type(int64_t code);

/// The elements of a tensor of `source`, shared with its files where they lie there as they do in memory.
Tensor load_tensor(const TensorProto& proto, const Source& source);

}  // namespace ferrule::onnx
