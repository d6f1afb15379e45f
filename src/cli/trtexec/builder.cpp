#include "cli/trtexec/builder.h"

#include <cstring>

#include "cli/console.h"
#include "cli/result_files.h"
#include "cli/trtexec/inputs.h"
#include "cli/trtexec/layer_types.h"
#include "cli/trtexec/log.h"
#include "cli/trtexec/timing_cache.h"
#include "compiler/options.h"
#include "onnx/boundary.h"
#include "quantize/build.h"
#include "runtime/container.h"
#include "runtime/manifest.h"
#include "schedule/bind.h"
#include "support/files.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace ferrule::cli::trtexec {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr int kTimedLoads = 5;

Reporter log_reporter(const Options& options) {
  Reporter reporter;
  reporter.notice = [](const std::string& text) { write_log('W', text); };
  reporter.progress = show_progress;
  if (options.report.verbose) reporter.detail = [](const std::string& text) { write_log('V', text); };
  return reporter;
}

void add_wanted_types(std::string_view flag, const std::vector<DType>& types,
                      const std::vector<std::string>& names, std::map<std::string, DType>& wanted) {
  if (types.size() > 1 && types.size() != names.size()) {
    fail("--{} has {} items, but the model has {}: give one for all, or one for each", flag, types.size(),
         quoted_list(names));
  }
  for (size_t i = 0; i < names.size() && !types.empty(); ++i)
    wanted[names[i]] = types[types.size() == 1 ? 0 : i];
}

std::map<std::string, DType> wanted_io_types(const BuildFlags& flags, const onnx::Signature& signature) {
  std::map<std::string, DType> wanted;
  add_wanted_types("inputIOFormats", flags.input_types, names_of(signature.inputs), wanted);
  add_wanted_types("outputIOFormats", flags.output_types, signature.output_names, wanted);
  return wanted;
}

void check_io_types(const BuildFlags& flags, const ReadyEngine& ready) {
  const std::map<std::string, DType> wanted = wanted_io_types(flags, ready.engine->signature());
  const Schedule& schedule = ready.executable->schedule();
  for (const std::vector<TensorId>* ids : {&schedule.main.inputs, &schedule.main.outputs}) {
    for (const TensorId id : *ids) {
      const TensorInfo& tensor = schedule.tensors[id];
      if (!wanted.contains(tensor.name) || wanted.at(tensor.name) == tensor.dtype) continue;
      fail("{} is {} in the engine, not {}; build it with these I/O formats", in_quotes(tensor.name),
           trtexec_name_of(tensor.dtype), trtexec_name_of(wanted.at(tensor.name)));
    }
  }
}

runtime::EngineFile read_engine_file(const std::string& path, const Bytes& file) {
  if (file.view().starts_with("ptrt") || file.view().starts_with("ftrt")) {
    fail("{} was built by TensorRT, whose format is closed; build it again with --onnx and --saveEngine",
         in_quotes(path));
  }
  return runtime::decode_engine_file(file, path);
}

void load_saved_engine(const Options& options, const DeviceOptions& where, ReadyEngine& ready) {
  const BuildFlags& flags = options.build;
  const Bytes file = read_file(flags.load_engine);
  ready.engine =
      compiler::Engine::load(read_engine_file(flags.load_engine, file), where, log_reporter(options));
  info("Loaded engine with size: {:g} MiB", static_cast<double>(file.size) / kMebibyte);
  const std::string precision = compiler::precision_of(ready.engine->options_in_use());
  if (!flags.precision.empty() && flags.precision != precision) {
    warn("The engine is already built in {}, so the flag for {} has no effect", precision, flags.precision);
  }
  if (!flags.onnx.empty()) warn("--onnx has no effect with --loadEngine");
  ready.inputs = make_inputs(ready.engine->signature(), options, options.data[0]);
}

void build_new_engine(const Options& options, const DeviceOptions& where, ReadyEngine& ready) {
  const BuildFlags& flags = options.build;
  const Stopwatch parsing;
  onnx::Source source = compiler::read_model(flags.onnx);
  check_result_files(result_files(options), weight_files(flags.onnx, source));
  const onnx::Signature declared = declared_signature(source, options);
  BuildOptions build = {.precision = flags.precision, .effort = flags.effort, .int8 = flags.int8};
  choose_shapes(declared, options, build);
  source = onnx::with_boundary_types(std::move(source), wanted_io_types(flags, declared));
  const onnx::Signature signature = onnx::read_signature(source, compiler::import_options(build));
  info("Finished parsing network model. Parse time: {:g}", parsing.seconds());
  // Wrong inputs fail before the build.
  ready.inputs = make_inputs(signature, options, options.data[0]);
  apply_layer_types(source, flags, build);

  const Stopwatch building;
  ready.engine = quantize::build_engine(std::move(source), build, where, log_reporter(options));
  const double seconds = building.seconds();
  check_int8_layers(*ready.engine, ready.inputs, flags);
  size_t bytes = 0;
  for (const Bytes& piece : runtime::pack_blobs(runtime::to_blobs(ready.engine->file()))) bytes += piece.size;
  info("Created engine with size: {:g} MiB", static_cast<double>(bytes) / kMebibyte);
  info("Engine built in {:g} sec.", seconds);
}

}  // namespace

ReadyEngine set_up_engine(const Options& options) {
  const BuildFlags& flags = options.build;
  DeviceOptions where = {.device = options.device};
  std::optional<TimingCache> cache;
  if (flags.no_cache) {
    where.cache_dir = "";
  } else if (!flags.timing_cache.empty()) {
    where.cache_dir = cache.emplace(flags.timing_cache).folder();
    if (where.cache_dir && !flags.fails_on_cache_miss) check_writable(flags.timing_cache);
    if (!where.cache_dir && flags.fails_on_cache_miss)
      fail("--errorOnTimingCacheMiss: the cache holds none of Ferrule's timings");
  }

  ReadyEngine ready;
  (flags.load_engine.empty() ? build_new_engine : load_saved_engine)(options, where, ready);
  const Stopwatch loading;
  ready.executable = ready.engine->executable_for(ready.inputs);
  const double loading_s = loading.seconds();
  check_io_types(flags, ready);
  if (flags.fails_on_cache_miss && cache->misses() > 0) {
    fail("--errorOnTimingCacheMiss: {} lacks {}", in_quotes(flags.timing_cache),
         counted(static_cast<int64_t>(cache->misses()), "record"));
  }
  if (cache && !flags.fails_on_cache_miss) cache->save();
  if (!flags.save_engine.empty()) runtime::write_engine_file(flags.save_engine, ready.engine->file());
  info("Engine deserialized in {:g} sec.", loading_s);
  info("Engine precision: {}", compiler::precision_of(ready.engine->options_in_use()));
  return ready;
}

void log_plan_version(const std::string& path) {
  const Bytes bytes = read_file(path);
  const runtime::EngineFile file = read_engine_file(path, bytes);
  constexpr size_t kVersionOffset = 8;
  uint32_t version = 0;
  std::memcpy(&version, bytes.data.get() + kVersionOffset, sizeof version);
  const int cuda = file.plan ? file.plan->compiler_version : 0;
  info("Plan was created with Ferrule, in engine format {}, for {}{}", version, file.options.target,
       file.plan ? fmt::format(", by CUDA {}.{}", cuda / 1000, cuda % 1000 / 10) : "");
}

void log_deserialization_times(const ReadyEngine& ready) {
  std::string content;
  for (const Bytes& piece : runtime::pack_blobs(runtime::to_blobs(ready.engine->file())))
    content += piece.view();
  const Bytes file = Bytes::own(std::move(content));
  const DeviceOptions where = {.device = ready.engine->device().id()};
  double total_ms = 0;
  for (int i = 0; i < kTimedLoads; ++i) {
    const Stopwatch watch;
    const auto engine = compiler::Engine::load(runtime::decode_engine_file(file, "the engine"), where);
    engine->executable_for(ready.inputs);
    total_ms += 1e3 * watch.seconds();
    if (i == 0) info("First deserialization time = {:g} milliseconds", total_ms);
  }
  info("Total deserialization time = {:g} milliseconds in {} iterations, average time = {:g} milliseconds.",
       total_ms, kTimedLoads, total_ms / kTimedLoads);
}

}  // namespace ferrule::cli::trtexec
