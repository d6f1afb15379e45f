#include "cpu/harness.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <random>
#include <set>

#include "cpu/simd.h"
#include "helpers/difference.h"
#include "reference/interpreter.h"
#include "schedule/run.h"

namespace ferrule::testing {
namespace {

Tensor noise(const Dims& dims, DType dtype, uint64_t seed) {
  std::mt19937_64 engine(seed);
  Tensor tensor(DType::F32, dims);
  const float limit = is_float(dtype) ? 1 : 100;
  for (float& value : tensor.mutable_values<float>())
    value = std::uniform_real_distribution(-limit, limit)(engine);
  return tensor.converted(dtype);
}

}  // namespace

CpuEngine::CpuEngine(Model model, const passes::Options& options)
    : program(std::make_shared<const Program>(passes::lower(std::move(model), options))),
      prepared(cpu::prepare(program)) {}

std::vector<Tensor> CpuEngine::run(const std::vector<Tensor>& inputs, int threads) const {
  return run_schedule(program->schedule, *cpu::make_executor(prepared, threads), inputs);
}

std::string CpuEngine::tactics() const {
  std::string text;
  for (int segment = 0; segment < std::ssize(program->segments); ++segment) {
    for (int step = 0; step < std::ssize(program->segments[segment].steps); ++step) {
      text += cpu::tactic_of(*prepared, segment, step) + "\n";
    }
  }
  return text;
}

ValueId TestModel::input(const Dims& dims, DType dtype) {
  return input(noise(dims, dtype, model.graph.values.size()));
}

ValueId TestModel::input(const Tensor& tensor) {
  inputs.push_back(tensor);
  const Value value{fmt::format("input{}", inputs.size()), tensor.dtype(), to_shape(tensor.dims())};
  return model.graph.inputs.emplace_back(model.graph.add_value(value));
}

ValueId TestModel::weights(const Dims& dims, DType dtype) {
  return model.graph.add_constant(noise(dims, dtype, model.graph.values.size()));
}

ValueId TestModel::node(Operation operation, std::vector<ValueId> operands, const Dims& dims, DType dtype) {
  const int origin = static_cast<int>(model.origins.size());
  model.origins.push_back({fmt::format("node{}", origin), "Test"});
  const ValueId result =
      model.graph.add_node(std::move(operation), std::move(operands),
                           {fmt::format("result{}", origin), dtype, to_shape(dims)}, {origin});
  model.graph.outputs = {result};
  model.output_names = {"output"};
  return result;
}

void TestModel::expect_right(const std::string& tactic, double tolerance) const {
  const std::vector<Tensor> expected = reference::run(model, inputs);
  for_each_instruction_set([&] {
    const CpuEngine engine(model);
    EXPECT_THAT(engine.tactics(), ::testing::HasSubstr(tactic));
    const std::vector<Tensor> alone = engine.run(inputs);
    EXPECT_EQ(first_difference(expected, alone, tolerance), "");
    for (const int threads : {2, 7}) {
      EXPECT_TRUE(engine.run(inputs, threads)[0].bytes().view() == alone[0].bytes().view())
          << threads << " threads";
    }
  });
}

void for_each_instruction_set(const std::function<void()>& test) {
  std::set<const cpu::SimdKernels*> tested;
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    if (!tested.insert(&cpu::simd()).second) continue;
    SCOPED_TRACE(cpu::simd().instruction_set);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace ferrule::testing
