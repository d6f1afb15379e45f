// Building and loading, in the library that has the compiler.
#include "api/full/compiled.h"
#include "api/running/backend.h"
#include "api/running/errors.h"
#include "quantize/build.h"

namespace ferrule {
namespace api {
namespace {

class CompilerWorkspace final : public Workspace {
 public:
  explicit CompilerWorkspace(std::shared_ptr<const compiler::Engine> engine) : context_(std::move(engine)) {}

  Session session_for(std::span<const Tensor> inputs) override {
    // Asking again would take the engine's lock, which all threads share.
    if (session_ == nullptr || !inputs.empty()) session_ = &context_.session_for(inputs);
    return {session_->executor(), session_->runner()};
  }

 private:
  compiler::Context context_;
  compiler::Session* session_ = nullptr;
};

Backend::Interface interface_of(const compiler::Engine& engine) {
  const onnx::Signature& signature = engine.signature();
  const std::optional<driver::DeviceInfo>& gpu = engine.device().gpu;
  return {signature.symbols, signature.inputs, signature.output_names,
          gpu ? std::optional(gpu->ordinal) : std::nullopt};
}

class CompilerBackend final : public Backend {
 public:
  explicit CompilerBackend(std::shared_ptr<const compiler::Engine> engine)
      : Backend(interface_of(*engine)), engine_(std::move(engine)), schedule_(find_schedule()) {}

  static std::shared_ptr<const Backend> open(runtime::EngineFile file, const DeviceOptions& where) {
    auto engine = compiler::Engine::load(std::move(file), where);
    engine->prepare();
    return std::make_shared<CompilerBackend>(std::move(engine));
  }

  const std::shared_ptr<const compiler::Engine>& engine() const { return engine_; }

  const Schedule* schedule() const override { return schedule_.get(); }
  runtime::EngineFile file() const override { return engine_->file(); }
  std::shared_ptr<const Backend> on_device(const DeviceOptions& where) const override {
    return open(file(), where);
  }
  std::unique_ptr<Workspace> make_workspace() const override {
    return std::make_unique<CompilerWorkspace>(engine_);
  }

 private:
  std::shared_ptr<const Schedule> find_schedule() const {
    if (const auto plan = file().plan) return {plan, &plan->schedule};
    try {
      const auto executable = engine_->executable_for();
      return {executable, &executable->schedule()};
    } catch (const onnx::NeedsInputValues&) {
      return nullptr;
    }
  }

  std::shared_ptr<const compiler::Engine> engine_;
  std::shared_ptr<const Schedule> schedule_;
};

Engine build_and_prepare(const onnx::Source& source, const BuildOptions& options,
                         const DeviceOptions& where) {
  auto engine = quantize::build_engine(source, options, where);
  // An engine for another machine is most often only saved, so it is not built a second time for this one.
  if (engine->file().options.target == engine->options_in_use().target) engine->prepare();
  return Backend::wrap(std::make_shared<CompilerBackend>(std::move(engine)));
}

}  // namespace

std::shared_ptr<const compiler::Engine> compiled_engine(const Engine& engine) {
  return dynamic_cast<const CompilerBackend&>(*Backend::of(engine)).engine();
}

}  // namespace api

Engine Engine::build(const std::string& model_path, const BuildOptions& options, const DeviceOptions& where) {
  return api::reporting_errors([&] {
    onnx::Source source = compiler::read_model(model_path);
    source.model = api::private_copy(source.model.view());
    for (auto& file : source.external_files) file.second = api::private_copy(file.second.view());
    return api::build_and_prepare(source, options, where);
  });
}

Engine Engine::build_from_bytes(std::string_view model, const BuildOptions& options,
                                const DeviceOptions& where) {
  return api::reporting_errors([&] {
    return api::build_and_prepare({"model", api::private_copy(model), {}}, options, where);
  });
}

Engine Engine::load(const std::string& path, const DeviceOptions& where) {
  return api::reporting_errors(
      [&] { return Engine(api::CompilerBackend::open(api::read_engine_file(path), where)); });
}

}  // namespace ferrule
