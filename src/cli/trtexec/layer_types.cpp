#include "cli/trtexec/layer_types.h"

#include <algorithm>
#include <array>

#include "cli/trtexec/log.h"
#include "compiler/describe.h"
#include "compiler/options.h"
#include "support/text.h"

namespace ferrule::cli::trtexec {
namespace {

bool constrains_layers(const BuildFlags& flags) {
  return flags.precision_constraints != "none" &&
         !(flags.layer_precisions.empty() && flags.layer_output_types.empty());
}

std::array<std::pair<const char*, const NamedValues*>, 2> layer_flags(const BuildFlags& flags) {
  return {{{"layerPrecisions", &flags.layer_precisions}, {"layerOutputTypes", &flags.layer_output_types}}};
}

std::vector<std::string> types_asked(const NamedValues& layers, const std::string& node) {
  const std::string* types = value_for(layers, node);
  return split(types != nullptr ? *types : "", '+');
}

void cannot_meet(const BuildFlags& flags, const std::string& text) {
  if (flags.precision_constraints == "obey") throw Error(text);
  write_log('W', text);
}

using StepsByNode = std::map<std::string, std::vector<const compiler::StepDescription*>>;

void add_steps(const std::vector<compiler::StepDescription>& steps, StepsByNode& by_node) {
  for (const compiler::StepDescription& step : steps) {
    if (step.super_kernel) {
      add_steps(step.super_kernel->members, by_node);
      continue;
    }
    for (const std::string& node : step.onnx_nodes) by_node[node].push_back(&step);
  }
}

// A node may have several steps, such as a conversion and a product. These give "" if it is in int8.

std::string why_computed_in_floats(const std::vector<const compiler::StepDescription*>& steps) {
  for (const compiler::StepDescription* step : steps) {
    if (!step->why_not_int8.empty()) return step->why_not_int8;
  }
  const auto takes_int8 = [](const auto* step) {
    return step->int8 || (step->reads_int8 && step->writes_int8);
  };
  return std::ranges::any_of(steps, takes_int8) ? "" : "it computes in floats";
}

std::string why_stored_in_floats(const std::vector<const compiler::StepDescription*>& steps) {
  return steps.back()->writes_int8 ? "" : "its result is stored in floats";
}

}  // namespace

void apply_layer_types(const onnx::Source& source, const BuildFlags& flags, BuildOptions& build) {
  if (!constrains_layers(flags)) return;
  std::vector<std::string> nodes;
  for (const Origin& origin : onnx::import_model(source, compiler::import_options(build)).origins)
    nodes.push_back(origin.name);
  for (const auto& [flag, layers] : layer_flags(flags)) {
    try {
      require_matches(flag, *layers, nodes, "nodes");
    } catch (const Error& error) {
      cannot_meet(flags, error.what());
    }
    std::map<std::string, std::vector<std::string>> unmet;
    for (const std::string& node : nodes) {
      for (const std::string& type : types_asked(*layers, node)) {
        if (type == "fp32")
          build.keep_fp32.push_back(glob_for(node));
        else if (type == "fp16" && build.precision == "int8")
          build.keep_fp16.push_back(glob_for(node));
        else if (type != build.precision)
          unmet[type].push_back(node);
      }
    }
    for (const auto& [type, names] : unmet) {
      cannot_meet(
          flags,
          fmt::format("--{} asks for {} in {}, but a layer can only have fp32 or the engine's precision",
                      flag, type, quoted_list(names)));
    }
  }
}

void check_int8_layers(const compiler::Engine& engine, std::span<const Tensor> inputs,
                       const BuildFlags& flags) {
  if (!constrains_layers(flags) || flags.precision != "int8") return;
  const compiler::Description description = compiler::describe(engine, inputs);
  StepsByNode by_node;
  add_steps(description.steps, by_node);
  for (const auto& [flag, layers] : layer_flags(flags)) {
    const auto why_not = layers == &flags.layer_precisions ? why_computed_in_floats : why_stored_in_floats;
    std::map<std::string, std::vector<std::string>> unmet;
    for (const auto& [node, steps] : by_node) {
      if (std::ranges::count(types_asked(*layers, node), "int8") > 0) unmet[why_not(steps)].push_back(node);
    }
    unmet.erase("");
    for (const auto& [reason, nodes] : unmet)
      cannot_meet(flags, fmt::format("--{} asks for int8 in {}, but {}", flag, quoted_list(nodes), reason));
  }
}

}  // namespace ferrule::cli::trtexec
