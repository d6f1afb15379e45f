#include "compiler/describe.h"

#include <algorithm>

#include "compiler/describe_int8.h"
#include "compiler/describe_super_kernels.h"
#include "compiler/options.h"
#include "expr/traverse.h"
#include "schedule/bind.h"

namespace ferrule::compiler {
namespace {

class Describer {
 public:
  Describer(const std::string& model_name, const BuildOptions& options, const Schedule& schedule)
      : typical_(typical_values(schedule.symbols)), names_(names_of(schedule.symbols)) {
    result_.model_name = model_name;
    result_.target = options.target;
    result_.emulated = options.emulate;
    result_.precision = precision_of(options);
    result_.placeholder_scales = options.placeholder_scales;
    result_.symbols = schedule.symbols;
    for (const TensorId id : schedule.main.inputs) result_.inputs.push_back(schedule.tensors[id]);
    for (const TensorId id : schedule.main.outputs) result_.outputs.push_back(schedule.tensors[id]);
  }

  Description of_plan(const runtime::Plan& plan) {
    for (const Bytes& weights : plan.constants) result_.weight_bytes += static_cast<int64_t>(weights.size);
    for (const runtime::PlannedSegment& segment : plan.segments) {
      add_memory(segment.memory);
      for (const runtime::PlannedStep& planned : segment.steps) {
        StepDescription& step = add_step(planned.info);
        step.typical_variant = &runtime::choose_variant(planned, typical_) - planned.variants.data();
        for (const runtime::Launch& launch : planned.variants) {
          step.variants.push_back({launch.when.is_true() ? "true" : to_string(launch.when, names_),
                                   launch.tactic, launch.tensor_cores, launch.fallback_reason});
        }
      }
    }
    return std::move(result_);
  }

  Description of_program(const Program& program, const cpu::PreparedProgram& prepared) {
    for (const Tensor& weights : program.constants) result_.weight_bytes += weights.byte_size();
    for (int s = 0; s < std::ssize(program.segments); ++s) {
      const Segment& segment = program.segments[s];
      add_memory(segment.memory);
      for (int i = 0; i < std::ssize(segment.steps); ++i) {
        add_step(segment.steps[i].info)
            .variants.push_back({"true", cpu::tactic_of(prepared, s, i), false, {}});
      }
    }
    return std::move(result_);
  }

 private:
  void add_memory(const SegmentMemory& memory) {
    result_.arena_bytes = std::max(result_.arena_bytes, place_in_arena(memory, typical_).bytes);
    result_.peak_live_bytes = std::max(result_.peak_live_bytes, peak_live_bytes(memory, typical_));
  }

  StepDescription& add_step(const StepInfo& info) {
    result_.steps.push_back({info.name,
                             info.kind,
                             info.onnx_nodes,
                             evaluate(info.flops, typical_),
                             evaluate(info.bytes, typical_),
                             {},
                             0});
    return result_.steps.back();
  }

  std::vector<int64_t> typical_;
  std::vector<std::string> names_;
  Description result_;
};

}  // namespace

Description describe(const Engine& engine, std::span<const Tensor> inputs) {
  const runtime::EngineFile file = engine.file();
  // A plan is described without loading it, since it may be for another machine.
  const Executable executable = file.plan ? Executable{.plan = file.plan} : *engine.executable_for(inputs);
  const BuildOptions options = file.plan ? file.options : engine.options_in_use();
  Describer describer(file.model_name, options, executable.schedule());
  Description description = executable.plan ? describer.of_plan(*executable.plan)
                                            : describer.of_program(*executable.program, *executable.prepared);
  mark_int8_steps(executable, description.steps);
  if (options.precision == "int8" || std::ranges::any_of(description.steps, &StepDescription::int8)) {
    const Model model = inputs.empty() ? onnx::import_model(engine.source(), import_options(options))
                                       : engine.import_for(inputs);
    explain_float_products(model, options, description.steps);
  }
  if (executable.plan) description.steps = join_super_kernels(*executable.plan, description.steps);
  return description;
}

}  // namespace ferrule::compiler
