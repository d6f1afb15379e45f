#pragma once

#include <vector>

#include "ferrule/options.h"
#include "onnx/import.h"

namespace ferrule::measure {

/// The same on every machine, and never zero, since zeros make a GPU draw less power and run faster. Floats
/// are near normal and 8-bit integers uniform. Wider integers and bools are all 1, the one value that is
/// valid as a token, a mask and a segment alike.
Tensor random_tensor(DType dtype, Dims dims, uint64_t seed);

/// Fills each undefined tensor of `inputs` at random. Its shape is the one in `shapes`, or follows from the
/// other inputs and the symbols' typical values.
std::vector<Tensor> complete_inputs(const onnx::Signature& signature, std::vector<Tensor> inputs,
                                    const InputShapes& shapes);

}  // namespace ferrule::measure
