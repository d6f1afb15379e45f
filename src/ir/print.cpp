// Graphs and programs as text.
#include <fmt/format.h>

#include "ir/program.h"
#include "support/overloaded.h"

namespace ferrule {
namespace {

std::string list_text(std::span<const Expr> expressions) {
  std::vector<std::string> texts;
  for (const Expr& expr : expressions) texts.push_back(to_string(expr));
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

std::string scope_text(const Scope& scope) {
  return fmt::format("super kernel '{}' of the next {} steps{}{}\n", scope.name, scope.steps,
                     scope.split_reason.empty() ? "" : "  # split: ", scope.split_reason);
}

std::string type_text(DType dtype, const Shape& shape, const Layout& layout) {
  return fmt::format("{} {}{}", name_of(dtype), to_string(shape),
                     layout.empty() ? "" : fmt::format(" layout {}", fmt::join(layout, ",")));
}

std::string text_of(const Reduce& reduce) {
  return fmt::format("{} over {} of {}", name_of(reduce.combine), list_text(reduce.extents),
                     to_string(reduce.body));
}

std::string text_of(const Conv& conv) {
  return fmt::format("conv strides {} dilations {} pads {} groups {}{}", fmt::join(conv.strides, ","),
                     fmt::join(conv.dilations, ","), list_text(conv.pads_before), conv.groups,
                     conv.allow_tf32 ? " tf32" : "");
}

std::string text_of(const MatMul& matmul) { return matmul.allow_tf32 ? "matmul tf32" : "matmul"; }
std::string text_of(const Sort& sort) { return sort.descending ? "sort descending" : "sort ascending"; }
std::string text_of(const Prefix& prefix) { return fmt::format("prefix {}", name_of(prefix.combine)); }
std::string text_of(const BindSymbol& bind) { return fmt::format("bind s{}", bind.symbol); }
std::string text_of(const Require& require) { return "require " + to_string(require.condition); }
std::string text_of(const RunSegment& run) { return fmt::format("run segment {}", run.segment); }
std::string text_of(const Map& map) { return "map " + to_string(map.body); }

std::string scatter_text(const std::optional<Combine>& combine, const Expr& guard) {
  return fmt::format("scatter {} if {}", combine ? name_of(*combine) : "replace", to_string(guard));
}

std::string text_of(const Scatter& scatter) {
  return fmt::format("{} over {}: {} <- {}", scatter_text(scatter.combine, scatter.guard),
                     list_text(scatter.extents), list_text(scatter.target), to_string(scatter.update));
}

std::string text_of(const View& view) {
  return fmt::format("in{} + {} shape {} strides {}", view.slot, to_string(view.offset),
                     to_string(view.shape), list_text(view.strides));
}

std::string text_of(const NormAnchor& norm) {
  std::string text = "norm";
  for (size_t i = 0; i < norm.stages.size(); ++i) {
    const NormAnchor::Stage& stage = norm.stages[i];
    text +=
        fmt::format("\n    {} = {} of {}", to_string(stage_result(static_cast<int>(i), stage.body.dtype())),
                    name_of(stage.combine), to_string(stage.body));
  }
  return text;
}

std::string text_of(const AttentionAnchor& attention) {
  return fmt::format("attention of ({}) to ({}) over ({}) scored {}{}", text_of(attention.queries),
                     text_of(attention.keys), text_of(attention.values), to_string(attention.score),
                     attention.zero_if_nan ? " zero if nan" : "");
}

std::string text_of(const Anchor& anchor) {
  return std::visit(
      Overloaded{
          [](const NoAnchor&) { return std::string("map"); },
          [](const Reduce& reduce) { return text_of(reduce); },
          [](const NormAnchor& norm) { return text_of(norm); },
          [](const AttentionAnchor& attention) { return text_of(attention); },
          [](const ConvAnchor& a) {
            return fmt::format("{} of ({}) by ({})", text_of(a.conv), text_of(a.input), text_of(a.weights));
          },
          [](const MatMulAnchor& a) {
            const std::string totals = a.row_totals ? fmt::format(" with totals of {} spans of in{}",
                                                                  a.row_totals->spans, a.row_totals->slot)
                                                    : "";
            return fmt::format("{} of ({}) by ({}){}", text_of(a.matmul), text_of(a.a), text_of(a.b), totals);
          },
          [](const ScatterAnchor& a) { return scatter_text(a.combine, a.guard); },
          [](const SortAnchor& a) { return fmt::format("{} of in{}", text_of(a.sort), a.slot); },
          [](const PrefixAnchor& a) { return fmt::format("{} of in{}", text_of(a.prefix), a.slot); }},
      anchor);
}

/// Prints graphs and schedule blocks, which nest alike.
class BodyPrinter {
 public:
  explicit BodyPrinter(std::span<const Origin> origins = {}) : origins_(origins) {}

  void print(const Graph& graph) {
    for (const ValueId id : graph.inputs) line("input " + value_text(graph, id));
    for (size_t id = 0; id < graph.values.size(); ++id) {
      if (graph.values[id].constant.defined()) line("constant " + value_text(graph, id));
    }
    for (const Node& node : graph.nodes) {
      std::vector<std::string> outputs;
      for (const ValueId id : node.outputs) outputs.push_back(value_text(graph, id));
      std::string names;
      for (const int origin : node.origins) names += "  # " + origins_[origin].name;
      line(fmt::format("{} <- {}{}", fmt::join(outputs, ", "), ids_text(node.inputs), names));
      print_action(node.operation);
    }
    line("return " + ids_text(graph.outputs));
  }

  void print(const std::shared_ptr<const Graph>& graph) { print(*graph); }

  void print(const Block& block) {
    line("input " + ids_text(block.inputs));
    for (const Instruction& instruction : block.instructions) {
      line(fmt::format("{} <- {}", ids_text(instruction.outputs), ids_text(instruction.inputs)));
      print_action(instruction.action);
    }
    line("return " + ids_text(block.outputs));
  }

  const std::string& text() const { return text_; }

 private:
  static std::string ids_text(const std::vector<int>& ids) {
    return ids.empty() ? "()" : fmt::format("%{}", fmt::join(ids, ", %"));
  }

  static std::string value_text(const Graph& graph, size_t id) {
    const Value& value = graph.values[id];
    return fmt::format("%{} '{}' {}", id, value.name, type_text(value.dtype, value.shape, value.layout));
  }

  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + '\n'; }

  template <class Variant>
  void print_action(const Variant& action) {
    ++depth_;
    std::visit([this](const auto& kind) { this->print_kind(kind); }, action);
    --depth_;
  }

  template <class Kind>
  void print_kind(const Kind& kind) {
    line(text_of(kind));
  }

  template <class Body>
  void print_kind(const BasicIf<Body>& branch) {
    line("then");
    print(branch.then_body);
    line("else");
    print(branch.else_body);
  }

  template <class Body>
  void print_kind(const BasicLoop<Body>& loop) {
    line(fmt::format("loop s{} < {}{}, carrying {}", loop.iteration, to_string(loop.trips),
                     loop.conditional ? " while true" : "", loop.carried));
    print(loop.body);
  }

  std::span<const Origin> origins_;
  std::string text_;
  size_t depth_ = 0;
};

std::string symbols_text(const std::vector<SymbolInfo>& symbols) {
  std::string text;
  for (size_t id = 0; id < symbols.size(); ++id) {
    const SymbolInfo& info = symbols[id];
    text += fmt::format("symbol s{} '{}' in {}..{}, typically {}\n", id, info.name, info.bounds.min,
                        info.bounds.max, info.typical);
  }
  return text;
}

}  // namespace

std::string to_string(const Model& model) {
  BodyPrinter printer(model.origins);
  printer.print(model.graph);
  return symbols_text(model.symbols) + printer.text();
}

std::string structure_of(const Segment& segment, const Step& step) {
  std::string text =
      fmt::format("  over {} in order {}\n", to_string(step.domain), fmt::join(step.order, ","));
  for (size_t slot = 0; slot < step.buffers.size(); ++slot) {
    const Buffer& buffer = segment.memory.buffers[step.buffers[slot]];
    text += fmt::format("  in{}: {}{}\n", slot, type_text(buffer.dtype, buffer.shape, buffer.layout),
                        buffer.place == Place::Constant ? " constant" : "");
  }
  text += fmt::format("  {}\n", text_of(step.anchor));
  for (const Store& store : step.stores) {
    text += fmt::format("  in{}[{}] = {}{}\n", store.slot, to_string(store.offset),
                        store.summed_span > 0 ? fmt::format("sum of each {} of ", store.summed_span) : "",
                        to_string(store.value));
  }
  return text;
}

std::string to_string(const Program& program) {
  BodyPrinter printer;
  printer.print(program.schedule.main);
  std::string text = symbols_text(program.schedule.symbols) + printer.text();
  for (size_t number = 0; number < program.segments.size(); ++number) {
    const Segment& segment = program.segments[number];
    text += fmt::format("\nsegment {}\n", number);
    auto scope = segment.scopes.begin();
    for (const Step& step : segment.steps) {
      if (scope != segment.scopes.end() && &step == &segment.steps[scope->first_step])
        text += scope_text(*scope++);
      text += fmt::format("step '{}' on buffers {}  # {}\n{}", step.info.name, fmt::join(step.buffers, ", "),
                          fmt::join(step.info.onnx_nodes, ", "), structure_of(segment, step));
    }
  }
  return text;
}

}  // namespace ferrule
