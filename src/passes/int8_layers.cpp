#include "passes/int8_layers.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "expr/traverse.h"
#include "passes/quantised.h"
#include "passes/split_segments.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::passes {
namespace {

bool is_among(const Node& node, const std::set<int>& origins) {
  return std::ranges::any_of(node.origins, [&](int origin) { return origins.contains(origin); });
}

bool computes_in_float32(const Value& value) { return compute_type(value.dtype) == DType::F32; }

std::optional<ValueId> source_of_conversion(const Graph& graph, const Node& node) {
  const Expr* access = as_movement(node);
  if (access == nullptr) return std::nullopt;
  const ValueId source = node.inputs[access->id()];
  const Value& from = graph.values[source];
  const Value& to = graph.values[node.outputs[0]];
  const bool converts = computes_in_float32(from) && from.dtype != to.dtype && from.shape == to.shape;
  return converts ? std::optional(source) : std::nullopt;
}

bool is_never_negative(const Node& node, const Expr& body, const std::vector<bool>& unsigned_values) {
  std::unordered_map<Expr, bool, ExprHash> known;
  const auto decide = [&](const Expr& expr) -> bool {
    if (!is_float(expr.dtype())) return expr.dtype() != DType::U64 && expr.bounds().min >= 0;
    const auto operand = [&](size_t i) { return known.at(expr.operand(i)); };
    switch (expr.op()) {
      case Op::Constant: return expr.value().f >= 0;
      case Op::Load: return unsigned_values[node.inputs[expr.id()]];
      case Op::Abs:
      case Op::Exp: return true;
      case Op::Cast:
      case Op::RoundToHalf: return operand(0);
      case Op::Max: return operand(0) || operand(1);
      case Op::Min:
      case Op::Add:
      case Op::Mul:
      case Op::Div: return operand(0) && operand(1);
      case Op::Select: return operand(1) && operand(2);
      default: return false;
    }
  };
  for (const Expr& expr : post_order(body)) known[expr] = decide(expr);
  return known.at(body);
}

}  // namespace

const Expr* as_max_pooling(const Node& node) {
  const auto* reduce = node.as<Reduce>();
  if (reduce == nullptr || reduce->combine != Combine::Max) return nullptr;
  const Expr& body = reduce->body;
  const bool padded = body.op() == Op::Select && !body.operand(0).has_data() &&
                      body.operand(2) == neutral_element(Combine::Max, body.dtype());
  const Expr& tap = padded ? body.operand(1) : body;
  return tap.op() == Op::Load && std::ranges::none_of(tap.operands(), &Expr::has_data) ? &tap : nullptr;
}

std::set<std::pair<int, std::string>> int8_obstacles(const Model& model, const Options& options) {
  std::set<std::pair<int, std::string>> obstacles;
  for (const Graph& segment : split_segments(model).segments) {
    const Int8Plan plan(segment, options);
    for (const Int8Layer& layer : plan.layers()) {
      for (const int origin : segment.nodes[layer.node].origins) obstacles.emplace(origin, layer.obstacle);
    }
  }
  return obstacles;
}

bool is_quantized(const Model& model) {
  return std::ranges::any_of(model.origins, [](const Origin& origin) {
    const std::string& type = origin.op_type;
    return type.ends_with("QuantizeLinear") || type.starts_with("DynamicQuantize") ||
           type.starts_with("QLinear") || type.ends_with("Integer");
  });
}

Int8Plan::Int8Plan(const Graph& graph, const Options& options)
    : graph_(graph),
      options_(options),
      uses_(graph),
      int8_inputs_(graph.nodes.size()),
      names_(graph.values.size()),
      unsigned_(graph.values.size()) {
  trace_values();
  for (int position = 0; position < std::ssize(graph.nodes); ++position) {
    const Node& node = graph.nodes[position];
    if (!is_matrix_work(node)) continue;
    layers_.push_back({position, obstacle_of(node)});
    if (layers_.back().obstacle.empty()) int8_inputs_[position] = {node.inputs[0]};
  }
  add_residuals();
}

std::optional<float> Int8Plan::scale_of(ValueId origin) const {
  for (const std::string& name : names_[origin]) {
    if (!options_.scales) return 1.0F;
    if (const auto found = options_.scales->find(name); found != options_.scales->end()) return found->second;
  }
  return std::nullopt;
}

bool Int8Plan::leaves_int8(const Node& node) const {
  return is_among(node, options_.keep_fp32) || is_among(node, options_.keep_fp16);
}

void Int8Plan::trace_values() {
  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    origins_.push_back(id);
    if (!graph_.values[id].name.empty()) names_[id] = {graph_.values[id].name};
  }
  for (const Node& node : graph_.nodes) {
    const ValueId output = node.outputs[0];
    const Value& value = graph_.values[output];
    if (!computes_in_float32(value)) continue;
    const Expr* tap = as_max_pooling(node);
    if (const auto* map = node.as<Map>()) unsigned_[output] = is_never_negative(node, map->body, unsigned_);
    if (const auto* reduce = node.as<Reduce>())
      unsigned_[output] = is_never_negative(node, tap != nullptr ? *tap : reduce->body, unsigned_);

    if (const std::optional<ValueId> converted = source_of_conversion(graph_, node)) {
      // Floats of either width have one range, so a scale that is known for one serves the other.
      const std::string& before = graph_.values[*converted].name;
      if (!before.empty()) names_[output].push_back(before);
      if (!value.name.empty()) names_[origins_[*converted]].push_back(value.name);
    }

    if ((tap == nullptr && !is_view(graph_, node)) || leaves_int8(node)) continue;
    const ValueId source = node.inputs[(tap != nullptr ? tap : as_movement(node))->id()];
    const bool is_whole = product(value.shape) == product(graph_.values[source].shape);
    // A slice may have a much smaller range than the whole, and another reader may need the floats.
    if (tap != nullptr ? uses_.readers[source].size() > 1 || uses_.is_output[source] : !is_whole) continue;
    origins_[output] = origins_[source];
    if (!value.name.empty()) names_[origins_[output]].push_back(value.name);
  }
}

std::string Int8Plan::obstacle_of(const Node& product) const {
  if (is_among(product, options_.keep_fp32)) return "it is kept in fp32";
  if (is_among(product, options_.keep_fp16)) return "it is kept in fp16";
  const Value& input = graph_.values[product.inputs[0]];
  const Tensor& weights = graph_.values[product.inputs[1]].constant;
  if (!computes_in_float32(input)) return fmt::format("its operands are {}", name_of(input.dtype));
  if (!weights.defined() || weights.size() == 0) return "its second operand is not constant weights";
  const auto* conv = product.as<Conv>();
  if (conv != nullptr && conv->groups > 1 && weights.dims()[1] < kLeastGroupChannels)
    return fmt::format("its groups have under {} channels", kLeastGroupChannels);
  const int64_t depth = weights.size() / (conv != nullptr ? weights.dims().front() : weights.dims().back());
  if (conv == nullptr && depth != weights.dims().end()[-2]) return "its weights are a batch of matrices";
  if (depth > kLargestExactDepth) return "its sums could overflow int32";
  const ValueId origin = origins_[product.inputs[0]];
  if (names_[origin].empty()) return "its input is no tensor of the model, so it has no scale";
  if (!scale_of(origin)) return fmt::format("its input {} has no scale", in_quotes(names_[origin][0]));
  const Tensor wide = weights.converted(DType::F32);
  if (!std::ranges::all_of(wide.values<float>(), [](float weight) { return std::isfinite(weight); }))
    return "its weights are not all finite";
  return {};
}

/// The residual stream of a transformer has outliers and costs little, so only convolutions count.
void Int8Plan::add_residuals() {
  // The latest node other than a Map that a value depends on: fusion puts a Map into that one's epilogue.
  std::vector<int> anchors(graph_.values.size(), -1);
  for (int position = 0; position < std::ssize(graph_.nodes); ++position) {
    const Node& node = graph_.nodes[position];
    int& anchor = anchors[node.outputs[0]];
    for (const ValueId id : node.inputs) anchor = std::max(anchor, anchors[id]);
    if (node.as<Map>() == nullptr) anchor = position;
  }
  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    const Value& value = graph_.values[id];
    if (anchors[id] < 0 || uses_.is_output[id] || !computes_in_float32(value) || !scale_of(origins_[id]) ||
        leaves_int8(graph_.nodes[uses_.producer[id]]))
      continue;
    const auto joins_later_epilogue = [&](int reader) {
      const Node& node = graph_.nodes[reader];
      const int anchor = anchors[node.outputs[0]];
      const Node& product = graph_.nodes[anchor];
      return node.as<Map>() != nullptr && !leaves_int8(node) && anchor > anchors[id] &&
             product.as<Conv>() != nullptr && !int8_inputs_[anchor].empty() &&
             graph_.values[product.outputs[0]].shape == value.shape;
    };
    const auto takes_int8 = [&](int reader) {
      return is_matrix_work(graph_.nodes[reader]) ? !int8_inputs_[reader].empty()
                                                  : joins_later_epilogue(reader);
    };
    // Where one reader needs the floats, they are in memory anyway.
    if (!std::ranges::all_of(uses_.readers[id], takes_int8)) continue;
    for (const int reader : uses_.readers[id]) {
      if (!is_matrix_work(graph_.nodes[reader])) int8_inputs_[reader].push_back(id);
    }
  }
}

}  // namespace ferrule::passes
