#include "compiler/executable.h"

namespace ferrule::compiler {
namespace {

std::unique_ptr<Executor> executor_for(const Executable& executable, int threads) {
  if (executable.loaded) return runtime::make_executor(executable.loaded);
  return cpu::make_executor(executable.prepared, threads);
}

}  // namespace

const SegmentMemory& Executable::memory(int segment) const {
  return plan ? plan->segments[segment].memory : program->segments[segment].memory;
}

int Executable::step_count(int segment) const {
  return static_cast<int>(plan ? plan->segments[segment].steps.size()
                               : program->segments[segment].steps.size());
}

const StepInfo& Executable::step(int segment, int position) const {
  return plan ? plan->segments[segment].steps[position].info
              : program->segments[segment].steps[position].info;
}

std::shared_ptr<const Executable> prepare_for_cpu(Program program) {
  auto executable = std::make_shared<Executable>();
  executable->program = std::make_shared<const Program>(std::move(program));
  executable->prepared = cpu::prepare(executable->program);
  return executable;
}

std::shared_ptr<const Executable> load_on_gpu(std::shared_ptr<const runtime::Plan> plan, int ordinal) {
  auto executable = std::make_shared<Executable>();
  executable->plan = std::move(plan);
  executable->loaded = runtime::load_plan(executable->plan, ordinal);
  return executable;
}

Session::Session(std::shared_ptr<const Executable> executable, int threads)
    : executable_(std::move(executable)),
      executor_(executor_for(*executable_, threads)),
      runner_(executable_->schedule(), *executor_) {}

}  // namespace ferrule::compiler
