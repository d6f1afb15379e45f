#include "api/running/caller_arrays.h"

#include <algorithm>

#include "driver/handles.h"
#include "schedule/bind.h"
#include "schedule/memory.h"
#include "schedule/names.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::api {
namespace {

template <class View>
int64_t bytes_in(const View& array) {
  return element_count(array.shape) * size_of(array.dtype);
}

template <class View>
void check_array(const View& array, std::string_view kind, const std::string& name) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(element_count(array.shape), size_of(array.dtype), &bytes))
    fail("{} {} of shape {} is too large for any memory", kind, in_quotes(name), to_string(array.shape));
  if (bytes > 0 && array.data == nullptr) fail("{} {} has no data", kind, in_quotes(name));
}

template <class View>
bool share_bytes(const View& first, const MutableArrayView& second) {
  const auto a = reinterpret_cast<uintptr_t>(first.data);
  const auto b = reinterpret_cast<uintptr_t>(second.data);
  return std::max(a, b) < std::min(a + bytes_in(first), b + bytes_in(second));
}

std::shared_ptr<void> unowned(const void* data) { return {std::shared_ptr<void>(), const_cast<void*>(data)}; }

/// Whether the engine's device holds `data`, rather than the host beside its GPU.
bool is_on_device(const Backend::Interface& interface, const void* data, const std::string& name) {
  if (!interface.gpu) return true;
  const driver::DeviceScope scope(*interface.gpu);
  const std::optional<int> holder = driver::gpu_holding(data);
  if (holder && holder != interface.gpu)
    fail("{} is on cuda:{}, but the engine is on cuda:{}", in_quotes(name), *holder, *interface.gpu);
  return holder.has_value();
}

template <class View>
bool is_aligned_for(const Backend::Interface& interface, const View& array) {
  const int64_t alignment = interface.gpu ? kBufferAlignment : size_of(array.dtype);
  return reinterpret_cast<uintptr_t>(array.data) % alignment == 0;
}

void check_shapes(const Backend::Interface& interface, std::span<const ArrayView* const> inputs) {
  InputBinder binder(interface.symbols);
  for (size_t i = 0; i < inputs.size(); ++i)
    binder.bind(interface.inputs[i], inputs[i]->dtype, inputs[i]->shape);
}

}  // namespace

CallerArrays::CallerArrays(const Backend& backend, const Inputs& inputs, const Outputs& outputs)
    : interface_(backend.interface()),
      inputs_(interface_.inputs.size()),
      outputs_(interface_.output_names.size()) {
  for (const auto& [name, input] : inputs) {
    inputs_[position_among(backend.input_names(), name, "input")] = &input;
    check_array(input, "input", name);
  }
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] == nullptr) missing.push_back(interface_.inputs[i].name);
  }
  refuse_missing_inputs(missing);
  // Before anything is copied: an array of a wrong shape may not have the bytes that it claims.
  check_shapes(interface_, inputs_);

  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    outputs_[position_among(interface_.output_names, output->first, "output")] = &output->second;
    check_array(output->second, "output", output->first);
    for (auto earlier = outputs.begin(); earlier != output; ++earlier) {
      if (share_bytes(earlier->second, output->second))
        fail("the outputs {} and {} overlap in memory", in_quotes(earlier->first), in_quotes(output->first));
    }
  }
}

bool CallerArrays::overlaps_an_input(const MutableArrayView& output) const {
  return std::ranges::any_of(inputs_, [&](const ArrayView* input) { return share_bytes(*input, output); });
}

std::vector<DeviceTensor> CallerArrays::place_inputs(Executor& executor) const {
  std::vector<DeviceTensor> placed;
  placed.reserve(inputs_.size());
  for (const ArrayView* input : inputs_) {
    const int64_t bytes = bytes_in(*input);
    const bool on_device =
        bytes > 0 && is_on_device(interface_, input->data, interface_.inputs[placed.size()].name);
    const bool in_place = on_device && is_aligned_for(interface_, *input);
    placed.push_back(
        {input->dtype, input->shape, in_place ? unowned(input->data) : executor.allocate(bytes)});
    if (in_place || bytes == 0) continue;
    if (on_device) {
      executor.copy(placed.back().data.get(), input->data, bytes);
    } else {
      executor.upload(placed.back().data.get(), input->data, bytes);
    }
  }
  return placed;
}

std::vector<DeviceTensor> CallerArrays::offer_outputs() const {
  std::vector<DeviceTensor> offered(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const MutableArrayView* output = outputs_[i];
    if (output == nullptr || bytes_in(*output) == 0) continue;
    if (is_on_device(interface_, output->data, interface_.output_names[i]) &&
        is_aligned_for(interface_, *output) && !overlaps_an_input(*output)) {
      offered[i] = {output->dtype, output->shape, unowned(output->data)};
    }
  }
  return offered;
}

Array CallerArrays::deliver(size_t position, const DeviceTensor& result, Executor& executor) const {
  const MutableArrayView& output = *outputs_[position];
  const std::string& name = interface_.output_names[position];
  if (output.dtype != result.dtype || output.shape != result.dims) {
    fail("output {} is {} of shape {}, but the array given for it is {} of shape {}", in_quotes(name),
         name_of(result.dtype), to_string(result.dims), name_of(output.dtype), to_string(output.shape));
  }
  if (result.data.get() != output.data && result.byte_size() > 0) {
    if (is_on_device(interface_, output.data, name)) {
      executor.copy(output.data, result.data.get(), result.byte_size());
    } else {
      executor.download(output.data, result.data.get(), result.byte_size());
    }
  }
  return {output.dtype, output.shape, unowned(output.data)};
}

std::vector<Array> CallerArrays::run(const Workspace::Session& session, bool on_host) const {
  std::vector<DeviceTensor> results = offer_outputs();
  session.runner.enqueue(place_inputs(session.executor), results);
  std::vector<Array> arrays;
  arrays.reserve(results.size());
  try {
    for (DeviceTensor& result : results) {
      if (outputs_[arrays.size()] != nullptr) {
        arrays.push_back(deliver(arrays.size(), result, session.executor));
        continue;
      }
      if (on_host && interface_.gpu)
        result.data = std::const_pointer_cast<char>(to_host(session.executor, result).bytes().data);
      arrays.push_back({result.dtype, std::move(result.dims), std::move(result.data)});
    }
  } catch (...) {
    // The caller may free its arrays once the run has failed.
    session.executor.finish();
    throw;
  }
  if (on_host) session.executor.finish();
  return arrays;
}

std::vector<Tensor> values_on_host(const Backend::Interface& interface,
                                   std::span<const ArrayView* const> inputs, CUstream_st* stream) {
  std::vector<Tensor> values;
  for (const ArrayView* input : inputs) {
    const int64_t bytes = bytes_in(*input);
    if (bytes == 0) {
      values.emplace_back(input->dtype, input->shape);
    } else if (interface.gpu && is_on_device(interface, input->data, interface.inputs[values.size()].name)) {
      const driver::DeviceScope scope(*interface.gpu);
      values.emplace_back(input->dtype, input->shape);
      driver::Stream(stream).download(values.back().mutable_data(), input->data, bytes);
    } else {
      values.emplace_back(
          input->dtype, input->shape,
          Bytes{std::static_pointer_cast<const char>(unowned(input->data)), static_cast<size_t>(bytes)});
    }
  }
  return values;
}

}  // namespace ferrule::api
