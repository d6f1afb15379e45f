#include "passes/split_segments.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "passes/editing.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

/// The host handles only tensors that a segment wrote or the caller gave, so constants get a copy.
/// So does an output of the model that is an input or another output: the caller owns each.
void copy_what_the_host_cannot_share(Graph& graph, bool is_main) {
  const auto copy = [&](ValueId& id, const std::vector<int>& origins) {
    id = add_copy(graph, id, graph.values[id].dtype, {}, origins);
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& id : node.inputs) {
      if (node.is_control() && graph.values[id].constant.defined()) copy(id, node.origins);
    }
    graph.nodes.push_back(std::move(node));
  }
  std::vector<bool> taken(graph.values.size());
  for (const ValueId id : graph.inputs) taken[id] = true;
  for (ValueId& id : graph.outputs) {
    const bool shared = is_main && taken[id];
    taken[id] = true;
    if (shared || graph.values[id].constant.defined()) copy(id, {});
  }
}

class BlockSplitter {
 public:
  static Block split(const Model& model, SplitModel& result, Graph graph, bool is_main) {
    fold_constants(graph);
    remove_dead_code(graph);
    copy_what_the_host_cannot_share(graph, is_main);
    return BlockSplitter(model, result, graph).run();
  }

 private:
  BlockSplitter(const Model& model, SplitModel& result, const Graph& graph)
      : model_(model), result_(result), graph_(graph), uses_(graph) {}

  Block run() {
    block_.inputs = tensors_of(graph_.inputs);
    for (int position = 0; position < static_cast<int>(graph_.nodes.size()); ++position) {
      const Node& node = graph_.nodes[position];
      if (!node.is_control()) {
        pending_.push_back(position);
        continue;
      }
      // A requirement concerns symbols that are bound already, so it can precede the whole pending segment.
      if (node.as<Require>() == nullptr) end_segment();
      add_control(node);
    }
    end_segment();
    block_.outputs = tensors_of(graph_.outputs);
    return std::move(block_);
  }

  TensorId tensor_of(ValueId id) {
    std::vector<TensorInfo>& tensors = result_.schedule.tensors;
    const auto [entry, is_new] = tensors_.try_emplace(id, tensors.size());
    const Value& value = graph_.values[id];
    if (is_new) tensors.push_back({value.name, value.dtype, value.shape});
    return entry->second;
  }

  std::vector<TensorId> tensors_of(std::vector<ValueId> ids) {
    for (int& id : ids) id = tensor_of(id);
    return ids;
  }

  void add_control(const Node& node) {
    Instruction instruction{RunSegment{}, tensors_of(node.inputs), tensors_of(node.outputs),
                            node.origins.empty() ? "" : model_.origins[node.origins[0]].name};
    const auto block_of = [&](const std::shared_ptr<const Graph>& body) {
      return split(model_, result_, *body, false);
    };
    if (const auto* bind = node.as<BindSymbol>()) instruction.action = *bind;
    if (const auto* require = node.as<Require>()) instruction.action = *require;
    if (const auto* branch = node.as<If>()) {
      instruction.action =
          BasicIf<Block>{block_of(branch->then_body), block_of(branch->else_body), branch->symbols};
    }
    if (const auto* loop = node.as<Loop>()) {
      instruction.action = BasicLoop<Block>{block_of(loop->body), loop->carried,   loop->trips,
                                            loop->conditional,    loop->iteration, loop->symbols};
    }
    block_.instructions.push_back(std::move(instruction));
  }

  void end_segment() {
    if (pending_.empty()) return;
    Graph segment;
    Instruction instruction{RunSegment{static_cast<int>(result_.segments.size())}, {}, {}, {}};
    std::unordered_map<ValueId, ValueId> local;
    for (const int position : pending_) {
      Node node = graph_.nodes[position];
      for (ValueId& id : node.inputs) {
        const auto [entry, is_new] = local.try_emplace(id, segment.values.size());
        if (is_new) segment.add_value(graph_.values[id]);
        if (is_new && !graph_.values[id].constant.defined()) {
          segment.inputs.push_back(entry->second);
          instruction.inputs.push_back(tensor_of(id));
        }
        id = entry->second;
      }
      const ValueId output = node.outputs[0];
      node.outputs[0] = local[output] = segment.add_value(graph_.values[output]);
      if (uses_.is_output[output] ||
          (!uses_.readers[output].empty() && uses_.readers[output].back() > pending_.back())) {
        segment.outputs.push_back(node.outputs[0]);
        instruction.outputs.push_back(tensor_of(output));
      }
      segment.nodes.push_back(std::move(node));
    }
    pending_.clear();
    result_.segments.push_back(std::move(segment));
    block_.instructions.push_back(std::move(instruction));
  }

  const Model& model_;
  SplitModel& result_;
  const Graph& graph_;
  Uses uses_;
  Block block_;
  std::vector<int> pending_;
  std::unordered_map<ValueId, TensorId> tensors_;
};

}  // namespace

SplitModel split_segments(const Model& model) {
  SplitModel result;
  Schedule& schedule = result.schedule;
  schedule.symbols = model.symbols;
  schedule.main = BlockSplitter::split(model, result, model.graph, true);
  for (size_t i = 0; i < model.output_names.size(); ++i)
    schedule.tensors[schedule.main.outputs[i]].name = model.output_names[i];
  return result;
}

}  // namespace ferrule::passes
