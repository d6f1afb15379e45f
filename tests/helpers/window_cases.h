// Convolutions with pooling, depthwise convolutions and maps around them, in sizes that fit no tile.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace ferrule::testing {

struct WindowCase {
  std::string name;
  Model model;
  std::vector<Tensor> inputs;
  double tolerance = 0;
  /// The steps of its longest group, and a part of the name of that group's kernel.
  int steps = 0;
  std::string kernel;

  Program lowered() const;
};

std::vector<WindowCase> window_cases();

}  // namespace ferrule::testing
