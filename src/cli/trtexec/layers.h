// An engine's steps as trtexec's layers. A layer's name joins those of its ONNX nodes, and is unique.
#pragma once

#include "cli/trtexec/builder.h"

namespace ferrule::cli::trtexec {

/// For --dumpLayerInfo, --exportLayerInfo and --verbose.
void report_layers(const ReadyEngine& ready, const ReportFlags& report);

/// Makes the runs for --dumpProfile and --exportProfile.
void report_layer_times(const ReadyEngine& ready, compiler::Session& session, const Options& options);

/// The model's name for it, or else one from its place in the engine.
std::string name_of_buffer(const Buffer& buffer, int segment, int id);

}  // namespace ferrule::cli::trtexec
