#include "ir/traffic.h"

#include <map>

#include "expr/traverse.h"
#include "support/overloaded.h"

namespace ferrule {
namespace {

/// The most elements that an offset can name: one for each point of the axes that it uses.
Expr elements_at(const Expr& offset) {
  Expr count = 1;
  for (const Expr& axis : find_all(offset, Op::Index)) count = count * axis.extent();
  return count;
}

Expr elements_in(const View& view) {
  Expr count = elements_at(view.offset);
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (!view.strides[axis].is(0)) count = count * view.shape[axis];
  }
  return count;
}

/// A stride wider than the window skips pixels.
Expr elements_under_windows(const Step& step, const ConvAnchor& conv) {
  View read = conv.input;
  for (size_t axis = 2; axis < read.shape.size(); ++axis)
    read.shape[axis] = minimum(read.shape[axis], step.domain[axis] * conv.weights.shape[axis]);
  return elements_in(read);
}

/// Adds to `elements`, by buffer. Uses that overlap each count.
void add_uses(const Segment& segment, const Step& step, std::map<int, Expr>& elements) {
  const auto use = [&](int slot, const Expr& count) {
    Expr& sum = elements.try_emplace(step.buffers[slot], 0).first->second;
    sum = sum + count;
  };
  const auto use_views = [&](const auto&... views) { (use(views.slot, elements_in(views)), ...); };
  const auto use_whole = [&](const auto&... holders) {
    (use(holders.slot, product(segment.buffer_of(step, holders.slot).shape)), ...);
  };
  std::vector<Expr> expressions = expressions_of(step);
  std::visit(Overloaded{[&](const ConvAnchor& conv) {
                          use(conv.input.slot, elements_under_windows(step, conv));
                          use_views(conv.weights);
                        },
                        [&](const MatMulAnchor& matmul) {
                          use_views(matmul.a, matmul.b);
                          if (matmul.row_totals) use_whole(*matmul.row_totals);
                          expressions.push_back(matmul.b.offset);
                        },
                        [&](const AttentionAnchor& attention) {
                          use_views(attention.queries, attention.keys, attention.values);
                        },
                        [&](const SortAnchor& sort) { use_whole(sort, step.stores[0]); },
                        [&](const PrefixAnchor& prefix) { use_whole(prefix, step.stores[0]); },
                        [](const auto& /*has only loads*/) {}},
             step.anchor);
  for (const Expr& expr : post_order(expressions)) {
    // A norm's stage results are loads from no buffer.
    if (expr.op() == Op::Load && expr.id() >= 0) use(expr.id(), elements_at(load_indices(expr)[0]));
  }
  for (const Store& store : step.stores) use(store.slot, elements_at(store.offset));
}

}  // namespace

Expr bytes_moved(const Segment& segment, std::span<const Step> steps, const std::set<int>& on_chip) {
  std::map<int, Expr> elements;
  for (const Step& step : steps) add_uses(segment, step, elements);
  Expr bytes = 0;
  for (const auto& [number, count] : elements) {
    const Buffer& buffer = segment.memory.buffers[number];
    if (!on_chip.contains(number))
      bytes = bytes + minimum(count, product(buffer.shape)) * size_of(buffer.dtype);
  }
  return bytes;
}

}  // namespace ferrule
