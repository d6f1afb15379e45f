// What each kind of node that is no control node computes.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace ferrule::reference {

/// A node's inputs and the type and size of its output.
struct Arguments {
  std::span<const Tensor> inputs;
  std::span<const int64_t> symbols;
  DType dtype = DType::F32;
  Dims dims;
};

Tensor compute(const Map& map, const Arguments& arguments);
Tensor compute(const Reduce& reduce, const Arguments& arguments);
Tensor compute(const Scatter& scatter, const Arguments& arguments);
Tensor compute(const Sort& sort, const Arguments& arguments);
Tensor compute(const Prefix& prefix, const Arguments& arguments);
Tensor compute(const Conv& conv, const Arguments& arguments);
Tensor compute(const MatMul& matmul, const Arguments& arguments);

/// Covers [0, count) with calls of `work(begin, end)`, on several threads if the items' `cost` is worth it.
void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work);

}  // namespace ferrule::reference
