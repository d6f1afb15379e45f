#include "cli/trtexec/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "cli/trtexec/log.h"
#include "compiler/launch_graph.h"
#include "expr/traverse.h"
#include "measure/random_inputs.h"
#include "measure/statistics.h"
#include "measure/step_profile.h"
#include "profile/render/json.h"
#include "schedule/bind.h"
#include "support/files.h"

namespace ferrule::cli::trtexec {
namespace {

using profile::json_string;

/// Gives each launch a name of its own, from its nodes.
class LayerNamer {
 public:
  std::string next(const std::string& step, const std::vector<std::string>& nodes) {
    return compiler::unique_name(nodes.empty() ? step : fmt::format("{}", fmt::join(nodes, " + ")), uses_);
  }

 private:
  std::map<std::string, int> uses_;
};

std::string layer_type(const std::string& kind) {
  const std::map<std::string, std::string> types = {{"conv", "Convolution"},
                                                    {"matmul", "MatrixMultiply"},
                                                    {"map", "PointWise"},
                                                    {"super kernel", "SuperKernel"}};
  if (types.contains(kind)) return types.at(kind);
  return kind.empty() ? kind : static_cast<char>(std::toupper(kind[0])) + kind.substr(1);
}

std::string layer_tensors_json(const SegmentMemory& memory, int segment, const std::vector<int>& ids,
                               std::span<const int64_t> symbols) {
  std::vector<std::string> items;
  for (const int id : ids) {
    const Buffer& buffer = memory.buffers[id];
    std::string type = trtexec_name_of(buffer.dtype);
    for (char& letter : type) letter = static_cast<char>(std::toupper(letter));
    const bool is_plain = std::is_sorted(buffer.layout.begin(), buffer.layout.end());
    items.push_back(
        fmt::format(R"({{"Name": {}, "Location": "Device", "Dimensions": [{}], "Format/Datatype": "{} {}"}})",
                    json_string(name_of_buffer(buffer, segment, id)),
                    fmt::join(evaluate_shape(buffer.shape, symbols), ", "),
                    is_plain ? "Row major linear" : "Channel major", type));
  }
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string layer_json(const compiler::Executable& executable, const compiler::LinkedLaunch& step,
                       const std::string& name, std::span<const int64_t> symbols) {
  const StepInfo& about = step.info;
  const SegmentMemory& memory = executable.memory(step.segment);
  std::vector<std::string> sources;
  for (const std::string& node : about.onnx_nodes) sources.push_back(fmt::format("[ONNX Layer: {}]", node));
  const compiler::StepChoice choice = compiler::choice_for(executable, step, symbols);
  return fmt::format(
      R"({{"Name": {}, "LayerType": {}, "Inputs": {}, "Outputs": {}, "TacticName": {}, "StreamId": 0, "Metadata": {}}})",
      json_string(name), json_string(layer_type(about.kind)),
      layer_tensors_json(memory, step.segment, step.inputs, symbols),
      layer_tensors_json(memory, step.segment, step.outputs, symbols), json_string(choice.tactic),
      json_string(fmt::format("{}", fmt::join(sources, "\x1e"))));
}

/// Those of the inputs, and for sizes that depend on data the typical ones.
std::vector<int64_t> symbols_of_run(const Schedule& schedule, std::span<const Tensor> inputs) {
  onnx::Signature signature = {schedule.symbols};
  for (const TensorId id : schedule.main.inputs) signature.inputs.push_back(schedule.tensors[id]);
  return measure::symbols_for(signature, inputs);
}

struct LayerTime {
  std::string name;
  /// By iteration.
  std::vector<double> ms;

  double total() const { return std::accumulate(ms.begin(), ms.end(), 0.0); }
};

/// The layers, or the members of super kernels, in the order of their first launch.
std::vector<LayerTime> layer_times(const profile::Profile& steps, profile::Kind kind) {
  std::map<std::string, std::string> layer_of_step;
  LayerNamer namer;
  for (const profile::Step& step : steps.steps)
    layer_of_step[step.name] = namer.next(step.name, step.onnx_nodes);
  std::vector<LayerTime> layers;
  std::map<profile::NameId, size_t> rows;
  size_t iteration = 0;
  double end_ns = steps.iteration_ns[0];
  for (const profile::Event& event : steps.events) {
    if (event.kind != kind) continue;
    while (static_cast<double>(event.start_ns + event.duration_ns) > end_ns)
      end_ns += steps.iteration_ns.at(++iteration);
    const auto [row, is_new] = rows.try_emplace(event.name, layers.size());
    if (is_new) {
      const std::string& name = steps.names[event.name];
      layers.push_back({kind == profile::Kind::Kernel ? layer_of_step.at(name) : name,
                        std::vector<double>(steps.iteration_ns.size())});
    }
    layers[row->second].ms[iteration] += static_cast<double>(event.duration_ns) / 1e6;
  }
  return layers;
}

}  // namespace

std::string name_of_buffer(const Buffer& buffer, int segment, int id) {
  return buffer.name.empty() ? fmt::format("(tensor {}.{})", segment, id) : buffer.name;
}

void report_layers(const ReadyEngine& ready, const ReportFlags& report) {
  if (!report.verbose && !report.dump_layers && report.layers_file.empty()) return;
  const compiler::Executable& executable = *ready.executable;
  const std::vector<int64_t> symbols = symbols_of_run(executable.schedule(), ready.inputs);
  const std::vector<compiler::LinkedLaunch> steps =
      compiler::link_launches(executable, [&](int) { return std::span(symbols); });
  LayerNamer namer;
  std::vector<std::string> names;
  for (const compiler::LinkedLaunch& step : steps)
    names.push_back(namer.next(step.name, step.info.onnx_nodes));
  const bool is_detailed = report.layer_detail == "detailed";
  std::vector<std::string> layers;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (report.verbose) {
      const StepInfo& about = steps[i].info;
      write_log(
          'V', fmt::format("Layer {} {}{}: {}, by {}", i, about.onnx_nodes.size() > 1 ? "fuses " : "is ",
                           names[i], about.kind, compiler::choice_for(executable, steps[i], symbols).tactic));
    }
    if (report.layer_detail != "none")
      layers.push_back(is_detailed ? layer_json(executable, steps[i], names[i], symbols)
                                   : json_string(names[i]));
  }
  std::vector<std::string> bindings = names_of(ready.engine->signature().inputs);
  for (const std::string& name : ready.engine->signature().output_names) bindings.push_back(name);

  if (report.dump_layers) {
    info("Layer Information:");
    info("Layers:");
    for (size_t i = 0; i < layers.size(); ++i) info("{}", is_detailed ? layers[i] : names[i]);
    info("Bindings:");
    for (const std::string& name : bindings) info("{}", name);
  }
  if (report.layers_file.empty()) return;
  for (std::string& name : bindings) name = json_string(name);
  write_file(report.layers_file, {fmt::format("{{\"Layers\": [\n  {}\n],\n\"Bindings\": [{}]}}\n",
                                              fmt::join(layers, ",\n  "), fmt::join(bindings, ", "))});
}

void report_layer_times(const ReadyEngine& ready, compiler::Session& session, const Options& options) {
  const ReportFlags& report = options.report;
  if (!report.dump_profile && report.profile_file.empty()) return;
  if (runtime::CudaExecutor* gpu = session.cuda_executor()) gpu->uses_graphs = true;
  const profile::Profile steps = measure::profile_of_steps(
      *ready.executable, measure::time_steps(session, ready.inputs, options.queries.limits));
  const auto count = static_cast<double>(steps.iteration_ns.size());
  const double all_ms = std::accumulate(steps.iteration_ns.begin(), steps.iteration_ns.end(), 0.0) / 1e6;
  const auto log_row = [&](double total, double median, const std::string& name) {
    if (report.dump_profile && total > 0)
      info("{:11.2f}{:13.4f}{:13.4f}{:10.1f}   {}", total, total / count, median, 100 * total / all_ms, name);
  };
  if (report.dump_profile) {
    log_section(fmt::format("Profile ({} iterations )", count));
    info("   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
  }
  std::string json = fmt::format("[\n  {{\"count\": {}}}", count);
  for (const LayerTime& layer : layer_times(steps, profile::Kind::Kernel)) {
    const double median = measure::summarize(layer.ms).median;
    log_row(layer.total(), median, layer.name);
    json += fmt::format(
        ",\n  {{\"name\": {}, \"timeMs\": {:g}, \"averageMs\": {:g}, \"medianMs\": {:g}, \"percentage\": "
        "{:g}}}",
        json_string(layer.name), layer.total(), layer.total() / count, median, 100 * layer.total() / all_ms);
  }
  log_row(all_ms, measure::summarize(steps.iteration_ns).median / 1e6, "Total");
  info("");
  for (const LayerTime& member : layer_times(steps, profile::Kind::PushPopRange)) {
    if (report.dump_profile)
      info("In super kernel {}, {:.4f} ms on average", member.name, member.total() / count);
  }
  for (const std::string& notice : steps.notices) write_log('I', notice);
  if (!report.profile_file.empty()) write_file(report.profile_file, {json, "\n]\n"});
}

}  // namespace ferrule::cli::trtexec
