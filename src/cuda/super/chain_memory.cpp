#include "cuda/super/chain_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cuda/super/slices.h"
#include "cuda/weights.h"

namespace ferrule::cuda {
namespace {

constexpr int64_t kLargestChainPrefetch = 2 << 20;
/// A copy of more takes longer than the loads that it spares.
constexpr int64_t kLargestCopiedTensor = 32 << 10;

}  // namespace

ChainMemory::ChainMemory(const GroupView& group, std::span<const Candidate> kernels, const ChainRoom& room,
                         MemberWriter& writer)
    : group_(group), kernels_(kernels), room_(room), writer_(writer) {
  std::map<int, bool> is_plain;
  std::vector<std::pair<int, int>> buffers_and_slots;
  for (int position = 0; position < group.count; ++position) {
    const StepView view = group.member(position);
    for (int slot = 0; slot < view.packed_slot(); ++slot) {
      if (view.buffer(slot).place == Place::Constant) continue;
      const auto [entry, is_new] = is_plain.try_emplace(view.step.buffers[slot], true);
      entry->second = entry->second && kernels[position].tiling.value().plain_accesses;
      if (is_new) buffers_and_slots.emplace_back(entry->first, group.first_slot(position) + slot);
    }
  }
  const std::set<int> sliced = room.slices > 1 ? evenly_sliced_buffers(group, room.slices) : std::set<int>();
  for (const auto& [buffer, slot] : buffers_and_slots) {
    if (is_plain[buffer] && (room.slices == 1 || sliced.contains(buffer))) place_tensor(buffer, slot);
  }
}

std::optional<int> ChainMemory::reserve(int64_t bytes, int64_t largest) {
  if (bytes <= 0 || bytes > largest || room_.begin + bytes + 128 > room_.end) return std::nullopt;
  return std::exchange(room_.begin, room_.begin + static_cast<int>(bytes + 127) / 128 * 128);
}

void ChainMemory::place_tensor(int buffer, int slot) {
  const Expr size = group_.segment.memory.buffers[buffer].byte_size();
  const bool is_inner = group_.is_inner(buffer);
  const auto is_writer = [&](const Step& step) { return writes(step, buffer); };
  const auto writers =
      std::ranges::count_if(std::span(group_.segment.steps).subspan(group_.first, group_.count), is_writer);
  // A copy out would cover the parts that other steps write.
  if (!is_inner && (size.has_symbols() ||
                    (writers > 0 && writers != std::ranges::count_if(group_.segment.steps, is_writer))))
    return;
  const int64_t bytes = size.bounds().max / room_.slices;
  if (writers == 0 && room_.slices > 1 && bytes % 16 != 0) return;
  const auto offset =
      reserve(bytes, is_inner ? room_.largest_tensor : std::min(room_.largest_tensor, kLargestCopiedTensor));
  if (!offset) return;

  const int number = tensor_count();
  const int owner = number % room_.blocks;
  tensors_[buffer] = writers == 0 ? fmt::format("chain.staged({})", *offset)
                                  : fmt::format("chain.tensor({}, {})", owner, *offset);
  const auto moved = [&](const std::string& address, int64_t step) {
    return room_.slices > 1 ? fmt::format("member::advanced({}, i64{{slice}} * {})", address, step) : address;
  };
  tensors_[buffer] = moved(tensors_[buffer], -bytes);
  if (is_inner) {
    never_written_.push_back(slot);
    return;
  }
  const std::string name = fmt::format("tensor{}", number);
  writer_.add_parameter({"void*", name}, runtime::Address{slot});
  if (writers == 0) {
    fetch_inputs_ += fmt::format("  chain.stage({}, {}, {});\n", moved(name, bytes), bytes, *offset);
  } else {
    const std::string_view word = bytes % 16 == 0 ? "Vector<u32, 4>" : bytes % 4 == 0 ? "u32" : "u8";
    publish_results_ += fmt::format("  chain.publish<{}>({}, {}, {}, {}, {});\n", word, moved(name, bytes),
                                    bytes, owner, *offset, number);
  }
}

std::optional<std::string> ChainMemory::redirect(int position, const Parameter& parameter, int slot) {
  const StepView view = group_.member(position);
  const Candidate& kernel = kernels_[position];
  const int own = slot - group_.first_slot(position);
  const bool is_packed = own == view.packed_slot();
  const auto typed = [&](const std::string& address) {
    return fmt::format("static_cast<{}>({})", parameter.type, address);
  };
  if (!is_packed && view.buffer(own).place != Place::Constant) {
    const auto tensor = tensors_.find(view.step.buffers[own]);
    return tensor == tensors_.end() ? std::nullopt : std::optional(typed(tensor->second));
  }
  int64_t bytes = view.buffer(is_packed ? constant_weights(view).value().slot : own).byte_size().bounds().max;
  if (bytes > kLargestChainPrefetch) return std::nullopt;
  if (is_packed) bytes = static_cast<int64_t>(pack_weights(view, kernel.packing).size);
  const auto offset =
      kernel.tiling.value().plain_accesses ? reserve(bytes, room_.largest_tensor) : std::nullopt;
  if (!offset) {
    fetch_constants_ += fmt::format("  chain.prefetch({}, {});\n", parameter.name, bytes);
    return std::nullopt;
  }
  writer_.add_parameter(parameter, runtime::Address{slot});
  fetch_constants_ += fmt::format("  chain.stage({}, {}, {});\n", parameter.name, bytes, *offset);
  return typed(fmt::format("chain.staged({})", *offset));
}

}  // namespace ferrule::cuda
