#include "ir/graph.h"

namespace ferrule {

Op combining_op(Combine combine, DType dtype) {
  const bool logical = dtype == DType::Bool;
  switch (combine) {
    case Combine::Sum: return logical ? Op::Or : Op::Add;
    case Combine::Product: return logical ? Op::And : Op::Mul;
    case Combine::Max: return logical ? Op::Or : Op::Max;
    default: return logical ? Op::And : Op::Min;
  }
}

Expr neutral_element(Combine combine, DType dtype) {
  switch (combine) {
    case Combine::Sum: return constant(dtype, 0.0);
    case Combine::Product: return constant(dtype, 1.0);
    case Combine::Max: return constant(dtype, lowest_value(dtype));
    default: return constant(dtype, highest_value(dtype));
  }
}

std::string_view name_of(Combine combine) {
  switch (combine) {
    case Combine::Sum: return "sum";
    case Combine::Product: return "product";
    case Combine::Max: return "max";
    default: return "min";
  }
}

ValueId Graph::add_value(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::add_constant(Tensor tensor, std::string name) {
  return add_value({std::move(name), tensor.dtype(), to_shape(tensor.dims()), std::move(tensor)});
}

ValueId Graph::add_node(Operation operation, std::vector<ValueId> node_inputs, Value output,
                        std::vector<int> origins) {
  const ValueId id = add_value(std::move(output));
  nodes.push_back({std::move(operation), std::move(node_inputs), {id}, std::move(origins)});
  return id;
}

std::vector<Expr> expressions_of(const Operation& operation) {
  if (const auto* map = std::get_if<Map>(&operation)) return {map->body};
  if (const auto* reduce = std::get_if<Reduce>(&operation)) return {reduce->body};
  const auto* scatter = std::get_if<Scatter>(&operation);
  if (scatter == nullptr) return {};
  std::vector<Expr> expressions = scatter->target;
  expressions.insert(expressions.end(), {scatter->update, scatter->guard});
  return expressions;
}

void transform_expressions(Operation& operation, const std::function<Expr(const Expr&)>& transform) {
  if (auto* map = std::get_if<Map>(&operation)) map->body = transform(map->body);
  if (auto* reduce = std::get_if<Reduce>(&operation)) reduce->body = transform(reduce->body);
  if (auto* scatter = std::get_if<Scatter>(&operation)) {
    for (Expr& coordinate : scatter->target) coordinate = transform(coordinate);
    scatter->update = transform(scatter->update);
    scatter->guard = transform(scatter->guard);
  }
}

}  // namespace ferrule
