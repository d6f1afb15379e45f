#include <filesystem>
#include <set>

#include "onnx/import.h"
#include "onnx/proto.h"
#include "support/files.h"

namespace ferrule::onnx {
namespace {

namespace fs = std::filesystem;

void collect_locations(const GraphProto& graph, std::set<std::string>& locations);

void collect_locations(const std::vector<AttributeProto>& attributes, std::set<std::string>& locations) {
  for (const AttributeProto& attribute : attributes) {
    if (attribute.tensor && attribute.tensor->is_external) locations.emplace(attribute.tensor->location);
    if (attribute.graph) collect_locations(*attribute.graph, locations);
  }
}

void collect_locations(const GraphProto& graph, std::set<std::string>& locations) {
  for (const TensorProto& tensor : graph.initializers) {
    if (tensor.is_external) locations.emplace(tensor.location);
  }
  for (const NodeProto& node : graph.nodes) collect_locations(node.attributes, locations);
}

bool climbs_out(const fs::path& relative) { return relative.empty() || *relative.begin() == ".."; }

/// A model must not be able to name, and so copy into an engine, any file that its user can read.
Bytes read_external_file(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || climbs_out(relative) || location.find('\0') != std::string::npos) {
    fail("its external data '{}' lies outside the model's folder. Keep the weights beside the model",
         location);
  }
  const fs::path folder = fs::absolute(model).parent_path();
  std::error_code error;
  const fs::path real = fs::canonical(folder / relative, error);
  if (error) {
    fail("its external data file '{}' is missing ({}). Copy it to {}", location, error.message(),
         folder.string());
  }
  // Download caches link a model and its weights into one store, so the model's real folder counts too.
  if (climbs_out(real.lexically_relative(fs::canonical(folder, error))) &&
      climbs_out(real.lexically_relative(fs::canonical(model, error).parent_path()))) {
    fail("its external data '{}' is a link that leads outside the model's folder. Copy the file there",
         location);
  }
  return read_file(real.string());
}

}  // namespace

Source read_source(const std::string& path) {
  Source source{path, read_file(path), {}};
  try {
    const ModelProto model = decode_model(source.model.view());
    std::set<std::string> locations;
    collect_locations(model.graph, locations);
    for (const FunctionProto& function : model.functions) {
      collect_locations(function.body, locations);
      collect_locations(function.defaults, locations);
    }
    for (const std::string& location : locations) {
      source.external_files.emplace(location, read_external_file(path, location));
    }
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
  return source;
}

}  // namespace ferrule::onnx
