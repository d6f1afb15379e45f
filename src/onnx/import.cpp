#include "onnx/import.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "onnx/operators.h"
#include "onnx/order.h"
#include "onnx/signature.h"
#include "onnx/tensors.h"
#include "onnx/typical_sizes.h"
#include "support/text.h"

namespace ferrule::onnx {
namespace {

/// Functions that call each other twice would otherwise let a small file take for ever.
constexpr int64_t kMostLoweredNodes = 1'000'000;

/// An error that already names its node.
class LocatedError : public Error {
 public:
  using Error::Error;
};

/// The names of one graph, or of one call of a function.
struct Frame {
  /// Where a subgraph finds the names that it lacks.
  Frame* outer = nullptr;
  const Opsets* opsets = nullptr;
  /// Those of the function call that the graph is part of.
  const Call::Attributes* call_attributes = nullptr;
  /// Goes before names, so that those of a function's body differ from call to call.
  std::string prefix;
  int depth = 0;
  std::unordered_map<std::string_view, Operand> operands;
  std::unordered_map<std::string_view, const TensorProto*> initializers;
};

std::string full_name(std::string_view domain, std::string_view op_type) {
  return printable(domain.empty() ? std::string(op_type) : fmt::format("{}.{}", domain, op_type));
}

class Importer {
 public:
  Importer(const Source& source, const ImportOptions& options, const Reporter& reporter,
           int reversed_assumption = -1)
      : source_(source),
        options_(options),
        reporter_(reporter),
        proto_(decode_model(source.model.view())),
        signature_(make_signature(proto_.graph, options)),
        builder_(signature_.symbols, !options.known_inputs.empty(), reversed_assumption) {
    for (const FunctionProto& function : proto_.functions) {
      functions_[{function.domain, function.name, function.overload}] = &function;
    }
  }

  Model run() {
    refuse_unsupported();
    for (const auto& opset : proto_.opsets) {
      if (!opset.first.empty() || opset.second <= kNewestOpset) continue;
      reporter_.notice(fmt::format("{} uses opset {}; its operators are read as those of opset {}",
                                   source_.name, opset.second, kNewestOpset));
    }
    Frame frame{.opsets = &proto_.opsets};
    for (const TensorInfo& info : signature_.inputs) frame.operands[info.name] = add_input(info);
    const Operands outputs = lower_nodes(proto_.graph, frame);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string name = in_quotes(signature_.output_names[i]);
      if (!outputs[i].defined()) fail("the output {} has no value", name);
      if (outputs[i].items()) fail("the output {} is a sequence, which is not supported", name);
    }
    return builder_.finish(outputs, signature_.output_names);
  }

  /// An assumption costs nothing if the model cannot work without it. Otherwise there is no one graph for all
  /// sizes, and this throws NeedsInputValues.
  void test_assumptions() {
    constexpr int kMostTested = 16;
    const std::vector<Builder::Assumption>& assumptions = builder_.assumptions();
    for (int i = 0; i < std::min<int64_t>(std::ssize(assumptions), kMostTested); ++i) {
      try {
        Importer(source_, options_, {}, i).run();
      } catch (const Error&) {
        continue;
      }
      throw NeedsInputValues(
          fmt::format("the rank of an output of node {} follows from the shape of {}. Fix that with --shape",
                      in_quotes(assumptions[i].node), quoted_list(assumptions[i].inputs)),
          {}, assumptions[i].inputs);
    }
  }

 private:
  Operand add_input(const TensorInfo& info) {
    const Operand input = builder_.input(info);
    const auto known = options_.known_inputs.find(info.name);
    if (known == options_.known_inputs.end()) return input;
    if (known->second.dtype() != info.dtype) {
      fail("input {} must be {}, but is {}", in_quotes(info.name), name_of(info.dtype),
           name_of(known->second.dtype()));
    }
    return builder_.constant(known->second);
  }

  /// A function stands in only for an operator that has no lowering of its own.
  const FunctionProto* function_for(const NodeProto& node) const {
    if (node.domain.empty() && find_operator(node.domain, node.op_type)) return nullptr;
    const auto found = functions_.find({node.domain, node.op_type, node.overload});
    return found == functions_.end() ? nullptr : found->second;
  }

  const std::vector<const NodeProto*>& order_of(const GraphProto& graph) {
    const auto found = orders_.find(&graph);
    return found != orders_.end() ? found->second : orders_[&graph] = needed_nodes(graph);
  }

  void refuse_unsupported() {
    std::map<std::string, std::vector<std::string>> nodes_by_operator;
    std::vector<const GraphProto*> pending = {&proto_.graph};
    std::unordered_set<const GraphProto*> seen;
    while (!pending.empty()) {
      const GraphProto* graph = pending.back();
      pending.pop_back();
      if (!seen.insert(graph).second) continue;
      for (const NodeProto* node : order_of(*graph)) {
        for (const AttributeProto& attribute : node->attributes) {
          if (attribute.graph) pending.push_back(attribute.graph.get());
        }
        if (const FunctionProto* function = function_for(*node)) {
          pending.push_back(&function->body);
        } else if (!find_operator(node->domain, node->op_type)) {
          nodes_by_operator[full_name(node->domain, node->op_type)].push_back(plain_name(*graph, *node));
        }
      }
    }
    if (nodes_by_operator.empty()) return;
    std::string list;
    for (const auto& entry : nodes_by_operator) {
      list += fmt::format("\n  {}, in {}", entry.first, quoted_list(entry.second));
    }
    fail(
        "these operators are not supported:{}\nExport the model with those in docs/operators.md, or define "
        "these as ONNX functions",
        list);
  }

  static std::string plain_name(const GraphProto& graph, const NodeProto& node) {
    if (!node.name.empty()) return std::string(node.name);
    return fmt::format("{}_{}", node.op_type, &node - graph.nodes.data());
  }

  /// A body may be lowered several times, and its nodes keep their origins.
  int origin_of(const NodeProto& node, const std::string& name, std::string_view scope) {
    const auto [entry, is_new] = origins_.emplace(std::pair(&node, name), 0);
    if (!is_new) return entry->second;
    std::string unique = name;
    for (int& copies = origin_names_[name]; copies++ > 0;) {
      unique = fmt::format("{}#{}", name, copies);
      if (origin_names_.emplace(unique, 1).second) break;
    }
    return entry->second = builder_.add_origin(
               {unique, std::string(node.op_type), std::string(scope), std::string(node.scope_options)});
  }

  Operand look_up(Frame& innermost, std::string_view name) {
    if (name.empty()) return {};
    for (Frame* frame = &innermost; frame != nullptr; frame = frame->outer) {
      if (const auto found = frame->operands.find(name); found != frame->operands.end()) return found->second;
      if (const auto found = frame->initializers.find(name); found != frame->initializers.end()) {
        const Operand constant = builder_.constant(load_tensor(*found->second, source_));
        builder_.name(constant, name);
        return frame->operands[name] = constant;
      }
    }
    fail("the tensor {} is no input, no initializer and no node's output", in_quotes(name));
  }

  Operands lower_nodes(const GraphProto& graph, Frame& frame) {
    if (frame.depth > kDeepestNesting)
      fail("functions and subgraphs nest more than {} deep", kDeepestNesting);
    if (graph.has_sparse_initializers)
      fail("sparse initializers are not supported. Store them as dense ones");
    for (const TensorProto& tensor : graph.initializers) frame.initializers[tensor.name] = &tensor;

    const std::string_view outer_scope = scope_;
    for (const NodeProto* node : order_of(graph)) {
      scope_ = node->scope.empty() ? outer_scope : node->scope;
      const std::string name = frame.prefix + plain_name(graph, *node);
      const auto locate = [&](const Error& error) {
        return fmt::format("node {} ({}): {}", in_quotes(name), printable(node->op_type), error.what());
      };
      try {
        builder_.set_origin(origin_of(*node, name, scope_));
        lower_node(*node, name, frame);
      } catch (const LocatedError&) {
        throw;
      } catch (const NeedsInputValues& error) {
        if (frame.depth > 0) throw;
        throw NeedsInputValues(locate(error), error.inputs, error.sized_inputs);
      } catch (const Error& error) {
        throw LocatedError(locate(error));
      }
    }
    scope_ = outer_scope;
    Operands outputs;
    for (const ValueInfoProto& output : graph.outputs) outputs.push_back(look_up(frame, output.name));
    return outputs;
  }

  void lower_node(const NodeProto& node, const std::string& name, Frame& frame) {
    reporter_.stop_if_asked();
    if (++lowered_nodes_ > kMostLoweredNodes) {
      fail("the model has more than {} nodes once its functions are expanded", kMostLoweredNodes);
    }
    Operands inputs;
    for (const std::string_view input : node.inputs) inputs.push_back(look_up(frame, input));
    const FunctionProto* function = function_for(node);
    const Operands outputs = function
                                 ? call_function(*function, inputs, attributes_of(node, frame), name, frame)
                                 : call_operator(node, std::move(inputs), frame);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= outputs.size()) fail("its output {}, {}, is not supported", i, in_quotes(node.outputs[i]));
      if (outputs[i].defined()) builder_.name(outputs[i], frame.prefix + std::string(node.outputs[i]));
      frame.operands[node.outputs[i]] = outputs[i];
    }
  }

  static Call::Attributes attributes_of(const NodeProto& node, const Frame& frame) {
    Call::Attributes attributes;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.reference.empty()) attributes.emplace_back(attribute.name, &attribute);
      if (attribute.reference.empty() || !frame.call_attributes) continue;
      const auto given = std::find_if(frame.call_attributes->begin(), frame.call_attributes->end(),
                                      [&](const auto& entry) { return entry.first == attribute.reference; });
      if (given != frame.call_attributes->end()) attributes.emplace_back(attribute.name, given->second);
    }
    return attributes;
  }

  int64_t opset_of(const NodeProto& node, const Frame& frame) const {
    for (const Opsets* opsets : {frame.opsets, &proto_.opsets}) {
      for (const auto& opset : *opsets) {
        if (opset.first == node.domain) return opset.second;
      }
    }
    if (node.domain.empty()) fail("the model does not say which opset of the standard operators it uses");
    return 1;
  }

  Operands call_operator(const NodeProto& node, Operands inputs, Frame& frame) {
    const Operator& entry = *find_operator(node.domain, node.op_type);
    const auto lower_graph = [&](const GraphProto& graph, const Operands& arguments) {
      if (arguments.size() != graph.inputs.size()) {
        fail("its body takes {} inputs, but must take {}", graph.inputs.size(), arguments.size());
      }
      Frame inner{&frame, frame.opsets, frame.call_attributes, frame.prefix, frame.depth + 1};
      for (size_t i = 0; i < arguments.size(); ++i) inner.operands[graph.inputs[i].name] = arguments[i];
      const int origin = builder_.origin();
      Operands outputs = lower_nodes(graph, inner);
      builder_.set_origin(origin);
      for (const Operand& output : outputs) {
        if (!output.defined()) fail("an output of its body has no value");
      }
      return outputs;
    };
    const Call call{node,
                    opset_of(node, frame),
                    std::move(inputs),
                    attributes_of(node, frame),
                    proto_.producer,
                    source_,
                    reporter_,
                    lower_graph};
    for (const auto& attribute : call.attributes) {
      if (entry.has_attribute(attribute.first) || attribute.first.starts_with("_")) continue;
      fail("its attribute {} is not supported{}", in_quotes(attribute.first),
           node.domain.empty() && call.opset < 7 ? ". Convert the model to opset 7 or later" : "");
    }
    return entry.lower(builder_, call);
  }

  Operands call_function(const FunctionProto& function, const Operands& inputs, Call::Attributes attributes,
                         const std::string& name, const Frame& caller) {
    const std::vector<ValueInfoProto>& parameters = function.body.inputs;
    if (inputs.size() > parameters.size()) {
      fail("it gives {} inputs to a function that takes {}", inputs.size(), parameters.size());
    }
    for (const AttributeProto& attribute : function.defaults)
      attributes.emplace_back(attribute.name, &attribute);
    Frame frame{nullptr, &function.opsets, &attributes, name + "/", caller.depth + 1};
    for (size_t i = 0; i < parameters.size(); ++i) {
      frame.operands[parameters[i].name] = i < inputs.size() ? inputs[i] : Operand();
    }
    return lower_nodes(function.body, frame);
  }

  const Source& source_;
  const ImportOptions& options_;
  const Reporter& reporter_;
  const ModelProto proto_;
  const Signature signature_;
  Builder builder_;
  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, const FunctionProto*> functions_;
  std::unordered_map<const GraphProto*, std::vector<const NodeProto*>> orders_;
  std::map<std::pair<const NodeProto*, std::string>, int> origins_;
  /// How often each name was asked for.
  std::unordered_map<std::string, int> origin_names_;
  /// The super kernel of the node being lowered, which the nodes of its body or function inherit.
  std::string_view scope_;
  int64_t lowered_nodes_ = 0;
};

}  // namespace

Model import_model(const Source& source, const ImportOptions& options, const Reporter& reporter) {
  try {
    Importer importer(source, options, reporter);
    Model model = importer.run();
    importer.test_assumptions();
    if (options.opt_shapes.empty()) fit_typical_sizes(model);
    return model;
  } catch (const NeedsInputValues& error) {
    throw NeedsInputValues(fmt::format("{}: {}", source.name, error.what()), error.inputs,
                           error.sized_inputs);
  } catch (const Error& error) {
    fail("{}: {}", source.name, error.what());
  }
}

}  // namespace ferrule::onnx
