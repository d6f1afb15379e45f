#include "cli/trtexec/settings.h"

#include <fmt/format.h>

#include "cli/trtexec/log.h"
#include "expr/traverse.h"
#include "support/parallel.h"

namespace ferrule::cli::trtexec {
namespace {

constexpr const char* kTrtexecHelp =
    R"(Builds and times an engine with Ferrule, from a command line for NVIDIA's trtexec.
Usage: ferrule trtexec --onnx=FILE|--loadEngine=FILE [flags]

=== Build Options ===
  --saveEngine=FILE  --skipInference
  --minShapes=input:1x3x224x224,...  --optShapes=...  --maxShapes=...  --profile=N
  --fp16  --bf16  --int8  --calib=FILE  --best  --noTF32  --stronglyTyped
  --precisionConstraints=none|prefer|obey  --layerPrecisions=node:fp32,...  --layerOutputTypes=...
  --inputIOFormats=fp16:chw,...  --outputIOFormats=...  --memPoolSize=workspace:SIZE
  --builderOptimizationLevel=0..5 [3]  --timingCacheFile=FILE  --errorOnTimingCacheMiss  --noBuilderCache
=== System Options ===
  --device=N|cpu [0]
=== Inference Options ===
  --shapes=input:8x3x224x224,...  --useProfile=N  --loadInputs=input:FILE,...
  --warmUp=MS [200]  --duration=S [3; -1 is until Ctrl-C]  --iterations=N [10]
  --infStreams=N [1]  --threads  --sleepTime=MS  --idleTime=MS  --exposeDMA
  --noDataTransfers|--includeDataTransfers  --useCudaGraph|--noCudaGraph  --useSpinWait|--noSpinWait
  --loadRefOutputs=output:FILE,...  --accuracyThreshold=X  --accuracyAlgorithm=l0|l1|l2|lInf|cos
  --atol=X  --rtol=X  --refPair=N
  --markDebug=tensor,...  --markUnfusedTensorsAsDebugTensors
  --saveDebugTensors=tensor:FILE,...  --saveAllDebugTensors=summary,numpy,string,raw
  --timeDeserialize  --getPlanVersionOnly
=== Reporting Options ===
  --verbose  --avgRuns=N [10]  --percentile=P,... [90,95,99]  --exportTimes=FILE
  --dumpProfile  --exportProfile=FILE  --separateProfileRun
  --dumpLayerInfo  --exportLayerInfo=FILE  --profilingVerbosity=layer_names_only|detailed|none
  --dumpOutput  --exportOutput=FILE  --dumpRawBindingsToFile  --dumpOptimizationProfile

Flags for what only TensorRT has get a warning, or are refused with the reason.)";

const char* enabled(bool is_on) { return is_on ? "Enabled" : "Disabled"; }

std::string named_values_text(const NamedValues& values, std::string_view otherwise) {
  std::vector<std::string> items;
  for (const auto& [name, value] : values) items.push_back(name + "=" + value);
  return items.empty() ? std::string(otherwise) : fmt::format("{}", fmt::join(items, ", "));
}

std::string io_types_text(const std::vector<DType>& types) {
  std::vector<std::string> items;
  for (const DType dtype : types) items.push_back(trtexec_name_of(dtype) + ":chw");
  return items.empty() ? "model" : fmt::format("{}", fmt::join(items, ","));
}

void log_build_options(const Options& options) {
  const BuildFlags& build = options.build;
  const bool is_built = build.load_engine.empty();
  info("=== Model Options ===");
  info("Format: {}", is_built ? "ONNX" : "*");
  info("Model: {}", is_built ? build.onnx : "");
  info("=== Build Options ===");
  if (is_built) {
    info("Memory Pools: workspace: {}",
         build.workspace_mib ? fmt::format("{:g} MiB", *build.workspace_mib) : "default");
    const bool int8 = build.precision == "int8";
    info("Precision: FP32{}{}{}", build.precision == "fp16" || int8 ? "+FP16" : "",
         build.precision == "bf16" ? "+BF16" : "", int8 ? "+INT8" : "");
    info("Calibration: {}", build.int8.calibration_cache);
    info("TF32: {}", enabled(build.precision.empty() && options.device != "cpu"));
    info("Precision Constraints: {}", build.precision_constraints);
    info("LayerPrecisions: {}", named_values_text(build.layer_precisions, ""));
    info("BuilderOptimizationLevel: {}", build.effort);
    info("Input(s) format: {}", io_types_text(build.input_types));
    info("Output(s) format: {}", io_types_text(build.output_types));
    for (size_t i = 0; i < build.profiles.size(); ++i) {
      const ShapeProfile& profile = build.profiles[i];
      info("Input build shapes (profile {}): min {}; opt {}; max {}", i,
           named_values_text(profile.min, "model"), named_values_text(profile.opt, "model"),
           named_values_text(profile.max, "model"));
    }
  }
  info("timingCacheFile: {}", build.no_cache ? "" : build.timing_cache);
  info("Save engine: {}", build.save_engine);
  info("Load engine: {}", build.load_engine);
  info("Skip inference: {}", enabled(options.skip_inference));
}

void log_inference_options(const Options& options) {
  const measure::QueryOptions& queries = options.queries;
  const bool on_gpu = options.device != "cpu";
  info("=== Inference Options ===");
  info("Input inference shapes: {}", named_values_text(options.shapes, "model"));
  info("Inputs: {}", named_values_text(options.data[0].inputs, "random"));
  info("Iterations: {}", queries.limits.iterations);
  info("Duration: {:g}s (+ {:g}ms warm up)", queries.limits.duration_s, 1e3 * queries.limits.warmup_s);
  info("Sleep time: {:g}ms", 1e3 * queries.hold_s);
  info("Idle time: {:g}ms", 1e3 * queries.pause_s);
  info("Inference Streams: {}", options.streams);
  info("ExposeDMA: {}", enabled(!queries.overlaps));
  info("Data transfers: {}", enabled(on_gpu && queries.copies));
  info("Spin-wait: {}", enabled(on_gpu && queries.spins));
  info("Multithreading: {}", enabled(queries.thread_for_each_context));
  info("CUDA Graph: {}", enabled(on_gpu && options.uses_graphs));
  info("Separate profiling: Enabled");
}

}  // namespace

std::string_view help_text() { return kTrtexecHelp; }

void log_options(const Options& options) {
  log_build_options(options);
  info("=== System Options ===");
  info("Device: {}", options.device.substr(options.device.find(':') + 1));
  log_inference_options(options);
  const ReportFlags& report = options.report;
  info("=== Reporting Options ===");
  info("Verbose: {}", enabled(report.verbose));
  info("Averages: {} inferences", report.averaged_runs);
  info("Percentiles: {:g}", fmt::join(report.percentiles, ","));
  info("Profile: {}", enabled(report.dump_profile));
  info("Export timing to JSON file: {}", report.times_file);
  info("Export output to JSON file: {}", report.output_file);
  info("Export profile to JSON file: {}", report.profile_file);
}

void log_device(const compiler::Device& device) {
  log_section("Device Information");
  if (device.gpu) {
    const driver::DeviceInfo& gpu = *device.gpu;
    info("Selected Device: {}", gpu.name);
    info("Compute Capability: {}.{}", gpu.architecture / 10, gpu.architecture % 10);
    info("SMs: {}", gpu.multiprocessors);
    info("Device Global Memory: {} MiB", gpu.memory_bytes >> 20);
    info("Device UUID: {}", gpu.uuid);
  } else {
    info("Selected Device: {}", device.description());
    info("Cores: {}", available_cores());
  }
  info("");
}

void log_shape_ranges(const onnx::Signature& signature) {
  std::array<Dims, 3> values;
  for (const SymbolInfo& symbol : signature.symbols) {
    values[0].push_back(symbol.bounds.min);
    values[1].push_back(symbol.typical);
    values[2].push_back(symbol.bounds.max);
  }
  info("Optimization profile 0:");
  for (const TensorInfo& input : signature.inputs) {
    const auto shape_at = [&](size_t i) {
      Dims dims;
      for (const Expr& size : input.shape) dims.push_back(evaluate(size, values[i]));
      return to_string(dims);
    };
    info("Model input {}: min={}, opt={}, max={}", input.name, shape_at(0), shape_at(1), shape_at(2));
  }
}

}  // namespace ferrule::cli::trtexec
