#include "cli/subject.h"

#include <algorithm>
#include <cctype>

#include "cli/console.h"
#include "cli/result_files.h"
#include "compiler/options.h"
#include "io/inputs.h"
#include "measure/random_inputs.h"
#include "quantize/build.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

/// A stage may be named after a node, and a node's name must never choose a path.
std::string plain_file_name(std::string name) {
  const auto is_unsafe = [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; };
  std::replace_if(name.begin(), name.end(), is_unsafe, '_');
  constexpr size_t kLongestName = 200;
  return (name.empty() || name[0] == '.' ? "_" : "") + name.substr(0, kLongestName);
}

Reporter reporter_for(const Arguments& arguments) {
  Reporter reporter;
  reporter.notice = [](const std::string& text) { print_message("note", text); };
  reporter.progress = show_progress;
  if (arguments.verbose) reporter.detail = [](const std::string& text) { print_message("detail", text); };
  if (!arguments.dump_folder.empty()) {
    reporter.dump = [folder = arguments.dump_folder](const std::string& name, const std::string& text) {
      make_folders(folder);
      write_file(folder + "/" + plain_file_name(name), {text});
    };
  }
  return reporter;
}

void check_files_of(const Arguments& arguments, std::vector<std::string> inputs) {
  const Int8Options& int8 = arguments.build.int8;
  std::vector<std::string> results = {arguments.json == "-" ? "" : arguments.json, arguments.profile,
                                      arguments.plot == "-" ? "" : arguments.plot};
  if (arguments.command == "build") results.push_back(arguments.output);
  (int8.calibration_data.empty() ? inputs : results).push_back(int8.calibration_cache);
  inputs.insert(inputs.end(), {arguments.path, int8.calibration_data});
  for (const std::string& request : arguments.inputs) {
    // It is FILE or NAME=FILE, and either part may hold "=".
    inputs.push_back(request);
    for (size_t at = request.find('='); at != std::string::npos; at = request.find('=', at + 1))
      inputs.push_back(request.substr(at + 1));
  }
  check_result_files(results, inputs);
}

}  // namespace

Subject::Subject(Arguments arguments)
    : arguments_(std::move(arguments)), reporter_(reporter_for(arguments_)) {
  const std::string& path = arguments_.path;
  if (arguments_.command == "build" || !compiler::is_engine_file(path)) {
    source_ = compiler::read_model(path);
    check_files_of(arguments_, weight_files(path, *source_));
    signature_ = onnx::read_signature(*source_, compiler::import_options(arguments_.build));
    return;
  }
  check_files_of(arguments_, {});
  runtime::EngineFile file = runtime::decode_engine_file(read_file(path), path);
  if (!arguments_.model_flags.empty()) {
    throw UsageError(fmt::format("{} applies to a model, but {} is an engine that is already built",
                                 arguments_.model_flags[0], in_quotes(path)));
  }
  engine_ = compiler::Engine::load(std::move(file), arguments_.where, reporter_);
  signature_ = engine_->signature();
}

std::vector<Tensor> Subject::given_inputs() {
  BuildOptions& build = arguments_.build;
  std::vector<Tensor> inputs = io::read_inputs(signature_, arguments_.inputs, build.shapes, reporter_);
  if (!build.opt_shapes.empty()) return inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = signature_.inputs[i].name;
    if (inputs[i].size() > 0 && !build.shapes.contains(name)) build.opt_shapes[name] = inputs[i].dims();
  }
  return inputs;
}

std::vector<Tensor> Subject::given_or_random_inputs() {
  onnx::Signature signature = signature_;
  if (source_ && arguments_.inputs.empty())
    signature = measure::with_allowed_sizes(signature, *source_, arguments_.build);
  return measure::complete_inputs(signature, given_inputs(), arguments_.build.shapes);
}

const std::shared_ptr<const compiler::Engine>& Subject::engine() {
  if (!engine_)
    engine_ = quantize::build_engine(source_.value(), arguments_.build, arguments_.where, reporter_);
  return engine_;
}

std::shared_ptr<const compiler::Executable> Subject::executable_for(std::span<const Tensor> inputs) {
  try {
    if (arguments_.inputs.empty()) return engine()->executable_for();
  } catch (const onnx::NeedsInputValues& need) {
    if (!need.inputs.empty()) throw;
  }
  return engine()->executable_for(inputs);
}

}  // namespace ferrule::cli
