// The case labels are the field numbers of onnx.proto.
#include "onnx/proto.h"

#include <algorithm>

#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

GraphProto decode_graph(std::string_view bytes, int depth);

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::pair<std::string_view, std::string_view> decode_string_pair(std::string_view bytes) {
  std::string_view key;
  std::string_view value;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    switch (field.tag()) {
      case 1: key = wire::bytes(field); break;
      case 2: value = wire::bytes(field); break;
      default: field.skip();
    }
  }
  return {key, value};
}

void decode_external_entry(std::string_view bytes, TensorProto& tensor) {
  const auto [key, value] = decode_string_pair(bytes);
  if (key == "location") tensor.location = value;
  if (key == "offset") tensor.offset = value;
  if (key == "length") tensor.length = value;
}

TensorProto decode_tensor_fields(std::string_view bytes) {
  TensorProto tensor;
  tensor.message = bytes;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    switch (field.tag()) {
      case 1: wire::append(field, tensor.dims); break;
      case 2: tensor.data_type = wire::integer(field); break;
      case 8: tensor.name = wire::bytes(field); break;
      case 9: tensor.raw_data = wire::bytes(field); break;
      case 13: decode_external_entry(wire::bytes(field), tensor); break;
      case 14: tensor.is_external = wire::integer(field) == 1; break;
      default: field.skip();
    }
  }
  return tensor;
}

AttributeProto decode_attribute(std::string_view bytes, int depth) {
  using Kind = AttributeProto::Kind;
  AttributeProto attribute;
  int64_t stated_kind = 0;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    // The oldest files state no kind. Fields 2 to 9 hold the kinds 1 to 8.
    if (field.tag() >= 2 && field.tag() <= 9) attribute.kind = static_cast<Kind>(field.tag() - 1);
    switch (field.tag()) {
      case 1: attribute.name = wire::bytes(field); break;
      case 2: attribute.real = wire::real(field); break;
      case 3: attribute.integer = wire::integer(field); break;
      case 4: attribute.text = wire::bytes(field); break;
      case 5:
        attribute.tensor = std::make_shared<TensorProto>(decode_tensor_fields(wire::bytes(field)));
        break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(decode_graph(wire::bytes(field), depth + 1));
        break;
      case 7: wire::append(field, attribute.reals); break;
      case 8: wire::append(field, attribute.integers); break;
      case 9: attribute.texts.push_back(wire::bytes(field)); break;
      case 20: stated_kind = wire::integer(field); break;
      case 21: attribute.reference = wire::bytes(field); break;
      default: field.skip();
    }
  }
  if (stated_kind > 0) {
    attribute.kind =
        stated_kind <= static_cast<int>(Kind::Strings) ? static_cast<Kind>(stated_kind) : Kind::Other;
  }
  if ((attribute.kind == Kind::Tensor && !attribute.tensor) ||
      (attribute.kind == Kind::Graph && !attribute.graph)) {
    attribute.kind = Kind::Other;
  }
  return attribute;
}

void decode_node_metadata(std::string_view bytes, NodeProto& node) {
  const auto [key, value] = decode_string_pair(bytes);
  if (key == "ferrule.super_kernel") node.scope = value;
  if (key == "ferrule.super_kernel_options") node.scope_options = value;
}

NodeProto decode_node(std::string_view bytes, int depth) {
  NodeProto node;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    switch (field.tag()) {
      case 1: node.inputs.push_back(wire::bytes(field)); break;
      case 2: node.outputs.push_back(wire::bytes(field)); break;
      case 3: node.name = wire::bytes(field); break;
      case 4: node.op_type = wire::bytes(field); break;
      case 5: node.attributes.push_back(decode_attribute(wire::bytes(field), depth)); break;
      case 7: node.domain = canonical_domain(wire::bytes(field)); break;
      case 8: node.overload = wire::bytes(field); break;
      case 9: decode_node_metadata(wire::bytes(field), node); break;
      default: field.skip();
    }
  }
  return node;
}

DimensionProto decode_dimension(std::string_view bytes) {
  DimensionProto dimension;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    switch (field.tag()) {
      case 1: dimension.value = wire::integer(field); break;
      case 2: dimension.name = wire::bytes(field); break;
      default: field.skip();
    }
  }
  return dimension;
}

void decode_tensor_type(std::string_view bytes, ValueInfoProto& info) {
  info.kind = "tensor";
  for (wire::Reader field = wire::open(bytes); field.next();) {
    if (field.tag() == 1) {
      info.element_type = wire::integer(field);
    } else if (field.tag() == 2) {
      auto& shape = info.shape.emplace();
      for (wire::Reader dim = wire::open(wire::bytes(field)); dim.next(1);) {
        shape.push_back(decode_dimension(wire::bytes(dim)));
      }
    } else {
      field.skip();
    }
  }
}

void decode_type(std::string_view bytes, ValueInfoProto& info) {
  for (wire::Reader field = wire::open(bytes); field.next();) {
    if (field.tag() == 4) info.kind = "sequence";
    if (field.tag() == 5) info.kind = "map";
    if (field.tag() == 8) info.kind = "sparse tensor";
    if (field.tag() == 9) info.kind = "optional";
    if (field.tag() == 1) {
      decode_tensor_type(wire::bytes(field), info);
    } else {
      field.skip();
    }
  }
}

ValueInfoProto decode_value_info(std::string_view bytes) {
  ValueInfoProto info;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    switch (field.tag()) {
      case 1: info.name = wire::bytes(field); break;
      case 2: decode_type(wire::bytes(field), info); break;
      default: field.skip();
    }
  }
  return info;
}

GraphProto decode_graph(std::string_view bytes, int depth) {
  if (depth > kDeepestNesting) fail("its subgraphs nest more than {} deep", kDeepestNesting);
  GraphProto graph;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    if (field.tag() == 15) graph.has_sparse_initializers = true;
    switch (field.tag()) {
      case 1: graph.nodes.push_back(decode_node(wire::bytes(field), depth)); break;
      case 5: graph.initializers.push_back(decode_tensor_fields(wire::bytes(field))); break;
      case 11: graph.inputs.push_back(decode_value_info(wire::bytes(field))); break;
      case 12: graph.outputs.push_back(decode_value_info(wire::bytes(field))); break;
      default: field.skip();
    }
  }
  return graph;
}

Opsets::value_type decode_opset(std::string_view bytes) {
  Opsets::value_type opset;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    switch (field.tag()) {
      case 1: opset.first = canonical_domain(wire::bytes(field)); break;
      case 2: opset.second = wire::integer(field); break;
      default: field.skip();
    }
  }
  return opset;
}

FunctionProto decode_function(std::string_view bytes) {
  FunctionProto function;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    switch (field.tag()) {
      case 1: function.name = wire::bytes(field); break;
      case 4: function.body.inputs.push_back({.name = wire::bytes(field)}); break;
      case 5: function.body.outputs.push_back({.name = wire::bytes(field)}); break;
      case 7: function.body.nodes.push_back(decode_node(wire::bytes(field), 0)); break;
      case 9: function.opsets.push_back(decode_opset(wire::bytes(field))); break;
      case 10: function.domain = canonical_domain(wire::bytes(field)); break;
      case 11: function.defaults.push_back(decode_attribute(wire::bytes(field), 0)); break;
      case 13: function.overload = wire::bytes(field); break;
      default: field.skip();
    }
  }
  return function;
}

ModelProto decode_model_fields(std::string_view bytes) {
  ModelProto model;
  bool has_graph = false;
  for (wire::Reader field = wire::open(bytes); field.next();) {
    has_graph = has_graph || field.tag() == 7;
    switch (field.tag()) {
      case 2: model.producer = wire::bytes(field); break;
      case 7: model.graph = decode_graph(wire::bytes(field), 0); break;
      case 8: model.opsets.push_back(decode_opset(wire::bytes(field))); break;
      case 25: model.functions.push_back(decode_function(wire::bytes(field))); break;
      default: field.skip();
    }
  }
  if (!has_graph) fail("it holds no graph: it is not an ONNX model, or it is cut short");
  if (model.opsets.empty()) fail("it names no opset: it is cut short, or older than IR version 3");
  return model;
}

/// Recognises the files that people most often take for a model. No model starts as they do.
void refuse_other_formats(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty. Download or export the model again");
  if (bytes.starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the real file");
  }
  if (bytes.starts_with("PK\3\4")) {
    fail(
        "this is a zip archive, such as a PyTorch checkpoint, not an ONNX model. Export it with "
        "torch.onnx.export");
  }
  if (bytes.starts_with("\x1f\x8b")) fail("this is a gzip archive, not an ONNX model. Unpack it first");
  if (bytes.starts_with("\x89HDF"))
    fail("this is an HDF5 file, such as a Keras model. Convert it to ONNX first");
  const std::string_view text = bytes.substr(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  for (const std::string_view start : {"<!DOCTYPE", "<!doctype", "<html", "<HTML"}) {
    if (text.starts_with(start)) {
      fail("this is an HTML page, not an ONNX model. Download the file itself rather than its web page");
    }
  }
}

}  // namespace

ModelProto decode_model(std::string_view bytes) {
  refuse_other_formats(bytes);
  try {
    return decode_model_fields(bytes);
  } catch (const protozero::end_of_buffer_exception&) {
    // Every exporter writes the IR version, field 1, first.
    if (bytes[0] == '\x08') {
      fail("the file is cut short: a field runs past the end of its {} bytes. Download or export it again",
           bytes.size());
    }
    fail("this is not an ONNX model, or it is damaged: a field runs past its end");
  } catch (const protozero::exception&) {
    fail("this is not an ONNX model, or it is damaged: its protobuf encoding is invalid");
  }
}

TensorProto decode_tensor(std::string_view bytes) {
  try {
    return decode_tensor_fields(bytes);
  } catch (const protozero::exception&) {
    fail("this is not a serialised ONNX tensor, or it is cut short");
  }
}

}  // namespace ferrule::onnx
