// ONNX's test layout: folders of input_K.pb and output_K.pb.
#pragma once

#include <string>
#include <vector>

#include "onnx/import.h"

namespace ferrule::io {

struct DataSet {
  std::string name;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

/// `folder` holds test_data_set_N folders, or is one.
std::vector<DataSet> read_data_sets(const onnx::Signature& signature, const std::string& folder);

}  // namespace ferrule::io
