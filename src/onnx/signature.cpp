#include "onnx/signature.h"

#include <algorithm>
#include <set>

#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

using ShapesByInput = std::map<std::string, Dims>;

const Dims* shape_for(const ShapesByInput& shapes, std::string_view input) {
  const auto found = shapes.find(std::string(input));
  return found == shapes.end() ? nullptr : &found->second;
}

/// A size that the file leaves open, and what the options say of it.
struct OpenSize {
  std::string name;
  int64_t guess = 1;
  std::optional<int64_t> fixed;
  std::optional<int64_t> min;
  std::optional<int64_t> typical;
  std::optional<int64_t> max;
};

/// A size to tune for when the user names none: one item of a usual image, or of a usual sequence.
int64_t guess_size(size_t axis, size_t rank, std::string_view name) {
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  if (mentions("batch") || (axis == 0 && !mentions("seq") && !mentions("len"))) return 1;
  if (mentions("channel")) return 3;
  if (mentions("height") || mentions("width")) return 224;
  // A key cache and its mask usually grow together; with an empty cache their sizes agree.
  if (mentions("past") && !mentions("+")) return 0;
  if (rank == 4 && !mentions("seq") && !mentions("len")) return axis == 1 ? 3 : 224;
  return rank > 4 ? 16 : 128;
}

class SignatureMaker {
 public:
  SignatureMaker(const GraphProto& graph, const ImportOptions& options) : options_(options) {
    std::set<std::string_view> taken;
    for (const TensorProto& tensor : graph.initializers) taken.insert(tensor.name);
    for (const ValueInfoProto& input : graph.inputs) {
      if (taken.insert(input.name).second) inputs_.push_back(&input);
    }
  }

  Signature make() {
    for (const ShapesByInput* shapes :
         {&options_.shapes, &options_.min_shapes, &options_.opt_shapes, &options_.max_shapes}) {
      for (const auto& entry : *shapes) check_is_input(entry.first);
    }
    Signature signature;
    std::vector<std::vector<Dimension>> dimensions;
    for (const ValueInfoProto* input : inputs_) {
      try {
        if (input->kind.empty()) fail("it has no type");
        if (input->kind != "tensor")
          fail("the type '{}' is not supported: inputs must be tensors", input->kind);
        signature.inputs.push_back({std::string(input->name), element_type(input->element_type), {}});
        dimensions.push_back(read_dimensions(*input));
      } catch (const Error& error) {
        fail("input '{}': {}", input->name, error.what());
      }
    }
    std::vector<Expr> sizes;
    for (const OpenSize& open : open_) sizes.push_back(settle(open, signature.symbols));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      for (const Dimension& dim : dimensions[i]) {
        signature.inputs[i].shape.push_back(dim.value >= 0 ? Expr(dim.value) : sizes[dim.open]);
      }
    }
    return signature;
  }

 private:
  struct Dimension {
    int64_t value = -1;
    /// Into `open_`, if the value is negative.
    size_t open = 0;
  };

  void check_is_input(const std::string& name) const {
    std::string names;
    for (const ValueInfoProto* input : inputs_) {
      if (input->name == name) return;
      names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input->name);
    }
    fail("a shape is given for '{}', but the model has no such input. Its inputs are: {}", name, names);
  }

  std::vector<Dimension> read_dimensions(const ValueInfoProto& input) {
    const auto known = options_.known_inputs.find(std::string(input.name));
    const Dims* fixed =
        known != options_.known_inputs.end() ? &known->second.dims() : shape_for(options_.shapes, input.name);
    const Dims* min = shape_for(options_.min_shapes, input.name);
    const Dims* typical = shape_for(options_.opt_shapes, input.name);
    const Dims* max = shape_for(options_.max_shapes, input.name);

    bool has_rank = input.shape.has_value();
    std::vector<DimensionProto> declared = has_rank ? *input.shape : std::vector<DimensionProto>{};
    for (const Dims* given : {fixed, min, typical, max}) {
      if (!given) continue;
      if (!has_rank) declared.resize(given->size());
      has_rank = true;
      check_fits(*given, declared);
    }
    if (!has_rank) fail("the model does not state its rank. Give its shape with --shape or --opt-shape");
    if (declared.size() > kHighestRank)
      fail("it has {} axes; the limit is {}", declared.size(), kHighestRank);

    std::vector<Dimension> dimensions;
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      const DimensionProto& dim = declared[axis];
      if (dim.value > kLargestSize) fail("its size {} is too large", dim.value);
      if (dim.value >= 0) {
        dimensions.push_back({dim.value});
        continue;
      }
      // Equal names mean equal sizes, unless the name is an exporter's way to say "unknown".
      const bool named = !dim.name.empty() && dim.name != "?" && dim.name != "None" && dim.name != "-1";
      const std::string name = named ? std::string(dim.name) : fmt::format("{}[{}]", input.name, axis);
      const auto [entry, is_new] = open_by_name_.emplace(name, open_.size());
      if (is_new) open_.push_back({name, guess_size(axis, declared.size(), dim.name)});
      OpenSize& open = open_[entry->second];
      if (fixed) open.fixed = (*fixed)[axis];
      if (min) open.min = std::max(open.min.value_or(0), (*min)[axis]);
      if (typical) open.typical = (*typical)[axis];
      if (max) open.max = std::min(open.max.value_or(kLargestSize), (*max)[axis]);
      dimensions.push_back({fixed ? (*fixed)[axis] : -1, entry->second});
    }
    return dimensions;
  }

  static void check_fits(const Dims& given, const std::vector<DimensionProto>& declared) {
    bool fits = given.size() == declared.size();
    std::string text;
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      const DimensionProto& dim = declared[axis];
      text += axis == 0 ? "" : "x";
      text += dim.value >= 0 ? std::to_string(dim.value) : std::string(dim.name.empty() ? "?" : dim.name);
      fits = fits && given[axis] >= 0 && given[axis] <= kLargestSize &&
             (dim.value < 0 || dim.value == given[axis]);
    }
    if (!fits) {
      fail("the shape {} does not fit the model's {}. Only sizes that the model leaves open can be chosen",
           to_string(given), text.empty() ? "scalar" : text);
    }
  }

  static Expr settle(const OpenSize& open, std::vector<SymbolInfo>& symbols) {
    if (open.fixed) return *open.fixed;
    const Bounds bounds{open.min.value_or(0), open.max.value_or(kLargestSize)};
    if (bounds.min > bounds.max) {
      fail("the minimum of '{}', {}, is above its maximum, {}", open.name, bounds.min, bounds.max);
    }
    const int64_t typical = open.typical.value_or(std::clamp(open.guess, bounds.min, bounds.max));
    if (typical < bounds.min || typical > bounds.max) {
      fail("the typical size of '{}', {}, is outside its range of {} to {}", open.name, typical, bounds.min,
           bounds.max);
    }
    if (bounds.min == bounds.max) return bounds.min;
    symbols.push_back({open.name, bounds, typical});
    return symbol(static_cast<int>(symbols.size()) - 1, bounds);
  }

  const ImportOptions& options_;
  std::vector<const ValueInfoProto*> inputs_;
  std::vector<OpenSize> open_;
  std::map<std::string, size_t> open_by_name_;
};

}  // namespace

Signature make_signature(const GraphProto& graph, const ImportOptions& options) {
  Signature signature = SignatureMaker(graph, options).make();
  if (graph.outputs.empty()) fail("the graph has no outputs");
  for (const ValueInfoProto& output : graph.outputs) {
    if (!output.kind.empty() && output.kind != "tensor") {
      fail("output '{}': the type '{}' is not supported: outputs must be tensors", output.name, output.kind);
    }
    signature.output_names.emplace_back(output.name);
  }
  return signature;
}

Signature read_signature(const Source& source, const ImportOptions& options) {
  try {
    return make_signature(decode_model(source.model.view()).graph, options);
  } catch (const Error& error) {
    fail("{}: {}", source.name, error.what());
  }
}

}  // namespace ferrule::onnx
