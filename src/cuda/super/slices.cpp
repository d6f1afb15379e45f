#include "cuda/super/slices.h"

#include <algorithm>
#include <numeric>

#include "cuda/super/footprint.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// The outermost axis that has a length, if the step's kernels can do without some of it.
std::optional<int> axis_to_slice(const Step& step) {
  const auto found = std::ranges::find_if(step.order, [&](int axis) { return !step.domain[axis].is(1); });
  if (found == step.order.end() || row_totals_of(step) || summed_span(step) > 0) return std::nullopt;
  bool is_free = step.as<NoAnchor>() != nullptr || step.as<Reduce>() != nullptr;
  if (step.as<ConvAnchor>() != nullptr || step.as<NormAnchor>() != nullptr) is_free = *found == 0;
  if (step.as<MatMulAnchor>() != nullptr || (row_input_slot(step) && std::ranges::is_sorted(step.order)))
    is_free = *found + 1 < std::ssize(step.domain);
  return is_free ? std::optional(*found) : std::nullopt;
}

bool has_fixed_sizes(const StepView& view) {
  const auto is_fixed = [](const Expr& expr) { return !expr.has_symbols(); };
  for (int slot = 0; slot < view.packed_slot(); ++slot) {
    if (!std::ranges::all_of(view.buffer(slot).shape, is_fixed)) return false;
  }
  const bool is_matrix = view.step.as<ConvAnchor>() != nullptr || view.step.as<MatMulAnchor>() != nullptr;
  return std::ranges::all_of(view.step.domain, is_fixed) &&
         std::ranges::all_of(expressions_of(view.step), is_fixed) && is_fixed(view.step.info.flops) &&
         (!is_matrix || is_fixed(as_reduction(view.segment, view.step).body));
}

Accesses accesses_of_slice(const StepView& view, int slice, int count) {
  const int64_t points = product(view.step.domain).as_integer().value_or(0) / count;
  return AccessFinder(view).of_points(slice * points, (slice + 1) * points - 1);
}

bool are_independent(const GroupView& group, int count) {
  std::vector<std::vector<Accesses>> by_member(group.count);
  for (int position = 0; position < group.count; ++position) {
    for (int slice = 0; slice < count; ++slice)
      by_member[position].push_back(accesses_of_slice(group.member(position), slice, count));
    for (int earlier = 0; earlier < position; ++earlier) {
      for (int pair = 0; pair < count * count; ++pair) {
        if (pair / count != pair % count &&
            may_read(by_member[position][pair / count], by_member[earlier][pair % count]))
          return false;
      }
    }
  }
  return true;
}

}  // namespace

int independent_slices(const GroupView& group, int limit) {
  int64_t common = 0;
  for (int position = 0; position < group.count; ++position) {
    const Step& step = group.member(position).step;
    const std::optional<int> axis = axis_to_slice(step);
    if (!axis || !has_fixed_sizes(group.member(position)) || product(step.domain).is(0)) return 1;
    common = std::gcd(common, step.domain[*axis].as_integer().value_or(1));
  }
  int count = static_cast<int>(std::min<int64_t>(common, limit));
  while (count > 1 && common % count != 0) --count;
  return count > 1 && are_independent(group, count) ? count : 1;
}

std::set<int> evenly_sliced_buffers(const GroupView& group, int count) {
  std::map<int, bool> is_even;
  for (int position = 0; position < group.count; ++position) {
    for (int slice = 0; slice < count; ++slice) {
      const Accesses accesses = accesses_of_slice(group.member(position), slice, count);
      for (const Footprint* footprint : {&accesses.loads, &accesses.stores}) {
        for (const auto& [buffer, offsets] : *footprint) {
          const int64_t elements =
              product(group.segment.memory.buffers[buffer].shape).as_integer().value_or(0);
          const int64_t part = elements / count;
          bool& even = is_even.try_emplace(buffer, elements % count == 0).first->second;
          even = even && offsets.min >= slice * part && offsets.max < (slice + 1) * part;
        }
      }
    }
  }
  std::set<int> buffers;
  for (const auto& [buffer, even] : is_even) {
    if (even) buffers.insert(buffer);
  }
  return buffers;
}

void point_rows_at_slice(Candidate& kernel, const StepView& part, const Expr& slice) {
  for (runtime::Argument& argument : kernel.launch.arguments) {
    auto* address = std::get_if<runtime::Address>(&argument);
    if (address != nullptr && row_input_slot(part.step))
      address->byte_offset = slice * product(part.step.domain) * size_of(part.buffer(address->buffer).dtype);
  }
}

Step slice_of(const Step& step, int count, const Expr& slice) {
  const int axis = axis_to_slice(step).value();
  Step part = step;
  const Expr length = floor_div(step.domain[axis], count);
  part.domain[axis] = length;
  std::vector<Expr> indices = indices_over(part.domain);
  indices[axis] = slice * length + indices[axis];
  transform_step(
      part, [&](const Expr& expr) { return substitute_indices(expr, indices); }, std::identity());
  const auto narrow = [&](View& view) {
    view.offset = view.offset + slice * length * view.strides[axis];
    view.shape[axis] = length;
  };
  if (auto* conv = std::get_if<ConvAnchor>(&part.anchor)) narrow(conv->input);
  if (auto* matmul = std::get_if<MatMulAnchor>(&part.anchor)) {
    narrow(matmul->a);
    if (axis + 2 < std::ssize(step.domain)) narrow(matmul->b);
  }
  part.info.flops = floor_div(step.info.flops, count);
  part.footprint = floor_div(step.footprint, count);
  return part;
}

}  // namespace ferrule::cuda
