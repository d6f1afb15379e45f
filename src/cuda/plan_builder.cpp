#include "cuda/plan_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cuda/weights.h"
#include "driver/nvrtc.h"
#include "support/error.h"

namespace ferrule::cuda {
namespace {

/// More would push the running kernel's own data out of the cache.
constexpr int64_t kMostPrefetchBytes = 8 << 20;

template <class Visit>
void for_each_address(runtime::Launch& launch, const Visit& visit) {
  for (runtime::Argument& argument : launch.arguments) {
    if (auto* address = std::get_if<runtime::Address>(&argument)) visit(*address);
    if (auto* map = std::get_if<runtime::TensorMap>(&argument)) visit(map->base);
  }
}

/// Copies what is asked for from one list to another, in the order of asking.
template <class Item>
class Compactor {
 public:
  explicit Compactor(std::vector<Item>& items)
      : old_(std::exchange(items, {})), kept_(items), positions_(old_.size(), -1) {}

  void keep(int& position) {
    if (positions_[position] < 0) {
      positions_[position] = static_cast<int>(kept_.size());
      kept_.push_back(old_[position]);
    }
    position = positions_[position];
  }

  /// -1 if it was not kept.
  int new_position(int old) const { return positions_[old]; }

 private:
  std::vector<Item> old_;
  std::vector<Item>& kept_;
  std::vector<int> positions_;
};

}  // namespace

PlanBuilder::PlanBuilder(const Program& program, const Target& target, KernelCompiler& compiler)
    : program_(program), compiler_(compiler) {
  plan_.architecture = target.binary_architecture();
  plan_.compiler_version = driver::nvrtc_version();
  plan_.dependent_launch = target.architecture >= 90;
  plan_.schedule = program.schedule;
  for (const Tensor& constant : program.constants) plan_.constants.push_back(constant.bytes());
  for (const Segment& segment : program.segments) {
    plan_.segments.push_back({segment.memory, {}});
    for (const Step& step : segment.steps) plan_.segments.back().steps.push_back({step.info, {}});
  }
}

int PlanBuilder::packed_buffer(int segment, int step, Packing packing) {
  std::vector<Buffer>& buffers = plan_.segments[segment].memory.buffers;
  const auto [entry, is_new] = packed_buffers_.try_emplace({segment, step, packing}, buffers.size());
  if (is_new) {
    const Segment& source = program_.segments[segment];
    const Bytes packed = pack_weights({program_, source, source.steps[step]}, packing);
    buffers.push_back({"",
                       DType::U8,
                       {static_cast<int64_t>(packed.size)},
                       {},
                       Place::Constant,
                       static_cast<int>(plan_.constants.size())});
    plan_.constants.push_back(packed);
  }
  return entry->second;
}

runtime::Launch PlanBuilder::link(int segment, int step, const Candidate& candidate) {
  runtime::Launch launch = candidate.launch;
  const CompiledKernel& compiled = compiler_.get(candidate.source);
  if (compiled.cubin.size == 0)
    internal_error("the kernel '{}' is needed, but {}\n{}", launch.tactic, compiled.flaw, candidate.source);
  const auto [binary, is_new] = binaries_.try_emplace(candidate.source, plan_.binaries.size());
  if (is_new) plan_.binaries.push_back({candidate.kernel_name, compiled.cubin});
  launch.binary = binary->second;
  const std::vector<int>& buffers = program_.segments[segment].steps[step].buffers;
  for_each_address(launch, [&](runtime::Address& address) {
    const bool is_packed = address.buffer == static_cast<int>(buffers.size());
    address.buffer = is_packed ? packed_buffer(segment, step, candidate.packing) : buffers[address.buffer];
  });
  return launch;
}

std::vector<runtime::Launch> PlanBuilder::link(int segment, const Selection& selection) {
  const std::vector<Step>& steps = program_.segments[segment].steps;
  const int count = static_cast<int>(steps.size());
  std::vector<runtime::Launch> launches;
  bool reversed = false;
  for (int step = 0; step < count; ++step) {
    const Candidate& candidate = *selection.candidates[step];
    runtime::Launch& launch = launches.emplace_back(link(segment, step, candidate));
    reversed = selection.reverses && candidate.chain && !reversed;
    if (!candidate.chain) continue;
    launch.arguments[candidate.chain->reversed] = runtime::Integer{reversed ? 1 : 0};
    if (reversed) launch.tactic += " reversed";

    int next = step + 1;
    while (next < count && !selection.candidates[next]->chain) ++next;
    if (!selection.prefetches || next == count) continue;
    const int weights = packed_buffer(segment, next, selection.candidates[next]->packing);
    launch.arguments[candidate.chain->prefetch] = runtime::Address{weights};
    launch.arguments[candidate.chain->prefetch + 1] = runtime::Integer{
        minimum(plan_.segments[segment].memory.buffers[weights].byte_size(), kMostPrefetchBytes)};
    launch.tactic += " prefetching";
  }
  return launches;
}

runtime::Plan PlanBuilder::finish(const Reporter& reporter) {
  Compactor binaries(plan_.binaries);
  Compactor constants(plan_.constants);
  for (runtime::PlannedSegment& segment : plan_.segments) {
    Compactor buffers(segment.memory.buffers);
    for (runtime::PlannedStep& step : segment.steps) {
      for (int& result : step.info.results) buffers.keep(result);
      for (runtime::Launch& launch : step.variants) {
        binaries.keep(launch.binary);
        for_each_address(launch, [&](runtime::Address& address) { buffers.keep(address.buffer); });
      }
    }
    for (Lifetime& lifetime : segment.memory.stacking) buffers.keep(lifetime.buffer);
    for (Buffer& buffer : segment.memory.buffers) {
      if (buffer.place == Place::Constant) constants.keep(buffer.position);
    }
  }
  for (const auto& [source, position] : binaries_) {
    const int kept = binaries.new_position(position);
    if (!reporter.dump || kept < 0) continue;
    const runtime::Binary& binary = plan_.binaries[kept];
    reporter.dump(fmt::format("kernel_{}_{}.cu", kept, binary.kernel_name), source);
    reporter.dump(fmt::format("kernel_{}_{}.cubin", kept, binary.kernel_name),
                  std::string(binary.cubin.view()));
  }
  return std::move(plan_);
}

}  // namespace ferrule::cuda
