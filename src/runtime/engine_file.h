#pragma once

#include <map>
#include <memory>
#include <string>

#include "ferrule/options.h"
#include "runtime/plan.h"
#include "support/bytes.h"

namespace ferrule::runtime {

/// What an engine file holds. Equal content gives equal bytes.
struct EngineFile {
  /// The model's file name, without its folder.
  std::string model_name;
  Bytes model;
  /// The model's weight files, by the location written in it.
  std::map<std::string, Bytes> external_files;
  /// Its target is never empty.
  BuildOptions options;
  /// Null for the CPU, for a model that is specialised on its inputs' values, and for a plan in a form that
  /// this release does not read: those are built from the model.
  std::shared_ptr<const Plan> plan;
};

/// `path` holds its old content or the whole engine, whatever happens.
void write_engine_file(const std::string& path, const EngineFile& engine);

/// Refuses a file in which any byte was altered. The result shares `file`. Messages call it `name`.
EngineFile decode_engine_file(const Bytes& file, const std::string& name);

}  // namespace ferrule::runtime
