#include "passes/operand_windows.h"

#include <algorithm>
#include <utility>

#include "expr/traverse.h"

namespace ferrule::passes {
namespace {

constexpr int kVectorBytes = 16;

/// Whether rows along `axis` are dense, and as well aligned as a copy's would be.
bool has_good_rows(const Value& value, const Affine& window, size_t axis) {
  if (value.shape[axis].is(1)) return true;
  if (!window.strides[axis].is(1)) return false;
  const auto is_aligned = [&](const Expr& elements) {
    return is_multiple_of(elements * size_of(value.dtype), kVectorBytes);
  };
  if (!is_aligned(value.shape[axis])) return true;
  for (size_t other = 0; other < window.strides.size(); ++other) {
    if (other != axis && !is_aligned(window.strides[other])) return false;
  }
  return is_aligned(window.offset);
}

bool suits(const Node& reader, ValueId id, const Value& value, const Affine& window) {
  const size_t rank = value.shape.size();
  if (reader.as<Conv>() != nullptr) {
    // A copy gives every spatial axis the positive stride that tensor maps need.
    for (size_t axis = 0; axis < rank; ++axis) {
      if (!value.shape[axis].is(1) && (window.strides[axis].is(0) || window.strides[axis].bounds().min < 0))
        return false;
    }
    return reader.inputs[0] != id || has_good_rows(value, window, 1);
  }
  return reader.as<MatMul>() != nullptr &&
         (has_good_rows(value, window, rank - 1) || has_good_rows(value, window, rank - 2));
}

/// Matrices that a lookup picks from a table, such as a mixture's experts. The offset reads the node's
/// inputs.
std::optional<OperandWindow> picked_matrices(const Graph& graph, const Uses& uses, const Node& node) {
  const Expr* access = as_lookup(node);
  const ValueId id = node.outputs[0];
  const Value& value = graph.values[id];
  if (access == nullptr || uses.is_output[id] || uses.readers[id].size() != 1) return std::nullopt;
  const Node& reader = graph.nodes[uses.readers[id][0]];
  const Value& table = graph.values[node.inputs[access->id()]];
  if (reader.as<MatMul>() == nullptr || reader.inputs[0] == id || table.constant.size() == 0 ||
      table.dtype != value.dtype)
    return std::nullopt;
  const Shape& result = graph.values[reader.outputs[0]].shape;
  const Expr& is_valid = load_guard(*access);
  const auto is_per_matrix = [&](const Expr& expr) {
    return std::ranges::all_of(find_all(expr, Op::Index), [&](const Expr& i) {
      return i.id() < value.rank() - 2 && i.extent() == result[i.id()];
    });
  };
  std::vector<Expr> picked(table.rank(), 0);
  std::vector<Expr> within(load_indices(*access).begin(), load_indices(*access).end());
  for (int axis = 0; axis < table.rank(); ++axis) {
    if (within[axis].has_data())
      picked[axis] = check(select(is_valid, std::exchange(within[axis], 0), 0), is_valid);
  }
  const Expr start = flatten_indices(picked, table.shape);
  const auto window = as_affine(flatten_indices(within, table.shape), value.shape.size());
  if (!window || !is_per_matrix(start)) return std::nullopt;
  return OperandWindow{node.inputs[access->id()], {window->offset + start, window->strides}};
}

}  // namespace

std::map<ValueId, OperandWindow> find_operand_windows(const Graph& graph, const Uses& uses,
                                                      const Concatenations& concatenations,
                                                      bool picks_matrices) {
  std::map<ValueId, OperandWindow> windows;
  for (const Node& node : graph.nodes) {
    const ValueId id = node.outputs[0];
    if (const auto picked = picks_matrices ? picked_matrices(graph, uses, node) : std::nullopt)
      windows[id] = *picked;
    if (!is_view(graph, node) || uses.is_output[id]) continue;
    const Expr& access = *as_movement(node);
    const ValueId source_id = node.inputs[access.id()];

    const Value& value = graph.values[id];
    const auto window =
        as_affine(concatenations.offset_of(graph, source_id, load_indices(access)), value.shape.size());
    if (window && std::ranges::all_of(uses.readers[id], [&](int reader) {
          return suits(graph.nodes[reader], id, value, *window);
        })) {
      windows[id] = {source_id, *window};
    }
  }
  return windows;
}

}  // namespace ferrule::passes
