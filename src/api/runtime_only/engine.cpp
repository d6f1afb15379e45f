// Loading, in the library that has no compiler and needs only the driver.
#include "api/running/backend.h"
#include "api/running/errors.h"
#include "driver/choose_gpu.h"
#include "runtime/cuda_executor.h"
#include "runtime/placeholder_notice.h"
#include "support/text.h"

namespace ferrule {
namespace api {
namespace {

constexpr std::string_view kLinkTheCompiler = "link the full library, Ferrule::ferrule";

class PlanWorkspace final : public Workspace {
 public:
  PlanWorkspace(std::shared_ptr<const runtime::LoadedPlan> loaded, const Schedule& schedule)
      : executor_(runtime::make_executor(std::move(loaded))), runner_(schedule, *executor_) {}

  Session session_for(std::span<const Tensor> /*inputs*/) override { return {*executor_, runner_}; }

 private:
  std::unique_ptr<Executor> executor_;
  ScheduleRunner runner_;
};

Backend::Interface interface_of(const Schedule& schedule, int gpu) {
  Backend::Interface interface = {schedule.symbols, {}, {}, gpu};
  for (const TensorId id : schedule.main.inputs) interface.inputs.push_back(schedule.tensors[id]);
  for (const TensorId id : schedule.main.outputs) interface.output_names.push_back(schedule.tensors[id].name);
  return interface;
}

driver::DeviceInfo gpu_that_fits(const runtime::EngineFile& file, const std::string& request) {
  if (file.options.target == "cpu")
    fail("the engine is for the CPU, and the runtime-only library runs only on GPUs: {}", kLinkTheCompiler);
  if (!file.plan) {
    fail(
        "the engine has no plan that this release can run, since it is from another release or is compiled "
        "only when it runs: build it again, or {}",
        kLinkTheCompiler);
  }
  if (request != "auto" && !driver::names_a_gpu(request)) {
    fail("the runtime-only library cannot run on {}: use auto, cuda, cuda:N or cuda:UUID, or {}",
         in_quotes(request), kLinkTheCompiler);
  }
  driver::DeviceInfo gpu = driver::choose_gpu(request);
  if (const std::optional<std::string> why = runtime::misfit(*file.plan, gpu)) {
    fail("the engine does not fit cuda:{}: {}; build it for this GPU, or {}", gpu.ordinal, *why,
         kLinkTheCompiler);
  }
  return gpu;
}

class PlanBackend final : public Backend {
 public:
  PlanBackend(runtime::EngineFile file, int gpu)
      : Backend(interface_of(file.plan->schedule, gpu)),
        file_(std::move(file)),
        loaded_(runtime::load_plan(file_.plan, gpu)) {}

  static std::shared_ptr<const Backend> open(runtime::EngineFile file, const DeviceOptions& where) {
    const driver::DeviceInfo gpu = gpu_that_fits(file, where.device);
    if (where.on_notice && file.options.placeholder_scales) where.on_notice(runtime::kPlaceholderNotice);
    if (where.on_notice && where.device == "auto")
      where.on_notice(fmt::format("using {} (cuda:{})", gpu.name, gpu.ordinal));
    return std::make_shared<PlanBackend>(std::move(file), gpu.ordinal);
  }

  const Schedule* schedule() const override { return &file_.plan->schedule; }
  runtime::EngineFile file() const override { return file_; }
  std::shared_ptr<const Backend> on_device(const DeviceOptions& where) const override {
    return open(file_, where);
  }
  std::unique_ptr<Workspace> make_workspace() const override {
    return std::make_unique<PlanWorkspace>(loaded_, file_.plan->schedule);
  }

 private:
  runtime::EngineFile file_;
  std::shared_ptr<const runtime::LoadedPlan> loaded_;
};

[[noreturn]] void refuse_to_build() {
  fail("the runtime-only library cannot build: load an engine that `ferrule build` made, or {}",
       kLinkTheCompiler);
}

}  // namespace
}  // namespace api

Engine Engine::build(const std::string& /*model_path*/, const BuildOptions& /*options*/,
                     const DeviceOptions& /*where*/) {
  api::refuse_to_build();
}

Engine Engine::build_from_bytes(std::string_view /*model*/, const BuildOptions& /*options*/,
                                const DeviceOptions& /*where*/) {
  api::refuse_to_build();
}

Engine Engine::load(const std::string& path, const DeviceOptions& where) {
  return api::reporting_errors(
      [&] { return Engine(api::PlanBackend::open(api::read_engine_file(path), where)); });
}

}  // namespace ferrule
