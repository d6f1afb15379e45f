// Which layers to keep out of int8. Each function returns globs to add to BuildOptions::keep_fp16.
#pragma once

#include <span>

#include "compiler/engine.h"
#include "quantize/layer_search.h"
#include "quantize/samples.h"

namespace ferrule::quantize {

struct Choice {
  const onnx::Source& source;
  /// With their scales.
  const BuildOptions& options;
  /// Those that the options put in int8.
  const Globs& layers;
  const DeviceOptions& where;
  const Reporter& reporter;
};

/// The fewest layers that are found to bring the relative L2 error of each float output on the samples down
/// to `limit`. A notice says whether fewer are ruled out. Throws if even all of them do not.
Globs layers_for_accuracy(const Choice& choice, std::span<const Sample> samples, double limit);

/// Those that make the engine faster on the device, on random inputs.
Globs layers_for_speed(const Choice& choice);

}  // namespace ferrule::quantize
