// Small models of attention, norms and tiled convolutions, spelled out as exporters write them.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace ferrule::testing {

struct FusedCase {
  std::string name;
  /// The kinds of the steps that it must become. The last step is the one under test, and any that sums
  /// spans.
  std::string kinds;
  Model model;
  std::vector<Tensor> inputs;
  double tolerance = 0;
};

std::vector<FusedCase> fused_cases();
/// Each has one attention step, right behind the product that makes all its operands.
std::vector<FusedCase> self_attention_cases();

/// Four products, with a folded norm before the second and one behind the third.
FusedCase mlp_between_norms();

Program lower_for_gpu(const FusedCase& test, int architecture = 90);
/// "matmul attention"
std::string kinds_of(const Segment& segment);

}  // namespace ferrule::testing
