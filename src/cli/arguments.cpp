#include "cli/arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "cli/scope_flags.h"
#include "cli/shapes.h"
#include "cli/tools.h"
#include "compiler/options.h"
#include "ferrule/engine.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

constexpr const char* kBuildGroup = "Build options";
constexpr const char* kDeviceGroup = "Device options";
constexpr int kMostStreams = 256;

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", fmt::format("ferrule {}", version()));
    app_.require_subcommand(0, 1);
    app_.add_subcommand("devices", "List the devices that can run an engine");
    add_build();
    add_bench();
    add_run();
    add_check();
    add_inspect();
    for (const Tool& tool : tools()) app_.add_subcommand(tool.name, tool.help);
  }

  std::optional<Arguments> parse(int count, const char* const* words) {
    try {
      app_.parse(count, words);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      if (app_.get_subcommands().empty() && count > 1 && std::isalpha(static_cast<uint8_t>(words[1][0])) != 0)
        throw UsageError(fmt::format("{} is no command; give one of {}", in_quotes(words[1]), commands()));
      throw UsageError(error.what() + hint_on_dashes({words, words + count}));
    }
    if (app_.get_subcommands().empty()) throw UsageError("give a command: " + commands());
    finish(*app_.get_subcommands().front());
    return arguments_;
  }

  const CLI::App& app() const { return app_; }

 private:
  std::string commands() const {
    std::string names;
    for (const CLI::App* command : app_.get_subcommands({}))
      names += (names.empty() ? "" : ", ") + command->get_name();
    return names;
  }

  static std::string hint_on_dashes(const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      if (word.starts_with("–") || word.starts_with("—")) {
        return fmt::format("; {} starts with a typographic dash, so type its hyphens again", in_quotes(word));
      }
    }
    return {};
  }

  /// One value each time, so that the flag never takes the model's path for a second value.
  static CLI::Option* add_repeatable(CLI::App& command, const std::string& name,
                                     std::vector<std::string>& values, const std::string& type,
                                     const std::string& help) {
    const auto keep = [&values](const CLI::results_t& results) {
      values = results;
      return true;
    };
    return command.add_option(name, CLI::callback_t(keep), help)->type_name(type)->take_all();
  }

  CLI::App& add_command(const std::string& name, const std::string& help) {
    CLI::App& command = *app_.add_subcommand(name, help);
    const bool takes_engine = name != "build";
    command
        .add_option("MODEL", arguments_.path, takes_engine ? "An ONNX model or an engine" : "An ONNX model")
        ->type_name("")
        ->required();
    command.add_flag("-v,--verbose", arguments_.verbose, "Tell what each stage does");
    add_build_options(command);
    add_device_options(command);
    return command;
  }

  void add_build_options(CLI::App& command) {
    BuildOptions& build = arguments_.build;
    for (CLI::Option* option : {
             command
                 .add_option("--precision", build.precision,
                             "fp32, tf32, fp16, bf16 or int8 [the model's types, with TF32 on a GPU]")
                 ->type_name("NAME"),
             add_repeatable(command, "--keep-fp32", build.keep_fp32, "GLOB",
                            "Keep the ONNX nodes that match in fp32"),
             add_repeatable(command, "--keep-fp16", build.keep_fp16, "GLOB",
                            "With int8, keep the ONNX nodes that match in fp16"),
             command
                 .add_option("--calibration-data", build.int8.calibration_data,
                             "With int8, find scales from these sample inputs")
                 ->type_name("DIR"),
             command
                 .add_option("--calibration-method", build.int8.calibration_method,
                             "minmax, percentile or entropy [percentile]")
                 ->type_name("NAME"),
             command
                 .add_option("--calibration-cache", build.int8.calibration_cache,
                             "Read scales in TensorRT's form; with data, write them")
                 ->type_name("FILE"),
             command
                 .add_option("--max-error", max_error_,
                             "Keep layers in fp16 until the error on the data is this")
                 ->type_name("X"),
             command.add_flag("--best", build.int8.best,
                              "Choose int8 or fp16 for each layer, by measured time"),
             add_repeatable(command, "--shape", shapes_, "NAME:1x3x8",
                            "Fix an input's shape; for an engine, the shape to run"),
             add_repeatable(command, "--min-shape", min_shapes_, "NAME:1x3x8", "An input's smallest shape"),
             add_repeatable(command, "--opt-shape", opt_shapes_, "NAME:1x3x8", "The shape to tune for"),
             add_repeatable(command, "--max-shape", max_shapes_, "NAME:1x3x8", "An input's largest shape"),
             add_repeatable(command, "--super-kernel", scope_marks_, "NAME=GLOB",
                            "Run the ONNX nodes that match as one launch"),
             add_repeatable(command, "--super-kernel-option", scope_options_, "NAME:KEY=VALUE",
                            "strict, form, blocks or early-start, for one of those"),
             command.add_flag("--no-super-kernels", build.no_super_kernels,
                              "Ignore marked super kernels, and look for no others"),
             command.add_option("--effort", build.effort, "0 times no kernels, 5 the most [3]")
                 ->type_name("0..5"),
             command.add_option("--target", build.target, "Build for sm_NN or cpu [the device]")
                 ->type_name("NAME"),
             command.add_flag("--emulate", build.emulate, "Run the target's kernels and limits on this GPU"),
             command.add_option("--dump", arguments_.dump_folder, "Write each stage as text")
                 ->type_name("DIR"),
         }) {
      option->group(kBuildGroup);
    }
  }

  void add_device_options(CLI::App& command) {
    CLI::Option* cache =
        command.add_option("--cache-dir", cache_folder_, "Keep kernels and timings here [~/.cache/ferrule]");
    for (CLI::Option* option : {
             command
                 .add_option("--device", arguments_.where.device,
                             "auto, cpu, cuda, cuda:N or cuda:UUID [auto]")
                 ->type_name("NAME"),
             command.add_option("--threads", arguments_.where.threads, "Threads on the CPU [every core]")
                 ->type_name("N"),
             cache->type_name("DIR"),
             command.add_flag("--no-cache", no_cache_, "Neither read nor write the cache")->excludes(cache),
         }) {
      option->group(kDeviceGroup);
    }
  }

  void add_json(CLI::App& command) {
    command.add_option("--json", arguments_.json, "Write the result as JSON; - is stdout")->type_name("FILE");
  }

  CLI::Option* add_inputs(CLI::App& command) {
    return add_repeatable(command, "--input", arguments_.inputs, "NAME=FILE",
                          "An input, from a .npy, .npz, .pb or raw .bin file");
  }

  CLI::Option* add_tolerance(CLI::App& command) {
    return command.add_option("--tolerance", tolerance_, "The relative L2 error that fails [by precision]")
        ->type_name("X");
  }

  void add_build() {
    add_command("build", "Compile a model into an engine file")
        .add_option("-o,--output", arguments_.output, "The engine file")
        ->type_name("FILE")
        ->required();
  }

  void add_bench() {
    CLI::App& command = add_command("bench", "Check an engine's output, then time it");
    measure::TimingOptions& timing = arguments_.timing;
    add_json(command);
    add_inputs(command);
    command.add_option("--warmup", timing.warmup_s, "Run this long before timing [0.2]")
        ->type_name("SECONDS");
    command.add_option("--duration", timing.duration_s, "Time for at least this long [1]")
        ->type_name("SECONDS");
    command
        .add_option("--iterations", timing.iterations,
                    "Time this many runs; with --duration, at least so many")
        ->type_name("N");
    command.add_flag("--copies", arguments_.copies, "Also time runs with their copies to and from the GPU");
    command.add_option("--streams", arguments_.streams, "Run this many contexts at once [1]")->type_name("N");
    command.add_option("--profile", arguments_.profile, "Also time each step, and save that as a profile")
        ->type_name("FILE");
    add_sweep(command);
    CLI::Option* tolerance = add_tolerance(command);
    command.add_flag("--no-check", arguments_.no_check, "Do not check the output")->excludes(tolerance);
  }

  void add_sweep(CLI::App& command) {
    CLI::Option* sweep =
        command.add_flag("--sweep", arguments_.sweep, "Time each batch size in each of --precision A,B");
    for (const char* other : {"--input", "--profile", "--min-shape", "--opt-shape", "--max-shape"})
      sweep->excludes(other);
    command.add_option("--batches", batches_, "The batch sizes of a sweep [1,2,4 ... 128]")
        ->type_name("1,8,32")
        ->needs(sweep);
    command.add_option("--plot", arguments_.plot, "Draw a sweep's throughput against latency")
        ->type_name("FILE.svg")
        ->needs(sweep);
  }

  void finish_sweep() {
    for (const std::string& text :
         batches_.empty() ? std::vector<std::string>() : CLI::detail::split(batches_, ',')) {
      int64_t batch = 0;
      const std::string number = CLI::detail::trim_copy(text);
      const char* end = std::from_chars(number.data(), number.data() + number.size(), batch).ptr;
      if (batch < 1 || end != number.data() + number.size()) {
        throw UsageError(
            fmt::format("--batches takes sizes such as 1,8,32, but got {}", in_quotes(batches_)));
      }
      arguments_.batches.push_back(batch);
    }
    if (arguments_.build.precision.empty()) return;
    for (const std::string& text : CLI::detail::split(std::exchange(arguments_.build.precision, ""), ',')) {
      const std::string precision = CLI::detail::trim_copy(text);
      if (precision.empty() ||
          std::count(arguments_.precisions.begin(), arguments_.precisions.end(), precision) > 0) {
        throw UsageError("--precision must name each of a sweep's precisions once, as in tf32,fp16");
      }
      arguments_.precisions.push_back(precision);
    }
  }

  void add_run() {
    CLI::App& command = add_command("run", "Run on inputs from files, and write the outputs");
    add_inputs(command);
    command.add_option("-o,--output", arguments_.output, "The folder for output_0.npy, output_1.npy ...")
        ->type_name("DIR")
        ->required();
  }

  void add_check() {
    CLI::App& command =
        add_command("check", "Compare with the reference, and name the first node that goes wrong");
    CLI::Option* inputs = add_inputs(command);
    command.add_option("--data", arguments_.data_folder, "Inputs and right outputs, in ONNX's test layout")
        ->type_name("DIR")
        ->excludes(inputs);
    add_tolerance(command);
  }

  void add_inspect() {
    CLI::App& command = add_command("inspect", "List an engine's inputs, outputs, memory and steps");
    add_json(command);
    add_inputs(command);
  }

  static bool is_given(const CLI::App& command, const std::string& flag) {
    const CLI::Option* option = command.get_option_no_throw(flag);
    return option != nullptr && option->count() > 0;
  }

  static void require_amount(std::string_view flag, double value, double least) {
    if (!std::isfinite(value) || value < least) {
      throw UsageError(fmt::format("{} is {}, but must be {} or more", flag, value, least));
    }
  }

  void finish(const CLI::App& command) {
    arguments_.command = command.get_name();
    for (const CLI::Option* option : command.get_options()) {
      if (option->count() == 0) continue;
      // An unset shell variable must not pass for the default.
      const CLI::results_t& values = option->results();
      if (std::find(values.begin(), values.end(), "") != values.end())
        throw UsageError(option->get_name() + " is empty");
      const bool builds = option->get_group() == kBuildGroup && option->get_name() != "--shape";
      if (builds) arguments_.model_flags.push_back(option->get_name());
    }
    BuildOptions& build = arguments_.build;
    build.shapes = parse_shapes("--shape", shapes_);
    build.min_shapes = parse_shapes("--min-shape", min_shapes_);
    build.opt_shapes = parse_shapes("--opt-shape", opt_shapes_);
    build.max_shapes = parse_shapes("--max-shape", max_shapes_);
    build.super_kernels = parse_scope_flags(scope_marks_, scope_options_);
    if (no_cache_ || !cache_folder_.empty()) arguments_.where.cache_dir = cache_folder_;
    if (is_given(command, "--max-error")) build.int8.max_error = max_error_;
    if (build.int8.best && build.precision.empty()) build.precision = "int8";
    if (is_given(command, "--tolerance")) arguments_.tolerance = tolerance_;
    if (is_given(command, "--iterations") && !is_given(command, "--duration"))
      arguments_.timing.duration_s = 0;
    if (arguments_.output == "-") throw UsageError("--output cannot be stdout: give a path");
    for (const auto& [flag, path] :
         {std::pair("--profile", arguments_.profile), {"--plot", arguments_.plot}}) {
      if (path == "-") throw UsageError(fmt::format("{} cannot be stdout: give a path", flag));
      if (!path.empty() && path == arguments_.json)
        throw UsageError(fmt::format("{} and --json name the same file", flag));
    }
    if (arguments_.sweep) finish_sweep();

    require_amount("--tolerance", tolerance_, 0);
    require_amount("--warmup", arguments_.timing.warmup_s, 0);
    require_amount("--duration", arguments_.timing.duration_s, 0);
    require_amount("--iterations", static_cast<double>(arguments_.timing.iterations), 1);
    if (arguments_.streams < 1 || arguments_.streams > kMostStreams)
      throw UsageError(
          fmt::format("--streams is {}, but must be from 1 to {}", arguments_.streams, kMostStreams));
    try {
      // In a sweep, the options of int8 apply to its points alone.
      BuildOptions strictest = build;
      for (const std::string& precision : arguments_.precisions) {
        compiler::check_options(BuildOptions{.precision = precision});
        if (precision == "int8") strictest.precision = precision;
      }
      compiler::check_options(strictest);
      compiler::check_options(arguments_.where);
    } catch (const Error& error) {
      throw UsageError(error.what());
    }
  }

  CLI::App app_{"Ferrule compiles an ONNX model into an engine for a GPU or a CPU.", "ferrule"};
  Arguments arguments_;
  // What is not yet in its final form.
  std::vector<std::string> shapes_;
  std::vector<std::string> min_shapes_;
  std::vector<std::string> opt_shapes_;
  std::vector<std::string> max_shapes_;
  std::vector<std::string> scope_marks_;
  std::vector<std::string> scope_options_;
  std::string batches_;
  std::string cache_folder_;
  bool no_cache_ = false;
  double tolerance_ = 0;
  double max_error_ = 0;
};

}  // namespace

std::optional<Arguments> parse_arguments(int count, const char* const* words) {
  return Parser().parse(count, words);
}

std::vector<CommandEntry> all_commands() { return commands_of(Parser().app()); }

}  // namespace ferrule::cli
