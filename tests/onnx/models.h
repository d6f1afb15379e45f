// Writes small ONNX models for tests. The numbers are the fields of onnx.proto.
#pragma once

#include <protozero/pbf_writer.hpp>
#include <string>
#include <vector>

#include "onnx/import.h"

namespace ferrule::onnx::testing {

/// A serialised message, built field by field.
struct Message {
  std::string bytes;

  Message& integer(uint32_t field, int64_t value) {
    protozero::pbf_writer(bytes).add_int64(field, value);
    return *this;
  }
  Message& text(uint32_t field, const std::string& value) {
    protozero::pbf_writer(bytes).add_string(field, value);
    return *this;
  }
  Message& nested(uint32_t field, const Message& value) { return text(field, value.bytes); }
};

inline Message int_attribute(const std::string& name, int64_t value) {
  return Message().text(1, name).integer(3, value).integer(20, 2);
}

inline Message graph_attribute(const std::string& name, const Message& graph) {
  return Message().text(1, name).nested(6, graph).integer(20, 5);
}

using Strings = std::vector<std::string>;

inline Message make_node(const std::string& op_type, const Strings& inputs, const std::string& output,
                         const std::vector<Message>& attributes = {}) {
  Message node;
  for (const std::string& input : inputs) node.text(1, input);
  for (const Message& attribute : attributes) node.nested(5, attribute);
  return node.text(2, output).text(4, op_type);
}

/// A graph whose output is "y".
class GraphWriter {
 public:
  /// A size that does not start with a digit is a name.
  GraphWriter& input(const std::string& name, const Strings& sizes, int element_type = 1) {
    Message shape;
    for (const std::string& size : sizes) {
      const bool fixed = !size.empty() && size[0] >= '0' && size[0] <= '9';
      shape.nested(1, fixed ? Message().integer(1, std::stoll(size)) : Message().text(2, size));
    }
    const Message type = Message().nested(1, Message().integer(1, element_type).nested(2, shape));
    graph_.nested(11, Message().text(1, name).nested(2, type));
    return *this;
  }
  GraphWriter& list(const std::string& name, const Dims& values) {
    Message tensor = Message().integer(1, std::ssize(values)).integer(2, 7).text(8, name);
    for (const int64_t value : values) tensor.integer(7, value);
    graph_.nested(5, tensor);
    return *this;
  }
  GraphWriter& node(const std::string& op_type, const Strings& inputs, const std::string& output,
                    const std::vector<Message>& attributes = {}) {
    graph_.nested(1, make_node(op_type, inputs, output, attributes));
    return *this;
  }

  Message graph() const { return Message(graph_).nested(12, Message().text(1, "y")); }
  Source source(const std::vector<Message>& functions = {}) const {
    Message model = Message().integer(1, 10).nested(7, graph()).nested(8, Message().integer(2, 18));
    for (const Message& function : functions) model.nested(25, function);
    return {"net.onnx", Bytes::own(model.bytes), {}};
  }

 private:
  Message graph_;
};

}  // namespace ferrule::onnx::testing
