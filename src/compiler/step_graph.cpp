#include "compiler/step_graph.h"

#include <set>

#include "expr/traverse.h"
#include "runtime/step_labeller.h"
#include "support/error.h"

namespace ferrule::compiler {
namespace {

std::set<int> buffers_touched(const Executable& executable, int segment, int position) {
  if (!executable.plan) {
    const std::vector<int>& slots = executable.program->segments[segment].steps[position].buffers;
    return {slots.begin(), slots.end()};
  }
  const runtime::Launch& launch = executable.plan->segments[segment].steps[position].variants.back();
  const runtime::Membership& own = launch.super_kernel;
  return own.members > 1 ? std::set(own.buffers.begin(), own.buffers.end()) : runtime::buffers_of(launch);
}

class StepLinker {
 public:
  explicit StepLinker(const Executable& executable) : executable_(executable) {
    const size_t segments =
        executable.plan ? executable.plan->segments.size() : executable.program->segments.size();
    for (size_t segment = 0; segment < segments; ++segment) list_segment(static_cast<int>(segment));
    link_block(executable.schedule().main);
  }

  std::vector<LinkedStep> take() { return std::move(steps_); }

 private:
  /// A plan does not say which arguments a kernel writes, but nothing reads a buffer before it is complete.
  void list_segment(int segment) {
    first_steps_.push_back(static_cast<int>(steps_.size()));
    std::map<int, int> completed_by;
    for (int position = 0; position < executable_.step_count(segment); ++position) {
      for (const int result : executable_.step(segment, position).results) completed_by[result] = position;
    }
    for (int position = 0; position < executable_.step_count(segment); ++position) {
      const StepInfo& info = executable_.step(segment, position);
      const std::string name = unique_name(info.name.empty() ? info.kind : info.name, uses_);
      LinkedStep& step = steps_.emplace_back(LinkedStep{segment, position, name});
      for (const int buffer : buffers_touched(executable_, segment, position)) {
        if (executable_.memory(segment).buffers[buffer].place == Place::Constant) continue;
        const auto last_writer = completed_by.find(buffer);
        const bool writes = last_writer != completed_by.end() && position <= last_writer->second;
        (writes ? step.outputs : step.inputs).push_back(buffer);
      }
    }
  }

  void link_block(const Block& block) {
    for (const Instruction& instruction : block.instructions) {
      if (const auto* run = std::get_if<RunSegment>(&instruction.action))
        link_segment(run->segment, instruction);
      if (const auto* loop = std::get_if<BasicLoop<Block>>(&instruction.action))
        link_body(loop->body, instruction, 0);
      if (const auto* branch = std::get_if<BasicIf<Block>>(&instruction.action)) {
        link_body(branch->then_body, instruction, 1);
        link_body(branch->else_body, instruction, 1);
      }
    }
  }

  void link_body(const Block& body, const Instruction& instruction, size_t first_input) {
    for (size_t i = 0; i < body.inputs.size(); ++i)
      inherit(body.inputs[i], instruction.inputs.at(first_input + i));
    link_block(body);
    for (size_t i = 0; i < body.outputs.size(); ++i) inherit(instruction.outputs.at(i), body.outputs[i]);
  }

  void inherit(TensorId tensor, TensorId from) { writers_[tensor].merge(std::set(writers_[from])); }

  void link_segment(int segment, const Instruction& instruction) {
    const std::vector<Buffer>& buffers = executable_.memory(segment).buffers;
    std::map<int, std::set<int>> arena_writers;
    const auto writers_of = [&](int id) -> std::set<int>& {
      const Buffer& buffer = buffers[id];
      if (buffer.place == Place::Arena) return arena_writers[id];
      return writers_[(buffer.place == Place::Input ? instruction.inputs : instruction.outputs)
                          .at(buffer.position)];
    };
    for (int position = 0; position < executable_.step_count(segment); ++position) {
      const int index = first_steps_[segment] + position;
      LinkedStep& step = steps_[index];
      std::set<int> reads;
      for (const int buffer : step.inputs) reads.merge(std::set(writers_of(buffer)));
      step.reads.assign(reads.begin(), reads.end());
      for (const int buffer : step.outputs) writers_of(buffer).insert(index);
    }
  }

  const Executable& executable_;
  std::vector<LinkedStep> steps_;
  std::vector<int> first_steps_;
  std::map<std::string, int> uses_;
  std::map<TensorId, std::set<int>> writers_;
};

}  // namespace

std::string unique_name(const std::string& stem, std::map<std::string, int>& uses) {
  std::string name = stem;
  while (!uses.try_emplace(name, 1).second) name = fmt::format("{} #{}", stem, ++uses[stem]);
  return name;
}

std::vector<LinkedStep> link_steps(const Executable& executable) { return StepLinker(executable).take(); }

std::optional<DType> multiplied_type(const Executable& executable, const LinkedStep& step) {
  const SegmentMemory& memory = executable.memory(step.segment);
  if (executable.plan) {
    const runtime::PlannedStep& planned = executable.plan->segments[step.segment].steps[step.position];
    return runtime::multiplied_type(planned.info, planned.variants.back(), memory);
  }
  const Step& own = executable.program->segments[step.segment].steps[step.position];
  if (const auto* conv = own.as<ConvAnchor>()) return memory.buffers[own.buffers[conv->input.slot]].dtype;
  if (const auto* matmul = own.as<MatMulAnchor>()) return memory.buffers[own.buffers[matmul->a.slot]].dtype;
  return std::nullopt;
}

StepChoice choice_for(const Executable& executable, const LinkedStep& step,
                      std::span<const int64_t> symbols) {
  StepChoice choice;
  if (executable.plan) {
    const runtime::Launch& launch =
        runtime::choose_variant(executable.plan->segments[step.segment].steps[step.position], symbols);
    choice = {launch.tactic, launch.tensor_cores};
  } else {
    choice.tactic = cpu::tactic_of(*executable.prepared, step.segment, step.position);
  }
  int64_t most_elements = -1;
  for (const int id : step.inputs) {
    const Buffer& buffer = executable.memory(step.segment).buffers[id];
    const int64_t elements = evaluate(product(buffer.shape), symbols);
    if (elements > most_elements)
      choice.precision = runtime::precision_of_operand(buffer.dtype, choice.tensor_cores);
    most_elements = std::max(most_elements, elements);
  }
  const std::optional<DType> dtype =
      executable.plan
          ? runtime::type_of_largest_product(executable.plan->segments[step.segment], step.position, symbols)
          : multiplied_type(executable, step);
  if (dtype) choice.precision = runtime::precision_of_operand(*dtype, choice.tensor_cores);
  return choice;
}

}  // namespace ferrule::compiler
