#include "passes/pair_products.h"

#include <algorithm>
#include <list>

#include "passes/step_order.h"

namespace ferrule::passes {
namespace {

/// As many as one launch takes.
constexpr int kMostSiblings = 3;
/// A result that is made earlier than this would leave the cache before it is read, and keep its memory.
constexpr int kFarthestSibling = 8;

/// The buffer that a convolution or a product with constant weights takes its rows from.
std::optional<int> rows_buffer_of(const Segment& segment, const Step& step) {
  const auto* conv = step.as<ConvAnchor>();
  const auto* matmul = step.as<MatMulAnchor>();
  if (conv != nullptr ? conv->conv.groups != 1 : matmul == nullptr) return std::nullopt;
  if (segment.buffer_of(step, conv != nullptr ? conv->weights.slot : matmul->b.slot).place != Place::Constant)
    return std::nullopt;
  return step.buffers[conv != nullptr ? conv->input.slot : matmul->a.slot];
}

class ProductPairer {
 public:
  explicit ProductPairer(Segment& segment)
      : segment_(segment), needs_(prerequisites_of_steps(segment)), is_paired_(needs_.size()) {
    for (const Step& step : segment.steps) {
      order_.push_back(static_cast<int>(inputs_.size()));
      inputs_.push_back(rows_buffer_of(segment, step));
    }
  }

  void run() {
    sink_shortcuts();
    for (auto step = order_.begin(); step != order_.end(); ++step) raise_siblings(step);
    std::vector<Step> steps;
    steps.reserve(order_.size());
    for (const int step : order_) steps.push_back(std::move(segment_.steps[step]));
    segment_.steps = std::move(steps);
    move_results_to_last_writers(segment_);
  }

 private:
  using Position = std::list<int>::iterator;

  bool is_shortcut_of(int step, int reader) const {
    const Step& own = segment_.steps[step];
    if (!inputs_[step] || !inputs_[reader] || own.stores.size() != 1) return false;
    const int result = own.buffers[own.stores[0].slot];
    return own.domain == segment_.steps[reader].domain && inputs_[reader] != result &&
           segment_.memory.buffers[result].place == Place::Arena;
  }

  void sink_shortcuts() {
    std::vector<std::vector<int>> dependants(needs_.size());
    std::vector<Position> positions;
    for (auto step = order_.begin(); step != order_.end(); ++step) {
      positions.push_back(step);
      for (const int earlier : needs_[*step]) dependants[earlier].push_back(*step);
    }
    // Backwards, so that a chain of sums keeps its pairs.
    for (auto step = static_cast<int>(needs_.size()); step-- > 0;) {
      if (dependants[step].size() != 1 || !is_shortcut_of(step, dependants[step][0])) continue;
      const int reader = dependants[step][0];
      if (is_paired_[reader]) continue;
      order_.splice(positions[reader], order_, positions[step]);
      is_paired_[step] = is_paired_[reader] = true;
    }
  }

  /// They go in front of `first`, so that it stays beside its own reader.
  void raise_siblings(Position first) {
    if (!inputs_[*first] || is_paired_[*first]) return;
    std::vector<int> passed = {*first};
    int siblings = 1;
    for (auto next = std::next(first);
         next != order_.end() && siblings < kMostSiblings && std::ssize(passed) <= kFarthestSibling;) {
      const auto step = next++;
      const auto is_needed = [&](int other) { return needs_[*step].contains(other); };
      if (inputs_[*step] != inputs_[*first] || is_paired_[*step] || std::ranges::any_of(passed, is_needed)) {
        passed.push_back(*step);
        continue;
      }
      if (std::ssize(passed) > siblings) order_.splice(first, order_, step);
      passed.push_back(*step);
      is_paired_[*step] = true;
      ++siblings;
    }
  }

  Segment& segment_;
  std::vector<std::set<int>> needs_;
  std::vector<bool> is_paired_;
  std::vector<std::optional<int>> inputs_;
  std::list<int> order_;
};

}  // namespace

void pair_products(Segment& segment) { ProductPairer(segment).run(); }

}  // namespace ferrule::passes
