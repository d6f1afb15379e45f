// What profiles say of a plan's steps.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "driver/step_labels.h"
#include "runtime/bound_launch.h"

namespace ferrule::runtime {

/// The segment's buffers that a launch reads or writes.
std::set<int> buffers_of(const Launch& launch);

/// The type that a convolution or a matrix product multiplies; nothing for other steps. Every kernel takes
/// its operands before what its epilogue reads.
std::optional<DType> multiplied_type(const StepInfo& step, const Launch& launch, const SegmentMemory& memory);

/// That type for the launch of the step at `first`: in a super kernel, that of the product with most work.
std::optional<DType> type_of_largest_product(const PlannedSegment& segment, size_t first,
                                             std::span<const int64_t> symbols);

/// "fp32", "tf32", "fp16", "bf16" or "int8". Empty for other types.
std::string precision_of_operand(DType dtype, bool tensor_cores);

/// What `launch`, of the step at `first`, does: a super kernel's members as one step.
StepInfo info_of_launch(const PlannedSegment& segment, size_t first, const Launch& launch);

/// Launches a segment's steps, and tells the profiler which is which. They are numbered from
/// `first_position`.
void enqueue_labelled(const PlannedSegment& segment, int first_position, std::span<const int64_t> symbols,
                      std::span<const BoundLaunch> launches, const driver::Stream& stream, bool dependent,
                      const driver::ProfilerHooks& profiler);

}  // namespace ferrule::runtime
