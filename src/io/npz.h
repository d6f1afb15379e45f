// NumPy's .npz files: zip archives of .npy files.
#pragma once

#include <map>
#include <string>

#include "expr/tensor.h"

namespace ferrule::io {

bool is_npz(const Bytes& file);

/// The arrays by name, stored or deflated. Messages call the file `name`.
std::map<std::string, Tensor> decode_npz(const Bytes& file, const std::string& name);

}  // namespace ferrule::io
