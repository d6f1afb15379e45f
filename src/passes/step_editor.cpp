#include "passes/step_editor.h"

#include <algorithm>
#include <utility>

#include "expr/traverse.h"

namespace ferrule::passes {
namespace {

void renumber_slots(Step& step, const std::function<int(int)>& renumber) {
  const auto in_loads = [&](const Expr& root) {
    return rewrite(root, [&](const Expr& expr) {
      if (expr.op() != Op::Load || expr.id() < 0) return expr;
      return load(renumber(expr.id()), expr.dtype(), {load_indices(expr)[0]}, load_guard(expr));
    });
  };
  transform_step(step, in_loads, renumber);
}

/// Numbers the buffers that a step names in the order of their use.
void assign_slots(Step& step) {
  std::vector<int> buffers;
  renumber_slots(step, [&](int buffer) {
    if (std::ranges::find(buffers, buffer) == buffers.end()) buffers.push_back(buffer);
    return static_cast<int>(std::ranges::find(buffers, buffer) - buffers.begin());
  });
  step.buffers = std::move(buffers);
}

}  // namespace

StepEditor::StepEditor(Segment& segment)
    : segment_(segment),
      is_merged_(segment.steps.size()),
      readers_(segment.memory.buffers.size()),
      writers_(readers_.size()) {
  for (Step step : segment.steps) {
    renumber_slots(step, [&](int slot) { return step.buffers[slot]; });
    steps_.emplace_back(std::move(step));
    record_uses(size() - 1, true);
  }
}

void StepEditor::record_uses(int position, bool present) {
  Step reads = steps_[position].value();
  for (const Store& store : reads.stores) {
    if (present) writers_[store.slot].insert(position);
    if (!present) writers_[store.slot].erase(position);
  }
  // A scatter goes on from what the step before it wrote. Any other store counts only for what it loads.
  std::vector<Expr> stored;
  for (const Store& store : reads.stores) stored.insert(stored.end(), {store.offset, store.value});
  if (reads.as<ScatterAnchor>() == nullptr) reads.stores.clear();
  const auto record = [&](int buffer) {
    if (present) readers_[buffer].insert(position);
    if (!present) readers_[buffer].erase(position);
    return buffer;
  };
  renumber_slots(reads, record);
  for (const Expr& expr : post_order(stored)) {
    if (expr.op() == Op::Load && expr.id() >= 0) record(expr.id());
  }
}

std::optional<int> StepEditor::only_writer(int number) const {
  return writers_[number].size() == 1 ? std::optional(*writers_[number].begin()) : std::nullopt;
}

std::optional<int> StepEditor::first_reader(int position) const {
  std::optional<int> first;
  for (const Store& store : steps_[position].value().stores) {
    const auto reader = readers_[store.slot].upper_bound(position);
    if (reader != readers_[store.slot].end()) first = std::min(first.value_or(*reader), *reader);
  }
  return first;
}

bool StepEditor::is_private_to(int number, int reader) const {
  return buffer(number).place == Place::Arena && readers_[number] == std::set{reader};
}

void StepEditor::merge(std::span<const int> parts, Step merged, const char* kind) {
  StepInfo info{.name = steps_[parts.front()].value().info.name, .kind = kind};
  for (const int part : parts) {
    const StepInfo& own = steps_[part].value().info;
    for (const std::string& node : own.onnx_nodes) {
      if (std::ranges::find(info.onnx_nodes, node) == info.onnx_nodes.end()) info.onnx_nodes.push_back(node);
    }
    info.flops = info.flops + own.flops;
    info.results.insert(info.results.end(), own.results.begin(), own.results.end());
    record_uses(part, false);
    steps_[part].reset();
  }
  std::erase_if(merged.stores, [&](const Store& store) {
    return buffer(store.slot).place == Place::Arena && readers_[store.slot].empty();
  });
  std::erase_if(info.results, [&](int result) {
    return std::ranges::find(merged.stores, result, &Store::slot) == merged.stores.end();
  });
  merged.info = std::move(info);
  put(parts.back(), std::move(merged));
}

void StepEditor::put(int position, Step step) {
  Step numbered = step;
  assign_slots(numbered);
  step.buffers = numbered.buffers;
  step.footprint = 0;
  for (const int number : step.buffers) step.footprint = step.footprint + buffer(number).byte_size();
  steps_[position] = std::move(step);
  is_merged_[position] = true;
  record_uses(position, true);
}

StepInfo StepEditor::remove(int position) {
  record_uses(position, false);
  return std::exchange(steps_[position], std::nullopt).value().info;
}

void StepEditor::replace(int position, Step step) {
  record_uses(position, false);
  put(position, std::move(step));
}

int StepEditor::add_buffer(Buffer buffer) {
  segment_.memory.buffers.push_back(std::move(buffer));
  readers_.emplace_back();
  writers_.emplace_back();
  return static_cast<int>(readers_.size()) - 1;
}

void StepEditor::finish() {
  std::vector<Step> steps;
  for (int position = 0; position < size(); ++position) {
    std::optional<Step>& step = steps_[position];
    if (!step) continue;
    if (is_merged_[position]) assign_slots(*step);
    steps.push_back(std::move(is_merged_[position] ? *step : segment_.steps[position]));
  }
  segment_.steps = std::move(steps);
}

}  // namespace ferrule::passes
