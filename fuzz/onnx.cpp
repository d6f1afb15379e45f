// Takes any bytes as an ONNX file through the importer and the passes, and runs the models that are small.
#include <algorithm>

#include "cpu/backend.h"
#include "expr/traverse.h"
#include "onnx/import.h"
#include "passes/pipeline.h"
#include "reference/interpreter.h"
#include "schedule/run.h"
#include "target.h"

namespace ferrule::fuzz {
namespace {

constexpr double kMostElements = 2000;

bool is_small(const Shape& shape, const Dims& symbols) {
  double size = 1;
  for (const int64_t extent : evaluate_shape(shape, symbols))
    size *= std::max(1.0, static_cast<double>(extent));
  return size <= kMostElements;
}

/// A valid model may well ask for much time or memory, which would be no finding.
bool is_quick_to_run(const Graph& graph, const Dims& symbols) {
  const auto is_quick = [&](const Node& node) {
    if (const auto* reduce = node.as<Reduce>()) return is_small(reduce->extents, symbols);
    if (const auto* scatter = node.as<Scatter>()) return is_small(scatter->extents, symbols);
    return !node.is_control() || node.as<Require>() != nullptr;
  };
  return std::all_of(graph.nodes.begin(), graph.nodes.end(), is_quick) &&
         std::all_of(graph.values.begin(), graph.values.end(),
                     [&](const Value& value) { return is_small(value.shape, symbols); });
}

std::vector<Tensor> small_numbers_for(const Graph& graph, const Dims& symbols) {
  std::vector<Tensor> inputs;
  for (const ValueId id : graph.inputs) {
    Tensor numbers(DType::I64, evaluate_shape(graph.values[id].shape, symbols));
    for (int64_t i = 0; i < numbers.size(); ++i) numbers.set(i, {.i = (i + id) % 3});
    inputs.push_back(numbers.converted(graph.values[id].dtype));
  }
  return inputs;
}

void build_and_run(const Bytes& file) {
  const onnx::Source source{"fuzzed.onnx", file, {{"weights", exact_copy(std::string(256, '\1'))}}};
  const Model model = onnx::import_model(source);
  const bool for_gpu = file.size % 2 == 0;
  const passes::Options options{.precision = for_gpu ? passes::Precision::Fp16 : passes::Precision::Fp32,
                                .tensor_cores = for_gpu};
  const auto program = std::make_shared<const Program>(passes::lower(model, options));
  const auto prepared = cpu::prepare(program);

  Dims symbols;
  for (const SymbolInfo& symbol : model.symbols) {
    symbols.push_back(std::clamp<int64_t>(static_cast<int64_t>(file.size + symbols.size()) % 5,
                                          symbol.bounds.min, symbol.bounds.max));
  }
  if (!is_quick_to_run(model.graph, symbols)) return;
  const std::vector<Tensor> inputs = small_numbers_for(model.graph, symbols);
  expect_success_or_refusal(file.view(), [&] { reference::run(model, inputs); });
  run_schedule(program->schedule, *cpu::make_executor(prepared, 1), inputs);
}

}  // namespace
}  // namespace ferrule::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  const Bytes file = fuzz::exact_copy(fuzz::as_text(data, size));
  fuzz::expect_success_or_refusal(file.view(), [&] { fuzz::build_and_run(file); });
  fuzz::expect_success_or_refusal(file.view(), [&] { onnx::decode_tensor_file(file, "fuzzed.pb"); });
  return 0;
}
