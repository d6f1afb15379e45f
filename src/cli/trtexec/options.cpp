#include "cli/trtexec/options.h"

#include <algorithm>

#include "cli/trtexec/foreign_flags.h"
#include "cli/trtexec/log.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::cli::trtexec {
namespace {

constexpr int kMostContexts = 256;

bool is_among(const std::string& word, std::string_view words) {
  const std::vector<std::string> all = split(words, ' ');
  return std::find(all.begin(), all.end(), word) != all.end();
}

void refuse_both(bool first, std::string_view first_name, bool second, std::string_view second_name) {
  if (first && second) fail("--{} and --{} cannot be given together", first_name, second_name);
}

/// TensorRT 10 has the first of the two switches, and 11 the second.
bool take_switch_pair(Flags& flags, std::string_view on, std::string_view off) {
  const bool is_on = flags.take_switch(on);
  refuse_both(is_on, on, flags.take_switch(off), off);
  return is_on;
}

struct PrecisionFlags {
  std::string name;
  Int8Options int8 = {};
};

PrecisionFlags take_precision(Flags& flags) {
  const bool fp16 = flags.take_switch("fp16");
  const bool bf16 = flags.take_switch("bf16");
  const bool int8 = flags.take_switch("int8");
  const bool best = flags.take_switch("best");
  const std::string cache = flags.take("calib").value_or("");
  std::string plain = flags.take_switch("noTF32") ? "fp32" : "";
  if (flags.take_switch("stronglyTyped")) {
    refuse_both(true, "stronglyTyped", best, "best");
    if (fp16 || bf16 || int8 || !cache.empty())
      warn("--stronglyTyped keeps the model's types, so --fp16, --bf16, --int8 and --calib have no effect");
    return {plain};
  }
  if (int8 || best) {
    if (bf16) warn("layers that are not in int8 are in fp16, so --bf16 has no effect");
    return {"int8", {.calibration_cache = cache, .best = best}};
  }
  if (!cache.empty()) warn("--calib has no effect without --int8 or --best");
  if (fp16 && bf16) warn("an engine has one 16-bit type, so --fp16 is used and --bf16 has no effect");
  if (fp16) return {"fp16"};
  return {bf16 ? "bf16" : plain};
}

/// An item is "fp16:chw", or in TensorRT 11 a layout alone, which keeps the model's type.
std::vector<DType> take_io_types(Flags& flags, std::string_view name) {
  std::vector<DType> types;
  const std::vector<std::string> items = flags.take_list(name);
  for (const std::string& item : items) {
    const size_t colon = item.find(':');
    const std::vector<std::string> layouts = split(item.substr(colon + 1), '+');
    if (std::find(layouts.begin(), layouts.end(), "chw") == layouts.end()) {
      fail("--{} is not supported with {}: inputs and outputs have only the plain layout, chw", name,
           in_quotes(item));
    }
    if (colon == std::string::npos) continue;
    const size_t before = types.size();
    for (const DType dtype :
         {DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64, DType::I8, DType::U8, DType::Bool}) {
      if (trtexec_name_of(dtype) == item.substr(0, colon)) types.push_back(dtype);
    }
    if (types.size() == before) fail("--{} has the unknown type {}", name, in_quotes(item.substr(0, colon)));
  }
  if (!types.empty() && types.size() != items.size())
    fail("--{} must give a type in all its items, or in none", name);
  return types;
}

NamedValues take_layer_types(Flags& flags, std::string_view name) {
  NamedValues layers = flags.take_named(name);
  for (const auto& layer : layers) {
    for (const std::string& type : split(layer.second + "+", '+')) {
      if (!is_among(type, "fp32 fp16 bf16 int32 int64 int8"))
        fail("--{} has the unknown type {}", name, in_quotes(type));
    }
  }
  return layers;
}

std::optional<double> take_workspace(Flags& flags) {
  std::optional<double> workspace;
  if (const std::optional<std::string> size = flags.take("workspace"))
    workspace = parse_mebibytes("workspace", *size);
  for (const auto& [pool, size] : flags.take_named("memPoolSize")) {
    const double mebibytes = parse_mebibytes("memPoolSize", size);
    if (pool == "workspace") {
      workspace = mebibytes;
    } else if (is_among(pool, "tacticSharedMem dlaSRAM dlaLocalDRAM dlaGlobalDRAM")) {
      warn("--memPoolSize={} has no effect: Ferrule has no such pool", pool);
    } else {
      fail("--memPoolSize has the unknown pool {}; use workspace", in_quotes(pool));
    }
  }
  return workspace;
}

BuildFlags take_build_flags(Flags& flags) {
  const PrecisionFlags precision = take_precision(flags);
  BuildFlags build = {
      .onnx = flags.take("onnx").value_or(""),
      .load_engine = flags.take("loadEngine").value_or(""),
      .save_engine = flags.take("saveEngine").value_or(""),
      .precision = precision.name,
      .int8 = precision.int8,
      .precision_constraints = flags.take_choice("precisionConstraints", {"none", "prefer", "obey"}),
      .layer_precisions = take_layer_types(flags, "layerPrecisions"),
      .layer_output_types = take_layer_types(flags, "layerOutputTypes"),
      .input_types = take_io_types(flags, "inputIOFormats"),
      .output_types = take_io_types(flags, "outputIOFormats"),
      .workspace_mib = take_workspace(flags),
      .effort = static_cast<int>(flags.take_integer("builderOptimizationLevel", 3, 0, 5)),
      .timing_cache = flags.take("timingCacheFile").value_or(""),
      .no_cache = flags.take_switch("noBuilderCache"),
      .fails_on_cache_miss = flags.take_switch("errorOnTimingCacheMiss")};
  for (const int group : flags.take_groups("profile")) {
    build.profiles.push_back({flags.take_named("minShapes", group), flags.take_named("optShapes", group),
                              flags.take_named("maxShapes", group)});
  }
  return build;
}

void take_inference_flags(Flags& flags, Options& options) {
  options.shapes = flags.take_named("shapes");
  options.use_profile = static_cast<int>(flags.take_integer("useProfile", 0, 0));
  for (const int group : flags.take_groups("refPair")) {
    options.data.push_back(
        {flags.take_named("loadInputs", group), flags.take_named("loadRefOutputs", group)});
    if (group != Flags::kNoGroup && options.data.back().outputs.empty())
      fail("--refPair={} has no --loadRefOutputs", group);
  }
  options.streams = static_cast<int>(flags.take_integer("infStreams", 1, 1, kMostContexts));
  options.uses_graphs = take_switch_pair(flags, "useCudaGraph", "noCudaGraph");
  const double duration_s = flags.take_number("duration", 3, -1);
  if (duration_s < 0 && duration_s != -1) fail("--duration is {}, but must be 0 or more, or -1", duration_s);
  options.is_endless = duration_s < 0;
  options.queries = {.limits = {flags.take_number("warmUp", 200, 0) / 1e3, duration_s,
                                flags.take_integer("iterations", 10, 0)},
                     .copies = !take_switch_pair(flags, "noDataTransfers", "includeDataTransfers"),
                     .overlaps = !flags.take_switch("exposeDMA"),
                     .thread_for_each_context = flags.take_switch("threads"),
                     .spins = take_switch_pair(flags, "useSpinWait", "noSpinWait"),
                     .hold_s = flags.take_number("sleepTime", 0, 0) / 1e3,
                     .pause_s = flags.take_number("idleTime", 0, 0) / 1e3};
}

ReportFlags take_report_flags(Flags& flags) {
  ReportFlags report = {
      .verbose = flags.take_switch("verbose"),
      .averaged_runs = flags.take_integer("avgRuns", 10, 1),
      .layer_detail = flags.take_choice("profilingVerbosity",
                                        {"layer_names_only", "detailed", "none", "default", "verbose"}),
      .dump_profile = flags.take_switch("dumpProfile"),
      .dump_layers = flags.take_switch("dumpLayerInfo"),
      .dump_output = flags.take_switch("dumpOutput"),
      .dump_raw_bindings = flags.take_switch("dumpRawBindingsToFile"),
      .dump_shape_ranges = flags.take_switch("dumpOptimizationProfile"),
      .profile_file = flags.take("exportProfile").value_or(""),
      .layers_file = flags.take("exportLayerInfo").value_or(""),
      .output_file = flags.take("exportOutput").value_or(""),
      .times_file = flags.take("exportTimes").value_or("")};
  if (report.layer_detail == "default") report.layer_detail = "layer_names_only";
  if (report.layer_detail == "verbose") report.layer_detail = "detailed";
  for (const std::string& text : split(flags.take("percentile").value_or("90,95,99"), ',')) {
    report.percentiles.push_back(parse_number("percentile", text, 0, 100));
  }
  flags.take_switch("separateProfileRun");  // The profile always has a run of its own.
  return report;
}

std::string take_device(Flags& flags) {
  std::string device = flags.take("device").value_or("0");
  if (device == "cpu") return device;
  if (device.find_first_not_of("0123456789") != std::string::npos) {
    fail("--device is {}, but must be a GPU's number, or cpu", in_quotes(device));
  }
  return "cuda:" + device;
}

void check_build_flags(const BuildFlags& build) {
  if (build.onnx.empty() && build.load_engine.empty()) {
    fail("Model missing or format not recognized: give --onnx=FILE or --loadEngine=FILE");
  }
  refuse_both(!build.load_engine.empty(), "loadEngine", !build.save_engine.empty(), "saveEngine");
  if (build.fails_on_cache_miss && (build.timing_cache.empty() || build.no_cache)) {
    fail("--errorOnTimingCacheMiss needs --timingCacheFile, without --noBuilderCache");
  }
  if (build.no_cache && !build.timing_cache.empty())
    warn("--timingCacheFile has no effect with --noBuilderCache");
  if (build.precision_constraints == "none" &&
      !(build.layer_precisions.empty() && build.layer_output_types.empty())) {
    warn(
        "--layerPrecisions and --layerOutputTypes have no effect without --precisionConstraints=prefer or "
        "obey");
  }
}

/// The flag, if any, that ends the command before inference.
std::string flag_that_runs_nothing(const Options& options) {
  if (options.plan_version_only) return "getPlanVersionOnly";
  if (options.time_deserialize) return "timeDeserialize";
  return options.skip_inference ? "skipInference" : "";
}

void check_promised_checks(const Options& options) {
  const std::string ends_early = flag_that_runs_nothing(options);
  for (const DataSet& data : options.data) {
    if (data.outputs.empty()) continue;
    if (data.inputs.empty() || options.accuracy.threshold <= 0) {
      fail("--loadRefOutputs needs --loadInputs and an --accuracyThreshold above 0");
    }
    refuse_both(true, "loadRefOutputs", !ends_early.empty(), ends_early);
  }
  if (options.accuracy.threshold > 0 && options.data[0].outputs.empty())
    fail("--accuracyThreshold needs --loadRefOutputs");
  for (const std::string& format : options.debug.formats) {
    if (!is_among(format, "summary numpy string raw")) {
      fail("--saveAllDebugTensors has {}, but takes summary, numpy, string and raw", in_quotes(format));
    }
  }
  const DebugFlags& debug = options.debug;
  if (!debug.formats.empty() && debug.marked.empty() && debug.files.empty() && !debug.marks_unfused) {
    fail(
        "--saveAllDebugTensors needs --markDebug or --markUnfusedTensorsAsDebugTensors on the same command "
        "line");
  }
  const ReportFlags& report = options.report;
  const bool wants_results = !(report.profile_file + report.output_file + report.times_file).empty() ||
                             !debug.files.empty() || !debug.formats.empty();
  if (wants_results && !ends_early.empty())
    warn("--{} runs nothing, so no times, outputs or tensors are written", ends_early);
  if (options.plan_version_only && options.build.load_engine.empty())
    fail("--getPlanVersionOnly needs --loadEngine");
}

}  // namespace

Options parse_options(const std::vector<std::string>& words) {
  Flags flags(words);
  flags.rename("buildOnly", "skipInference");
  flags.rename("streams", "infStreams");
  flags.rename("nvtxMode", "profilingVerbosity");
  take_foreign_flags(flags);
  Options options = {
      .build = take_build_flags(flags),
      .device = take_device(flags),
      .skip_inference = flags.take_switch("skipInference"),
      .time_deserialize = flags.take_switch("timeDeserialize"),
      .plan_version_only = flags.take_switch("getPlanVersionOnly"),
      .accuracy = {flags.take_choice("accuracyAlgorithm", {"l0", "l1", "l2", "lInf", "cos"}),
                   flags.take_number("accuracyThreshold", 0, 0), flags.take_number("atol", 1e-5, 0),
                   flags.take_number("rtol", 1e-5, 0)},
      .debug = {flags.take_list("markDebug"), flags.take_switch("markUnfusedTensorsAsDebugTensors"),
                flags.take_named("saveDebugTensors"), flags.take_list("saveAllDebugTensors")},
      .report = take_report_flags(flags)};
  take_inference_flags(flags, options);
  flags.finish();
  check_build_flags(options.build);
  check_promised_checks(options);
  if (options.build.load_engine.empty() && options.use_profile >= std::ssize(options.build.profiles)) {
    fail("--useProfile is {}, but the command line has {}", options.use_profile,
         counted(std::ssize(options.build.profiles), "profile"));
  }
  return options;
}

std::vector<std::string> result_files(const Options& options) {
  const ReportFlags& report = options.report;
  std::vector<std::string> paths = {options.build.save_engine, report.profile_file, report.layers_file,
                                    report.output_file, report.times_file};
  for (const auto& file : options.debug.files) paths.push_back(file.second);
  return paths;
}

std::vector<std::string> input_files(const Options& options) {
  const BuildFlags& build = options.build;
  std::vector<std::string> paths = {build.onnx, build.load_engine, build.timing_cache,
                                    build.int8.calibration_cache};
  for (const DataSet& data : options.data) {
    for (const NamedValues* files : {&data.inputs, &data.outputs}) {
      for (const auto& file : *files) paths.push_back(file.second);
    }
  }
  return paths;
}

std::string trtexec_name_of(DType dtype) {
  switch (dtype) {
    case DType::F32: return "fp32";
    case DType::F16: return "fp16";
    case DType::BF16: return "bf16";
    default: return std::string(name_of(dtype));
  }
}

}  // namespace ferrule::cli::trtexec
