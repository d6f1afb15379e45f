#include "compiler/engine.h"

#include <algorithm>
#include <filesystem>

#include "compiler/options.h"
#include "cuda/backend.h"
#include "cuda/chips.h"
#include "runtime/container.h"
#include "runtime/placeholder_notice.h"
#include "schedule/bind.h"
#include "support/disk_cache.h"
#include "support/files.h"
#include "support/stopping.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace ferrule::compiler {
namespace {

/// Each holds its own packed weights, so only the latest are kept.
constexpr size_t kMostSpecializations = 16;

onnx::Signature signature_of(const Schedule& schedule) {
  onnx::Signature signature{schedule.symbols, {}, {}};
  for (const TensorId id : schedule.main.inputs) signature.inputs.push_back(schedule.tensors[id]);
  for (const TensorId id : schedule.main.outputs) signature.output_names.push_back(schedule.tensors[id].name);
  return signature;
}

}  // namespace

bool is_engine_file(const std::string& path) {
  if (path.ends_with(".engine")) return true;
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && runtime::has_engine_magic(read_file(path));
}

onnx::Source read_model(const std::string& path) {
  if (is_engine_file(path)) fail("{} is an engine, but an ONNX model is needed here", in_quotes(path));
  return onnx::read_source(path);
}

Engine::Engine(onnx::Source source, BuildOptions options, std::shared_ptr<const runtime::Plan> plan,
               const DeviceOptions& where, Reporter reporter)
    : source_(std::move(source)),
      options_(std::move(options)),
      where_(where),
      reporter_(stoppable(std::move(reporter), where.should_stop)),
      plan_(std::move(plan)) {
  check_options(options_);
  check_options(where_);
  if (where_.on_notice) reporter_.notice = where_.on_notice;
  if (options_.placeholder_scales) reporter_.notice(runtime::kPlaceholderNotice);
  signature_ =
      plan_ ? signature_of(plan_->schedule) : onnx::read_signature(source_, import_options(options_));
  device_ = choose_device(where_.device == "auto" && options_.target == "cpu" ? "cpu" : where_.device);
  if (options_.target.empty()) options_.target = device_.target();
  if (const auto architecture = architecture_of(options_.target)) {
    options_.target = fmt::format("sm_{}", *architecture);
  }
}

std::shared_ptr<const Engine> Engine::build(onnx::Source source, BuildOptions options,
                                            const DeviceOptions& where, Reporter reporter) {
  if (options.target == "cpu" && where.device.starts_with("cuda")) {
    fail("the target cpu contradicts the device {}: give only one of them", in_quotes(where.device));
  }
  auto engine =
      std::make_shared<Engine>(std::move(source), std::move(options), nullptr, where, std::move(reporter));
  const std::string& target = engine->options_.target;
  if (engine->options_.emulate && !engine->options_in_use().emulate) {
    fail("{} cannot emulate {}: that takes a GPU with all of its instructions and shared memory",
         engine->device_.gpu ? engine->device_.description() : "the CPU", target);
  }
  try {
    if (target == engine->options_in_use().target) engine->announce_device();
    if (target == "cpu") {
      engine->executable_for();
    } else {
      engine->plan_ = engine->make_plan(engine->options_, {});
    }
  } catch (const onnx::NeedsInputValues& need) {
    const bool by_value = !need.inputs.empty();
    engine->reporter_.notice(
        fmt::format("the {0} of {1} decide a rank or an axis, so the model is compiled when it runs, once "
                    "for each set of {0}",
                    by_value ? "values" : "sizes", quoted_list(by_value ? need.inputs : need.sized_inputs)));
  }
  return engine;
}

std::shared_ptr<const Engine> Engine::load(runtime::EngineFile file, const DeviceOptions& where,
                                           Reporter reporter) {
  onnx::Source source{std::move(file.model_name), std::move(file.model), std::move(file.external_files)};
  return std::make_shared<Engine>(std::move(source), std::move(file.options), std::move(file.plan), where,
                                  std::move(reporter));
}

BuildOptions Engine::options_in_use() const {
  BuildOptions options = options_;
  options.emulate = options.emulate && device_.gpu &&
                    cuda::can_emulate(device_.gpu->architecture, architecture_of(options.target).value());
  if (!options.emulate) options.target = device_.target();
  return options;
}

runtime::EngineFile Engine::file() const {
  const std::lock_guard lock(mutex_);
  BuildOptions options = options_;
  if (plan_fits_device()) {
    options = options_in_use();
  } else if (plan_ && !options.emulate) {
    options.target = fmt::format("sm_{}", plan_->architecture);
  }
  return {std::filesystem::path(source_.name).filename().string(), source_.model, source_.external_files,
          std::move(options), plan_};
}

std::shared_ptr<const Executable> Engine::executable_for(std::span<const Tensor> inputs) const {
  const std::lock_guard lock(mutex_);
  const Digest values = deciding_values(inputs);
  const auto known = std::find_if(specializations_.begin(), specializations_.end(),
                                  [&](const Specialization& entry) { return entry.values == values; });
  if (known != specializations_.end()) {
    specializations_.splice(specializations_.begin(), specializations_, known);
  } else {
    std::shared_ptr<const Executable> executable = compile(inputs);
    // Compiling may have found more inputs that decide, so their values are taken again.
    specializations_.push_front({deciding_values(inputs), std::move(executable)});
    if (specializations_.size() > kMostSpecializations) specializations_.pop_back();
  }
  return specializations_.front().executable;
}

void Engine::prepare() const {
  try {
    executable_for();
  } catch (const onnx::NeedsInputValues&) {
    reporter_.detail("the model waits for its inputs' values");
  }
}

Model Engine::import_for(std::span<const Tensor> inputs) const {
  const std::lock_guard lock(mutex_);
  onnx::ImportOptions options;
  for (size_t i = 0; i < inputs.size(); ++i) options.shapes[signature_.inputs.at(i).name] = inputs[i].dims();
  return import_with_values(std::move(options), inputs, {.stop_if_asked = reporter_.stop_if_asked});
}

bool Engine::imports_alike(std::span<const Tensor> first, std::span<const Tensor> second) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::equal(first, second, {}, &Tensor::dims, &Tensor::dims) &&
         deciding_values(first) == deciding_values(second);
}

void Engine::announce_device() const {
  if (std::exchange(announced_, true)) return;
  const std::string why = device_.why_no_gpu.empty() ? "" : ", since " + device_.why_no_gpu;
  if (options_.target != options_in_use().target) {
    reporter_.notice(fmt::format("the engine is for {}, so it is built again from its model for {}{}",
                                 options_.target, device_.gpu ? device_.description() : "the CPU", why));
  } else if (plan_ && !plan_fits_device()) {
    reporter_.notice(fmt::format("the engine is built again from its model for {}: {}", device_.description(),
                                 runtime::misfit(*plan_, *device_.gpu).value_or("")));
  } else if (where_.device == "auto") {
    reporter_.notice(fmt::format("using {}{}", device_.gpu ? device_.description() : "the CPU", why));
  }
}

bool Engine::plan_fits_device() const {
  return plan_ && device_.gpu && !runtime::misfit(*plan_, *device_.gpu);
}

Digest Engine::deciding_values(std::span<const Tensor> inputs) const {
  if (deciding_inputs_.empty() && deciding_shapes_.empty()) return {};
  std::string values;
  for (size_t i = 0; i < std::min(inputs.size(), signature_.inputs.size()); ++i) {
    if (deciding_shapes_.contains(signature_.inputs[i].name)) values += to_string(inputs[i].dims()) + ";";
    if (!deciding_inputs_.contains(signature_.inputs[i].name)) continue;
    values += fmt::format("{} {} {} {};", i, name_of(inputs[i].dtype()), to_string(inputs[i].dims()),
                          digest(inputs[i].data(), inputs[i].byte_size()).hex());
  }
  return digest(values);
}

Model Engine::import_with_values(onnx::ImportOptions options, std::span<const Tensor> inputs,
                                 const Reporter& reporter) const {
  if (!inputs.empty()) bind_inputs(signature_.symbols, signature_.inputs, inputs);
  while (true) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = signature_.inputs[i].name;
      if (deciding_shapes_.contains(name)) options.shapes[name] = inputs[i].dims();
      if (!deciding_inputs_.contains(name)) continue;
      // A copy, since the caller may change its array while the compiled model lives on.
      options.known_inputs[name] =
          Tensor(inputs[i].dtype(), inputs[i].dims(), Bytes::own(std::string(inputs[i].bytes().view())));
    }
    try {
      return onnx::import_model(source_, options, reporter);
    } catch (const onnx::NeedsInputValues& need) {
      const size_t before = deciding_inputs_.size() + deciding_shapes_.size();
      deciding_inputs_.insert(need.inputs.begin(), need.inputs.end());
      deciding_shapes_.insert(need.sized_inputs.begin(), need.sized_inputs.end());
      if (inputs.empty() || deciding_inputs_.size() + deciding_shapes_.size() == before) throw;
    }
  }
}

Program Engine::lower_model(const BuildOptions& options, std::span<const Tensor> inputs) const {
  const Stopwatch watch;
  Model model = import_with_values(import_options(options), inputs, reporter_);
  const double imported = watch.seconds();
  reporter_.detail(
      fmt::format("imported {} in {:.2f} s", counted(std::ssize(model.origins), "ONNX node"), imported));
  const passes::Options for_passes = pass_options(options, model);
  Program program = passes::lower(std::move(model), for_passes, reporter_);
  reporter_.detail(fmt::format("optimised the graph in {:.2f} s", watch.seconds() - imported));
  return program;
}

std::shared_ptr<const runtime::Plan> Engine::make_plan(const BuildOptions& options,
                                                       std::span<const Tensor> inputs) const {
  const Program program = lower_model(options, inputs);
  cuda::Options backend;
  backend.architecture = architecture_of(options.target).value_or(0);
  backend.effort = options.effort;
  backend.discovers_super_kernels = !options.no_super_kernels;
  backend.cache_folder = where_.cache_dir.value_or(default_cache_folder());
  if (options.emulate || options.target == device_.target()) {
    backend.device = device_.gpu;
  } else if (options.effort > 0) {
    reporter_.notice(
        fmt::format("there is no {} GPU to time kernels on, so the effort is 0", options.target));
  }
  const Stopwatch watch;
  auto plan = std::make_shared<const runtime::Plan>(cuda::make_plan(program, backend, reporter_));
  reporter_.detail(
      fmt::format("made {} in {:.2f} s", counted(std::ssize(plan->binaries), "kernel"), watch.seconds()));
  return plan;
}

std::shared_ptr<const Executable> Engine::compile(std::span<const Tensor> inputs) const {
  announce_device();
  if (!device_.gpu) return prepare_for_cpu(lower_model(options_in_use(), inputs));
  std::shared_ptr<const runtime::Plan> plan =
      plan_fits_device() ? plan_ : make_plan(options_in_use(), inputs);
  if (deciding_inputs_.empty() && deciding_shapes_.empty()) {
    if (!plan_ && options_.target == device_.target()) {
      reporter_.notice("the engine's plan is from another release, so it was built again from its model");
    }
    plan_ = plan;
  }
  return load_on_gpu(std::move(plan), device_.gpu->ordinal);
}

Session& Context::session_for(std::span<const Tensor> inputs) {
  std::shared_ptr<const Executable> executable = engine_->executable_for(inputs);
  if (!session_ || &session_->executable() != executable.get()) {
    session_.reset();  // Frees its memory before the next one takes any.
    session_ = std::make_unique<Session>(std::move(executable), engine_->device_options().threads);
  }
  return *session_;
}

}  // namespace ferrule::compiler
