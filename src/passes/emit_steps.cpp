#include "passes/emit_steps.h"

#include <algorithm>
#include <unordered_map>

#include "expr/traverse.h"
#include "passes/editing.h"

namespace ferrule::passes {
namespace {

/// Gives values their buffers as steps ask for them.
class BufferTable {
 public:
  BufferTable(const Graph& graph, ConstantPool& constants) : graph_(graph), constants_(constants) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) add(graph.inputs[i], Place::Input, static_cast<int>(i));
    for (size_t i = 0; i < graph.outputs.size(); ++i)
      add(graph.outputs[i], Place::Output, static_cast<int>(i));
  }

  int buffer_of(ValueId id) {
    if (const auto found = numbers_.find(id); found != numbers_.end()) return found->second;
    const Tensor& constant = graph_.values[id].constant;
    return constant.defined() ? add(id, Place::Constant, constants_.position_of(constant))
                              : add(id, Place::Arena, 0);
  }

  std::vector<Buffer> buffers;

 private:
  int add(ValueId id, Place place, int position) {
    const Value& value = graph_.values[id];
    buffers.push_back({value.name, value.dtype, value.shape, value.layout, place, position});
    return numbers_[id] = static_cast<int>(buffers.size()) - 1;
  }

  const Graph& graph_;
  ConstantPool& constants_;
  std::unordered_map<ValueId, int> numbers_;
};

struct Emission {
  const Graph& graph;
  const Fusion& fusion;
  std::span<const Origin> origins;
  Uses uses;
  BufferTable table;
  std::unordered_map<ValueId, size_t> parts_written = {};
};

class StepEmitter {
 public:
  StepEmitter(Emission& emission, const FusedStep& fused)
      : emission_(emission),
        graph_(emission.graph),
        fused_(fused),
        root_(graph_.nodes[fused.root]),
        output_(graph_.values[root_.outputs[0]]) {
    step_.domain = output_.shape;
    step_.order = axis_order(output_.layout, output_.shape.size());
    step_.info.kind = "map";
  }

  Step emit() {
    for (const int position : fused_.nodes) {
      const Node& node = graph_.nodes[position];
      const PlacedNode& placed = emission_.fusion.placed[position];
      const ValueId id = node.outputs[0];
      const auto* map = std::get_if<Map>(&placed.operation);
      computed_[id] = map != nullptr ? resolved(node, map->body) : emit_anchor();
      if (placed.stored && node.as<Scatter>() == nullptr) store(id, placed.coordinates, computed_[id]);
      origins_.insert(origins_.end(), node.origins.begin(), node.origins.end());
    }
    // The first store decides the best order, except where the anchor has its own.
    if (root_.as<Reduce>() != nullptr && !step_.stores.empty()) follow_first_store();
    return described();
  }

  /// The step that fills a scatter's output with its first input.
  Step emit_initial_copy() {
    const std::vector<Expr> at = indices_over(output_.shape);
    store(root_.outputs[0], at, memory_load(root_.inputs[0], at, boolean(true)));
    step_.info.results.clear();
    origins_ = root_.origins;
    return described();
  }

 private:
  int slot_of(ValueId id) {
    const ValueId home = emission_.fusion.concatenations.home_of(id);
    const auto [entry, is_new] = slots_.try_emplace(home, step_.buffers.size());
    if (is_new) step_.buffers.push_back(emission_.table.buffer_of(home));
    return entry->second;
  }

  Expr offset_of(ValueId id, std::span<const Expr> at) const {
    return emission_.fusion.concatenations.offset_of(graph_, id, at);
  }

  Expr memory_load(ValueId id, std::span<const Expr> at, const Expr& guard) {
    const Value& value = graph_.values[id];
    return load(slot_of(id), value.dtype, {offset_of(id, at)}, guard);
  }

  void store(ValueId id, std::span<const Expr> at, const Expr& result) {
    step_.stores.push_back({slot_of(id), offset_of(id, at), result});
    const ValueId home = emission_.fusion.concatenations.home_of(id);
    if (home != id) {
      const Node& whole = graph_.nodes[emission_.uses.producer[home]];
      origins_.insert(origins_.end(), whole.origins.begin(), whole.origins.end());
      if (++emission_.parts_written[home] < whole.inputs.size()) return;
    }
    step_.info.results.push_back(step_.buffers[slot_of(id)]);
  }

  /// With each load replaced by what the step computed, or by a load from memory.
  Expr resolved(const Node& node, const Expr& root) {
    return rewrite(root, [&](const Expr& expr) {
      if (expr.op() != Op::Load) return expr;
      const ValueId source = node.inputs[expr.id()];
      const auto found = computed_.find(source);
      if (found == computed_.end()) return memory_load(source, load_indices(expr), load_guard(expr));
      return select(load_guard(expr), found->second, like(expr, 0));
    });
  }

  View operand_view(size_t slot) {
    const ValueId id = root_.inputs[slot];
    const Value& value = graph_.values[id];
    const Value& home = graph_.values[emission_.fusion.concatenations.home_of(id)];
    View view{0, offset_of(id, std::vector<Expr>(value.rank(), 0)), value.shape,
              strides_of(home.shape, home.layout)};
    if (const auto window = emission_.fusion.windows.find(id); window != emission_.fusion.windows.end()) {
      const Node& producer = graph_.nodes[emission_.uses.producer[id]];
      const std::vector<int>& more = producer.origins;
      origins_.insert(origins_.end(), more.begin(), more.end());
      const Affine& offset = window->second.offset;
      return {slot_of(window->second.source), resolved(producer, offset.offset), value.shape, offset.strides};
    }
    view.slot = slot_of(id);
    return view;
  }

  View batched_operand_view(size_t slot) {
    View view = operand_view(slot);
    for (size_t axis = 0; axis + 2 < view.shape.size(); ++axis) {
      if (view.shape[axis].is(1)) view.strides[axis] = 0;
      view.shape[axis] = step_.domain[axis];
    }
    return view;
  }

  void set_anchor(Anchor anchor, const char* kind, const Expr& flops_per_point) {
    step_.anchor = std::move(anchor);
    step_.info.kind = kind;
    step_.info.flops = product(step_.domain) * flops_per_point;
  }

  Expr emit_anchor() {
    if (const auto* conv = root_.as<Conv>()) {
      const ConvAnchor anchor{*conv, operand_view(0), operand_view(1)};
      set_anchor(anchor, "conv", product(std::span(anchor.weights.shape).subspan(1)) * 2);
      step_.order = channels_last(output_.rank());
    } else if (const auto* matmul = root_.as<MatMul>()) {
      const MatMulAnchor anchor{*matmul, batched_operand_view(0), batched_operand_view(1)};
      set_anchor(anchor, "matmul", anchor.a.shape.back() * 2);
      step_.order = axis_order({}, step_.domain.size());
    } else if (const auto* reduce = root_.as<Reduce>()) {
      set_anchor(Reduce{reduce->combine, reduce->extents, resolved(root_, reduce->body)}, "reduce",
                 product(reduce->extents));
    } else if (const auto* sort = root_.as<Sort>()) {
      set_anchor(SortAnchor{*sort, slot_of(root_.inputs[0])}, "sort", 0);
    } else if (const auto* prefix = root_.as<Prefix>()) {
      set_anchor(PrefixAnchor{*prefix, slot_of(root_.inputs[0])}, "prefix", 1);
    } else {
      emit_scatter(*root_.as<Scatter>());
    }
    return accumulator(output_.dtype);
  }

  void emit_scatter(const Scatter& scatter) {
    step_.domain = scatter.extents;
    step_.order = axis_order({}, step_.domain.size());
    set_anchor(ScatterAnchor{resolved(root_, scatter.guard), scatter.combine}, "scatter", 0);
    std::vector<Expr> target;
    for (const Expr& coordinate : scatter.target) target.push_back(resolved(root_, coordinate));
    store(root_.outputs[0], target, resolved(root_, scatter.update));
  }

  void follow_first_store() {
    const Buffer& first = emission_.table.buffers[step_.buffers[step_.stores[0].slot]];
    if (first.shape == step_.domain && !first.layout.empty()) step_.order = first.layout;
  }

  Step described() {
    StepInfo& info = step_.info;
    merge_origins(origins_, {});
    for (const int origin : origins_) info.onnx_nodes.push_back(emission_.origins[origin].name);
    if (root_.origins.empty()) {
      info.name = "copy";
    } else {
      // Inlined movement comes earlier in the model than the node itself.
      info.name = emission_.origins[std::ranges::max(root_.origins)].name;
    }
    for (const int buffer : step_.buffers)
      step_.footprint = step_.footprint + emission_.table.buffers[buffer].byte_size();
    return std::move(step_);
  }

  Emission& emission_;
  const Graph& graph_;
  const FusedStep& fused_;
  const Node& root_;
  const Value& output_;
  Step step_;
  std::vector<int> origins_;
  std::unordered_map<ValueId, int> slots_;
  std::unordered_map<ValueId, Expr> computed_;
};

}  // namespace

int ConstantPool::position_of(const Tensor& tensor) {
  const auto [entry, is_new] =
      positions_.try_emplace({tensor.data(), tensor.dtype(), tensor.dims()}, tensors_.size());
  if (is_new) tensors_.push_back(tensor);
  return entry->second;
}

Segment emit_steps(const Graph& graph, const Fusion& fusion, std::span<const Origin> origins,
                   ConstantPool& constants) {
  Emission emission{graph, fusion, origins, Uses(graph), BufferTable(graph, constants)};
  Segment segment;
  const auto add = [&](Step step) {
    if (!step.stores.empty() && !product(step.domain).is(0)) segment.steps.push_back(std::move(step));
  };
  for (const FusedStep& fused : fusion.steps) {
    if (graph.nodes[fused.root].as<Scatter>() != nullptr)
      add(StepEmitter(emission, fused).emit_initial_copy());
    add(StepEmitter(emission, fused).emit());
  }
  segment.memory.buffers = std::move(emission.table.buffers);
  return segment;
}

}  // namespace ferrule::passes
