#include "cli/trtexec/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "cli/trtexec/inputs.h"
#include "cli/trtexec/layers.h"
#include "cli/trtexec/log.h"
#include "compiler/step_graph.h"
#include "expr/traverse.h"
#include "io/npy.h"
#include "onnx/boundary.h"
#include "profile/render/json.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::cli::trtexec {
namespace {

using NamedTensors = std::vector<onnx::NamedTensor>;

/// A name from a model must never choose a path, or a hidden file.
std::string tensor_file_stem(std::string name) {
  const auto is_unsafe = [](unsigned char c) {
    return std::isalnum(c) == 0 &&
           std::string_view("._-,").find(static_cast<char>(c)) == std::string_view::npos;
  };
  std::replace_if(name.begin(), name.end(), is_unsafe, '_');
  constexpr size_t kLongestStem = 160;
  return (name.starts_with('.') ? "_" : "") + name.substr(0, kLongestStem);
}

/// JSON has no word for NaN and infinity, so there they are null.
std::string number_text(double value, bool for_json) {
  return for_json && !std::isfinite(value) ? "null" : fmt::format("{:g}", value);
}

std::string values_text(const Tensor& tensor, bool for_json) {
  std::string text;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (i > 0) text += for_json ? ", " : " ";
    text += is_float(tensor.dtype()) ? number_text(tensor.as_double(i), for_json)
                                     : std::to_string(tensor.as_integer(i));
  }
  return text;
}

void write_raw_bindings(const NamedTensors& tensors, std::string_view role) {
  std::map<std::string, int> uses;
  for (const auto& [name, tensor] : tensors) {
    const std::string stem = tensor_file_stem(compiler::unique_name(tensor_file_stem(name), uses));
    const std::string path = fmt::format("{}.{}.{}.{}.raw", stem, role, fmt::join(tensor.dims(), "."),
                                         trtexec_name_of(tensor.dtype()));
    write_file(path, {tensor.bytes().view()});
    info("Wrote {}", path);
  }
}

NamedTensors named_outputs(const compiler::Engine& engine, const std::vector<Tensor>& outputs) {
  NamedTensors named;
  for (size_t i = 0; i < outputs.size(); ++i)
    named.push_back({engine.signature().output_names[i], outputs[i]});
  return named;
}

/// NaN where either side has one that the other lacks.
double loss_of(const Tensor& got, const Tensor& want, const AccuracyFlags& accuracy) {
  double wrong = 0, absolute = 0, squares = 0, largest = 0, dot = 0, got_squares = 0, want_squares = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = got.as_double(i);
    const double b = want.as_double(i);
    if (!std::isfinite(a) && (a == b || (std::isnan(a) && std::isnan(b)))) continue;
    const double error = std::abs(a - b);
    wrong += std::isfinite(error) && error <= accuracy.absolute + accuracy.relative * std::abs(b) ? 0 : 1;
    absolute += error;
    squares += error * error;
    largest = std::isnan(error) ? error : std::max(largest, error);
    dot += a * b;
    got_squares += a * a;
    want_squares += b * b;
  }
  const auto count = static_cast<double>(std::max<int64_t>(got.size(), 1));
  if (accuracy.algorithm == "l0") return wrong / count;
  if (accuracy.algorithm == "l1") return absolute / count;
  if (accuracy.algorithm == "l2") return squares / count;
  if (accuracy.algorithm == "lInf") return largest;
  return squares == 0 ? 0 : 1 - dot / std::sqrt(got_squares * want_squares);
}

/// What the engine's steps write, in the order in which they first do.
NamedTensors unfused_tensors(const ReadyEngine& ready, compiler::Session& session) {
  NamedTensors tensors;
  std::set<std::string> seen;
  session.executor().observer = [&](int segment, int /*step*/, int id, std::span<const int64_t> symbols,
                                    const Tensor& memory) {
    const Buffer& buffer = ready.executable->memory(segment).buffers[id];
    // A quantised tensor has no name, as its values are not those of the model's.
    if (buffer.name.empty() && buffer.dtype != DType::I8 && buffer.dtype != DType::U8) return;
    const std::string name = name_of_buffer(buffer, segment, id);
    if (!seen.insert(name).second) return;
    tensors.push_back(
        {name, memory.gathered(evaluate_shape(buffer.shape, symbols),
                               evaluate_shape(strides_of(buffer.shape, buffer.layout), symbols))});
  };
  session.runner().run(ready.inputs);
  session.executor().observer = nullptr;
  return tensors;
}

/// A marked tensor may be fused away, so a second engine has each as an output. The timed one stays as it is.
NamedTensors marked_tensors(const ReadyEngine& ready, const std::vector<std::string>& names) {
  BuildOptions options = ready.engine->options_in_use();
  options.effort = 0;
  const auto engine = compiler::Engine::build(onnx::with_more_outputs(ready.engine->source(), names), options,
                                              {.device = ready.engine->device().id(), .cache_dir = ""});
  NamedTensors tensors = named_outputs(*engine, compiler::Context(engine).run(ready.inputs));
  std::erase_if(tensors, [&](const onnx::NamedTensor& tensor) {
    return std::find(names.begin(), names.end(), tensor.name) == names.end();
  });
  return tensors;
}

std::string tensor_summary_json(const std::string& name, const Tensor& tensor) {
  double least = INFINITY, most = -INFINITY, sum = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    least = std::min(least, tensor.as_double(i));
    most = std::max(most, tensor.as_double(i));
    sum += tensor.as_double(i);
  }
  return fmt::format(R"({{"name": {}, "shape": [{}], "type": "{}", "min": {}, "max": {}, "avg": {}}})",
                     profile::json_string(name), fmt::join(tensor.dims(), ", "),
                     trtexec_name_of(tensor.dtype()), number_text(least, true), number_text(most, true),
                     number_text(sum / static_cast<double>(tensor.size()), true));
}

}  // namespace

void report_outputs(const ReadyEngine& ready, compiler::Session& session, const ReportFlags& report) {
  if (!report.dump_output && !report.dump_raw_bindings && report.output_file.empty()) return;
  const NamedTensors outputs = named_outputs(*ready.engine, session.runner().run(ready.inputs));
  std::vector<std::string> items;
  if (report.dump_output) info("Output Tensors:");
  for (const auto& [name, tensor] : outputs) {
    if (report.dump_output) {
      info("{}: ({})", name, to_string(tensor.dims()));
      info("{}", values_text(tensor, false));
    }
    if (report.output_file.empty()) continue;
    items.push_back(fmt::format(R"({{"name": {}, "dimensions": "{}", "values": [{}]}})",
                                profile::json_string(name), to_string(tensor.dims()),
                                values_text(tensor, true)));
  }
  if (!report.output_file.empty())
    write_file(report.output_file, {fmt::format("[\n  {}\n]\n", fmt::join(items, ",\n  "))});
  if (!report.dump_raw_bindings) return;
  NamedTensors inputs;
  for (size_t i = 0; i < ready.inputs.size(); ++i)
    inputs.push_back({ready.engine->signature().inputs[i].name, ready.inputs[i]});
  write_raw_bindings(inputs, "input");
  write_raw_bindings(outputs, "output");
}

void compare_with_references(const ReadyEngine& ready, const Options& options) {
  const AccuracyFlags& accuracy = options.accuracy;
  compiler::Context context(ready.engine);
  int failures = 0;
  for (const DataSet& data : options.data) {
    if (data.outputs.empty()) continue;
    require_matches("loadRefOutputs", data.outputs, ready.engine->signature().output_names, "outputs");
    for (const auto& [name, got] :
         named_outputs(*ready.engine, context.run(make_inputs(ready.engine->signature(), options, data)))) {
      const std::string* path = value_for(data.outputs, name);
      if (path == nullptr) continue;
      const double loss = loss_of(got, read_raw_tensor(*path, name, got.dtype(), got.dims()), accuracy);
      info("Accuracy of {} against {}: {} loss = {:g}, threshold = {:g}", name, *path, accuracy.algorithm,
           loss, accuracy.threshold);
      failures += loss <= accuracy.threshold ? 0 : 1;
    }
  }
  if (failures > 0) fail("the loss of {} is above --accuracyThreshold", counted(failures, "output"));
}

void save_debug_tensors(const ReadyEngine& ready, compiler::Session& session, const DebugFlags& debug) {
  std::set<std::string> marked(debug.marked.begin(), debug.marked.end());
  for (const auto& file : debug.files) marked.insert(file.first);
  NamedTensors tensors = debug.marks_unfused ? unfused_tensors(ready, session) : NamedTensors();
  std::erase_if(tensors, [&](const onnx::NamedTensor& tensor) { return marked.contains(tensor.name); });
  if (!marked.empty()) {
    for (onnx::NamedTensor& tensor : marked_tensors(ready, {marked.begin(), marked.end()}))
      tensors.push_back(std::move(tensor));
  }
  const std::set<std::string> formats(debug.formats.begin(), debug.formats.end());
  std::vector<std::string> summaries;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, tensor] = tensors[i];
    info("Debug tensor {}: {} {}", name, trtexec_name_of(tensor.dtype()), to_string(tensor.dims()));
    for (const auto& file : debug.files) {
      if (file.first == name) write_file(file.second, {tensor.bytes().view()});
    }
    const std::string stem = fmt::format("{:04}_{}", i, tensor_file_stem(name));
    if (formats.contains("numpy")) io::write_npy(stem + ".npy", tensor);
    if (formats.contains("string")) write_file(stem + ".str", {values_text(tensor, false), "\n"});
    if (formats.contains("raw")) write_file(stem + ".raw", {tensor.bytes().view()});
    if (formats.contains("summary")) summaries.push_back(tensor_summary_json(name, tensor));
  }
  if (formats.contains("summary"))
    write_file("tensor_summary.json",
               {fmt::format("{{\"tensors\": [\n  {}\n]}}\n", fmt::join(summaries, ",\n  "))});
}

}  // namespace ferrule::cli::trtexec
