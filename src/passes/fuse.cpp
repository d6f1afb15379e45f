#include "passes/fuse.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "expr/traverse.h"
#include "passes/depth_to_space.h"
#include "passes/editing.h"
#include "passes/operand_windows.h"

namespace ferrule::passes {
namespace {

/// Bounds the registers and the compile time of one kernel.
constexpr size_t kLargestStep = 600;
/// A Map of so few arithmetic operations may be computed many times over.
constexpr int kCheapOperations = 2;
constexpr int kNoStep = -1;

/// For a reader that transposes and then merges axes: the order of the source's axes in which it walks them.
std::optional<Layout> order_of_merged_axes(const Expr& access, const Shape& shape, const Shape& source) {
  constexpr size_t kHighestRank = 6;
  if (source.size() > kHighestRank || source.size() <= shape.size() || load_indices(access).empty())
    return std::nullopt;
  if (std::ranges::any_of(load_indices(access), &Expr::has_data)) return std::nullopt;
  const Expr own = flatten_indices(indices_over(shape), shape);
  Layout order = axis_order({}, source.size());
  do {
    // The innermost axis must move with the reader's own, which rules out most orders cheaply.
    const Expr& innermost = load_indices(access)[order.back()];
    const bool plausible = !innermost.has_indices() || shape.back().is(1) ||
                           uses_axis(innermost, static_cast<int>(shape.size()) - 1);
    if (plausible && flatten_indices(load_indices(access), source, order) == own) return order;
  } while (std::next_permutation(order.begin(), order.end()));
  return std::nullopt;
}

/// The coordinates at which a reader of `shape` takes the element `source_at` of `source`, if `access` takes
/// each element exactly once: as it is, reshaped or transposed.
std::optional<std::vector<Expr>> invert_access(const Expr& access, const Shape& shape, const Value& source,
                                               const std::vector<Expr>& source_at) {
  if (!load_guard(access).is_true()) return std::nullopt;
  if (shape == source.shape && std::ranges::equal(load_indices(access), indices_over(shape)))
    return source_at;
  if (product(shape) != product(source.shape)) return std::nullopt;
  const auto affine = as_affine(flatten_indices(load_indices(access), source.shape), shape.size());
  if (!affine) {
    const std::optional<Layout> walk =
        shape.empty() ? std::nullopt : order_of_merged_axes(access, shape, source.shape);
    if (!walk) return std::nullopt;
    return unflatten_offset(flatten_indices(source_at, source.shape, *walk), shape);
  }
  if (!affine->offset.is(0)) return std::nullopt;
  // The strides must be those of a dense tensor, in some order of the axes.
  Layout order = axis_order({}, shape.size());
  auto unplaced_end = order.end();
  for (Expr stride = 1; unplaced_end != order.begin(); stride = stride * shape[*unplaced_end]) {
    const auto next = std::find_if(order.begin(), unplaced_end, [&](int axis) {
      return shape[axis].is(1) || affine->strides[axis] == stride;
    });
    if (next == unplaced_end) return std::nullopt;
    std::iter_swap(next, --unplaced_end);
  }
  return unflatten_offset(flatten_indices(source_at, source.shape), shape, order);
}

bool is_cheap(const Expr& body) {
  int operations = 0;
  for (const Expr& expr : post_order(body)) {
    const Op op = expr.op();
    if ((op >= Op::Sqrt && op <= Op::Atanh) || op == Op::Pow || op == Op::Div || op == Op::Rem) return false;
    // A rounding is part of the conversion after it.
    if (expr.has_data() && op != Op::Load && op != Op::Round) ++operations;
  }
  return operations <= kCheapOperations;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const Concatenations& concatenations, std::span<const int64_t> symbols,
        const Options& options)
      : graph_(graph),
        symbols_(symbols),
        enabled_(options.optimize),
        scopes_(options.scopes),
        uses_(graph),
        step_of_(graph.nodes.size(), kNoStep),
        accesses_(graph.values.size()) {
    fusion_.placed.resize(graph.nodes.size());
    fusion_.concatenations = concatenations;
    fusion_.windows = find_operand_windows(graph, uses_, concatenations, options.for_gpu);
  }

  Fusion run() {
    grow_epilogues();
    place_other_maps();
    order_steps();
    return std::move(fusion_);
  }

 private:
  struct StepState {
    int root = 0;
    /// The anchored step before which this one must run; its own number if it is anchored.
    int deadline = 0;
    size_t size = 0;
    int scope = kNoScope;
  };

  /// A read of a value. Without a `load` it needs the value in memory.
  struct Access {
    int step = kNoStep;
    Expr load;
    /// How often the step evaluates it.
    double repeats = 0;
  };

  const Value& output_of(int position) const { return graph_.values[graph_.nodes[position].outputs[0]]; }

  double elements(const Shape& shape) const {
    const Dims dims = evaluate_shape(shape, symbols_);
    return std::accumulate(dims.begin(), dims.end(), 1.0, [](double all, int64_t dim) {
      return all * static_cast<double>(std::max<int64_t>(dim, 1));
    });
  }

  size_t size_of_node(int position) const {
    return post_order(expressions_of(graph_.nodes[position].operation)).size();
  }

  bool can_take(int step, int position) const {
    return steps_[step].size + size_of_node(position) <= kLargestStep &&
           !scopes_clash(steps_[step].scope, scopes_.scope_of(graph_.nodes[position]));
  }

  void start_step(int position, int deadline) {
    step_of_[position] = static_cast<int>(steps_.size());
    steps_.push_back({position, deadline, size_of_node(position), scopes_.scope_of(graph_.nodes[position])});
    fusion_.placed[position] = {indices_over(output_of(position).shape), graph_.nodes[position].operation};
  }

  void place(int position, int step, std::vector<Expr> coordinates, const Expr& guard) {
    step_of_[position] = step;
    steps_[step].size += size_of_node(position);
    steps_[step].scope = std::max(steps_[step].scope, scopes_.scope_of(graph_.nodes[position]));
    const Expr body = guarded(substitute_indices(graph_.nodes[position].as<Map>()->body, coordinates), guard);
    fusion_.placed[position] = {std::move(coordinates), Map{body}};
  }

  /// A Map may join only the latest step that it depends on: then its other inputs are ready in time.
  void grow_epilogues() {
    std::vector<int> latest_step(graph_.values.size(), kNoStep);
    for (int position = 0; position < static_cast<int>(graph_.nodes.size()); ++position) {
      const Node& node = graph_.nodes[position];
      int& latest = latest_step[node.outputs[0]];
      if (node.as<Map>() == nullptr) {
        latest = static_cast<int>(steps_.size());
        start_step(position, latest);
        continue;
      }
      for (const ValueId id : node.inputs) latest = std::max(latest, latest_step[id]);
      if (!enabled_ || latest == kNoStep || fusion_.windows.contains(node.outputs[0]) ||
          fusion_.concatenations.is_whole(node.outputs[0]) || is_left_to_reduction(node, latest))
        continue;
      auto coordinates = epilogue_coordinates(position, latest, latest_step);
      if (coordinates && !would_split_scope(position, latest))
        place(position, latest, std::move(*coordinates), boolean(true));
    }
  }

  /// The squares of a spelled-out norm after a product: stored by the product, they would hide the norm from
  /// `fold_norms`.
  bool is_left_to_reduction(const Node& node, int step) const {
    if (!is_matrix_work(graph_.nodes[steps_[step].root])) return false;
    const std::vector<int>& readers = uses_.readers[node.outputs[0]];
    if (uses_.is_output[node.outputs[0]] || readers.size() != 1 ||
        graph_.nodes[readers[0]].as<Reduce>() == nullptr)
      return false;
    const Expr& body = node.as<Map>()->body;
    return body.op() == Op::Mul && body.operand(0) == body.operand(1) && body.operand(0).op() == Op::Load &&
           uses_.readers[node.inputs[body.operand(0).id()]].size() > 1;
  }

  /// An unmarked Map must not make a scope's step wait for work outside the scope that itself waits for the
  /// scope.
  bool would_split_scope(int position, int step) const {
    const int scope = steps_[step].scope;
    return scope != kNoScope && scopes_.scope_of(graph_.nodes[position]) == kNoScope &&
           returns_to_scope(position, scope) && !returns_to_scope(steps_[step].root, scope);
  }

  /// Whether a node needs a step outside the scope that needs one inside.
  bool returns_to_scope(int position, int scope) const {
    const int first = std::ranges::find(steps_, scope, &StepState::scope)->root;
    std::set<std::pair<int, bool>> seen;
    for (std::vector<std::pair<int, bool>> pending = {{position, false}}; !pending.empty();) {
      const auto [reader, has_left] = pending.back();
      pending.pop_back();
      for (const ValueId id : graph_.nodes[reader].inputs) {
        const int producer = uses_.producer[id];
        if (producer < first) continue;
        const int step = step_of_[producer];
        const bool is_inside = step != kNoStep && steps_[step].scope == scope;
        if (is_inside && has_left) return true;
        const std::pair next(producer, has_left || (step != kNoStep && !is_inside));
        if (seen.insert(next).second) pending.push_back(next);
      }
    }
    return false;
  }

  std::optional<std::vector<Expr>> epilogue_coordinates(int position, int step,
                                                        const std::vector<int>& latest_step) const {
    const Node& anchor = graph_.nodes[steps_[step].root];
    if ((!is_matrix_work(anchor) && anchor.as<Reduce>() == nullptr) || !can_take(step, position))
      return std::nullopt;
    const Node& node = graph_.nodes[position];
    std::optional<std::vector<Expr>> coordinates;
    for (const Expr& access : find_all(node.as<Map>()->body, Op::Load)) {
      const ValueId source = node.inputs[access.id()];
      if (latest_step[source] != step) continue;
      const int producer = uses_.producer[source];
      if (step_of_[producer] != step) return std::nullopt;
      auto found = invert_access(access, output_of(position).shape, graph_.values[source],
                                 fusion_.placed[producer].coordinates);
      if (const auto* conv = anchor.as<Conv>(); conv != nullptr && !found) {
        found = invert_depth_to_space(access, output_of(position).shape, graph_.values[source].shape,
                                      conv->groups, fusion_.placed[producer].coordinates);
      }
      if (!found || (coordinates && coordinates != found)) return std::nullopt;
      coordinates = std::move(found);
    }
    return coordinates;
  }

  /// Backwards, so that all reads of a value are known when its producer is placed.
  void place_other_maps() {
    const int after_all = static_cast<int>(steps_.size());
    for (const ValueId id : graph_.outputs) accesses_[id].emplace_back();
    for (int position = static_cast<int>(graph_.nodes.size()); position-- > 0;) {
      const ValueId output = graph_.nodes[position].outputs[0];
      const std::vector<Access> reads = std::move(accesses_[output]);
      if (const auto window = fusion_.windows.find(output); window != fusion_.windows.end()) {
        for (const ValueId source : graph_.nodes[position].inputs) {
          accesses_[source].insert(accesses_[source].end(), reads.begin(), reads.end());
        }
        continue;
      }
      if (fusion_.concatenations.is_whole(output)) {
        // Its readers need each part in memory.
        for (const ValueId part : graph_.nodes[position].inputs) {
          accesses_[part].emplace_back();
          for (const Access& read : reads) accesses_[part].push_back({read.step, {}, 0});
        }
        continue;
      }
      double repeats = 0;
      if (step_of_[position] == kNoStep && reads.empty()) continue;
      if (step_of_[position] == kNoStep && may_inline(position, reads)) {
        const auto indices = load_indices(reads[0].load);
        place(position, reads[0].step, {indices.begin(), indices.end()}, load_guard(reads[0].load));
        repeats = reads[0].repeats;
      } else {
        int deadline = after_all;
        for (const Access& read : reads)
          deadline = read.step == kNoStep ? deadline : std::min(deadline, steps_[read.step].deadline);
        if (step_of_[position] == kNoStep) start_step(position, deadline);
        repeats = work_of(position);
      }
      fusion_.placed[position].stored =
          std::ranges::any_of(reads, [&](const Access& read) { return read.step != step_of_[position]; });
      record_accesses(position, repeats);
    }
  }

  double work_of(int position) const {
    const Node& node = graph_.nodes[position];
    if (const auto* scatter = node.as<Scatter>()) return elements(scatter->extents);
    const auto* reduce = node.as<Reduce>();
    return elements(output_of(position).shape) * (reduce != nullptr ? elements(reduce->extents) : 1);
  }

  bool may_inline(int position, const std::vector<Access>& reads) const {
    const Access& first = reads[0];
    if (!enabled_ || !first.load.defined() || !can_take(first.step, position)) return false;
    const auto is_same = [&](const Access& read) {
      return read.step == first.step && read.load.defined() && read.load.operands() == first.load.operands();
    };
    if (!std::ranges::all_of(reads, is_same) || std::ranges::any_of(first.load.operands(), &Expr::has_data))
      return false;
    const double repeats = std::ranges::max(reads, {}, &Access::repeats).repeats;
    return repeats < 2 * elements(output_of(position).shape) ||
           is_cheap(graph_.nodes[position].as<Map>()->body);
  }

  void record_accesses(int position, double repeats) {
    const Node& node = graph_.nodes[position];
    const int step = step_of_[position];
    for (size_t slot = 0; slot < node.inputs.size() && is_structural_input(node, slot); ++slot)
      accesses_[node.inputs[slot]].push_back({step, {}, 0});
    for (const Expr& expr : post_order(expressions_of(fusion_.placed[position].operation))) {
      if (expr.op() == Op::Load) accesses_[node.inputs[expr.id()]].push_back({step, expr, repeats});
    }
  }

  /// Anchored steps keep their order. The others run as late as they can, so that their results live briefly.
  void order_steps() {
    std::vector<FusedStep> steps(steps_.size());
    for (size_t step = 0; step < steps.size(); ++step) steps[step].root = steps_[step].root;
    for (int position = 0; position < static_cast<int>(step_of_.size()); ++position) {
      if (step_of_[position] != kNoStep) steps[step_of_[position]].nodes.push_back(position);
    }
    std::ranges::sort(steps, {}, [&](const FusedStep& step) {
      return std::tuple(steps_[step_of_[step.root]].deadline, graph_.nodes[step.root].as<Map>() == nullptr,
                        step.root);
    });
    fusion_.steps = std::move(steps);
  }

  const Graph& graph_;
  std::span<const int64_t> symbols_;
  bool enabled_;
  const ScopeMap& scopes_;
  Uses uses_;
  std::vector<StepState> steps_;
  std::vector<int> step_of_;
  std::vector<std::vector<Access>> accesses_;
  Fusion fusion_;
};

}  // namespace

Fusion fuse(const Graph& graph, const Concatenations& concatenations,
            std::span<const int64_t> typical_symbols, const Options& options) {
  return Fuser(graph, concatenations, typical_symbols, options).run();
}

}  // namespace ferrule::passes
