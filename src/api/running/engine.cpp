// All of the public interface but building and loading, which each library does in its own way.
#include "ferrule/engine.h"

#include <algorithm>

#include "api/running/errors.h"
#include "api/running/runner.h"
#include "expr/traverse.h"
#include "schedule/bind.h"
#include "schedule/names.h"

namespace ferrule {
namespace {

int64_t size_if_bound(const Expr& size, const InputBinder& binder) {
  const auto is_bound = [&](const Expr& symbol) { return binder.is_bound(symbol.id()); };
  if (!std::ranges::all_of(find_all(size, Op::Symbol), is_bound)) return -1;
  // Inputs too small for the model make a size negative. The run says which node refuses them.
  return std::max<int64_t>(evaluate(size, binder.values()), -1);
}

}  // namespace

std::string_view version() { return FERRULE_VERSION; }

Engine::Engine(std::shared_ptr<const api::Backend> backend) : backend_(std::move(backend)) {}

void Engine::save(const std::string& path) const {
  api::reporting_errors([&] { runtime::write_engine_file(path, backend_->file()); });
}

Engine Engine::on_device(const DeviceOptions& where) const {
  return api::reporting_errors([&] { return Engine(backend_->on_device(where)); });
}

std::string Engine::device() const {
  const std::optional<int> gpu = backend_->interface().gpu;
  return gpu ? fmt::format("cuda:{}", *gpu) : "cpu";
}

std::vector<InputInfo> Engine::inputs() const {
  std::vector<InputInfo> inputs;
  for (const TensorInfo& input : backend_->interface().inputs) {
    inputs.push_back({input.name, input.dtype, {}});
    for (const Expr& size : input.shape) inputs.back().shape.push_back(size.as_integer().value_or(-1));
  }
  return inputs;
}

std::vector<std::string> Engine::output_names() const { return backend_->interface().output_names; }

std::vector<OutputInfo> Engine::outputs(const InputShapes& shapes) const {
  return api::reporting_errors([&] {
    const Schedule* schedule = backend_->schedule();
    if (schedule == nullptr)
      fail("the outputs are not known before a run, since the inputs decide a rank or an axis of the model");
    InputBinder binder(schedule->symbols);
    for (const auto& [name, shape] : shapes) {
      const size_t position = position_among(backend_->input_names(), name, "input");
      const TensorInfo& input = schedule->tensors[schedule->main.inputs[position]];
      binder.bind(input, input.dtype, shape);
    }
    std::vector<OutputInfo> outputs;
    for (const std::string& name : backend_->interface().output_names) {
      const TensorInfo& output = schedule->tensors[schedule->main.outputs[outputs.size()]];
      outputs.push_back({name, output.dtype, {}});
      for (const Expr& size : output.shape) outputs.back().shape.push_back(size_if_bound(size, binder));
    }
    return outputs;
  });
}

Context::Context(const Engine& engine)
    : runner_(
          api::reporting_errors([&] { return std::make_unique<api::Runner>(api::Backend::of(engine)); })) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

api::Runner& Context::runner() {
  if (!runner_) fail("this context was moved from");
  return *runner_;
}

std::vector<Array> Context::run(const Inputs& inputs, const Outputs& outputs) {
  return api::reporting_errors([&] { return runner().run(inputs, outputs, std::nullopt); });
}

std::vector<Array> Context::enqueue(const Inputs& inputs, const Outputs& outputs, CUstream_st* stream) {
  return api::reporting_errors([&] { return runner().run(inputs, outputs, stream); });
}

void Context::wait() {
  api::reporting_errors([&] { runner().wait(); });
}

}  // namespace ferrule
