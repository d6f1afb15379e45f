// Convolutions and products that can share a launch on Hopper, in sizes that fit no tile.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace ferrule::testing {

struct JoinedCase {
  std::string name;
  Model model;
  std::vector<Tensor> inputs;
  /// 0 for 8-bit operands, whose results are exact.
  double tolerance = 0;
  /// The last so many steps are the group.
  int members = 2;
  /// Part of each of its tactics' names. Empty if the steps cannot be joined.
  std::string joined_by;
};

std::vector<JoinedCase> joined_cases();

Program lower_for_hopper(const JoinedCase& test);

}  // namespace ferrule::testing
