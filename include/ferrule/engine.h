#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/dtype.h"
#include "ferrule/error.h"
#include "ferrule/options.h"

namespace ferrule {

/// "0.1.0".
std::string_view version();

/// A dense row-major array in host memory that the caller owns.
struct ArrayView {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  const void* data = nullptr;
};

/// A dense row-major array in host memory, which is the caller's to keep and to change.
struct Array {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::shared_ptr<void> data;
};

struct InputInfo {
  std::string name;
  DType dtype = DType::F32;
  /// -1 where the size may differ from run to run.
  std::vector<int64_t> shape;
};

/// A compiled model. It never changes, copies share it, and any thread may use it. It keeps no file open.
/// Every failure is an Error.
class Engine {
 public:
  /// Compiles an ONNX file.
  static Engine build(const std::string& model_path, const BuildOptions& options = {},
                      const DeviceOptions& where = {});
  /// Compiles a serialised ONNX model that has no external data.
  static Engine build_from_bytes(std::string_view model, const BuildOptions& options = {},
                                 const DeviceOptions& where = {});
  /// An engine file holds GPU code, so load only those that you trust. Where its code does not fit the
  /// device, the engine is built again from the model inside it, with a notice.
  static Engine load(const std::string& path, const DeviceOptions& where = {});

  /// `path` holds its old content or the whole engine, whatever happens.
  void save(const std::string& path) const;

  /// "cpu" or "cuda:0".
  std::string device() const;
  std::vector<InputInfo> inputs() const;
  std::vector<std::string> output_names() const;

 private:
  friend class Context;
  struct State;
  explicit Engine(State state);

  std::shared_ptr<const State> state_;
};

/// The memory in which an engine runs. One thread uses a context at a time; an engine may have many.
class Context {
 public:
  explicit Context(const Engine& engine);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// Takes every input by name, and returns the outputs in the model's order. A context stays usable after
  /// a run has failed.
  std::vector<Array> run(const std::map<std::string, ArrayView>& inputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferrule
