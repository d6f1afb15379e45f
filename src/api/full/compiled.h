#pragma once

#include <memory>

#include "compiler/engine.h"
#include "ferrule/engine.h"

namespace ferrule::api {

/// What is behind an engine of the full library.
std::shared_ptr<const compiler::Engine> compiled_engine(const Engine& engine);

}  // namespace ferrule::api
