// NumPy's .npy files.
#pragma once

#include <string>

#include "expr/tensor.h"

namespace ferrule::io {

bool is_npy(const Bytes& file);

/// Takes either order of axes and of bytes. Messages call the file `name`.
Tensor decode_npy(const Bytes& file, const std::string& name);

/// NumPy has no bfloat16, so such a tensor is written as float32, which holds it exactly.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace ferrule::io
