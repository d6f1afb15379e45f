#include "cuda/super/patch_problem.h"

#include <algorithm>

#include "cuda/matrix_problem.h"
#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// A thread keeps four registers of weights for each.
constexpr int64_t kMostPatchParts = 36;
constexpr int64_t kMostPatchChannels = 1 << 16;
constexpr int64_t kLongestPatchStride = 4;

std::vector<Expr> conjuncts_of(const Expr& condition) {
  std::vector<Expr> found;
  for (std::vector<Expr> pending = {condition}; !pending.empty();) {
    const Expr next = pending.back();
    pending.pop_back();
    if (next.op() == Op::And) {
      pending.insert(pending.end(), next.operands().begin(), next.operands().end());
    } else if (!next.is_true()) {
      found.push_back(next);
    }
  }
  return found;
}

/// Whether it is a function of the sum and of constants that go by channel.
bool has_channel_epilogue(const StepView& view) {
  const Expr& value = view.step.stores[0].value;
  const auto is_constant = [&](const Expr& load) { return view.buffer(load.id()).place == Place::Constant; };
  return !uses_axis(value, 0) && !uses_axis(value, 2) && !uses_axis(value, 3) &&
         find_all(value, Op::Check).empty() && std::ranges::all_of(find_all(value, Op::Load), is_constant);
}

bool describe_convolution(PatchProblem& problem, const StepView& view) {
  const auto& anchor = *view.step.as<ConvAnchor>();
  const View& input = anchor.input;
  if (anchor.conv.groups != 1 || why_not_on_tensor_cores(view) || !constant_weights(view) ||
      !has_channel_epilogue(view))
    return false;
  const Dims filter = static_dims(anchor.weights.shape).value();
  problem.input_type = view.buffer(input.slot).dtype;
  problem.result_type = view.buffer(view.step.stores[0].slot).dtype;
  problem.images = view.step.domain[0];
  problem.channels = filter[0];
  const int64_t per_chunk = kOperandChunkBytes / size_of(problem.input_type);
  const bool has_small_results = is_float(problem.result_type)
                                     ? size_of(problem.result_type) == 2
                                     : problem.result_type == DType::I8 || problem.result_type == DType::U8;
  const auto is_aligned = [&](const Expr& elements) { return is_multiple_of(elements, per_chunk); };
  if (size_of(problem.input_type) > 2 || !has_small_results || problem.channels % 8 != 0 ||
      problem.channels > kMostPatchChannels || !input.strides[1].is(1) || !is_aligned(filter[1]) ||
      !is_aligned(input.offset))
    return false;
  for (const size_t axis : {0, 2, 3}) {
    if (!input.shape[axis].is(1) && !is_aligned(input.strides[axis])) return false;
  }
  const auto axis_of = [&](size_t axis) {
    return SlidingAxis{filter[axis],
                       anchor.conv.strides[axis - 2],
                       anchor.conv.dilations[axis - 2],
                       anchor.conv.pads_before[axis - 2],
                       input.shape[axis],
                       view.step.domain[axis]};
  };
  problem.convolution = {axis_of(3), axis_of(2)};
  SlidingAxis& x = problem.convolution.x;
  const int64_t tap_chunks = filter[1] / per_chunk;
  if (std::max(x.stride, problem.convolution.y.stride) > kLongestPatchStride) return false;
  problem.tap_chunks = problem.pixel_chunks = (tap_chunks + 1) / 2 * 2;
  problem.data_chunks = tap_chunks;
  problem.pixel_stride = input.strides[3];

  // Under a view of overlapping windows lies a row of single chunks, which a tap reads on along.
  const int64_t apart = input.strides[3].as_integer().value_or(0) / per_chunk;
  if (apart > 0 && apart < tap_chunks && x.taps == 1 && x.stride == 1 && x.pad.is(0) &&
      x.inputs == x.outputs) {
    if (problem.convolution.y.taps % 2 == 0) problem.tap_chunks = tap_chunks;
    problem.pixel_chunks = problem.data_chunks = 1;
    problem.pixel_stride = per_chunk;
    x.stride = apart;
    x.inputs = (x.inputs - 1) * apart + tap_chunks;
  }
  return problem.parts() <= kMostPatchParts;
}

/// Finds the window, if the load reads the convolution's results at its own image and channel.
bool describe_behind(PatchProblem& problem, const Step& convolution, const Step& step) {
  const Shape& extents = problem.behind.window->extents;
  const Expr& offset = load_indices(problem.result_load)[0];
  const auto read = as_affine(offset, 4 + extents.size());
  const auto written = as_affine(convolution.stores[0].offset, 4);
  if (!read || !written || extents.size() < 2 || !(extents[0] * extents[1]).is(problem.behind.terms()) ||
      step.domain[0] != convolution.domain[0] || step.domain[1] != convolution.domain[1])
    return false;
  const auto axis_of = [&](size_t axis) {
    const auto multiple = [&](const Expr& stride) {
      int64_t factor = kLongestPatchStride;
      while (factor > 1 && (stride.is(0) || stride != written->strides[axis] * factor)) --factor;
      return factor;
    };
    return SlidingAxis{extents[axis - 2].value().i,       multiple(read->strides[axis]),
                       multiple(read->strides[axis + 2]), 0,
                       convolution.domain[axis],          step.domain[axis]};
  };
  problem.window = {axis_of(3), axis_of(2)};
  SlidingAxis& x = problem.window.x;
  SlidingAxis& y = problem.window.y;
  const std::vector<Expr> point = indices_over(step.domain);
  const std::vector<Expr> tap = indices_over(extents, 4);
  const std::vector<Expr> guards = conjuncts_of(load_guard(problem.result_load));
  const auto is_guarded = [&](const Expr& part) { return std::ranges::find(guards, part) != guards.end(); };
  for (int64_t pads = 0; pads < x.span(1) * y.span(1); ++pads) {
    x.pad = pads % x.span(1);
    y.pad = pads / x.span(1);
    if (read->offset != written->offset - y.pad * written->strides[2] - x.pad * written->strides[3]) continue;
    const Expr row = point[2] * y.stride + tap[0] * y.dilation - y.pad;
    const Expr column = point[3] * x.stride + tap[1] * x.dilation - x.pad;
    // Unguarded, the same offset could run on from one row into the next.
    if (offset ==
            substitute_indices(convolution.stores[0].offset, std::vector{point[0], point[1], row, column}) &&
        std::ranges::all_of(conjuncts_of(in_range(row, y.inputs) && in_range(column, x.inputs)), is_guarded))
      return true;
  }
  return false;
}

bool takes_maxima(const Reduce& window, const Expr& load, DType dtype) {
  if (window.combine != Combine::Max || load_guard(load).has_data() || uses_axis(load_guard(load), 1))
    return false;
  if (window.body == load) return load_guard(load).is_true() || dtype == DType::U8;
  return window.body == select(load_guard(load), load, neutral_element(Combine::Max, load.dtype()));
}

/// A window of one element that copies a convolution's results, as a new slot, to where they belong.
Step copying_step(Step step, DType dtype) {
  Store& store = step.stores[0];
  const Expr element = load(static_cast<int>(step.buffers.size()), dtype, {store.offset});
  step.buffers.push_back(step.buffers[store.slot]);
  step.anchor = Reduce{Combine::Max, {1, 1}, element};
  store.value = accumulator(element.dtype());
  return step;
}

}  // namespace

std::optional<PatchProblem> as_patch_problem(const GroupView& group) {
  if (group.count != 2 && group.count != 3) return std::nullopt;
  const int middle = group.member(0).step.as<NoAnchor>() != nullptr ? 1 : 0;
  const bool has_window = group.count == middle + 2;
  const StepView convolution = group.member(middle);
  const auto* anchor = convolution.step.as<ConvAnchor>();
  PatchProblem problem;
  if (anchor == nullptr || group.count > middle + 2 || convolution.step.domain.size() != 4 ||
      convolution.step.stores.size() != 1 || !describe_convolution(problem, convolution))
    return std::nullopt;
  // A map in front of a plain product has a kernel of its own.
  if (!has_window && problem.convolution.x.taps * problem.convolution.y.taps == 1 && problem.pixel_chunks > 1)
    return std::nullopt;
  problem.last =
      has_window ? group.member(middle + 1).step : copying_step(convolution.step, problem.result_type);
  const StepView last{group.program, group.segment, problem.last};
  const std::optional<LocalStep> behind = as_local_step(last);
  if (!behind || !behind->window || last.step.domain.size() != 4) return std::nullopt;
  problem.behind = *behind;
  if (problem.filter_taps() > 0 && !is_float(problem.result_type)) return std::nullopt;

  const int results = convolution.step.buffers[convolution.step.stores[0].slot];
  std::vector<Expr> loads = find_all(behind->window->body, Op::Load);
  std::erase_if(loads, [&](const Expr& load) {
    return load.id() == last.packed_slot() || last.step.buffers[load.id()] != results;
  });
  if (loads.size() != 1 || (has_window && !feeds_only_next(group, middle, loads[0].id())))
    return std::nullopt;
  problem.result_load = loads[0];
  if (!describe_behind(problem, convolution.step, last.step)) return std::nullopt;
  problem.takes_maxima = takes_maxima(*behind->window, loads[0], problem.result_type);

  if (middle == 1) {
    const Step& map = group.member(0).step;
    problem.front = as_local_step(group.member(0));
    if (!problem.front || !stores_densely(map) || !feeds_only_next(group, 0, anchor->input.slot))
      return std::nullopt;
    problem.front_instructions =
        (store_instructions(map) + 2) * kOperandChunkBytes / size_of(problem.input_type);
  }
  problem.epilogue_instructions = store_instructions(convolution.step);
  problem.behind_instructions = store_instructions(last.step);
  return problem;
}

}  // namespace ferrule::cuda
