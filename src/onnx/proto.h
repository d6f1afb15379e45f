// The parts of onnx.proto that inference needs. Names and weights are views into the model's bytes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "expr/tensor.h"

namespace ferrule::onnx {

using Names = std::vector<std::string_view>;

struct TensorProto {
  std::string_view name;
  int64_t data_type = 0;
  Dims dims;
  std::optional<std::string_view> raw_data;
  bool is_external = false;
  std::string_view location;
  std::string_view offset;
  std::string_view length;
  /// The whole message: the typed lists of values are decoded from it on demand.
  std::string_view message;
};

struct GraphProto;

struct AttributeProto {
  /// The numbers of AttributeProto.AttributeType.
  enum class Kind : uint8_t { Other = 0, Float, Int, String, Tensor, Graph, Floats, Ints, Strings };

  std::string_view name;
  /// In a function's body: the attribute of the call that stands for this one.
  std::string_view reference;
  Kind kind = Kind::Other;
  float real = 0;
  int64_t integer = 0;
  std::string_view text;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
  std::vector<float> reals;
  Dims integers;
  Names texts;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  /// Empty for the standard domain, however the file spells it.
  std::string_view domain;
  std::string_view overload;
  /// An empty name is an optional input or output that is left out.
  Names inputs;
  Names outputs;
  std::vector<AttributeProto> attributes;
  /// The values of the metadata keys "ferrule.super_kernel" and "ferrule.super_kernel_options".
  std::string_view scope;
  std::string_view scope_options;
};

struct DimensionProto {
  /// Negative if it is not fixed.
  int64_t value = -1;
  std::string_view name;
};

struct ValueInfoProto {
  std::string_view name;
  /// "tensor", "sequence", "map"...; empty if no type is given.
  std::string_view kind;
  int64_t element_type = 0;
  std::optional<std::vector<DimensionProto>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  bool has_sparse_initializers = false;
};

/// The version of each domain.
using Opsets = std::vector<std::pair<std::string_view, int64_t>>;

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  /// Its inputs and outputs have only names.
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::string_view producer;
  Opsets opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
};

/// How deep subgraphs and function calls may nest.
constexpr int kDeepestNesting = 64;

/// If the bytes are no model, the error says what they seem to be.
ModelProto decode_model(std::string_view bytes);
TensorProto decode_tensor(std::string_view bytes);

}  // namespace ferrule::onnx
