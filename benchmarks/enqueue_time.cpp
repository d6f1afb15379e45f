// Prints the median microseconds that the host spends in Context::enqueue, for python_overhead.py.
//
//     enqueue_time ENGINE ROUNDS RUNS_IN_A_ROUND SETS_OF_INPUTS
//
// The runs take the sets in turn, so with more than one, each run moves the graph to other addresses.
#include <fmt/core.h>

#include <algorithm>

#include "driver/handles.h"
#include "expr/tensor.h"
#include "ferrule/engine.h"
#include "support/stopwatch.h"

namespace ferrule {
namespace {

double median_microseconds(const std::string& path, int rounds, int runs, size_t sets) {
  const Engine engine = Engine::load(path, {.device = "cuda:0"});
  const driver::DeviceScope scope(0);
  const driver::Stream stream;
  std::vector<std::shared_ptr<void>> memory;
  const auto zeros = [&](const auto& tensor) {
    const int64_t bytes = element_count(tensor.shape) * size_of(tensor.dtype);
    stream.fill(memory.emplace_back(driver::allocate(bytes)).get(), 0, bytes);
    return memory.back().get();
  };
  std::vector<Inputs> inputs(std::max<size_t>(sets, 1));
  Outputs outputs;
  for (Inputs& set : inputs) {
    for (const InputInfo& input : engine.inputs()) set[input.name] = {input.dtype, input.shape, zeros(input)};
  }
  for (const OutputInfo& output : engine.outputs())
    outputs[output.name] = {output.dtype, output.shape, zeros(output)};

  Context context(engine);
  std::vector<double> times;
  size_t turn = 0;
  for (int round = 0; round < rounds; ++round) {
    const Stopwatch watch;
    for (int run = 0; run < runs; ++run)
      context.enqueue(inputs[turn++ % inputs.size()], outputs, stream.get());
    times.push_back(watch.seconds() * 1e6 / runs);
    context.wait();
  }
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

}  // namespace
}  // namespace ferrule

int main(int argc, char** argv) {
  if (argc != 5) {
    fmt::print(stderr, "usage: enqueue_time ENGINE ROUNDS RUNS_IN_A_ROUND SETS_OF_INPUTS\n");
    return 2;
  }
  try {
    fmt::print("{:.2f}\n", ferrule::median_microseconds(argv[1], std::stoi(argv[2]), std::stoi(argv[3]),
                                                        std::stoul(argv[4])));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
