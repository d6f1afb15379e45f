#include "schedule/run.h"

#include <gmock/gmock.h>

#include <cstring>

#include "helpers/error_of.h"
#include "schedule/memory.h"

namespace ferrule {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Stands for a GPU. Every segment adds 1 to symbol 0's count of int64 elements.
class CountingDevice : public Executor {
 public:
  bool shares_host_memory() const override { return false; }
  std::shared_ptr<void> allocate(int64_t bytes) override {
    ++allocations;
    most_alive = std::max(most_alive, ++alive);
    const auto release = [this](void* memory) {
      --alive;
      std::free(memory);
    };
    return {std::aligned_alloc(kBufferAlignment, (bytes / kBufferAlignment + 1) * kBufferAlignment), release};
  }
  void upload(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void run_segment(int /*segment*/, std::span<const int64_t> symbols, std::span<void* const> inputs,
                   std::span<void* const> outputs) override {
    for (int64_t i = 0; i < symbols[0]; ++i) {
      static_cast<int64_t*>(outputs[0])[i] = static_cast<const int64_t*>(inputs[0])[i] + 1;
    }
  }
  void finish() override {}

  int allocations = 0;
  int alive = 0;
  int most_alive = 0;
};

Tensor integers(const std::vector<int64_t>& values) {
  return Tensor::from(DType::I64, {std::ssize(values)}, values);
}

class Runner : public ::testing::Test {
 protected:
  TensorId add_tensor(const std::string& name, Shape shape, DType dtype = DType::I64) {
    schedule.tensors.push_back({name, dtype, std::move(shape)});
    return static_cast<TensorId>(schedule.tensors.size() - 1);
  }
  TensorId add_input(const std::string& name, Shape shape, DType dtype = DType::I64) {
    return schedule.main.inputs.emplace_back(add_tensor(name, std::move(shape), dtype));
  }
  TensorId increment(Block& block, TensorId from) {
    const TensorId to = add_tensor("", {n});
    block.instructions.push_back({RunSegment{0}, {from}, {to}});
    return to;
  }
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) {
    return run_schedule(schedule, device, inputs);
  }
  std::string failure_of(const std::vector<Tensor>& inputs) {
    return error_of([&] { run(inputs); });
  }

  const Expr n = symbol(0, {1, 4});
  Schedule schedule{{{"n", {1, 4}}, {"count", {0, 9}}, {"iteration"}}};
  CountingDevice device;
};

TEST_F(Runner, RefusesInputsThatDoNotFit) {
  schedule.main.outputs = {increment(schedule.main, add_input("a", {n}))};
  add_input("b", {n, 1});
  const Tensor column = integers({1, 2}).reshaped({2, 1});
  EXPECT_THAT(run({integers({5, 6}), column})[0].values<int64_t>(), ElementsAre(6, 7));
  EXPECT_EQ(failure_of({column}), "the engine takes 2 inputs, but got 1");
  EXPECT_EQ(failure_of({Tensor(DType::F32, {2}), column}),
            "input 'a' is float32, but the engine takes int64");
  EXPECT_EQ(failure_of({column, column}),
            "input 'a' has shape 2x1 (rank 2), but the engine takes n (rank 1)");
  EXPECT_THAT(failure_of({integers({1}), column.reshaped({1, 2})}), HasSubstr("takes nx1: axis 1 must be 1"));
  EXPECT_THAT(failure_of({integers({1, 2, 3, 4, 5}), column}), HasSubstr("'n' (axis 0) from 1 to 4"));
  EXPECT_THAT(failure_of({integers({1}), column}),
              HasSubstr("makes 'n' (axis 0) 2, but input 'a' made it 1"));
}

TEST_F(Runner, FreesTensorsAfterTheirLastUse) {
  TensorId last = add_input("a", {n});
  for (int i = 0; i < 50; ++i) last = increment(schedule.main, last);
  schedule.main.outputs = {last};
  EXPECT_THAT(run({integers({0})})[0].values<int64_t>(), ElementsAre(50));
  EXPECT_EQ(device.most_alive, 3);
}

TEST_F(Runner, RepeatsItsAddressesWhileShapesStay) {
  schedule.main.outputs = {increment(schedule.main, add_input("a", {n}))};
  ScheduleRunner runner(schedule, device);
  for (const int64_t value : {1, 2, 3}) {
    EXPECT_THAT(runner.run(std::vector{integers({value})})[0].values<int64_t>(), ElementsAre(value + 1));
  }
  EXPECT_EQ(device.allocations, 2);

  const std::vector<DeviceTensor> inputs = {to_device(device, integers({7, 8}))};
  const DeviceTensor mine = to_device(device, integers({0, 0}));
  std::vector<DeviceTensor> outputs = {mine};
  runner.enqueue(inputs, outputs);
  EXPECT_THAT(to_host(device, mine).values<int64_t>(), ElementsAre(8, 9));
  EXPECT_EQ(device.allocations, 4);
}

TEST_F(Runner, ABranchThatReturnsItsInputGivesACopy) {
  const TensorId condition = add_input("condition", {}, DType::Bool);
  const TensorId input = add_input("a", {n});
  BasicIf<Block> branch;
  branch.then_body.inputs = {add_tensor("", {n})};
  branch.then_body.outputs = {increment(branch.then_body, branch.then_body.inputs[0])};
  branch.else_body.inputs = branch.else_body.outputs = {add_tensor("", {n})};
  schedule.main.outputs = {add_tensor("out", {n})};
  schedule.main.instructions.push_back({branch, {condition, input}, schedule.main.outputs});
  const auto truth = [](uint8_t value) { return Tensor::from(DType::Bool, {}, std::vector{value}); };
  EXPECT_THAT(run({truth(1), integers({3})})[0].values<int64_t>(), ElementsAre(4));

  const std::vector<DeviceTensor> inputs = {to_device(device, truth(0)), to_device(device, integers({3}))};
  std::vector<DeviceTensor> outputs;
  ScheduleRunner(schedule, device).enqueue(inputs, outputs);
  EXPECT_NE(outputs[0].data, inputs[1].data);
  EXPECT_THAT(to_host(device, outputs[0]).values<int64_t>(), ElementsAre(3));
}

TEST_F(Runner, LoopsAsOftenAsTheDataSays) {
  const Expr count = symbol(1, {0, 9});
  const TensorId trips = add_input("trips", {1});
  const TensorId start = add_input("start", {n});
  BasicLoop<Block> loop{{}, 1, count, false, 2, {}};
  loop.body.inputs = {add_tensor("", {n})};
  loop.body.outputs = {increment(loop.body, loop.body.inputs[0]), loop.body.inputs[0]};
  schedule.main.outputs = {add_tensor("last", {n}), add_tensor("all", {count, n})};
  schedule.main.instructions = {
      {BindSymbol{1}, {trips}, {}, "read"},
      {Require{less(count, 8), "{} trips of {} are too many", {count, n}}, {}, {}, "limit"},
      {loop, {start}, schedule.main.outputs, "loop"}};

  std::vector<Tensor> outputs = run({integers({3}), integers({10, 20})});
  EXPECT_THAT(outputs[0].values<int64_t>(), ElementsAre(13, 23));
  EXPECT_THAT(outputs[1].values<int64_t>(), ElementsAre(10, 20, 11, 21, 12, 22));
  outputs = run({integers({0}), integers({10, 20})});
  EXPECT_THAT(outputs[0].values<int64_t>(), ElementsAre(10, 20));
  EXPECT_EQ(outputs[1].dims(), (Dims{0, 2}));
  EXPECT_EQ(failure_of({integers({8}), integers({1})}), "node 'limit': 8 trips of 1 are too many");
  EXPECT_EQ(failure_of({integers({-1}), integers({1})}),
            "node 'read': 'count' is -1, but must be from 0 to 9");
  EXPECT_EQ(device.alive, 0);
}

}  // namespace
}  // namespace ferrule
