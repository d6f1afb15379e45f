#pragma once

#include <string>
#include <vector>

#include "onnx/import.h"

namespace ferrule::cli {

/// Fails now, rather than after long work, if a result could not be written, or would replace an input or
/// another result. Empty paths pass.
void check_result_files(const std::vector<std::string>& results, const std::vector<std::string>& inputs);

/// The paths of the external data of the model at `path`.
std::vector<std::string> weight_files(const std::string& path, const onnx::Source& source);

}  // namespace ferrule::cli
