// What the full and the runtime-only library each put behind an Engine.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/engine.h"
#include "runtime/engine_file.h"
#include "schedule/run.h"

namespace ferrule::api {

/// The memory of one context.
class Workspace {
 public:
  struct Session {
    Executor& executor;
    ScheduleRunner& runner;
  };

  virtual ~Workspace() = default;

  /// Valid until the next call. `inputs` are needed only where the backend has no schedule.
  virtual Session session_for(std::span<const Tensor> inputs) = 0;
};

/// Threads may share it.
class Backend {
 public:
  struct Interface {
    std::vector<SymbolInfo> symbols;
    std::vector<TensorInfo> inputs;
    std::vector<std::string> output_names;
    /// Unset for the CPU.
    std::optional<int> gpu;
  };

  explicit Backend(Interface interface);
  virtual ~Backend() = default;

  static Engine wrap(std::shared_ptr<const Backend> backend) { return Engine(std::move(backend)); }
  static const std::shared_ptr<const Backend>& of(const Engine& engine) { return engine.backend_; }

  const Interface& interface() const { return interface_; }
  const std::vector<std::string>& input_names() const { return input_names_; }

  /// Null for a model that is compiled only when it runs.
  virtual const Schedule* schedule() const = 0;
  virtual runtime::EngineFile file() const = 0;
  virtual std::shared_ptr<const Backend> on_device(const DeviceOptions& where) const = 0;
  virtual std::unique_ptr<Workspace> make_workspace() const = 0;

 private:
  Interface interface_;
  std::vector<std::string> input_names_;
};

/// An engine may live for long, and a mapped file that is overwritten meanwhile would change its weights.
Bytes private_copy(std::string_view bytes);

/// Keeps no mapping of the file.
runtime::EngineFile read_engine_file(const std::string& path);

}  // namespace ferrule::api
