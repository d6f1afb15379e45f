#include "schedule/run.h"

#include <algorithm>
#include <type_traits>

#include "expr/traverse.h"
#include "schedule/bind.h"
#include "schedule/memory.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule {
namespace {

[[noreturn]] void fail_in(const Instruction& instruction, const std::string& message) {
  if (instruction.origin.empty()) throw Error(message);
  fail("node {}: {}", in_quotes(instruction.origin), message);
}

Tensor share_with_host(const DeviceTensor& tensor) {
  const Bytes bytes{std::static_pointer_cast<const char>(tensor.data),
                    static_cast<size_t>(tensor.byte_size())};
  return {tensor.dtype, tensor.dims, bytes};
}

void require_aligned(const Executor& executor, const DeviceTensor& tensor, const TensorInfo& declared) {
  const int64_t alignment = executor.shares_host_memory() ? size_of(tensor.dtype) : kBufferAlignment;
  if (reinterpret_cast<uintptr_t>(tensor.data.get()) % alignment != 0) {
    fail("the memory of {} must be aligned to {} bytes", in_quotes(declared.name), alignment);
  }
}

}  // namespace

DeviceTensor to_device(Executor& executor, const Tensor& tensor) {
  if (executor.shares_host_memory()) {
    return {tensor.dtype(), tensor.dims(), std::const_pointer_cast<char>(tensor.bytes().data)};
  }
  DeviceTensor copy{tensor.dtype(), tensor.dims(), executor.allocate(tensor.byte_size())};
  if (tensor.size() > 0) executor.upload(copy.data.get(), tensor.data(), tensor.byte_size());
  return copy;
}

Tensor to_host(Executor& executor, const DeviceTensor& tensor) {
  Tensor copy(tensor.dtype, tensor.dims);
  if (copy.size() > 0) executor.download(copy.mutable_data(), tensor.data.get(), copy.byte_size());
  return copy;
}

ScheduleRunner::ScheduleRunner(const Schedule& schedule, Executor& executor)
    : schedule_(schedule),
      executor_(executor),
      output_position_(schedule.tensors.size(), -1),
      tensors_(schedule.tensors.size()) {
  plan_releases(schedule.main);
  std::vector<bool> from_segment(schedule.tensors.size(), false);
  for (const Instruction& instruction : schedule.main.instructions) {
    for (const TensorId id : instruction.outputs) {
      from_segment[id] = std::holds_alternative<RunSegment>(instruction.action);
    }
  }
  for (size_t position = 0; position < schedule.main.outputs.size(); ++position) {
    const TensorId id = schedule.main.outputs[position];
    if (from_segment[id]) output_position_[id] = static_cast<int>(position);
  }
}

void ScheduleRunner::plan_releases(const Block& block) {
  std::unordered_map<TensorId, const Instruction*> last_use;
  for (const Instruction& instruction : block.instructions) {
    for (const TensorId id : instruction.inputs) last_use[id] = &instruction;
    for (const TensorId id : instruction.outputs) last_use[id] = &instruction;
    if (const auto* branch = std::get_if<BasicIf<Block>>(&instruction.action)) {
      plan_releases(branch->then_body);
      plan_releases(branch->else_body);
    } else if (const auto* loop = std::get_if<BasicLoop<Block>>(&instruction.action)) {
      plan_releases(loop->body);
    }
  }
  for (const TensorId id : block.outputs) last_use.erase(id);
  for (const auto& [id, instruction] : last_use) releases_[instruction].push_back(id);
}

template <class AnyTensor>
void ScheduleRunner::bind_inputs(std::span<const AnyTensor> inputs) {
  const std::vector<TensorId>& ids = schedule_.main.inputs;
  if (inputs.size() != ids.size()) {
    fail("the engine takes {}, but got {}", counted(std::ssize(ids), "input"), inputs.size());
  }
  InputBinder binder(schedule_.symbols);
  for (size_t i = 0; i < ids.size(); ++i) {
    const TensorInfo& declared = schedule_.tensors[ids[i]];
    if constexpr (std::is_same_v<AnyTensor, Tensor>) {
      binder.bind(declared, inputs[i].dtype(), inputs[i].dims());
      if (!inputs[i].defined() && element_count(inputs[i].dims()) > 0) {
        fail("input {} has no data", in_quotes(declared.name));
      }
    } else {
      binder.bind(declared, inputs[i].dtype, inputs[i].dims);
      if (!inputs[i].data && inputs[i].byte_size() > 0)
        fail("input {} has no data", in_quotes(declared.name));
      require_aligned(executor_, inputs[i], declared);
    }
  }
  symbols_ = binder.values();
}

std::vector<Tensor> ScheduleRunner::run(std::span<const Tensor> inputs) {
  bind_inputs(inputs);
  std::vector<Tensor> results;
  if (executor_.shares_host_memory()) {
    Tensors shared_inputs;
    for (const Tensor& input : inputs) shared_inputs.push_back(to_device(executor_, input));
    Tensors outputs;
    run_main(shared_inputs, outputs);
    executor_.finish();
    for (const DeviceTensor& output : outputs) results.push_back(share_with_host(output));
    return results;
  }

  staged_inputs_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    DeviceTensor& staged = staged_inputs_[i];
    staged = allocate(inputs[i].dtype(), inputs[i].dims(), &staged);
    if (inputs[i].size() > 0) executor_.upload(staged.data.get(), inputs[i].data(), inputs[i].byte_size());
  }
  run_main(staged_inputs_, staged_outputs_);
  executor_.finish();
  for (const DeviceTensor& output : staged_outputs_) results.push_back(to_host(executor_, output));
  return results;
}

void ScheduleRunner::enqueue(std::span<const DeviceTensor> inputs, std::vector<DeviceTensor>& outputs) {
  bind_inputs(inputs);
  for (size_t i = 0; i < std::min(outputs.size(), schedule_.main.outputs.size()); ++i) {
    require_aligned(executor_, outputs[i], schedule_.tensors[schedule_.main.outputs[i]]);
  }
  run_main(inputs, outputs);
}

void ScheduleRunner::run_main(std::span<const DeviceTensor> inputs, Tensors& outputs) {
  outputs.resize(schedule_.main.outputs.size());
  offered_outputs_ = &outputs;
  try {
    Tensors results = run_block(schedule_.main, inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      DeviceTensor& result = results[i];
      if (output_position_[schedule_.main.outputs[i]] == static_cast<int>(i)) {
        outputs[i] = std::move(result);
        continue;
      }
      // A branch or a loop may hand back an input, or one tensor twice, so its results are copied.
      outputs[i] = allocate(result.dtype, result.dims, &outputs[i]);
      const int64_t bytes = result.byte_size();
      if (bytes > 0) executor_.copy(outputs[i].data.get(), result.data.get(), bytes);
    }
  } catch (...) {
    std::fill(tensors_.begin(), tensors_.end(), DeviceTensor{});
    // A failure in queued work is the earlier cause, and must not surface in the next run.
    executor_.finish();
    throw;
  }
}

ScheduleRunner::Tensors ScheduleRunner::run_block(const Block& block, std::span<const DeviceTensor> inputs) {
  for (size_t i = 0; i < block.inputs.size(); ++i) tensors_[block.inputs[i]] = inputs[i];
  for (const Instruction& instruction : block.instructions) {
    std::visit([&](const auto& action) { execute(instruction, action); }, instruction.action);
    if (const auto released = releases_.find(&instruction); released != releases_.end()) {
      for (const TensorId id : released->second) tensors_[id].data.reset();
    }
  }
  Tensors results = tensors_of(block.outputs);
  for (const TensorId id : block.inputs) tensors_[id].data.reset();
  for (const TensorId id : block.outputs) tensors_[id].data.reset();
  return results;
}

void ScheduleRunner::execute(const Instruction& instruction, const RunSegment& action) {
  std::vector<void*> addresses;
  addresses.reserve(instruction.inputs.size() + instruction.outputs.size());
  for (const TensorId id : instruction.inputs) addresses.push_back(tensors_[id].data.get());
  for (const TensorId id : instruction.outputs) {
    const TensorInfo& info = schedule_.tensors[id];
    const int position = output_position_[id];
    tensors_[id] = allocate(info.dtype, evaluate_shape(info.shape, symbols_),
                            position < 0 ? nullptr : &(*offered_outputs_)[position]);
    addresses.push_back(tensors_[id].data.get());
  }
  const std::span<void* const> all(addresses);
  executor_.run_segment(action.segment, symbols_, all.first(instruction.inputs.size()),
                        all.last(instruction.outputs.size()));
}

void ScheduleRunner::execute(const Instruction& instruction, const BindSymbol& action) {
  const DeviceTensor& source = tensors_[instruction.inputs[0]];
  int64_t value = 0;
  if (source.byte_size() != sizeof(value)) fail_in(instruction, "a size must be one int64 element");
  executor_.download(&value, source.data.get(), sizeof(value));
  set_symbol(instruction, action.symbol, value);
}

void ScheduleRunner::execute(const Instruction& instruction, const Require& action) {
  if (evaluate(action.condition, symbols_) != 0) return;
  std::string message = action.message;
  for (const Expr& value : action.values) {
    const size_t gap = message.find("{}");
    if (gap != std::string::npos) message.replace(gap, 2, std::to_string(evaluate(value, symbols_)));
  }
  fail_in(instruction, printable(message));
}

void ScheduleRunner::execute(const Instruction& instruction, const BasicIf<Block>& action) {
  const Tensors inputs = tensors_of(instruction.inputs);
  const Block& taken = read_condition(instruction, inputs[0]) ? action.then_body : action.else_body;
  finish_control(instruction, action.symbols, run_block(taken, std::span(inputs).subspan(1)));
}

void ScheduleRunner::execute(const Instruction& instruction, const BasicLoop<Block>& action) {
  Tensors state = tensors_of(instruction.inputs);
  const auto carried = static_cast<size_t>(action.carried);
  std::vector<Tensors> slices(instruction.outputs.size() - carried);
  const int64_t trips = evaluate(action.trips, symbols_);
  int64_t iteration = 0;
  for (; iteration < trips && (!action.conditional || read_condition(instruction, state[0])); ++iteration) {
    symbols_[action.iteration] = iteration;
    bind_from_tensors(instruction, action.symbols, action.body.inputs, state);
    Tensors results = run_block(action.body, state);
    for (size_t i = 0; i < carried; ++i) state[i] = std::move(results[i]);
    for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(std::move(results[carried + i]));
  }

  state.resize(carried);
  if (iteration == 0) {
    for (const int id : action.symbols) symbols_[id] = 0;
    bind_from_tensors(instruction, action.symbols, std::span(instruction.outputs).first(carried), state);
  }
  for (size_t i = 0; i < slices.size(); ++i) {
    const TensorInfo& info = schedule_.tensors[instruction.outputs[carried + i]];
    state.push_back(iteration == 0 ? allocate(info.dtype, evaluate_shape(info.shape, symbols_))
                                   : stack(instruction, slices[i]));
    slices[i].clear();
  }
  finish_control(instruction, action.symbols, std::move(state));
}

void ScheduleRunner::finish_control(const Instruction& instruction, std::span<const int> free_symbols,
                                    Tensors results) {
  bind_from_tensors(instruction, free_symbols, instruction.outputs, results);
  for (size_t i = 0; i < results.size(); ++i) tensors_[instruction.outputs[i]] = std::move(results[i]);
}

ScheduleRunner::Tensors ScheduleRunner::tensors_of(std::span<const TensorId> ids) const {
  Tensors result;
  result.reserve(ids.size());
  for (const TensorId id : ids) result.push_back(tensors_[id]);
  return result;
}

DeviceTensor ScheduleRunner::allocate(DType dtype, Dims dims, const DeviceTensor* reusable) {
  if (reusable != nullptr && reusable->data && reusable->dtype == dtype && reusable->dims == dims) {
    return {dtype, std::move(dims), reusable->data};
  }
  int64_t bytes = 0;
  if (__builtin_mul_overflow(element_count(dims), size_of(dtype), &bytes)) {
    fail("a tensor of shape {} is too large for any memory", to_string(dims));
  }
  return {dtype, std::move(dims), executor_.allocate(bytes)};
}

DeviceTensor ScheduleRunner::stack(const Instruction& loop, const Tensors& slices) {
  const DeviceTensor& first = slices[0];
  Dims dims = first.dims;
  dims.insert(dims.begin(), std::ssize(slices));
  DeviceTensor result = allocate(first.dtype, std::move(dims));
  const int64_t bytes = first.byte_size();
  for (int64_t i = 0; i < std::ssize(slices); ++i) {
    if (slices[i].dims != first.dims) {
      fail_in(loop, fmt::format("cannot stack the shape {} of iteration {} on the shape {} of the first",
                                to_string(slices[i].dims), i, to_string(first.dims)));
    }
    if (bytes > 0)
      executor_.copy(static_cast<char*>(result.data.get()) + i * bytes, slices[i].data.get(), bytes);
  }
  return result;
}

bool ScheduleRunner::read_condition(const Instruction& instruction, const DeviceTensor& tensor) {
  uint8_t value = 0;
  if (tensor.byte_size() != sizeof(value)) {
    fail_in(instruction, "the condition must be one bool, but has shape " + to_string(tensor.dims));
  }
  executor_.download(&value, tensor.data.get(), sizeof(value));
  return value != 0;
}

void ScheduleRunner::set_symbol(const Instruction& instruction, int id, int64_t value) {
  const Bounds& bounds = schedule_.symbols[id].bounds;
  if (value < bounds.min || value > bounds.max) {
    fail_in(instruction, fmt::format("{} is {}, but must be from {} to {}",
                                     in_quotes(schedule_.symbols[id].name), value, bounds.min, bounds.max));
  }
  symbols_[id] = value;
}

void ScheduleRunner::bind_from_tensors(const Instruction& instruction, std::span<const int> free_symbols,
                                       std::span<const TensorId> declared,
                                       std::span<const DeviceTensor> actual) {
  for (size_t i = 0; i < declared.size(); ++i) {
    const Shape& shape = schedule_.tensors[declared[i]].shape;
    for (size_t axis = 0; axis < std::min(shape.size(), actual[i].dims.size()); ++axis) {
      const Expr& size = shape[axis];
      if (size.op() == Op::Symbol && std::count(free_symbols.begin(), free_symbols.end(), size.id()) > 0) {
        set_symbol(instruction, size.id(), actual[i].dims[axis]);
      }
    }
  }
  // Kernels trust the declared shapes, so a tensor of any other shape must never reach them.
  for (size_t i = 0; i < declared.size(); ++i) {
    const TensorInfo& info = schedule_.tensors[declared[i]];
    const Dims expected = evaluate_shape(info.shape, symbols_);
    if (actual[i].dims != expected) {
      fail_in(instruction, fmt::format("tensor {} has shape {}, but {} was expected", in_quotes(info.name),
                                       to_string(actual[i].dims), to_string(expected)));
    }
  }
}

std::vector<Tensor> run_schedule(const Schedule& schedule, Executor& executor,
                                 const std::vector<Tensor>& inputs) {
  return ScheduleRunner(schedule, executor).run(inputs);
}

}  // namespace ferrule
