// The parts of the log that say what is in effect.
#pragma once

#include "cli/trtexec/options.h"
#include "compiler/engine.h"

namespace ferrule::cli::trtexec {

std::string_view help_text();
void log_options(const Options& options);
void log_device(const compiler::Device& device);
void log_shape_ranges(const onnx::Signature& signature);

}  // namespace ferrule::cli::trtexec
