#include "onnx/call.h"

#include <algorithm>
#include <array>

#include "onnx/tensors.h"
#include "support/text.h"

namespace ferrule::onnx {

using Kind = AttributeProto::Kind;

const Operand& Call::input(size_t i) const {
  if (!has_input(i)) fail("its input {} is missing", i);
  if (inputs[i].items()) fail("its input {} is a sequence, but must be a tensor", in_quotes(node.inputs[i]));
  return inputs[i];
}

const Operand& Call::input(size_t i, int rank) const {
  const Operand& operand = input(i);
  if (operand.rank() != rank) {
    fail("its input {} has the shape {}, but must have rank {}", in_quotes(node.inputs[i]),
         operand.builder().describe(operand.shape()), rank);
  }
  return operand;
}

const Operands& Call::variadic_inputs() const {
  const DType dtype = input(0).dtype();
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (input(i).dtype() != dtype) {
      fail("its inputs must have one type, but are {} and {}", name_of(dtype), name_of(input(i).dtype()));
    }
  }
  return inputs;
}

const AttributeProto* Call::find(std::string_view name) const {
  for (const auto& entry : attributes) {
    if (entry.first == name) return entry.second;
  }
  return nullptr;
}

const AttributeProto& Call::get(std::string_view name, Kind kind) const {
  static constexpr std::array<std::string_view, 9> kKinds = {
      "",        "a float",          "an integer",         "a string",         "a tensor",
      "a graph", "a list of floats", "a list of integers", "a list of strings"};
  const AttributeProto* attribute = find(name);
  if (!attribute) fail("its attribute '{}' is missing", name);
  if (attribute->kind != kind) fail("its attribute '{}' must be {}", name, kKinds[static_cast<int>(kind)]);
  return *attribute;
}

int64_t Call::integer(std::string_view name) const { return get(name, Kind::Int).integer; }

int64_t Call::integer(std::string_view name, int64_t otherwise) const {
  return has(name) ? integer(name) : otherwise;
}

int64_t Call::count(std::string_view name, std::optional<int64_t> otherwise) const {
  const int64_t value = otherwise ? integer(name, *otherwise) : integer(name);
  if (value < 1 || value > std::numeric_limits<int32_t>::max()) {
    fail("its attribute '{}' is {}, but must be from 1 to 2^31 - 1", name, value);
  }
  return value;
}

bool Call::flag(std::string_view name, bool otherwise) const {
  const int64_t value = integer(name, otherwise ? 1 : 0);
  if (value != 0 && value != 1) fail("its attribute '{}' is {}, but must be 0 or 1", name, value);
  return value == 1;
}

double Call::real(std::string_view name, float otherwise) const {
  return has(name) ? get(name, Kind::Float).real : otherwise;
}

std::string_view Call::text(std::string_view name) const { return get(name, Kind::String).text; }

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name) || text(name).empty()) return *choices.begin();
  if (std::find(choices.begin(), choices.end(), text(name)) == choices.end()) {
    const std::vector<std::string> known(choices.begin(), choices.end());
    fail("its attribute '{}' is {}; supported are {}", name, in_quotes(text(name)), quoted_list(known));
  }
  return text(name);
}

const Dims& Call::integers(std::string_view name) const { return get(name, Kind::Ints).integers; }

Dims Call::integers(std::string_view name, const Dims& otherwise) const {
  return has(name) ? integers(name) : otherwise;
}

std::vector<float> Call::reals(std::string_view name) const {
  return has(name) ? get(name, Kind::Floats).reals : std::vector<float>{};
}

Names Call::texts(std::string_view name) const {
  return has(name) ? get(name, Kind::Strings).texts : Names{};
}

Tensor Call::tensor(std::string_view name) const {
  return load_tensor(*get(name, Kind::Tensor).tensor, source);
}

const GraphProto& Call::graph(std::string_view name) const { return *get(name, Kind::Graph).graph; }

std::optional<Dims> Call::known_integers(std::string_view name, size_t input_position) const {
  if (has(name)) return integers(name);
  if (!has_input(input_position)) return std::nullopt;
  const Operand& operand = input(input_position);
  if (is_empty(operand.shape())) return Dims{};
  const Tensor values =
      operand.builder().value_of(operand, fmt::format("its '{}'", name)).converted(DType::I64);
  return Dims(values.values<int64_t>().begin(), values.values<int64_t>().end());
}

}  // namespace ferrule::onnx
