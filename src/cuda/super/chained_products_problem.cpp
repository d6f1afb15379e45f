#include "cuda/super/chained_products_problem.h"

#include <algorithm>

#include "cuda/weights.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// The most that one `wgmma` takes.
constexpr int64_t kWidestWholeRow = 256;
/// Of the middle's input, which stays in registers.
constexpr int64_t kMostHeldSteps = 4;
/// Keeps offsets into the weights within an int32, and the constants within shared memory.
constexpr int64_t kWidestMiddle = 16384;

/// A halo's steps are unrolled, which is slow to compile, and a wider head hides the loads of its taps
/// anyway.
constexpr int64_t kMostHaloSteps = 18;
constexpr int64_t kWidestHaloHead = 128;
constexpr int64_t kFarthestHaloReach = 768;

int in_whole_spans(int64_t columns) {
  return static_cast<int>((columns + kColumnSpan - 1) / kColumnSpan * kColumnSpan);
}

/// How many of a step's loads take what `earlier` writes. Its anchor's input is not among them.
int64_t loads_of_results(const Step& step, const Step& earlier) {
  const auto is_written = [&](int slot) { return slot >= 0 && writes(earlier, step.buffers[slot]); };
  const std::optional<RowTotals> totals = row_totals_of(step);
  return (totals && is_written(totals->slot) ? 1 : 0) +
         std::ranges::count_if(post_order(expressions_of(step)), [&](const Expr& expr) {
           return expr.op() == Op::Load && is_written(expr.id());
         });
}

std::optional<HaloWindow> as_sliding_window(const MatrixProblem& problem) {
  const ConvWindow& window = problem.window;
  const runtime::TensorMap& input = problem.input;
  const int64_t taps = window.filter[0] * window.filter[1];
  if (taps < 2 || problem.depth_steps > kMostHaloSteps || problem.columns > kWidestHaloHead)
    return std::nullopt;
  HaloWindow sliding;
  Expr dense = input.byte_strides[0];
  for (size_t axis = 0; axis < 2; ++axis) {
    const Expr& size = input.dims[axis + 1];
    dense = dense * size;
    if (!size.as_integer() || !window.pad[axis].as_integer() || window.stride[axis] != 1 ||
        window.output[axis] != size || (!input.dims[axis + 2].is(1) && input.byte_strides[axis + 1] != dense))
      return std::nullopt;
    sliding.image[axis] = size.value().i;
    sliding.pad[axis] = window.pad[axis].value().i;
  }
  // A single column has no stride of its own.
  if (sliding.image[0] == 1) return std::nullopt;
  sliding.reach = (window.filter[1] - 1) * window.dilation[1] * sliding.image[0] +
                  (window.filter[0] - 1) * window.dilation[0];
  if (sliding.reach > kFarthestHaloReach) return std::nullopt;
  sliding.pixels = {.base = input.base,
                    .dtype = input.dtype,
                    .tf32 = input.tf32,
                    .dims = {input.dims[0], problem.rows},
                    .byte_strides = {input.byte_strides[0]},
                    .box = input.box};
  return sliding;
}

/// Fills in a chain for one choice of roles, which follow each other in the steps' order.
class ChainMatcher {
 public:
  ChainMatcher(const GroupView& group, const std::vector<MatrixProblem>& problems, bool has_head,
               bool has_shortcut)
      : group_(group),
        problems_(problems),
        has_head_(has_head),
        has_shortcut_(has_shortcut),
        middle_((has_head ? 1 : 0) + (has_shortcut ? 1 : 0)),
        has_tail_(middle_ + 1 < group.count) {}

  std::optional<ChainedProducts> match() {
    if (middle_ >= group_.count || middle_ + 2 < group_.count || !fits() || !has_plain_dependencies() ||
        !match_middle() || (has_shortcut_ && !match_shortcut()))
      return std::nullopt;
    if (has_head_) {
      const int taker = chain_.middle_is_second ? middle_ - 1 : middle_;
      chain_.head = handing_over(0, taker, problems_[taker].input, false);
      if (!chain_.head) return std::nullopt;
      chain_.sliding = as_sliding_window(problems_.front());
    }
    if (has_tail_) {
      chain_.tail = last(false);
      const int span = chain_.tail->epilogue.summed_span;
      if (span > 0 && chain_.tail->tile_columns % span != 0) return std::nullopt;
    }
    return chain_;
  }

 private:
  int buffer_of(int position, const runtime::TensorMap& map) const {
    return group_.member(position).step.buffers[map.base.buffer];
  }

  bool takes_result(int position, int earlier) const {
    return writes(group_.member(earlier).step, buffer_of(position, problems_[position].input));
  }

  bool fits() const {
    const auto can_hold_input = [](const MatrixProblem& problem) {
      return size_of(problem.dtype) <= 2 && problem.depth_steps <= kMostHeldSteps &&
             problem.depth_steps == problem.steps_per_tap;
    };
    const MatrixProblem& middle = problems_[middle_];
    // A shortcut with only its middle is another family's.
    return (has_head_ || has_tail_) && (!has_head_ || problems_.front().columns <= kWidestWholeRow) &&
           (!has_tail_ || problems_.back().columns <= kWidestWholeRow) && middle.columns <= kWidestMiddle &&
           middle.columns % 8 == 0 && can_hold_input(middle) &&
           (!has_shortcut_ || can_hold_input(problems_[middle_ - 1]));
  }

  /// Whether no step needs another's result but in the ways that the roles provide for.
  bool has_plain_dependencies() {
    chain_.middle_is_second = has_shortcut_ && has_head_ && takes_result(middle_ - 1, 0);
    for (int position = 1; position < group_.count; ++position) {
      for (int earlier = 0; earlier < position; ++earlier) {
        const bool is_addend = has_shortcut_ && position == middle_ && earlier == middle_ - 1;
        const bool is_input =
            position > middle_
                ? earlier == middle_
                : has_head_ && earlier == 0 && position == (chain_.middle_is_second ? middle_ - 1 : middle_);
        if (takes_result(position, earlier) != is_input ||
            loads_of_results(group_.member(position).step, group_.member(earlier).step) !=
                (is_addend ? 1 : 0))
          return false;
      }
    }
    return true;
  }

  bool match_middle() {
    if (has_tail_) {
      const runtime::TensorMap& read = problems_.back().input;
      const std::optional<ChainedProduct> product = handing_over(middle_, middle_ + 1, read, true);
      if (!product) return false;
      chain_.middle = *product;
      chain_.stages_result = product->is_written;
    } else {
      chain_.middle = last(true);
      chain_.stages_result = chain_.middle.epilogue.result.has_value();
    }
    const std::optional<runtime::TensorMap>& staged = chain_.middle.epilogue.result;
    chain_.middle.tile_columns = staged ? staged->box[0] : kDepthBytes / 2;
    return chain_.middle.epilogue.summed_span == 0;
  }

  bool match_shortcut() {
    const std::optional<runtime::TensorMap>& addend = chain_.middle.epilogue.addend;
    if (addend) chain_.shortcut = handing_over(middle_ - 1, middle_, *addend, false);
    if (chain_.shortcut) chain_.shortcut->tile_columns = chain_.middle.tile_columns;
    return chain_.shortcut.has_value();
  }

  ChainedProduct last(bool staged) const {
    const int position = group_.count - 1;
    const StepView view = group_.member(position);
    const MatrixProblem& problem = problems_[position];
    std::optional<MatrixEpilogue> epilogue = matrix_epilogue(view, problem, staged);
    if (!epilogue) epilogue = matrix_epilogue(view, problem, false);
    return {position, problem, epilogue.value(), in_whole_spans(problem.columns)};
  }

  /// Nothing unless one of the step's results is exactly the matrix that `reader` reads.
  std::optional<ChainedProduct> handing_over(int position, int reader, const runtime::TensorMap& read,
                                             bool has_boxes) {
    const StepView view = group_.member(position);
    const int buffer = buffer_of(reader, read);
    const auto is_handed = [&](const Store& store) { return view.step.buffers[store.slot] == buffer; };
    if (std::ranges::count_if(view.step.stores, is_handed) != 1 || summed_span(view.step) > 0)
      return std::nullopt;
    const int slot = std::ranges::find_if(view.step.stores, is_handed)->slot;
    const bool is_inner = group_.is_inner(buffer);
    const MatrixProblem& problem = problems_[position];
    const std::optional<MatrixEpilogue> epilogue = matrix_epilogue(
        view, problem,
        Handover{.slot = slot, .takes_addend = has_boxes, .stores_too = !has_boxes && !is_inner});
    if (!epilogue) return std::nullopt;
    const runtime::TensorMap& written = epilogue->result.value();
    if (written.base.byte_offset != read.base.byte_offset || written.dims != read.dims ||
        written.byte_strides != read.byte_strides)
      return std::nullopt;
    if (is_inner) {
      chain_.on_chip.push_back(group_.first_slot(position) + slot);
      chain_.on_chip.push_back(group_.first_slot(reader) + read.base.buffer);
    }
    return ChainedProduct{position, problem, *epilogue, in_whole_spans(problem.columns), !is_inner};
  }

  const GroupView& group_;
  const std::vector<MatrixProblem>& problems_;
  bool has_head_;
  bool has_shortcut_;
  int middle_;
  bool has_tail_;
  ChainedProducts chain_;
};

}  // namespace

const ChainedProduct& ChainedProducts::first() const {
  if (head) return *head;
  return shortcut && middle_is_second ? *shortcut : middle;
}

const ChainedProduct* ChainedProducts::second() const {
  if (!shortcut) return nullptr;
  return middle_is_second ? &middle : &*shortcut;
}

std::vector<const ChainedProduct*> ChainedProducts::all() const {
  std::vector<const ChainedProduct*> products;
  if (head) products.push_back(&*head);
  if (shortcut) products.push_back(&*shortcut);
  products.push_back(&middle);
  if (tail) products.push_back(&*tail);
  return products;
}

int ChainedProducts::chunks() const {
  return static_cast<int>((middle.problem.columns + middle.tile_columns - 1) / middle.tile_columns);
}

std::vector<ChainedProducts> as_chained_products(const GroupView& group) {
  std::vector<MatrixProblem> problems;
  for (int position = 0; position < group.count; ++position) {
    const StepView view = group.member(position);
    if (view.step.as<ConvAnchor>() == nullptr && view.step.as<MatMulAnchor>() == nullptr) return {};
    const auto found = as_matrix_problem(view);
    if (!std::holds_alternative<MatrixProblem>(found)) return {};
    problems.push_back(std::get<MatrixProblem>(found));
  }
  std::vector<ChainedProducts> chains;
  for (const bool has_head : {false, true}) {
    for (const bool has_shortcut : {false, true}) {
      if (auto chain = ChainMatcher(group, problems, has_head, has_shortcut).match())
        chains.push_back(std::move(*chain));
    }
  }
  return chains;
}

}  // namespace ferrule::cuda
