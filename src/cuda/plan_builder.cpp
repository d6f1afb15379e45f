#include "cuda/plan_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "cuda/weights.h"
#include "driver/nvrtc.h"
#include "ir/factors.h"
#include "ir/traffic.h"
#include "schedule/bind.h"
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

void widen_lifetimes(SegmentMemory& memory, std::span<const std::pair<int, int>> first_and_last) {
  for (Lifetime& life : memory.stacking) {
    const Lifetime own = life;
    for (const auto& [first, last] : first_and_last) {
      if (own.last_step < first || last < own.first_step) continue;
      life = {life.buffer, std::min(life.first_step, first), std::max(life.last_step, last)};
    }
  }
}

void settle_arena(runtime::PlannedSegment& segment, std::span<const int64_t> symbols) {
  std::vector<std::pair<int, int>> groups;
  std::set<int> never_written;
  for (int step = 0; step < std::ssize(segment.steps); ++step) {
    for (const runtime::Launch& launch : segment.steps[step].variants) {
      const runtime::Membership& own = launch.super_kernel;
      if (own.members > 1 && own.position == 0) groups.emplace_back(step, step + own.members - 1);
      if (launch.when.is_true() && &launch == segment.steps[step].variants.data())
        never_written.insert(own.on_chip.begin(), own.on_chip.end());
    }
  }
  if (groups.empty()) return;
  std::erase_if(segment.memory.stacking,
                [&](const Lifetime& life) { return never_written.contains(life.buffer); });
  widen_lifetimes(segment.memory, groups);
  order_stacking(segment.memory, symbols);
}

}  // namespace

std::string_view form_name(SuperForm form) {
  constexpr std::array<std::string_view, 4> kNames = {"auto", "chain", "back-to-back", "persistent"};
  return kNames.at(static_cast<size_t>(form));
}

SegmentMemory memory_with_groups(SegmentMemory memory, std::span<const GroupChoice> groups,
                                 std::span<const int64_t> symbols) {
  std::vector<std::pair<int, int>> steps;
  for (const GroupChoice& group : groups) steps.emplace_back(group.first, group.end() - 1);
  widen_lifetimes(memory, steps);
  order_stacking(memory, symbols);
  return memory;
}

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

int PlanBuilder::add_constant(int segment, const Bytes& bytes) {
  std::vector<Buffer>& buffers = plan_.segments[segment].memory.buffers;
  buffers.push_back({"",
                     DType::U8,
                     {static_cast<int64_t>(bytes.size)},
                     {},
                     Place::Constant,
                     static_cast<int>(plan_.constants.size())});
  plan_.constants.push_back(bytes);
  return static_cast<int>(buffers.size()) - 1;
}

int PlanBuilder::packed_buffer(int segment, int step, Packing packing) {
  const auto [entry, is_new] = packed_buffers_.try_emplace({segment, step, packing});
  const Segment& source = program_.segments[segment];
  if (is_new)
    entry->second = add_constant(segment, pack_weights({program_, source, source.steps[step]}, packing));
  return entry->second;
}

int PlanBuilder::binary_of(const Candidate& candidate) {
  const CompiledKernel& compiled = compiler_.get(candidate.source);
  if (compiled.cubin.size == 0)
    internal_error("the kernel '{}' is needed, but {}\n{}", candidate.launch.tactic, compiled.flaw,
                   candidate.source);
  const auto [binary, is_new] = binaries_.try_emplace(candidate.source, plan_.binaries.size());
  if (is_new) plan_.binaries.push_back({candidate.kernel_name, compiled.cubin, compiled.was_cached});
  return binary->second;
}

runtime::Launch PlanBuilder::link(int segment, int step, const Candidate& candidate) {
  runtime::Launch launch = candidate.launch;
  launch.binary = binary_of(candidate);
  const std::vector<int>& buffers = program_.segments[segment].steps[step].buffers;
  for_each_address(launch, [&](runtime::Address& address) {
    const bool is_packed = address.buffer == static_cast<int>(buffers.size());
    address.buffer = is_packed ? packed_buffer(segment, step, candidate.packing) : buffers[address.buffer];
  });
  return launch;
}

std::vector<runtime::Launch> PlanBuilder::link_group(int segment, const GroupChoice& group) {
  const Candidate& candidate = *group.candidate;
  const int count = group.end() - group.first;
  const auto buffer_of = [&](int slot) {
    for (int position = 0; position < count; ++position) {
      const std::vector<int>& buffers = program_.segments[segment].steps[group.first + position].buffers;
      if (slot < std::ssize(buffers)) return buffers[slot];
      if (slot == std::ssize(buffers))
        return packed_buffer(segment, group.first + position, candidate.members[position].packing);
      slot -= static_cast<int>(buffers.size()) + 1;
    }
    const auto [table, is_new] = tables_.try_emplace({segment, candidate.table});
    if (is_new) {
      table->second =
          add_constant(segment, Bytes::own(std::string(reinterpret_cast<const char*>(candidate.table.data()),
                                                       candidate.table.size() * sizeof(int32_t))));
    }
    return table->second;
  };
  runtime::Launch whole = candidate.launch;
  whole.binary = binary_of(candidate);
  for_each_address(whole, [&](runtime::Address& address) { address.buffer = buffer_of(address.buffer); });
  std::set<int> on_chip;
  for (const int slot : candidate.on_chip) on_chip.insert(buffer_of(slot));
  whole.super_kernel = {count,
                        0,
                        group.scope,
                        std::string(form_name(candidate.form)),
                        candidate.members[0].tactic,
                        {on_chip.begin(), on_chip.end()},
                        group.notes};
  std::vector<runtime::Launch> launches = {whole};
  for (int position = 1; position < count; ++position) {
    launches.push_back({.when = whole.when,
                        .binary = whole.binary,
                        .blocks = 0,
                        .threads = whole.threads,
                        .tactic = candidate.members[position].tactic,
                        .tensor_cores = candidate.members[position].tensor_cores,
                        .super_kernel = {count, position}});
  }
  const Segment& source = program_.segments[segment];
  launches[0].super_kernel.bytes =
      bytes_moved(source, std::span(source.steps).subspan(group.first, count), on_chip);
  for (int position = 0; position < count; ++position) {
    const Step& step = source.steps[group.first + position];
    std::vector<int> buffers = step.buffers;
    // A product's first buffer tells which type it multiplies.
    if (step.as<ConvAnchor>() != nullptr || step.as<MatMulAnchor>() != nullptr)
      std::swap(buffers.front(), buffers[factors_of(step).input.slot]);
    for (const int buffer : buffers) {
      if (source.memory.buffers[buffer].place != Place::Constant)
        launches[position].super_kernel.buffers.push_back(buffer);
    }
  }
  return launches;
}

std::vector<runtime::Launch> PlanBuilder::link(int segment, const Selection& selection) {
  const int count = static_cast<int>(program_.segments[segment].steps.size());
  std::vector<runtime::Launch> launches(count);
  // Null for a super kernel's later members.
  std::vector<const Candidate*> leaders = selection.candidates;
  for (const GroupChoice& group : selection.groups) {
    std::ranges::move(link_group(segment, group), launches.begin() + group.first);
    std::fill(leaders.begin() + group.first, leaders.begin() + group.end(), nullptr);
    leaders[group.first] = group.candidate;
  }
  const auto first_packing = [&](int step) {
    if (leaders[step] == nullptr || !leaders[step]->chain) return Packing::None;
    return leaders[step]->members.empty() ? leaders[step]->packing : leaders[step]->members[0].packing;
  };
  bool reversed = false;
  for (int step = 0; step < count; ++step) {
    if (leaders[step] == nullptr) continue;
    const Candidate& candidate = *leaders[step];
    runtime::Launch& launch = launches[step];
    if (candidate.members.empty()) launch = link(segment, step, candidate);
    reversed = selection.reverses && candidate.chain && !reversed;
    if (!candidate.chain) continue;
    launch.arguments[candidate.chain->reversed] = runtime::Integer{reversed ? 1 : 0};
    if (reversed) launch.tactic += " reversed";

    int next = step + 1;
    while (next < count && first_packing(next) == Packing::None) ++next;
    if (!selection.prefetches || next == count) continue;
    const int weights = packed_buffer(segment, next, first_packing(next));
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
    settle_arena(segment, typical_values(plan_.schedule.symbols));
    Compactor buffers(segment.memory.buffers);
    for (runtime::PlannedStep& step : segment.steps) {
      for (int& result : step.info.results) buffers.keep(result);
      for (runtime::Launch& launch : step.variants) {
        binaries.keep(launch.binary);
        for (int& buffer : launch.super_kernel.on_chip) buffers.keep(buffer);
        for (int& buffer : launch.super_kernel.buffers) buffers.keep(buffer);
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
