#include "onnx/order.h"

#include <unordered_map>
#include <unordered_set>

#include "support/error.h"
#include "support/text.h"

namespace ferrule::onnx {
namespace {

/// The names that a node reads, with those that its subgraphs take from outside.
Names names_read(const NodeProto& node) {
  Names names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const GraphProto& body = *attribute.graph;
    std::unordered_set<std::string_view> own;
    for (const ValueInfoProto& input : body.inputs) own.insert(input.name);
    for (const TensorProto& tensor : body.initializers) own.insert(tensor.name);
    for (const NodeProto& inner : body.nodes) own.insert(inner.outputs.begin(), inner.outputs.end());
    for (const NodeProto& inner : body.nodes) {
      for (const std::string_view name : names_read(inner)) {
        if (own.insert(name).second) names.push_back(name);
      }
    }
    for (const ValueInfoProto& output : body.outputs) {
      if (own.insert(output.name).second) names.push_back(output.name);
    }
  }
  return names;
}

}  // namespace

std::vector<const NodeProto*> needed_nodes(const GraphProto& graph) {
  const size_t count = graph.nodes.size();
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string_view name : graph.nodes[i].outputs) {
      if (!name.empty() && !producers.emplace(name, i).second) fail("two nodes produce {}", in_quotes(name));
    }
  }

  // For each needed node: the names that it reads and that a node produces.
  std::vector<Names> reads(count);
  std::vector<bool> needed(count);
  Names pending;
  for (const ValueInfoProto& output : graph.outputs) pending.push_back(output.name);
  while (!pending.empty()) {
    const auto producer = producers.find(pending.back());
    pending.pop_back();
    if (producer == producers.end() || needed[producer->second]) continue;
    const size_t i = producer->second;
    needed[i] = true;
    reads[i] = names_read(graph.nodes[i]);
    std::erase_if(reads[i], [&](std::string_view name) { return !producers.contains(name); });
    pending.insert(pending.end(), reads[i].begin(), reads[i].end());
  }

  enum class State : uint8_t { Waiting, Open, Placed };
  std::vector<State> states(count, State::Waiting);
  std::vector<const NodeProto*> order;
  std::vector<size_t> path;
  for (size_t first = 0; first < count; ++first) {
    if (needed[first] && states[first] == State::Waiting) path.push_back(first);
    while (!path.empty()) {
      const size_t i = path.back();
      states[i] = State::Open;
      if (reads[i].empty()) {
        states[i] = State::Placed;
        order.push_back(&graph.nodes[i]);
        path.pop_back();
        continue;
      }
      const std::string_view name = reads[i].back();
      reads[i].pop_back();
      const size_t producer = producers.at(name);
      if (states[producer] == State::Waiting) path.push_back(producer);
      if (states[producer] == State::Open) {
        fail("the graph has a cycle: node {} ({}) reads {}, which is computed from its own output",
             in_quotes(graph.nodes[i].name), printable(graph.nodes[i].op_type), in_quotes(name));
      }
    }
  }
  return order;
}

}  // namespace ferrule::onnx
