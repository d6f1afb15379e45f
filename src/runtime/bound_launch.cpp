#include "runtime/bound_launch.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "expr/traverse.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace ferrule::runtime {
namespace {

void* resolve(const Address& address, const Bindings& bindings) {
  return static_cast<char*>(bindings.addresses[address.buffer]) +
         evaluate(address.byte_offset, bindings.symbols);
}

CUtensorMapDataType element_type(const TensorMap& map) {
  switch (size_of(map.dtype)) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return map.tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

template <class T>
std::vector<T> evaluate_as(const std::vector<Expr>& expressions, const Bindings& bindings) {
  const Dims values = evaluate_shape(expressions, bindings.symbols);
  return {values.begin(), values.end()};
}

/// Drivers up to CUDA 13.1 set a bit that lets the hardware read past the end of a tensor under 128 KiB.
void forbid_reads_past_small_tensor(CUtensorMap& encoded, uint64_t span_bytes) {
  constexpr int kLastAffectedDriver = 13010;
  if (driver::api().version <= kLastAffectedDriver && span_bytes < (128 << 10))
    encoded.opaque[1] &= ~(uint64_t{1} << 21);
}

CUtensorMap encode(const TensorMap& map, const Bindings& bindings) {
  const auto dims = evaluate_as<cuuint64_t>(map.dims, bindings);
  const auto strides = evaluate_as<cuuint64_t>(map.byte_strides, bindings);
  const std::vector<cuuint32_t> box(map.box.begin(), map.box.end());
  std::vector<cuuint32_t> traversal(dims.size(), 1);
  CUtensorMap encoded = {};
  CUresult result = CUDA_SUCCESS;
  if (map.lower_corner.empty()) {
    result = driver::api().cuTensorMapEncodeTiled(
        &encoded, element_type(map), dims.size(), resolve(map.base, bindings), dims.data(), strides.data(),
        box.data(), traversal.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    std::copy(map.traversal_strides.begin(), map.traversal_strides.end(), traversal.begin() + 1);
    result = driver::api().cuTensorMapEncodeIm2col(
        &encoded, element_type(map), dims.size(), resolve(map.base, bindings), dims.data(), strides.data(),
        evaluate_as<int>(map.lower_corner, bindings).data(),
        evaluate_as<int>(map.upper_corner, bindings).data(), box[0], box[1], traversal.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  driver::check(result, "describing a tensor");
  uint64_t span_bytes = dims[0] * size_of(map.dtype);
  for (size_t axis = 1; axis < dims.size(); ++axis) span_bytes += (dims[axis] - 1) * strides[axis - 1];
  forbid_reads_past_small_tensor(encoded, span_bytes);
  return encoded;
}

}  // namespace

int scratch_bytes(const Launch& launch) {
  for (const Argument& argument : launch.arguments) {
    if (const auto* scratch = std::get_if<Scratch>(&argument)) return scratch->bytes;
  }
  return 0;
}

BoundLaunch::BoundLaunch(const Launch& launch, const driver::Kernel& kernel, const Bindings& bindings)
    : function_(kernel.function()),
      cluster_(launch.cluster),
      threads_(launch.threads),
      shared_bytes_(launch.shared_bytes),
      steps_(launch.super_kernel.position > 0 ? 0 : std::max(launch.super_kernel.members, 1)) {
  const int64_t blocks = evaluate(launch.blocks, bindings.symbols);
  if (blocks > std::numeric_limits<int32_t>::max())
    fail("a tensor is too large: its kernel needs {} blocks", blocks);
  if (blocks <= 0) return;
  blocks_ = static_cast<unsigned>(blocks);
  const auto add = [this](const auto& value) { add_argument(&value, sizeof value); };
  for (const Argument& argument : launch.arguments) {
    // An int32 is the first half of the int64, on the little-endian hosts that CUDA has.
    std::visit(Overloaded{[&](const Address& address) {
                            add(resolve(address, bindings));
                            buffers_.push_back(address.buffer);
                          },
                          [&](const Integer& integer) { add(evaluate(integer.value, bindings.symbols)); },
                          [&](const TensorMap& map) {
                            add(encode(map, bindings));
                            buffers_.push_back(map.base.buffer);
                          },
                          [&](const FailureFlag&) {
                            add(bindings.failure_flag);
                            add(bindings.failure_code);
                          },
                          [&](const Scratch&) { add(bindings.scratch); },
                          [&](const MemberTicks&) {
                            ticks_word_ = argument_words_.size();
                            add(uint64_t{0});
                          }},
               argument);
  }
}

BoundLaunch BoundLaunch::timing_members(uint64_t* ticks) const {
  BoundLaunch timing = *this;
  if (ticks_word_) timing.argument_words_[*ticks_word_] = reinterpret_cast<uintptr_t>(ticks);
  return timing;
}

void BoundLaunch::add_argument(const void* data, size_t bytes) {
  argument_starts_.push_back(argument_words_.size());
  argument_words_.resize(argument_words_.size() + (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  std::memcpy(&argument_words_[argument_starts_.back()], data, bytes);
}

std::vector<void*> BoundLaunch::argument_pointers() const {
  std::vector<void*> pointers;
  pointers.reserve(argument_starts_.size());
  for (const size_t start : argument_starts_)
    pointers.push_back(const_cast<uint64_t*>(&argument_words_[start]));
  return pointers;
}

bool BoundLaunch::uses_any(const std::vector<bool>& buffers) const {
  return std::ranges::any_of(buffers_, [&](int buffer) { return buffers[buffer]; });
}

void BoundLaunch::replace(const driver::Graph& graph, CUgraphNode node) const {
  std::vector<void*> arguments = argument_pointers();
  const CUDA_KERNEL_NODE_PARAMS parameters = {function_, blocks_,       cluster_,        1, threads_, 1,
                                              1,         shared_bytes_, arguments.data()};
  driver::check(driver::api().cuGraphExecKernelNodeSetParams(graph.get(), node, &parameters),
                "moving a graph to other arrays");
}

void BoundLaunch::enqueue(const driver::Stream& stream, bool dependent) const {
  if (blocks_ == 0) return;
  std::array<CUlaunchAttribute, 2> attributes = {};
  unsigned count = 0;
  if (dependent) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (cluster_ > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {1, cluster_, 1};
  }
  const CUlaunchConfig config = {blocks_,      cluster_,          1,    threads_, 1, 1, shared_bytes_,
                                 stream.get(), attributes.data(), count};
  std::vector<void*> arguments = argument_pointers();
  driver::check(driver::api().cuLaunchKernelEx(&config, function_, arguments.data(), nullptr),
                "launching a kernel");
}

}  // namespace ferrule::runtime
