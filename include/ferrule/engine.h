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

/// What cudaStream_t and CUstream point to.
struct CUstream_st;

namespace ferrule {

namespace api {
class Backend;
class Runner;
}  // namespace api

/// "0.1.0".
std::string_view version();

/// A dense row-major array that the caller owns, in the memory of the host or of the engine's GPU.
struct ArrayView {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  const void* data = nullptr;
};

/// As ArrayView, for a run to write.
struct MutableArrayView {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  void* data = nullptr;
};

/// By name.
using Inputs = std::map<std::string, ArrayView>;
using Outputs = std::map<std::string, MutableArrayView>;

/// A dense row-major array, which is the caller's to keep and to change. It may outlive its engine.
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

struct OutputInfo {
  std::string name;
  DType dtype = DType::F32;
  /// -1 where the size is not known before the run.
  std::vector<int64_t> shape;
};

/// A compiled model. It never changes, copies share it, and any thread may use it. It keeps no file open.
/// Every failure is an Error. The runtime-only library has no compiler: wherever it would have to build, it
/// fails and says why.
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

  /// The same engine on another device. On a GPU of the same architecture nothing is built, and only the
  /// weights are copied there. Otherwise it is as `load`.
  Engine on_device(const DeviceOptions& where) const;

  /// "cpu" or "cuda:0".
  std::string device() const;
  std::vector<InputInfo> inputs() const;
  std::vector<std::string> output_names() const;
  /// The outputs, with every size that follows from these shapes of some or all inputs. Fails for a model
  /// that is compiled only when it runs, since its inputs' values decide a rank or an axis.
  std::vector<OutputInfo> outputs(const InputShapes& shapes = {}) const;

 private:
  friend class api::Backend;
  explicit Engine(std::shared_ptr<const api::Backend> backend);

  std::shared_ptr<const api::Backend> backend_;
};

/// The memory in which an engine runs. One thread uses a context at a time; an engine may have many. A
/// context stays usable after a run has failed, and its destructor waits for the runs that are queued.
///
/// A run takes every input, and returns every output in the model's order. Those in `outputs` are written
/// there, and must have their result's type and shape. They may overlap inputs, but not each other. Arrays on
/// the GPU are used in place if they are aligned to 256 bytes, and are otherwise copied.
class Context {
 public:
  explicit Context(const Engine& engine);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// Runs and waits. Outputs that are not given are in host memory.
  std::vector<Array> run(const Inputs& inputs, const Outputs& outputs = {});

  /// Queues a run on `stream`, after this context's earlier runs on any stream. The arrays must live until it
  /// has ended. It waits only for outputs in host memory, and where the model branches, loops or sizes a
  /// tensor by values on the GPU. On the CPU it is `run`.
  ///
  /// Outputs that are not given are in the GPU's memory. Once let go, that memory serves later runs on the
  /// same stream, so keep an output for as long as work on another stream uses it.
  std::vector<Array> enqueue(const Inputs& inputs, const Outputs& outputs, CUstream_st* stream);

  /// Waits for the queued runs, and throws if one failed on the GPU, as by an index out of range. Without
  /// this call, the first run that starts after such a failure throws in its place, and does nothing.
  void wait();

 private:
  api::Runner& runner();

  std::unique_ptr<api::Runner> runner_;
};

}  // namespace ferrule
