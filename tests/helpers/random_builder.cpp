#include "helpers/random_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace ferrule::testing {
namespace {

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return shape.size() <= target.size() &&
         std::equal(shape.rbegin(), shape.rend(), target.rbegin(),
                    [](const Expr& own, const Expr& wanted) { return own.is(1) || own == wanted; });
}

}  // namespace

Expr Operand::broadcast(int slot, const Shape& target) const {
  const std::vector<Expr> all = indices_over(target);
  std::vector<Expr> indices(all.end() - rank(), all.end());
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis].is(1)) indices[axis] = 0;
  }
  return at(slot, indices);
}

RandomBuilder::RandomBuilder(uint64_t seed, const RandomGraphOptions& options)
    : engine_(seed), options_(options) {
  result_.input_sets.resize(kInputSets);
  result_.tolerance = tolerance_for(DType::F32);
  batch_ = chance(40) ? input_symbol("batch", chance(30) ? 0 : 1, 3) : Expr(between(1, 2));
  length_ = chance(40) ? input_symbol("length", 1, one_of({4, 9, 20})) : Expr(between(1, 20));
  // This input binds the symbols, whatever else is added.
  if (!input_symbols_.empty()) input(DType::F32, input_symbols_);
  operands_.clear();
}

Expr RandomBuilder::input_symbol(const std::string& name, int least, int most) {
  const Bounds bounds{least, chance(50) ? most : kLargestSize};
  const int id = static_cast<int>(result_.model.symbols.size());
  result_.model.symbols.push_back({name, bounds, most});
  for (Dims& values : symbol_values_) values.push_back(between(least, most));
  return input_symbols_.emplace_back(symbol(id, bounds));
}

int RandomBuilder::inner_symbol(Bounds bounds, int64_t largest) {
  const int id = static_cast<int>(result_.model.symbols.size());
  result_.model.symbols.push_back({fmt::format("inner{}", id), bounds, largest});
  for (Dims& values : symbol_values_) values.push_back(largest);
  return id;
}

Expr RandomBuilder::dimension() {
  return chance(25) ? length_ : Expr(one_of({1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 33}));
}

DType RandomBuilder::float_type() {
  return chance(85) ? DType::F32 : one_of({DType::F16, DType::BF16, DType::F64});
}

Shape RandomBuilder::shape(int rank) {
  for (;;) {
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) {
      shape.push_back(axis == 0 && rank > 1 ? batch_ : axis == 1 ? channels() : dimension());
    }
    if (fits(shape)) return shape;
  }
}

int64_t RandomBuilder::largest_size(const Shape& shape) const {
  int64_t largest = 0;
  for (const Dims& values : symbol_values_) {
    // An empty axis must not hide how large the others are, since it may be reduced away.
    int64_t size = 1;
    for (const int64_t extent : evaluate_shape(shape, values)) size *= std::max<int64_t>(extent, 1);
    largest = std::max(largest, size);
  }
  return largest;
}

std::optional<Operand> RandomBuilder::pick(const std::function<bool(const Operand&)>& wanted) {
  std::vector<Operand> found;
  std::copy_if(operands_.begin(), operands_.end(), std::back_inserter(found),
               [&](const Operand& operand) { return fits(operand.shape) && wanted(operand); });
  if (found.empty()) return std::nullopt;
  return chance(65) ? found.back() : found[between(0, static_cast<int>(found.size()) - 1)];
}

Operand RandomBuilder::pick_any(int least_rank) {
  if (const auto found = pick([&](const Operand& x) { return x.rank() >= least_rank; })) return *found;
  const DType dtype =
      chance(80)
          ? float_type()
          : one_of({DType::Bool, DType::I8, DType::U8, DType::U16, DType::I32, DType::I64, DType::U64});
  return input(dtype, shape(between(least_rank, 4)));
}

Operand RandomBuilder::pick_float(int least_rank) {
  if (const auto found =
          pick([&](const Operand& x) { return is_float(x.dtype) && x.rank() >= least_rank; })) {
    return *found;
  }
  const DType dtype = float_type();
  return input(dtype, shape(between(least_rank, 4)));
}

Tensor RandomBuilder::random_tensor(DType dtype, Dims dims, double magnitude) {
  Tensor values(DType::F64, std::move(dims));
  for (double& value : values.mutable_values<double>()) {
    value = is_float(dtype)            ? between(-64, 64) * magnitude / 64
            : is_signed_integer(dtype) ? between(-9, 9)
                                       : between(0, dtype == DType::Bool ? 1 : 9);
  }
  return values.converted(dtype);
}

bool RandomBuilder::can_be_input(const Shape& shape) const {
  return !in_body_ && std::all_of(shape.begin(), shape.end(), [&](const Expr& extent) {
    return extent.as_integer() || std::count(input_symbols_.begin(), input_symbols_.end(), extent) > 0;
  });
}

Operand RandomBuilder::declare(Operand operand) {
  if (is_float(operand.dtype)) result_.tolerance = std::max(result_.tolerance, tolerance_for(operand.dtype));
  const std::string name = fmt::format("v{}_{}", result_.model.origins.size(), graph_.values.size());
  operand.id = graph_.add_value({name, operand.dtype, operand.shape});
  return operand;
}

Operand RandomBuilder::add_input(const Operand& operand, const std::function<Tensor(Dims)>& make) {
  Operand declared = declare(operand);
  graph_.inputs.push_back(declared.id);
  for (int set = 0; set < kInputSets; ++set) {
    result_.input_sets[set].push_back(make(evaluate_shape(operand.shape, symbol_values_[set])));
  }
  return declared;
}

Operand RandomBuilder::input(DType dtype, const Shape& shape) {
  return operands_.emplace_back(add_input(
      {0, dtype, shape, true}, [&](Dims dims) { return random_tensor(dtype, std::move(dims), 2); }));
}

Operand RandomBuilder::positions(const Shape& shape, int limit) {
  const auto make = [&](Dims dims) {
    Tensor tensor(DType::I64, std::move(dims));
    for (int64_t& position : tensor.mutable_values<int64_t>()) position = between(-limit, limit - 1);
    return tensor;
  };
  const std::optional<Dims> dims = static_dims(shape);
  return dims && chance(40) ? add_constant(make(*dims), true, 2)
                            : add_input({0, DType::I64, shape, true}, make);
}

Operand RandomBuilder::add_constant(Tensor tensor, bool exact, double magnitude) {
  if (is_float(tensor.dtype()))
    result_.tolerance = std::max(result_.tolerance, tolerance_for(tensor.dtype()));
  Operand operand{0, tensor.dtype(), to_shape(tensor.dims()), exact, magnitude};
  operand.id = graph_.add_constant(std::move(tensor));
  return operand;
}

Operand RandomBuilder::weights(DType dtype, const Dims& dims, double magnitude) {
  return add_constant(random_tensor(dtype, dims, magnitude), !is_float(dtype) || magnitude == 2, magnitude);
}

Operand RandomBuilder::partner(DType dtype, const Shape& shape) {
  if (chance(60)) {
    const Operand* last = operands_.empty() ? nullptr : &operands_.back();
    const auto found = pick([&](const Operand& x) {
      return x.dtype == dtype && broadcasts_to(x.shape, shape) && x.id != last->id;
    });
    if (found) return *found;
  }
  Shape own(shape.begin() + (chance(50) ? 0 : between(0, static_cast<int>(shape.size()))), shape.end());
  const int percent_broadcast = one_of({0, 50, 80});
  for (Expr& extent : own) extent = chance(percent_broadcast) ? 1 : extent;
  if (can_be_input(own) && chance(50)) return input(dtype, own);
  Dims dims;
  for (const Expr& extent : own) dims.push_back(extent.as_integer().value_or(1));
  return weights(dtype, dims, 2);
}

Operand RandomBuilder::add(Operation operation, const std::vector<Operand>& inputs, const Operand& result) {
  return add_control(std::move(operation), inputs, {result}).front();
}

std::vector<Operand> RandomBuilder::add_control(Operation operation, const std::vector<Operand>& inputs,
                                                std::vector<Operand> results) {
  const int origin = static_cast<int>(result_.model.origins.size());
  result_.model.origins.push_back({fmt::format("node{}", origin), "Random"});
  Node node{std::move(operation), {}, {}, {origin}};
  for (const Operand& input : inputs) node.inputs.push_back(input.id);
  for (Operand& result : results) {
    result = operands_.emplace_back(declare(result));
    node.outputs.push_back(result.id);
  }
  graph_.nodes.push_back(std::move(node));
  return results;
}

std::shared_ptr<const Graph> RandomBuilder::body(std::vector<Operand> inputs, const BodyBuilder& build) {
  Graph outer_graph = std::exchange(graph_, {});
  std::vector<Operand> outer_operands = std::exchange(operands_, {});
  const bool was_in_body = std::exchange(in_body_, true);
  for (Operand& input : inputs) {
    input = operands_.emplace_back(declare(input));
    graph_.inputs.push_back(input.id);
  }
  for (const Operand& output : build(inputs)) graph_.outputs.push_back(output.id);
  in_body_ = was_in_body;
  operands_ = std::move(outer_operands);
  return std::make_shared<const Graph>(std::exchange(graph_, std::move(outer_graph)));
}

RandomGraph RandomBuilder::finish() {
  if (operands_.empty()) pick_any();
  std::vector<bool> used(graph_.values.size());
  for (const Node& node : graph_.nodes) {
    for (const ValueId input : node.inputs) used[input] = true;
  }
  // Most loose ends are outputs, and so are a few values in the middle of what could be fused.
  for (const Operand& operand : operands_) {
    if (operand.id == operands_.back().id || chance(used[operand.id] ? 7 : 85))
      graph_.outputs.push_back(operand.id);
  }
  if (chance(5)) graph_.outputs.push_back(graph_.outputs.front());
  if (chance(3)) graph_.outputs.push_back(weights(DType::F32, {2, 3}, 2).id);
  for (size_t i = 0; i < graph_.outputs.size(); ++i)
    result_.model.output_names.push_back(fmt::format("output{}", i));
  result_.model.graph = std::move(graph_);
  return std::move(result_);
}

}  // namespace ferrule::testing
