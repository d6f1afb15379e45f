#include "cuda/super/group.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "expr/traverse.h"

namespace ferrule::cuda {

int GroupView::first_slot(int position) const {
  int slot = 0;
  for (int before = 0; before < position; ++before) slot += member(before).packed_slot() + 1;
  return slot;
}

bool GroupView::is_inner(int buffer) const {
  if (segment.memory.buffers[buffer].place != Place::Arena) return false;
  const auto life = std::ranges::find(segment.memory.stacking, buffer, &Lifetime::buffer);
  return life != segment.memory.stacking.end() && life->first_step >= first &&
         life->last_step < first + count;
}

std::string GroupView::structure() const {
  std::string text;
  std::map<int, size_t> numbers;
  for (int position = 0; position < count; ++position) {
    const Step& step = member(position).step;
    text += structure_of(segment, step) + "\nbuffers";
    for (const int buffer : step.buffers) {
      const size_t number = numbers.try_emplace(buffer, numbers.size()).first->second;
      // Equal constants are pooled, which says nothing about the structure.
      const bool is_constant = segment.memory.buffers[buffer].place == Place::Constant;
      if (is_constant) numbers.erase(buffer);
      text += is_constant ? " constant" : fmt::format(" {}{}", number, is_inner(buffer) ? " inner" : "");
    }
    text += '\n';
  }
  return text;
}

void append_arguments(Candidate& whole, const GroupView& group, int position,
                      std::span<const runtime::Argument> arguments) {
  const int first_slot = group.first_slot(position);
  for (runtime::Argument argument : arguments) {
    if (auto* address = std::get_if<runtime::Address>(&argument)) address->buffer += first_slot;
    if (auto* map = std::get_if<runtime::TensorMap>(&argument)) map->base.buffer += first_slot;
    whole.launch.arguments.push_back(std::move(argument));
  }
}

bool writes(const Step& step, int buffer) {
  return std::ranges::any_of(step.stores,
                             [&](const Store& store) { return step.buffers[store.slot] == buffer; });
}

bool reads(const Step& step, int buffer) {
  if (std::ranges::find(step.buffers, buffer) == step.buffers.end()) return false;
  if (!writes(step, buffer)) return true;
  // A part of a concatenation may be computed from another part.
  const auto holds = [&](int slot) { return slot >= 0 && step.buffers[slot] == buffer; };
  if (const auto* conv = step.as<ConvAnchor>(); conv != nullptr && holds(conv->input.slot)) return true;
  if (const auto* matmul = step.as<MatMulAnchor>();
      matmul != nullptr && (holds(matmul->a.slot) || holds(matmul->b.slot)))
    return true;
  return std::ranges::any_of(post_order(expressions_of(step)),
                             [&](const Expr& expr) { return expr.op() == Op::Load && holds(expr.id()); });
}

}  // namespace ferrule::cuda
