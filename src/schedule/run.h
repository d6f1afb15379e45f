// Carries out a schedule on any device.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "schedule/executor.h"
#include "schedule/schedule.h"

namespace ferrule {

/// A dense row-major array in an executor's memory. Copies share the data.
struct DeviceTensor {
  DType dtype = DType::F32;
  Dims dims;
  std::shared_ptr<void> data;

  int64_t byte_size() const { return element_count(dims) * size_of(dtype); }
};

/// Shares the tensor's memory where the device can read it.
DeviceTensor to_device(Executor& executor, const Tensor& tensor);
/// A copy, made after earlier work has finished.
Tensor to_host(Executor& executor, const DeviceTensor& tensor);

/// The schedule and the executor must outlive it. One thread uses it at a time. Inputs and outputs are in the
/// schedule's order. It stays usable after a run has failed.
class ScheduleRunner {
 public:
  ScheduleRunner(const Schedule& schedule, Executor& executor);

  /// Copies in, runs, waits and copies out. While shapes stay the same, so do the addresses on a GPU.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  /// Queues a run, waiting only where the schedule reads from the device; `Executor::finish` completes it.
  /// An entry of `outputs` that has data, and the type and shape of its result, is written in place, so
  /// passing the same vector again repeats the same addresses. Any other entry is replaced by a new tensor.
  void enqueue(std::span<const DeviceTensor> inputs, std::vector<DeviceTensor>& outputs);

 private:
  using Tensors = std::vector<DeviceTensor>;

  void plan_releases(const Block& block);
  template <class AnyTensor>
  void bind_inputs(std::span<const AnyTensor> inputs);
  void run_main(std::span<const DeviceTensor> inputs, Tensors& outputs);
  Tensors run_block(const Block& block, std::span<const DeviceTensor> inputs);
  void execute(const Instruction& instruction, const RunSegment& action);
  void execute(const Instruction& instruction, const BindSymbol& action);
  void execute(const Instruction& instruction, const Require& action);
  void execute(const Instruction& instruction, const BasicIf<Block>& action);
  void execute(const Instruction& instruction, const BasicLoop<Block>& action);

  void finish_control(const Instruction& instruction, std::span<const int> free_symbols, Tensors results);
  Tensors tensors_of(std::span<const TensorId> ids) const;
  DeviceTensor allocate(DType dtype, Dims dims, const DeviceTensor* reusable = nullptr);
  DeviceTensor stack(const Instruction& loop, const Tensors& slices);
  bool read_condition(const Instruction& instruction, const DeviceTensor& tensor);
  void set_symbol(const Instruction& instruction, int id, int64_t value);
  void bind_from_tensors(const Instruction& instruction, std::span<const int> free_symbols,
                         std::span<const TensorId> declared, std::span<const DeviceTensor> actual);

  const Schedule& schedule_;
  Executor& executor_;
  /// The tensors that nothing needs after an instruction.
  std::unordered_map<const Instruction*, std::vector<TensorId>> releases_;
  /// By tensor: which output of the main block a segment writes it as, or -1.
  std::vector<int> output_position_;

  // The state of the run in progress.
  std::vector<int64_t> symbols_;
  Tensors tensors_;
  const Tensors* offered_outputs_ = nullptr;

  // What `run` keeps on a GPU between calls.
  Tensors staged_inputs_;
  Tensors staged_outputs_;
};

/// One run with host tensors.
std::vector<Tensor> run_schedule(const Schedule& schedule, Executor& executor,
                                 const std::vector<Tensor>& inputs);

}  // namespace ferrule
