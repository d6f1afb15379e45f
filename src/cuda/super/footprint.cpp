#include "cuda/super/footprint.h"

#include <algorithm>
#include <limits>

#include "cuda/super/group.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr Bounds kAnyOffset = {std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};

void cover(Footprint& footprint, int buffer, Bounds offsets) {
  Bounds& known = footprint.try_emplace(buffer, offsets).first->second;
  known = {std::min(known.min, offsets.min), std::max(known.max, offsets.max)};
}

/// Indices over the smallest box that holds the points from `first` to `last` in the step's order.
std::vector<Expr> box_of(const Step& step, int64_t first, int64_t last) {
  const std::vector<Expr> low = unflatten_offset(first, step.domain, step.order);
  const std::vector<Expr> high = unflatten_offset(last, step.domain, step.order);
  std::vector<Expr> box = indices_over(step.domain);
  for (const int axis : step.order) {
    box[axis] = low[axis] + index(axis, high[axis] - low[axis] + 1);
    if (low[axis] != high[axis]) break;
  }
  return box;
}

/// The loads whose offsets say all that the step reads of their buffers; nothing if there is no such list.
std::optional<std::vector<Expr>> loads_of(const StepView& view) {
  const Step& step = view.step;
  std::vector<Expr> roots = expressions_of(step);
  if (step.as<ConvAnchor>() != nullptr || step.as<MatMulAnchor>() != nullptr) {
    roots.push_back(as_reduction(view.segment, step).body);
  } else if (step.as<NoAnchor>() == nullptr && step.as<Reduce>() == nullptr &&
             step.as<NormAnchor>() == nullptr) {
    return std::nullopt;
  }
  std::vector<Expr> loads = post_order(roots);
  std::erase_if(loads, [&](const Expr& expr) {
    // The result of a stage is a load from a negative slot.
    return expr.op() != Op::Load || expr.id() < 0 || view.buffer(expr.id()).place == Place::Constant;
  });
  return loads;
}

bool reads_only_as_window(const Step& step, int slot) {
  return std::ranges::count(step.buffers, step.buffers[slot]) == 1 &&
         step.as<ConvAnchor>()->weights.slot != slot &&
         std::ranges::none_of(post_order(expressions_of(step)),
                              [&](const Expr& expr) { return expr.op() == Op::Load && expr.id() == slot; });
}

}  // namespace

std::optional<int> row_input_slot(const Step& step) {
  if (const auto* sort = step.as<SortAnchor>()) return sort->slot;
  if (const auto* prefix = step.as<PrefixAnchor>()) return prefix->slot;
  return std::nullopt;
}

Accesses whole_buffers(const Step& step) {
  Accesses accesses;
  for (const int buffer : step.buffers) {
    accesses.loads[buffer] = kAnyOffset;
    if (writes(step, buffer)) accesses.stores[buffer] = kAnyOffset;
  }
  return accesses;
}

bool may_read(const Accesses& reader, const Accesses& writer) {
  return std::ranges::any_of(writer.stores, [&](const auto& stored) {
    const auto loaded = reader.loads.find(stored.first);
    return loaded != reader.loads.end() && loaded->second.min <= stored.second.max &&
           stored.second.min <= loaded->second.max;
  });
}

AccessFinder::AccessFinder(const StepView& view) : step_(view.step), loads_(loads_of(view)) {}

Accesses AccessFinder::of_points(int64_t first, int64_t last) const {
  if (const std::optional<int> slot = row_input_slot(step_)) {
    const int64_t length = step_.domain.back().as_integer().value_or(1);
    const Bounds rows = {first / length * length, last / length * length + length - 1};
    return {{{step_.buffers[*slot], rows}}, {{step_.buffers[step_.stores[0].slot], rows}}};
  }
  if (!loads_) return whole_buffers(step_);
  const std::vector<Expr> box = box_of(step_, first, last);
  const auto reach = [&](const Expr& offset) { return substitute_indices(offset, box).bounds(); };
  Accesses accesses;
  for (const Expr& load : *loads_)
    cover(accesses.loads, step_.buffers[load.id()], reach(load_indices(load)[0]));
  // The padding around an image is not read, though its offsets lie in the neighbouring ones.
  if (const auto* conv = step_.as<ConvAnchor>();
      conv != nullptr && reads_only_as_window(step_, conv->input.slot)) {
    std::vector<Expr> image = indices_over(conv->input.shape);
    image[0] = box[0];
    const Bounds images = conv->input.offset_of(image).bounds();
    if (const auto own = accesses.loads.find(step_.buffers[conv->input.slot]); own != accesses.loads.end())
      own->second = {std::max(own->second.min, images.min), std::min(own->second.max, images.max)};
  }
  if (const auto totals = row_totals_of(step_))
    cover(accesses.loads, step_.buffers[totals->slot], kAnyOffset);
  for (const Store& store : step_.stores)
    cover(accesses.stores, step_.buffers[store.slot], reach(store.offset));
  return accesses;
}

}  // namespace ferrule::cuda
