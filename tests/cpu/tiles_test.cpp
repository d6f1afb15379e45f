// Element-wise steps and reductions at sizes that take several tiles, with each kind of memory access.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include "cpu/harness.h"
#include "schedule/run.h"
#include "support/error.h"

namespace ferrule::testing {
namespace {

using IndexMap = std::function<Expr(const Expr& row, const Expr& column)>;

void expect_right_map(const Dims& input, const Dims& output, const IndexMap& body, DType dtype = DType::F32) {
  TestModel test;
  test.node(Map{body(index(0, output[0]), index(1, output[1]))}, {test.input(input, dtype)}, output, dtype);
  test.expect_right("element-wise");
}

Expr element(const Expr& row, const Expr& column, const Expr& guard = boolean(true)) {
  return load(0, DType::F32, {row, column}, guard);
}

TEST(CpuMap, MixesValuesOfEveryLevel) {
  for (const Dims& dims : {Dims{700, 3}, Dims{90, 101}, Dims{9, 2500}}) {
    expect_right_map(dims, dims, [](const Expr& row, const Expr& column) {
      return unary(Op::Exp, element(row, 0)) * element(row, column) + element(1, column) * element(2, 2);
    });
  }
}

TEST(CpuMap, TransposesEveryType) {
  for (DType dtype = DType::Bool; dtype <= DType::F64;
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    expect_right_map(
        {45, 61}, {61, 45},
        [&](const Expr& row, const Expr& column) {
          return load(0, dtype, {column, row});
        },
        dtype);
  }
}

TEST(CpuMap, ReadsColumnsInLongAndShortRuns) {
  for (const int run : {2, 50}) {
    expect_right_map({20, 1300}, {23, 1310}, [&](const Expr& row, const Expr& column) {
      const Expr source = floor_mod(column - 4, run) * (1300 / run) + floor_div(column - 4, run);
      return element(row - 1, source, in_range(row - 1, 20) && in_range(column - 4, 1300));
    });
  }
}

TEST(CpuMap, ReadsWhereRowAndColumnCannotBeToldApart) {
  expect_right_map({70, 70}, {70, 70}, [](const Expr& row, const Expr& column) {
    return element(floor_mod(row * column, 70), column) + element(row, row - column, less_equal(column, row));
  });
}

void expect_right_reduction(const Dims& dims, bool reduces_columns, Combine combine, DType dtype) {
  TestModel test;
  const int64_t kept = dims[reduces_columns ? 0 : 1];
  const int64_t reduced = dims[reduces_columns ? 1 : 0];
  std::vector<Expr> indices{index(0, kept), index(1, reduced)};
  if (!reduces_columns) std::swap(indices[0], indices[1]);
  test.node(Reduce{combine, {reduced}, load(0, dtype, indices)}, {test.input(dims, dtype)}, {kept}, dtype);
  test.expect_right(reduces_columns ? "along rows" : "across rows");
}

TEST(CpuReduce, AlongAndAcrossRows) {
  for (const DType dtype : {DType::F32, DType::I16}) {
    for (const Combine combine : {Combine::Sum, Combine::Max, Combine::Min}) {
      expect_right_reduction({70, 37}, true, combine, dtype);
      expect_right_reduction({130, 37}, false, combine, dtype);
    }
    expect_right_reduction({11, 2100}, true, Combine::Sum, dtype);
    expect_right_reduction({11, 2100}, false, Combine::Product, dtype);
  }
}

TEST(CpuReduce, ItsResultMayBeAnIndexInItsEpilogue) {
  TestModel test;
  const Expr column = index(1, 40);
  const Expr key = load(0, DType::I64, {index(2, 5), index(0, 3), column});
  const ValueId keys =
      test.node(Reduce{Combine::Max, {5}, key}, {test.input({5, 3, 40}, DType::I64)}, {3, 40}, DType::I64);
  const Expr row = floor_mod(load(0, DType::I64, {index(0, 3), column}), 7);
  test.node(Map{load(1, DType::F32, {row, column})}, {keys, test.input({7, 40})}, {3, 40});
  test.expect_right("across rows");
}

TEST(CpuReduce, LongSumsDoNotDrift) {
  for (const int64_t results : {1, 16}) {
    const int64_t terms = 20'000'000 / results;
    TestModel test;
    const ValueId x = test.input(Tensor::from(DType::F32, {results}, std::vector<float>(results, 0.1F)));
    test.node(Reduce{Combine::Sum, {terms}, load(0, DType::F32, {index(0, results)})}, {x}, {results});
    EXPECT_NEAR(CpuEngine(test.model).run(test.inputs)[0].as_double(0) / terms, 0.1, 2e-7);
  }
}

/// Zeros that take no memory until they are written.
std::shared_ptr<char> untouched_memory(size_t bytes) {
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail("cannot map {} bytes", bytes);
  return {static_cast<char*>(memory), [bytes](char* start) { munmap(start, bytes); }};
}

TEST(CpuExecutor, ReadsPastFourBillionElements) {
  constexpr int64_t kColumns = 1'100'000'000;
  const std::shared_ptr<char> memory = untouched_memory(4 * kColumns);
  for (int row = 0; row < 4; ++row) memory.get()[(row + 1) * kColumns - 1] = static_cast<char>(row + 1);
  TestModel test;
  const ValueId x = test.input(Tensor(DType::U8, {4, kColumns}, {memory, 4 * kColumns}));
  test.node(Map{load(0, DType::U8, {index(0, 4), index(1, 2) + (kColumns - 2)})}, {x}, {4, 2}, DType::U8);
  const Tensor result = CpuEngine(test.model).run(test.inputs)[0];
  EXPECT_THAT(std::vector(result.values<uint8_t>().begin(), result.values<uint8_t>().end()),
              ::testing::ElementsAre(0, 1, 0, 2, 0, 3, 0, 4));
}

TEST(CpuExecutor, NamesTheNodeWhoseIndexIsOutOfRangeAndStaysUsable) {
  constexpr int64_t kCount = 50'000;
  TestModel test;
  const ValueId table = test.input({10});
  const ValueId positions = test.input(Tensor::from(DType::I64, {kCount}, Dims(kCount, 3)));
  const Expr position = load(1, DType::I64, {index(0, kCount)});
  const Expr valid = in_range(position, 10);
  test.node(Map{load(0, DType::F32, {check(position, valid)}, valid)}, {table, positions}, {kCount});

  const CpuEngine engine(test.model);
  const std::unique_ptr<Executor> executor = cpu::make_executor(engine.prepared, 3);
  const auto run = [&] { return run_schedule(engine.program->schedule, *executor, test.inputs); };
  test.inputs[1].set(kCount - 1, {.i = int64_t{1} << 50});
  EXPECT_THAT(run, ::testing::ThrowsMessage<Error>(::testing::ContainsRegex("index out of range.*'node0'")));
  test.inputs[1].set(kCount - 1, {.i = 9});
  EXPECT_EQ(run()[0].as_double(kCount - 1), test.inputs[0].as_double(9));
}

TEST(CpuExecutor, ShowsEachStepsResultToTheObserver) {
  TestModel test;
  const Expr value = load(0, DType::F32, {index(0, 2)});
  const ValueId x = test.input(Tensor::from<float>(DType::F32, {2}, {2, 3}));
  test.node(Map{-value}, {test.node(Map{value * value}, {x}, {2})}, {2});

  const CpuEngine engine(test.model, {.optimize = false});
  const std::unique_ptr<Executor> executor = cpu::make_executor(engine.prepared);
  std::vector<Tensor> seen;
  executor->observer = [&](int, int, int, std::span<const int64_t>, const Tensor& tensor) {
    seen.push_back(tensor);
  };
  run_schedule(engine.program->schedule, *executor, test.inputs);
  ASSERT_EQ(seen.size(), 2);
  EXPECT_EQ(seen[0].as_double(1), 9);
  EXPECT_EQ(seen[1].as_double(1), -9);
}

}  // namespace
}  // namespace ferrule::testing
