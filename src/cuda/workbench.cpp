#include "cuda/workbench.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cuda/kernel_interface.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int64_t kSumBytes = 2 * sizeof(double);
constexpr int kHelperBlocks = 1024;
constexpr int kHelperThreads = 256;

std::string helper_source(DType dtype) {
  return fmt::format(R"(#include "tuning.cuh"
using namespace ferrule;
using T = {};
extern "C" __global__ void ferrule_fill(T* data, i64 count, u64 seed) {{ fill_with_noise(data, count, seed); }}
extern "C" __global__ void ferrule_compare(const T* actual, const T* expected, i64 count, double* sums) {{
  add_squared_error(actual, expected, count, sums);
}}
)",
                     stored_type(dtype));
}

}  // namespace

std::vector<float> plausible_row_totals(int64_t count) {
  // A span has at least 32 values, so sums below 2 leave most of a sum of squares above 1 to the variance.
  std::vector<float> totals(count);
  for (int64_t i = 0; i < count; ++i)
    totals[i] = 1 + static_cast<float>(static_cast<uint32_t>(i) * 0x9E3779B9U >> 16) * 0x1p-16F;
  return totals;
}

Workbench::Workbench(int device, runtime::Plan& plan, KernelCompiler& compiler)
    : scope_(device),
      plan_(plan),
      compiler_(compiler),
      scratch_(driver::allocate(kSumBytes + sizeof(int32_t))) {}

void Workbench::launch_helper(DType dtype, bool compares, std::vector<void*> arguments) {
  const driver::Kernel& kernel =
      helpers_
          .try_emplace({dtype, compares}, compiler_.get(helper_source(dtype)).cubin.view(),
                       compares ? "ferrule_compare" : "ferrule_fill")
          .first->second;
  const CUlaunchConfig config = {kHelperBlocks, 1, 1, kHelperThreads, 1, 1, 0, stream_.get(), nullptr, 0};
  driver::check(driver::api().cuLaunchKernelEx(&config, kernel.function(), arguments.data(), nullptr),
                "tuning");
}

void Workbench::allocate_with_noise(Memory& memory, int buffer) {
  const Buffer& info = buffer_of(memory, buffer);
  int64_t count = element_count(evaluate_shape(info.shape, memory.symbols));
  void* address = memory.allocations.emplace_back(driver::allocate(count * size_of(info.dtype))).get();
  memory.addresses[buffer] = address;
  uint64_t seed = buffer;
  launch_helper(info.dtype, false, {&address, &count, &seed});
}

Workbench::Memory Workbench::separate_buffers(int segment, std::span<const int64_t> symbols,
                                              std::span<const int> buffers) {
  Memory memory{segment,
                {symbols.begin(), symbols.end()},
                std::vector<void*>(plan_.segments[segment].memory.buffers.size()),
                {}};
  for (const int buffer : buffers) {
    if (buffer_of(memory, buffer).place != Place::Constant) allocate_with_noise(memory, buffer);
  }
  return memory;
}

void Workbench::fill_row_totals(const Step& step, Memory& memory) {
  const std::optional<RowTotals> totals = row_totals_of(step);
  if (!totals) return;
  const int buffer = step.buffers[totals->slot];
  const std::vector<float> values =
      plausible_row_totals(evaluate(product(buffer_of(memory, buffer).shape), memory.symbols));
  stream_.upload(memory.addresses[buffer], values.data(),
                 static_cast<int64_t>(values.size() * sizeof(float)));
  stream_.synchronize();
}

Workbench::Memory Workbench::whole_segment(int segment, std::span<const int64_t> symbols) {
  Memory memory = separate_buffers(segment, symbols, {});
  rearrange(memory, plan_.segments[segment].memory);
  for (int buffer = 0; buffer < static_cast<int>(memory.addresses.size()); ++buffer) {
    const Place place = buffer_of(memory, buffer).place;
    if (place == Place::Input || place == Place::Output) allocate_with_noise(memory, buffer);
  }
  return memory;
}

void Workbench::rearrange(Memory& memory, const SegmentMemory& layout) {
  const ArenaPlacement placement = place_in_arena(layout, memory.symbols);
  if (memory.arena == nullptr || placement.bytes > memory.arena_bytes) {
    // With room to spare, most later layouts fit too.
    memory.arena_bytes = memory.arena == nullptr ? placement.bytes : placement.bytes / 2 * 3;
    memory.arena =
        static_cast<char*>(memory.allocations.emplace_back(driver::allocate(memory.arena_bytes)).get());
  }
  for (size_t buffer = 0; buffer < layout.buffers.size(); ++buffer) {
    if (layout.buffers[buffer].place == Place::Arena)
      memory.addresses[buffer] = memory.arena + placement.offsets[buffer];
  }
}

runtime::BoundLaunch Workbench::bind(const runtime::Launch& launch, Memory& memory) {
  memory.addresses.resize(plan_.segments[memory.segment].memory.buffers.size());
  for (const runtime::Argument& argument : launch.arguments) {
    const auto* map = std::get_if<runtime::TensorMap>(&argument);
    const runtime::Address* address = map != nullptr ? &map->base : std::get_if<runtime::Address>(&argument);
    if (address == nullptr || buffer_of(memory, address->buffer).place != Place::Constant) continue;
    const int position = buffer_of(memory, address->buffer).position;
    std::shared_ptr<void>& copy = constants_[position];
    if (!copy) {
      const Bytes& constant = plan_.constants[position];
      copy = driver::allocate(static_cast<int64_t>(constant.size));
      stream_.upload(copy.get(), constant.data.get(), static_cast<int64_t>(constant.size));
    }
    memory.addresses[address->buffer] = copy.get();
  }
  const runtime::Binary& binary = plan_.binaries[launch.binary];
  driver::Kernel& kernel =
      kernels_.try_emplace(launch.binary, binary.cubin.view(), binary.kernel_name).first->second;
  kernel.allow_shared_bytes(launch.shared_bytes);
  auto* failure = static_cast<int32_t*>(scratch_.get()) + kSumBytes / sizeof(int32_t);
  void* scratch = nullptr;
  if (const int bytes = runtime::scratch_bytes(launch); bytes > 0) {
    scratch = memory.allocations.emplace_back(driver::allocate(bytes)).get();
    stream_.fill(scratch, 0, bytes);
  }
  return {launch, kernel, {memory.symbols, memory.addresses, failure, 0, scratch}};
}

void Workbench::run_once(const runtime::Launch& launch, Memory& memory, std::span<const int> results) {
  const runtime::BoundLaunch bound = bind(launch, memory);
  for (const int result : results)
    stream_.fill(memory.addresses[result], 0xFF,
                 evaluate(buffer_of(memory, result).byte_size(), memory.symbols));
  bound.enqueue(stream_, false);
  driver::check(driver::api().cuStreamSynchronize(stream_.get()),
                fmt::format("trying the tactic '{}'", launch.tactic));
}

double Workbench::distance(const Memory& actual, const Memory& expected, std::span<const int> buffers) {
  double largest = 0;
  for (const int buffer : buffers) {
    const Buffer& info = buffer_of(actual, buffer);
    int64_t count = element_count(evaluate_shape(info.shape, actual.symbols));
    std::array<void*, 3> pointers = {actual.addresses[buffer], expected.addresses[buffer], scratch_.get()};
    stream_.fill(scratch_.get(), 0, kSumBytes);
    launch_helper(info.dtype, true, {pointers.data(), &pointers[1], &count, &pointers[2]});
    std::array<double, 2> sums = {};
    stream_.download(sums.data(), scratch_.get(), kSumBytes);
    const double relative = sums[0] == 0 ? 0 : std::sqrt(sums[0] / sums[1]);
    largest = std::isnan(relative) ? INFINITY : std::max(largest, relative);
  }
  return largest;
}

driver::Graph Workbench::capture(std::span<const runtime::Launch> launches, Memory& memory, int repeats) {
  std::vector<runtime::BoundLaunch> bound;
  for (const runtime::Launch& launch : launches) bound.push_back(bind(launch, memory));
  return stream_.capture([&] {
    for (int repeat = 0; repeat < repeats; ++repeat) {
      for (const runtime::BoundLaunch& launch : bound) launch.enqueue(stream_, plan_.dependent_launch);
    }
  });
}

int Workbench::repeats_for(std::span<const runtime::Launch> launches, Memory& memory) {
  constexpr double kMicrosecondsAlone = 150;
  const double once = time(std::vector{capture(launches, memory)}, 1)[0];
  return std::clamp(static_cast<int>(kMicrosecondsAlone / once), 2, 16);
}

std::vector<double> Workbench::time(std::span<const driver::Graph> graphs, int rounds) {
  // The first round uploads the graphs, and is not counted.
  const auto count = static_cast<int>(graphs.size());
  const std::vector<double> all =
      stream_.time(count * (rounds + 1), [&](int run) { stream_.launch(graphs[run % count]); });
  std::vector<double> medians;
  for (int graph = 0; graph < count; ++graph) {
    std::vector<double> own;
    for (int round = 1; round <= rounds; ++round) own.push_back(all[round * count + graph]);
    std::ranges::sort(own);
    medians.push_back(own[own.size() / 2]);
  }
  return medians;
}

}  // namespace ferrule::cuda
