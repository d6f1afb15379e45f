#include "compiler/describe_int8.h"

#include <algorithm>

#include "compiler/options.h"
#include "compiler/step_graph.h"
#include "passes/int8_layers.h"

namespace ferrule::compiler {
namespace {

bool has_product(const StepDescription& step) {
  return step.kind == "conv" || step.kind == "matmul" || step.kind == "attention";
}

}  // namespace

void mark_int8_steps(const Executable& executable, std::vector<StepDescription>& steps) {
  const std::vector<LinkedStep> links = link_steps(executable);
  for (size_t i = 0; i < links.size(); ++i) {
    const std::vector<Buffer>& buffers = executable.memory(links[i].segment).buffers;
    const auto has_bytes = [&](int id) {
      return buffers[id].dtype == DType::I8 || buffers[id].dtype == DType::U8;
    };
    const auto has_floats = [&](int id) { return is_float(buffers[id].dtype); };
    const auto turns = [&](const auto& from, const auto& to) {
      return std::ranges::any_of(links[i].inputs, from) && std::ranges::any_of(links[i].outputs, to);
    };
    const std::optional<DType> multiplied = multiplied_type(executable, links[i]);
    steps[i].int8 = multiplied == DType::I8 || multiplied == DType::U8;
    steps[i].reads_int8 = std::ranges::any_of(links[i].inputs, has_bytes);
    steps[i].writes_int8 = std::ranges::any_of(links[i].outputs, has_bytes);
    steps[i].converts =
        steps[i].kind == "map" && (turns(has_floats, has_bytes) || turns(has_bytes, has_floats));
  }
}

void explain_float_products(const Model& model, const BuildOptions& options,
                            std::vector<StepDescription>& steps) {
  passes::Options for_passes = pass_options(options, model);
  const bool own_scales = passes::is_quantized(model);
  if (!own_scales) for_passes.scales = options.scales;
  std::map<std::string, std::string> obstacles;
  for (const auto& [origin, obstacle] : passes::int8_obstacles(model, for_passes)) {
    if (!obstacle.empty()) obstacles[model.origins[origin].name] = obstacle;
  }
  for (StepDescription& step : steps) {
    if (!has_product(step) || step.int8) continue;
    step.why_not_int8 = "the model does not quantise it in a form that integer kernels take";
    for (const std::string& node : step.onnx_nodes) {
      if (!own_scales && obstacles.contains(node)) step.why_not_int8 = obstacles.at(node);
    }
  }
}

}  // namespace ferrule::compiler
