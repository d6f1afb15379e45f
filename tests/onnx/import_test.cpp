// The form of the imported graph, and the importer's refusals. tests/python checks what operators compute.
#include "onnx/import.h"

#include <gmock/gmock.h>

#include <ctime>

#include "onnx/models.h"
#include "reference/interpreter.h"

namespace ferrule::onnx::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Model imported(const GraphWriter& graph, const ImportOptions& options = {}) {
  Model model = import_model(graph.source(), options);
  verify(model);
  return model;
}

std::string refusal(const Source& source, const ImportOptions& options = {}) {
  try {
    import_model(source, options);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

const Shape& output_shape(const Model& model) { return model.graph.values[model.graph.outputs[0]].shape; }

GraphWriter relu_of(const Strings& sizes) { return GraphWriter().input("x", sizes).node("Relu", {"x"}, "y"); }

TEST(Signature, EqualNamesShareASymbolAndUnknownSizesDoNot) {
  const Signature signature = read_signature(relu_of({"n", "?"}).input("z", {"n", "?"}).source());
  EXPECT_EQ(signature.symbols.size(), 3);
  EXPECT_EQ(signature.inputs[0].shape[0], signature.inputs[1].shape[0]);
}

TEST(Signature, OptionsBoundTheSymbols) {
  const ImportOptions options{
      .min_shapes = {{"x", {2, 8}}}, .opt_shapes = {{"x", {4, 8}}}, .max_shapes = {{"x", {64, 8}}}};
  const Signature signature = read_signature(relu_of({"n", "w"}).source(), options);
  ASSERT_EQ(signature.symbols.size(), 1);
  EXPECT_EQ(signature.symbols[0].bounds.min, 2);
  EXPECT_EQ(signature.symbols[0].typical, 4);
  EXPECT_EQ(signature.symbols[0].bounds.max, 64);
  EXPECT_TRUE(signature.inputs[0].shape[1].is(8));
}

TEST(Signature, AFixedShapeReachesInputsThatShareItsNames) {
  const Signature signature =
      read_signature(relu_of({"n"}).input("z", {"n"}).source(), {.shapes = {{"x", {5}}}});
  EXPECT_TRUE(signature.inputs[1].shape[0].is(5));
}

TEST(Signature, RefusesOptionsThatDoNotFit) {
  const Source source = relu_of({"n", "3"}).source();
  EXPECT_THAT(refusal(source, {.shapes = {{"image", {1, 3}}}}),
              AllOf(HasSubstr("'image'"), HasSubstr("'x'")));
  EXPECT_THAT(refusal(source, {.shapes = {{"x", {1, 4}}}}), AllOf(HasSubstr("1x4"), HasSubstr("nx3")));
  EXPECT_THAT(refusal(source, {.min_shapes = {{"x", {9, 3}}}, .max_shapes = {{"x", {2, 3}}}}),
              HasSubstr("above its maximum"));
  EXPECT_THAT(refusal(source, {.opt_shapes = {{"x", {9, 3}}}, .max_shapes = {{"x", {2, 3}}}}),
              HasSubstr("outside its range"));
}

TEST(Import, ShapeArithmeticMakesNoNode) {
  const Model model = imported(GraphWriter()
                                   .input("x", {"n", "s", "12"})
                                   .list("tail", {3, -1})
                                   .node("Shape", {"x"}, "lead", {int_attribute("end", 2)})
                                   .node("Concat", {"lead", "tail"}, "shape", {int_attribute("axis", 0)})
                                   .node("Reshape", {"x", "shape"}, "heads")
                                   .node("Identity", {"heads"}, "y"));
  ASSERT_EQ(model.graph.nodes.size(), 1);
  EXPECT_EQ(model.graph.nodes[0].as<Map>()->body.op(), Op::Load);
  EXPECT_THAT(output_shape(model), ElementsAre(symbol(0), symbol(1), Expr(3), Expr(4)));
  EXPECT_EQ(model.graph.values[model.graph.outputs[0]].name, "heads");
}

TEST(Import, RequirementsOnInputsComeFirstAndOnce) {
  const Model model = imported(GraphWriter()
                                   .input("x", {"4", "k"})
                                   .input("w", {"m", "4"})
                                   .node("Relu", {"x"}, "a")
                                   .node("MatMul", {"a", "w"}, "b")
                                   .node("MatMul", {"x", "w"}, "c")
                                   .node("Add", {"b", "c"}, "y"));
  const std::vector<Node>& nodes = model.graph.nodes;
  EXPECT_NE(nodes[0].as<Require>(), nullptr);
  EXPECT_EQ(std::count_if(nodes.begin(), nodes.end(), [](const Node& node) { return node.is_control(); }), 1);
}

TEST(Import, AGuessedTypicalSizeMovesToOneThatCanRun) {
  const GraphWriter graph =
      GraphWriter().input("x", {"n", "k"}).input("w", {"3000", "4"}).node("MatMul", {"x", "w"}, "y");
  EXPECT_EQ(imported(graph).symbols[0].typical, 1);
  EXPECT_EQ(imported(graph).symbols[1].typical, 3000);
  EXPECT_EQ(imported(graph, {.opt_shapes = {{"x", {2, 7}}}}).symbols[1].typical, 7);
}

TEST(Import, SortsNodesAndSkipsThoseThatNoOutputNeeds) {
  const Model model = imported(GraphWriter()
                                   .input("x", {"2"})
                                   .node("Neg", {"a"}, "y")
                                   .node("Unheard", {"x"}, "unused")
                                   .node("Abs", {"x"}, "a"));
  ASSERT_EQ(model.origins.size(), 2);
  EXPECT_EQ(model.origins[0].name, "Abs_2");
  EXPECT_EQ(model.origins[1].name, "Neg_0");
}

TEST(Import, AsksOnlyForTheInputsThatDecideARank) {
  const GraphWriter graph = GraphWriter()
                                .input("x", {"2", "3"})
                                .input("raw", {"1"}, 7)
                                .node("Neg", {"raw"}, "axes")
                                .node("Unsqueeze", {"x", "axes"}, "y");
  try {
    imported(graph);
    FAIL() << "the axes cannot be known";
  } catch (const NeedsInputValues& need) {
    EXPECT_THAT(need.inputs, ElementsAre("raw"));
  }
  const Model model = imported(graph, {.known_inputs = {{"raw", Tensor::from(DType::I64, {1}, Dims{1})}}});
  EXPECT_EQ(output_shape(model), to_shape({2, 3, 1}));
  EXPECT_EQ(model.graph.inputs.size(), 2);
}

TEST(Import, AShapeFromDataBindsSymbolsInstead) {
  const Model model =
      imported(GraphWriter().input("x", {"6"}).input("shape", {"2"}, 7).node("Reshape", {"x", "shape"}, "y"));
  const std::vector<Tensor> inputs = {Tensor::from(DType::F32, {6}, std::vector<float>(6)),
                                      Tensor::from(DType::I64, {2}, Dims{-1, 2})};
  EXPECT_THAT(reference::run(model, inputs)[0].dims(), ElementsAre(3, 2));
}

TEST(Import, ErrorsNameTheFileTheNodeAndTheCause) {
  const auto of = [](const std::string& op_type, const Strings& inputs,
                     const std::vector<Message>& attributes = {}) {
    return refusal(GraphWriter()
                       .input("x", {"2", "3"})
                       .input("i", {"2"}, 7)
                       .node(op_type, inputs, "y", attributes)
                       .source());
  };
  EXPECT_EQ(of("Add", {"x", "i"}),
            "net.onnx: node 'Add_0' (Add): its inputs must have one type, but are float32 and int64");
  EXPECT_THAT(of("Relu", {"nothing"}), HasSubstr("'nothing'"));
  EXPECT_THAT(of("Add", {"x"}), HasSubstr("input 1 is missing"));
  EXPECT_THAT(of("Softmax", {"x"}, {int_attribute("axis", 2)}), HasSubstr("no axis 2 in a tensor of rank 2"));
  EXPECT_THAT(of("Relu", {"x"}, {int_attribute("leak", 1)}), HasSubstr("attribute 'leak' is not supported"));
  EXPECT_THAT(of("Elu", {"x"}, {int_attribute("alpha", 1)}), HasSubstr("'alpha' must be a float"));
  EXPECT_THAT(of("ArgMax", {"x"}, {int_attribute("keepdims", 2)}), HasSubstr("must be 0 or 1"));
  EXPECT_THAT(of("Cast", {"x"}, {int_attribute("to", 22)}), HasSubstr("int4 is not supported"));
  EXPECT_THAT(refusal(relu_of({"2"}).node("Abs", {"x"}, "y").source()), HasSubstr("two nodes produce 'y'"));
}

TEST(Import, RefusesEveryPrefixOfAModel) {
  const Source whole = relu_of({"n", "3"}).list("unused", {1, 2}).source();
  for (size_t size = 0; size < whole.model.size; ++size) {
    EXPECT_THAT(refusal({whole.name, whole.model.slice(0, size), {}}),
                ::testing::ContainsRegex("cut short|empty"))
        << size;
  }
}

TEST(Import, RefusesEndlessNesting) {
  const Message recursive =
      Message().text(1, "Again").text(4, "x").text(5, "y").nested(7, make_node("Again", {"x"}, "y"));
  EXPECT_THAT(refusal(GraphWriter().input("x", {"2"}).node("Again", {"x"}, "y").source({recursive})),
              HasSubstr("nest more than"));

  GraphWriter graph = relu_of({"2"});
  for (int depth = 0; depth < 1000; ++depth) {
    graph = GraphWriter().node("If", {"c"}, "y", {graph_attribute("then_branch", graph.graph())});
  }
  EXPECT_THAT(refusal(graph.source()), HasSubstr("nest more than"));
}

/// A chain in reverse order, so that sorting it goes as deep as it is long. It also computes on its shapes.
Source reversed_chain(int links) {
  GraphWriter graph;
  graph.input("t0", {"n", "8"}).node("Identity", {"t" + std::to_string(links)}, "y");
  for (int i = links; i > 0; --i) {
    const std::string before = "t" + std::to_string(i - 1);
    const std::string name = "t" + std::to_string(i);
    graph.node("Reshape", {name + "sum", name + "shape"}, name).node("Shape", {name + "sum"}, name + "shape");
    graph.node("Add", {name + "tanh", before}, name + "sum").node("Tanh", {before}, name + "tanh");
  }
  return graph.source();
}

TEST(Import, TimeGrowsInLineWithTheGraph) {
  const auto seconds_for = [](int nodes) {
    const Source source = reversed_chain(nodes / 4);
    const std::clock_t start = std::clock();
    EXPECT_EQ(import_model(source).graph.nodes.size(), nodes / 2);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  // Quadratic work would take 100 times as long.
  EXPECT_LT(seconds_for(50'000), 30 * seconds_for(5'000));
}

TEST(TensorFile, ReadsListedValuesOfNarrowTypes) {
  const auto decoded = [](int type, int64_t value) {
    const Message message = Message().integer(1, 1).integer(2, type).integer(5, value);
    return decode_tensor_file(Bytes::own(message.bytes), "t.pb").tensor.as_double(0);
  };
  EXPECT_EQ(decoded(3, -7), -7);
  EXPECT_EQ(decoded(10, 0xc100), -2.5);
  EXPECT_EQ(decoded(16, 0x3fc0), 1.5);
  EXPECT_EQ(decoded(9, 2), 1);
}

TEST(TensorFile, RefusesAShapeThatItsDataCannotFill) {
  for (const int64_t size : {int64_t{2}, int64_t{-1}, int64_t{1} << 62}) {
    const Message message = Message().integer(1, size).integer(2, 1).text(9, "1234");
    EXPECT_THROW(decode_tensor_file(Bytes::own(message.bytes), "t.pb"), Error);
  }
}

}  // namespace
}  // namespace ferrule::onnx::testing
