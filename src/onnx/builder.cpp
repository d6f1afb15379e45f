// The builder's operands and nodes.
#include "onnx/builder.h"

#include <algorithm>

#include "expr/traverse.h"
#include "onnx/tensors.h"
#include "schedule/bind.h"

namespace ferrule::onnx {
namespace {

void check_limits(DType dtype, const Shape& shape) {
  if (shape.size() > kHighestRank) fail("a tensor has {} axes; the limit is {}", shape.size(), kHighestRank);
  double bytes = size_of(dtype);
  for (const Expr& dim : shape) {
    if (dim.has_data() || dim.has_indices() || dim.dtype() != DType::I64) {
      internal_error("{} is used as a dimension", to_string(dim));
    }
    if (dim.bounds().max < 0) fail("a tensor would have the shape {}", to_string(shape));
    bytes *= static_cast<double>(std::max<int64_t>(1, dim.bounds().min));
  }
  if (bytes > static_cast<double>(kLargestSize)) {
    fail("a {} tensor of shape {} is too large: the limit is 1 TiB", name_of(dtype), to_string(shape));
  }
}

}  // namespace

bool is_empty(const Shape& shape) {
  return std::any_of(shape.begin(), shape.end(), [](const Expr& dim) { return dim.is(0); });
}

Builder::Builder(std::vector<SymbolInfo> symbols, bool fold_all, int reversed_assumption)
    : scopes_(1),
      symbols_(std::move(symbols)),
      symbol_sources_(symbols_.size()),
      input_of_symbol_(symbols_.size()),
      reversed_assumption_(reversed_assumption),
      fold_all_(fold_all) {}

Operand Builder::new_operand(DType dtype, const Shape& shape) {
  check_limits(dtype, shape);
  const int id = static_cast<int>(operands_.size());
  return Operand(
      &operands_.emplace_back(OperandData{.builder = this, .id = id, .dtype = dtype, .shape = shape}));
}

Operand Builder::new_value(DType dtype, const Shape& shape) {
  const Operand operand = new_operand(dtype, shape);
  Scope& scope = scopes_.back();
  scope.value_by_operand[operand.data().id] = scope.graph.add_value({"", dtype, shape});
  return operand;
}

Operand Builder::input(const TensorInfo& info) {
  const Operand operand = new_value(info.dtype, info.shape);
  operand.data().is_model_input = true;
  name(operand, info.name);
  for (const Expr& size : info.shape) {
    if (size.op() == Op::Symbol) input_of_symbol_[size.id()] = info.name;
  }
  scopes_.back().graph.inputs.push_back(materialize(operand));
  return operand;
}

Operand Builder::constant(Tensor tensor) {
  const Operand operand = new_operand(tensor.dtype(), to_shape(tensor.dims()));
  operand.data().constant = std::move(tensor);
  return operand;
}

Operand Builder::tensor_of(DType dtype, const Dims& dims, const std::vector<Expr>& elements) {
  if (elements.empty()) return constant(Tensor(dtype, dims));
  const Shape shape = to_shape(dims);
  return map(dtype, shape, [&](const Indices& i) { return pick(elements, flatten_indices(i, shape)); });
}

Operand Builder::sequence(Operands items) {
  const Operand operand = new_operand(DType::Bool, {});
  operand.data().items = std::move(items);
  return operand;
}

Operand Builder::map(const Shape& shape, const Formula& formula) {
  const Expr body = formula(indices_over(shape));
  return emit(Map{body}, {}, body.dtype(), shape);
}

Operand Builder::map(DType dtype, const Shape& shape, const Formula& formula) {
  Expr body = formula(indices_over(shape));
  // The store rounds a float32 to 16 bits by itself.
  if (body.dtype() != compute_type(dtype)) body = cast(body, dtype);
  return emit(Map{body}, {}, dtype, shape);
}

Operand Builder::reduce(Combine combine, const Shape& shape, const Shape& extents, const Term& term) {
  const Expr body = term(indices_over(shape), indices_over(extents, static_cast<int>(shape.size())));
  if (is_empty(extents)) return emit(Map{neutral_element(combine, body.dtype())}, {}, body.dtype(), shape);
  if (product(extents).is(1)) return emit(Map{body}, {}, body.dtype(), shape);
  return emit(Reduce{combine, extents, body}, {}, body.dtype(), shape);
}

Operand Builder::scatter(const Operand& start, const Shape& extents, std::optional<Combine> combine,
                         const std::function<Update(const Indices&)>& update) {
  const Update write = update(indices_over(extents));
  if (is_empty(extents)) return start;
  const Expr value = cast(write.value, compute_type(start.dtype()));
  return emit(Scatter{extents, write.target, value, write.guard, combine}, {start}, start.dtype(),
              start.shape());
}

Operand Builder::node(Operation operation, const Operands& inputs, DType dtype, const Shape& shape) {
  for (const Operand& operand : inputs) {
    // A sum of no terms.
    if (is_empty(operand.shape())) return emit(Map{ferrule::constant(dtype, 0.0)}, {}, dtype, shape);
  }
  return emit(std::move(operation), inputs, dtype, shape);
}

void Builder::number_loads(Operation& operation, Operands& inputs) {
  std::unordered_map<int, int> slots;
  for (int slot = 0; slot < inputs.size(); ++slot) slots.emplace(inputs[slot].data().id, slot);
  transform_expressions(operation, [&](const Expr& root) {
    if (!root.has_data()) return root;
    return rewrite(root, [&](const Expr& expr) {
      if (expr.op() != Op::Load) return expr;
      OperandData& data = operands_[expr.id()];
      const auto [entry, is_new] = slots.emplace(data.id, static_cast<int>(inputs.size()));
      if (is_new) inputs.emplace_back(&data);
      const std::span<const Expr> indices = load_indices(expr);
      return load(entry->second, data.dtype, {indices.begin(), indices.end()}, load_guard(expr));
    });
  });
}

Operand Builder::emit(Operation operation, Operands inputs, DType dtype, const Shape& shape) {
  check_limits(dtype, shape);
  if (is_empty(shape)) {
    operation = Map{ferrule::constant(dtype, 0.0)};
    inputs.clear();
  }
  number_loads(operation, inputs);
  if (std::optional<Operand> folded = fold_constants(operation, inputs, dtype, shape)) return *folded;
  if (std::optional<Operand> folded = fold_sizes(operation, inputs, dtype, shape)) return *folded;
  const Operand output = new_value(dtype, shape);
  append(std::move(operation), inputs, {output});
  return output;
}

void Builder::append(Operation operation, const Operands& inputs, const Operands& outputs) {
  Node node{std::move(operation), {}, {}, {}};
  for (const Operand& operand : inputs) node.inputs.push_back(materialize(operand));
  for (const Operand& operand : outputs) {
    node.outputs.push_back(materialize(operand));
    operand.data().sources = inputs;
  }
  if (origin_ >= 0) node.origins.push_back(origin_);
  scopes_.back().graph.nodes.push_back(std::move(node));
}

ValueId Builder::materialize(const Operand& operand) {
  if (!operand.defined()) fail("a tensor is missing");
  if (operand.items())
    fail("a sequence is not supported here: only tensors pass in and out of a graph or a body");
  Scope& scope = scopes_.back();
  const OperandData& data = operand.data();
  if (const auto found = scope.value_by_operand.find(data.id); found != scope.value_by_operand.end()) {
    return found->second;
  }
  ValueId id = 0;
  if (data.constant.defined()) {
    id = scope.graph.add_constant(data.constant, data.name);
  } else if (!data.elements.empty()) {
    id = scope.graph.add_node(Map{operand.at(indices_over(data.shape))}, {},
                              {data.name, data.dtype, data.shape},
                              origin_ >= 0 ? std::vector{origin_} : std::vector<int>{});
  } else {
    id = scope.graph.add_value({"", data.dtype, data.shape});
    scope.captures.push_back(operand);
  }
  return scope.value_by_operand[data.id] = id;
}

int Builder::add_origin(Origin origin) {
  origins_.push_back(std::move(origin));
  return static_cast<int>(origins_.size()) - 1;
}

void Builder::name(const Operand& operand, std::string_view name) {
  OperandData& data = operand.data();
  if (!data.name.empty()) return;
  data.name = name;
  Scope& scope = scopes_.back();
  const auto found = scope.value_by_operand.find(data.id);
  if (found != scope.value_by_operand.end()) scope.graph.values[found->second].name = name;
}

std::string Builder::describe(const Shape& shape) const { return to_string(shape, names_of(symbols_)); }

Model Builder::finish(const Operands& outputs, std::vector<std::string> output_names) {
  Graph& graph = scopes_.back().graph;
  for (const Operand& output : outputs) graph.outputs.push_back(materialize(output));
  graph.nodes.insert(graph.nodes.begin(), first_nodes_.begin(), first_nodes_.end());
  return {std::move(graph), std::move(output_names), std::move(symbols_), std::move(origins_)};
}

}  // namespace ferrule::onnx
