#include "runtime/step_labeller.h"

#include <algorithm>
#include <map>
#include <memory>

#include "expr/traverse.h"

namespace ferrule::runtime {

std::set<int> buffers_of(const Launch& launch) {
  std::set<int> buffers;
  for (const Argument& argument : launch.arguments) {
    if (const auto* address = std::get_if<Address>(&argument)) buffers.insert(address->buffer);
    if (const auto* map = std::get_if<TensorMap>(&argument)) buffers.insert(map->base.buffer);
  }
  return buffers;
}

std::optional<DType> multiplied_type(const StepInfo& step, const Launch& launch,
                                     const SegmentMemory& memory) {
  if (step.kind != "conv" && step.kind != "matmul") return std::nullopt;
  if (const std::vector<int>& own = launch.super_kernel.buffers; !own.empty())
    return memory.buffers[own.front()].dtype;
  for (const Argument& argument : launch.arguments) {
    const auto* map = std::get_if<TensorMap>(&argument);
    const Address* address = map != nullptr ? &map->base : std::get_if<Address>(&argument);
    // Packed weights are plain bytes, and int64 picks a matrix.
    if (address != nullptr && memory.buffers[address->buffer].place != Place::Constant &&
        memory.buffers[address->buffer].dtype != DType::I64)
      return memory.buffers[address->buffer].dtype;
  }
  return std::nullopt;
}

std::optional<DType> type_of_largest_product(const PlannedSegment& segment, size_t first,
                                             std::span<const int64_t> symbols) {
  const Membership& group = choose_variant(segment.steps[first], symbols).super_kernel;
  const int members = std::max(group.members - group.position, 1);
  std::optional<DType> largest;
  int64_t most_flops = -1;
  for (const PlannedStep& member : std::span(segment.steps).subspan(first, members)) {
    const std::optional<DType> dtype = multiplied_type(member.info, member.variants.back(), segment.memory);
    const int64_t flops = evaluate(member.info.flops, symbols);
    if (!dtype || flops <= most_flops) continue;
    largest = dtype;
    most_flops = flops;
  }
  return largest;
}

std::string precision_of_operand(DType dtype, bool tensor_cores) {
  switch (dtype) {
    case DType::F32: return tensor_cores ? "tf32" : "fp32";
    case DType::F16: return "fp16";
    case DType::BF16: return "bf16";
    case DType::I8:
    case DType::U8: return "int8";
    default: return {};
  }
}

StepInfo info_of_launch(const PlannedSegment& segment, size_t first, const Launch& launch) {
  StepInfo info = segment.steps[first].info;
  if (!launch.super_kernel.scope.empty()) info.name = launch.super_kernel.scope;
  for (int position = 1; position < launch.super_kernel.members; ++position) {
    const StepInfo& member = segment.steps[first + position].info;
    info.kind = "super kernel";
    for (const std::string& node : member.onnx_nodes) {
      if (std::ranges::find(info.onnx_nodes, node) == info.onnx_nodes.end()) info.onnx_nodes.push_back(node);
    }
    info.flops = info.flops + member.flops;
    info.bytes = info.bytes + member.bytes;
    info.results.insert(info.results.end(), member.results.begin(), member.results.end());
  }
  if (launch.super_kernel.bytes.defined()) info.bytes = launch.super_kernel.bytes;
  return info;
}

void enqueue_labelled(const PlannedSegment& segment, int first_position, std::span<const int64_t> symbols,
                      std::span<const BoundLaunch> launches, const driver::Stream& stream, bool dependent,
                      const driver::ProfilerHooks& profiler) {
  const std::shared_ptr<void> unlabel(nullptr, [&](void*) { profiler.label_launches(nullptr); });
  // By buffer, the profiler's number of the step that completed it.
  std::map<int, uint32_t> writers;
  for (size_t i = 0; i < launches.size(); ++i) {
    const Launch& launch = choose_variant(segment.steps[i], symbols);
    if (launch.super_kernel.position > 0) continue;
    const StepInfo info = info_of_launch(segment, i, launch);
    std::vector<uint32_t> reads;
    std::pair<int64_t, std::string> largest_input = {-1, ""};
    for (const int id : buffers_of(launch)) {
      const Buffer& buffer = segment.memory.buffers[id];
      if (buffer.place != Place::Input && !writers.contains(id)) continue;
      if (writers.contains(id)) reads.push_back(writers[id]);
      largest_input = std::max(largest_input, {evaluate(product(buffer.shape), symbols),
                                               precision_of_operand(buffer.dtype, launch.tensor_cores)});
    }
    if (const auto dtype = type_of_largest_product(segment, i, symbols))
      largest_input.second = precision_of_operand(*dtype, launch.tensor_cores);
    std::vector<const char*> nodes;
    for (const std::string& node : info.onnx_nodes) nodes.push_back(node.c_str());
    const driver::StepLabel label = {.position = first_position + static_cast<int>(i),
                                     .name = (info.name.empty() ? info.kind : info.name).c_str(),
                                     .kind = info.kind.c_str(),
                                     .tactic = launch.tactic.c_str(),
                                     .precision = largest_input.second.c_str(),
                                     .onnx_nodes = nodes.data(),
                                     .onnx_node_count = nodes.size(),
                                     .reads = reads.data(),
                                     .read_count = reads.size(),
                                     .tensor_cores = launch.tensor_cores,
                                     .flops = static_cast<double>(evaluate(info.flops, symbols)),
                                     .bytes = static_cast<double>(evaluate(info.bytes, symbols))};
    const uint32_t number = profiler.label_launches(&label);
    for (const int result : info.results) writers[result] = number;
    launches[i].enqueue(stream, dependent && !profiler.needs_single_launches);
  }
}

}  // namespace ferrule::runtime
