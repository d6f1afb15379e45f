#include "runtime/segment_binder.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace ferrule::runtime {
namespace {

/// Segments that stay bound, each to its own sizes and addresses.
constexpr int64_t kMostBoundSegments = 512;
/// Enough for a caller who alternates between two inputs and two outputs.
constexpr size_t kMostAddressSets = 4;
/// The widest access of any kernel.
constexpr uintptr_t kTensorAlignment = 16;

void* aligned_address_of(const Buffer& buffer, void* address) {
  if (reinterpret_cast<uintptr_t>(address) % kTensorAlignment != 0)
    fail("the GPU address of '{}' is not a multiple of {} bytes", buffer.name, kTensorAlignment);
  return address;
}

}  // namespace

SegmentBinder::SegmentBinder(const LoadedPlan& loaded, StreamOrder& streams, int32_t* failure_flag,
                             const std::vector<int32_t>& first_codes)
    : loaded_(loaded), streams_(streams), failure_flag_(failure_flag), first_codes_(first_codes) {}

BoundSegment& SegmentBinder::bind(int segment, std::span<const int64_t> symbols,
                                  std::span<void* const> inputs, std::span<void* const> outputs) {
  key_.assign(symbols.begin(), symbols.end());
  key_.push_back(segment);
  arrays_.assign(inputs.begin(), inputs.end());
  arrays_.insert(arrays_.end(), outputs.begin(), outputs.end());
  BoundSegment& bound = find_or_bind({segment, symbols, inputs, outputs});
  bound.repeated = std::exchange(bound.last_use, ++uses_) != 0;
  if (streams_.is_capturing() && (captured_arenas_.empty() || captured_arenas_.back() != arena_))
    captured_arenas_.push_back(arena_);
  return bound;
}

BoundSegment& SegmentBinder::find_or_bind(const Request& request) {
  if (const auto found = entries_.find(key_); found != entries_.end()) {
    std::vector<Entry>& sets = found->second;
    if (const auto same = std::ranges::find(sets, arrays_, &Entry::arrays); same != sets.end())
      return same->bound;
    if (sets.size() >= kMostAddressSets) {
      const auto oldest =
          std::ranges::min_element(sets, {}, [](const Entry& entry) { return entry.bound.last_use; });
      // Taken out first, so that a failure leaves nothing half moved.
      BoundSegment bound = std::move(oldest->bound);
      sets.erase(oldest);
      move_to(request, bound);
      return sets.emplace_back(Entry{arrays_, std::move(bound)}).bound;
    }
  }
  BoundSegment bound = bind_anew(request);
  forget_the_old();
  return entries_[key_].emplace_back(Entry{arrays_, std::move(bound)}).bound;
}

void SegmentBinder::forget_the_old() {
  int64_t count = 0;
  for (const auto& sets : entries_) count += std::ssize(sets.second);
  if (count < kMostBoundSegments) return;
  for (auto& sets : entries_) {
    std::erase_if(sets.second,
                  [&](const Entry& entry) { return entry.bound.last_use <= uses_ - kMostBoundSegments / 2; });
  }
  std::erase_if(entries_, [](const auto& sets) { return sets.second.empty(); });
}

BoundSegment SegmentBinder::bind_anew(const Request& request) {
  const PlannedSegment& segment = loaded_.plan->segments[request.segment];
  const ArenaPlacement placement = place_in_arena(segment.memory, request.symbols);
  reserve_arena(placement.bytes);
  BoundSegment bound;
  for (const Buffer& buffer : segment.memory.buffers) {
    void* address = static_cast<char*>(arena_.get()) + placement.offsets[bound.addresses.size()];
    if (buffer.place == Place::Input) address = request.inputs[buffer.position];
    if (buffer.place == Place::Output) address = request.outputs[buffer.position];
    if (buffer.place == Place::Constant) address = loaded_.constants.addresses[buffer.position];
    bound.addresses.push_back(aligned_address_of(buffer, address));
  }
  for (size_t step = 0; step < segment.steps.size(); ++step)
    bound.launches.push_back(bind_step(request, step, bound.addresses));
  return bound;
}

void SegmentBinder::move_to(const Request& request, BoundSegment& bound) {
  const PlannedSegment& segment = loaded_.plan->segments[request.segment];
  std::vector<bool> moved(bound.addresses.size(), false);
  for (size_t id = 0; id < bound.addresses.size(); ++id) {
    const Buffer& buffer = segment.memory.buffers[id];
    if (buffer.place != Place::Input && buffer.place != Place::Output) continue;
    void* address = (buffer.place == Place::Input ? request.inputs : request.outputs)[buffer.position];
    moved[id] = std::exchange(bound.addresses[id], aligned_address_of(buffer, address)) != address;
  }
  bound.stamped_graph = {};
  if (bound.nodes.empty()) bound.graph = {};
  for (size_t step = 0; step < bound.launches.size(); ++step) {
    if (!bound.launches[step].uses_any(moved)) continue;
    bound.launches[step] = bind_step(request, step, bound.addresses);
    if (!bound.nodes.empty()) bound.launches[step].replace(bound.graph.executable, bound.nodes[step]);
  }
}

BoundLaunch SegmentBinder::bind_step(const Request& request, size_t step, std::span<void* const> addresses) {
  const Launch& launch = choose_variant(loaded_.plan->segments[request.segment].steps[step], request.symbols);
  const int32_t code = first_codes_[request.segment] + static_cast<int32_t>(step);
  return {launch,
          loaded_.kernels[launch.binary],
          {request.symbols, addresses, failure_flag_, code, scratch_of(launch)}};
}

void SegmentBinder::reserve_arena(int64_t bytes) {
  if (arena_ && bytes <= arena_bytes_) return;
  streams_.refuse_capture("is the first with such shapes: run it once before");
  streams_.current().synchronize();
  entries_.clear();
  arena_.reset();
  arena_ = driver::try_allocate(bytes);
  if (!arena_) {
    streams_.trim();
    arena_ = driver::allocate(bytes);
  }
  arena_bytes_ = bytes;
}

void* SegmentBinder::scratch_of(const Launch& launch) {
  const int bytes = scratch_bytes(launch);
  if (bytes == 0) return nullptr;
  std::shared_ptr<void>& scratch = scratches_[&launch];
  if (!scratch) {
    streams_.refuse_capture("is the first with such shapes: run it once before");
    scratch = driver::allocate(bytes);
    streams_.current().fill(scratch.get(), 0, bytes);
  }
  return scratch.get();
}

}  // namespace ferrule::runtime
