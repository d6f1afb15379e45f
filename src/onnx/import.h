#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/reporter.h"

namespace ferrule::onnx {

/// A model with the weight files that it names: all that an engine must keep to be built again.
struct Source {
  /// What messages call it.
  std::string name;
  Bytes model;
  /// By the location written in the model.
  std::map<std::string, Bytes> external_files;
};

/// Maps a model file and its external data, which must lie within the model's folder.
Source read_source(const std::string& path);

struct ImportOptions {
  /// By input name. `shapes` fixes an input's size; the others bound its symbols and give their typical
  /// values.
  std::map<std::string, Dims> shapes;
  std::map<std::string, Dims> min_shapes;
  std::map<std::string, Dims> opt_shapes;
  std::map<std::string, Dims> max_shapes;
  /// Inputs to treat as constants. They stay inputs of the graph, unread.
  std::map<std::string, Tensor> known_inputs;
};

/// Some inputs decide a rank or an axis: import again with `inputs` among `known_inputs`, and with the shapes
/// of `sized_inputs` fixed.
class NeedsInputValues : public Error {
 public:
  NeedsInputValues(const std::string& message, std::vector<std::string> names, std::vector<std::string> sized)
      : Error(message), inputs(std::move(names)), sized_inputs(std::move(sized)) {}

  std::vector<std::string> inputs;
  std::vector<std::string> sized_inputs;
};

Model import_model(const Source& source, const ImportOptions& options = {}, const Reporter& reporter = {});

/// The inputs and outputs as the file declares them, without lowering any node.
struct Signature {
  std::vector<SymbolInfo> symbols;
  std::vector<TensorInfo> inputs;
  std::vector<std::string> output_names;
};
Signature read_signature(const Source& source, const ImportOptions& options = {});

struct NamedTensor {
  std::string name;
  Tensor tensor;
};
/// Decodes a serialised TensorProto, as in the .pb files of ONNX's test layout.
NamedTensor decode_tensor_file(const Bytes& bytes, const std::string& file_name);

}  // namespace ferrule::onnx
