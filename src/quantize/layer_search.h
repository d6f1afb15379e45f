// The searches behind --max-error and --best, apart from how a choice of layers is tried.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace ferrule::quantize {

using Globs = std::vector<std::string>;

/// Trials that may go into a proof that no smaller set exists. That covers any model of up to 10 layers.
constexpr int64_t kTrialsForProof = 1024;

struct FewLayers {
  Globs kept;
  /// Whether every smaller set was tried. Otherwise it is only certain that no layer can be spared.
  bool is_smallest = false;
};

/// The fewest of `ranked` that suffice, as all of them together must and none must not. The likeliest to be
/// needed come first. Rounding errors can cancel, so no verdict on a set is inferred from that on another.
FewLayers fewest_layers(const Globs& ranked, const std::function<bool(const Globs&)>& suffices,
                        int64_t trials_for_proof = kTrialsForProof);

struct TimedChoice {
  /// The layers in fp16.
  Globs kept;
  double whole_us = 0;
  /// A layer's time includes the steps since the product before it, such as its conversions.
  std::map<std::string, double> layer_us;
};

/// The fastest of the two pure choices, and of mixes that keep the layers that are faster in `floats`.
TimedChoice fastest_mix(const TimedChoice& integers, const TimedChoice& floats,
                        const std::function<TimedChoice(const Globs&)>& time_keeping);

}  // namespace ferrule::quantize
