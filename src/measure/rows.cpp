#include "measure/rows.h"

#include <algorithm>

#include "expr/traverse.h"

namespace ferrule::measure {
namespace {

/// A scalar counts as one row.
Rows all_rows(const Value& value) {
  return {0, value.shape.empty() ? 1 : value.shape[0].as_integer().value_or(0)};
}

/// Walks the graph backwards to find the rows that each value is needed for, then forwards to compute only
/// those.
class RowCutter {
 public:
  RowCutter(const Graph& graph, Rows rows) : whole_(graph), wanted_(rows), needed_(graph.values.size()) {}

  Graph cut() {
    for (const ValueId id : whole_.outputs) need(id, wanted_);
    for (auto node = whole_.nodes.rbegin(); node != whole_.nodes.rend(); ++node) find_needs(*node);

    result_.values = whole_.values;
    result_.inputs = whole_.inputs;
    for (const Value& value : whole_.values) held_.push_back(all_rows(value));
    for (const Node& node : whole_.nodes) add_node(node);
    for (const ValueId id : whole_.outputs) result_.outputs.push_back(exactly(id, wanted_, {}));
    return std::move(result_);
  }

 private:
  static bool loads_by_index(const Node& node) {
    return node.as<Map>() != nullptr || node.as<Reduce>() != nullptr;
  }

  /// For the other kinds: whether each row of the output comes from the same row of this input.
  bool follows_output(const Node& node, size_t slot) const {
    const Value& input = whole_.values[node.inputs[slot]];
    if (node.as<Conv>() != nullptr) return slot == 0;
    if (node.as<MatMul>() == nullptr) return true;
    return input.rank() == 2 ? slot == 0 : all_rows(input) == all_rows(whole_.values[node.outputs[0]]);
  }

  bool can_cut(const Node& node) const {
    const int rank = whole_.values[node.outputs[0]].rank();
    if (node.as<Sort>() != nullptr || node.as<Prefix>() != nullptr) return rank > 1;
    return rank > 0 && (loads_by_index(node) || node.as<Conv>() != nullptr || node.as<MatMul>() != nullptr);
  }

  void need(ValueId id, Rows rows) {
    if (rows.count() <= 0) return;
    std::optional<Rows>& so_far = needed_[id];
    so_far = so_far ? Rows{std::min(so_far->begin, rows.begin), std::max(so_far->end, rows.end)} : rows;
  }

  Rows rows_computed(const Node& node) const {
    const ValueId output = node.outputs[0];
    return can_cut(node) && needed_[output] ? *needed_[output] : all_rows(whole_.values[output]);
  }

  Rows rows_read(const Node& node, size_t slot) const {
    const bool follows = can_cut(node) && follows_output(node, slot);
    return follows ? rows_computed(node) : all_rows(whole_.values[node.inputs[slot]]);
  }

  /// The node's operation, with its first index running over `rows_computed`.
  Operation shifted_operation(const Node& node) const {
    Operation operation = node.operation;
    const Rows rows = rows_computed(node);
    if (rows == all_rows(whole_.values[node.outputs[0]])) return operation;
    const Expr row = index(0, rows.count()) + rows.begin;
    transform_expressions(operation, [&](const Expr& expr) { return substitute_indices(expr, {&row, 1}); });
    return operation;
  }

  void find_needs(const Node& node) {
    if (!needed_[node.outputs[0]]) return;
    if (!loads_by_index(node)) {
      for (size_t slot = 0; slot < node.inputs.size(); ++slot) need(node.inputs[slot], rows_read(node, slot));
      return;
    }
    for (const Expr& expr : expressions_of(shifted_operation(node))) {
      for (const Expr& read : find_all(expr, Op::Load)) {
        const ValueId input = node.inputs[read.id()];
        const Rows all = all_rows(whole_.values[input]);
        const Bounds bounds = load_indices(read).empty() ? Bounds{0, 0} : load_indices(read)[0].bounds();
        need(input, {std::max<int64_t>(bounds.min, 0), std::min(bounds.max, all.end - 1) + 1});
      }
    }
  }

  void add_node(const Node& node) {
    const ValueId output = node.outputs[0];
    if (!needed_[output]) {
      // Nodes may still name it as an input, in loads that their rows never make.
      const Value& value = whole_.values[output];
      result_.nodes.push_back({Map{constant(value.dtype, 0.0)}, {}, {output}, node.origins});
      return;
    }
    Node cut_node{shifted_operation(node), node.inputs, node.outputs, node.origins};
    if (loads_by_index(node)) {
      transform_expressions(cut_node.operation,
                            [&](const Expr& root) { return with_loads_moved(node, root); });
    } else {
      for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
        cut_node.inputs[slot] = exactly(node.inputs[slot], rows_read(node, slot), node.origins);
      }
    }
    held_[output] = rows_computed(node);
    if (can_cut(node)) result_.values[output].shape[0] = held_[output].count();
    result_.nodes.push_back(std::move(cut_node));
  }

  /// Makes each load count rows from the first that its input holds.
  Expr with_loads_moved(const Node& node, const Expr& root) const {
    return rewrite(root, [&](const Expr& expr) {
      if (expr.op() != Op::Load || load_indices(expr).empty()) return expr;
      std::vector<Expr> operands = expr.operands();
      operands[1] = operands[1] - held_[node.inputs[expr.id()]].begin;
      return with_operands(expr, std::move(operands));
    });
  }

  /// A value that holds these rows of `id` and no others.
  ValueId exactly(ValueId id, Rows rows, std::vector<int> origins) {
    if (held_[id] == rows) return id;
    Value slice{{}, whole_.values[id].dtype, whole_.values[id].shape};
    slice.shape[0] = rows.count();
    std::vector<Expr> indices = indices_over(slice.shape);
    indices[0] = indices[0] + (rows.begin - held_[id].begin);
    const Map copy{load(0, slice.dtype, std::move(indices))};
    return result_.add_node(copy, {id}, std::move(slice), std::move(origins));
  }

  const Graph& whole_;
  Rows wanted_;
  /// By value of the whole graph. Unset where nothing reads it.
  std::vector<std::optional<Rows>> needed_;
  std::vector<Rows> held_;
  Graph result_;
};

}  // namespace

std::optional<int64_t> output_rows(const Model& model) {
  const Graph& graph = model.graph;
  const bool plain = std::none_of(graph.nodes.begin(), graph.nodes.end(),
                                  [](const Node& node) { return node.is_control(); }) &&
                     std::all_of(graph.values.begin(), graph.values.end(),
                                 [](const Value& value) { return static_dims(value.shape).has_value(); });
  if (!plain || graph.outputs.empty()) return std::nullopt;
  const Rows rows = all_rows(graph.values[graph.outputs[0]]);
  for (const ValueId id : graph.outputs) {
    if (graph.values[id].rank() == 0 || all_rows(graph.values[id]) != rows) return std::nullopt;
  }
  return rows.count();
}

Model keep_rows(const Model& model, Rows rows) {
  return {RowCutter(model.graph, rows).cut(), model.output_names, model.symbols, model.origins};
}

Tensor rows_of(const Tensor& tensor, Rows rows) {
  const int64_t row_bytes = tensor.byte_size() / tensor.dims()[0];
  Dims dims = tensor.dims();
  dims[0] = rows.count();
  return {tensor.dtype(), std::move(dims),
          tensor.bytes().slice(rows.begin * row_bytes, rows.count() * row_bytes)};
}

}  // namespace ferrule::measure
