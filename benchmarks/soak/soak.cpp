// Eight threads with a context each run one engine on changing shapes, and check every result against the
// reference interpreter. Fails on a wrong result, or if memory grows in the last three quarters of the time.
//
//     soak MODEL.onnx cpu|cuda SECONDS
//
// The model is that of model.py. On a GPU, every other run is queued on one of the thread's two streams, with
// arrays at changing and partly unaligned addresses.
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "driver/handles.h"
#include "ferrule/engine.h"
#include "onnx/import.h"
#include "reference/interpreter.h"

namespace ferrule {
namespace {

constexpr int kThreads = 8;
constexpr int kCases = 48;
constexpr int64_t kMostRows = 4;
constexpr int64_t kLongest = 32;
constexpr int64_t kWidth = 64;
constexpr int kReports = 20;
/// Allocators move their high-water marks a little.
constexpr double kMostGrowthMiB = 4;

struct Case {
  Tensor input;
  std::vector<Tensor> expected;
};

std::vector<Case> make_cases(const std::string& path) {
  const Model model = onnx::import_model(onnx::read_source(path));
  std::mt19937_64 random(1);
  std::vector<Case> cases;
  while (cases.size() < kCases) {
    Tensor input(DType::F32, {static_cast<int64_t>(1 + random() % kMostRows),
                              static_cast<int64_t>(1 + random() % kLongest), kWidth});
    for (float& value : input.mutable_values<float>()) value = std::normal_distribution<float>()(random);
    cases.push_back({input, reference::run(model, {input})});
  }
  return cases;
}

void check(const Tensor& expected, const Dims& shape, const void* data, double tolerance) {
  if (shape != expected.dims())
    fail("a result has shape {}, not {}", to_string(shape), to_string(expected.dims()));
  double error = 0;
  double norm = 0;
  const auto* got = static_cast<const float*>(data);
  for (const double want : expected.values<float>()) {
    error += (*got - want) * (*got - want);
    norm += want * want;
    ++got;
  }
  if (!(std::sqrt(error / norm) <= tolerance))
    fail("a result of shape {} is off by {:.1e}", to_string(shape), std::sqrt(error / norm));
}

/// A caller with its own streams and memory on the GPU.
class GpuCaller {
 public:
  void run(Context& context, const Case& sample, std::mt19937_64& random, double tolerance) {
    const driver::Stream& stream = streams_.at(random() % 2);
    void* x = place_in(input_, random);
    const Tensor& y = sample.expected[0];
    stream.upload(x, sample.input.data(), sample.input.byte_size());
    const std::vector<Array> results =
        context.enqueue({{"x", {DType::F32, sample.input.dims(), x}}},
                        {{"y", {DType::F32, y.dims(), place_in(output_, random)}}}, stream.get());
    for (size_t i = 0; i < results.size(); ++i) {
      Tensor copy(DType::F32, results[i].shape);
      stream.download(copy.mutable_data(), results[i].data.get(), copy.byte_size());
      check(sample.expected[i], copy.dims(), copy.data(), tolerance);
    }
    context.wait();
  }

 private:
  static constexpr int64_t kPlaces = 1024;
  static constexpr int64_t kSpacing = 128;
  static constexpr int64_t kBytes = kMostRows * kLongest * kWidth * 4 + kPlaces * kSpacing;

  static void* place_in(const std::shared_ptr<void>& memory, std::mt19937_64& random) {
    return static_cast<char*>(memory.get()) + random() % kPlaces * kSpacing;
  }

  driver::DeviceScope scope_{0};
  std::array<driver::Stream, 2> streams_;
  std::shared_ptr<void> input_ = driver::allocate(kBytes);
  std::shared_ptr<void> output_ = driver::allocate(kBytes);
};

struct Progress {
  std::atomic<int64_t> runs = 0;
  std::atomic<bool> over = false;
};

void serve(const Engine& engine, const std::vector<Case>& cases, int seed, Progress& progress) {
  const bool on_gpu = engine.device() != "cpu";
  const double tolerance = on_gpu ? 2e-2 : 1e-4;
  Context context(engine);
  const auto caller = on_gpu ? std::make_unique<GpuCaller>() : nullptr;
  std::mt19937_64 random(seed);
  while (!progress.over) {
    const Case& sample = cases[random() % cases.size()];
    if (caller && random() % 2 == 0) {
      caller->run(context, sample, random, tolerance);
    } else {
      const std::vector<Array> results =
          context.run({{"x", {DType::F32, sample.input.dims(), sample.input.data()}}});
      for (size_t i = 0; i < results.size(); ++i)
        check(sample.expected[i], results[i].shape, results[i].data.get(), tolerance);
    }
    progress.runs.fetch_add(1, std::memory_order_relaxed);
  }
}

double resident_mib() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

/// What this process holds, graphs included. Where nvidia-smi cannot tell, as in some containers, it is what
/// the whole card holds, which must then be otherwise idle.
double gpu_mib() {
  const std::unique_ptr<FILE, int (*)(FILE*)> lines(
      popen("nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader,nounits", "r"), pclose);
  int process = 0;
  double mib = 0;
  while (lines && std::fscanf(lines.get(), "%d, %lf", &process, &mib) == 2) {
    if (process == getpid()) return mib;
  }
  const driver::DeviceScope scope(0);
  size_t free = 0;
  size_t total = 0;
  driver::check(driver::api().cuMemGetInfo(&free, &total), "asking for the free memory");
  fmt::print("(whole card) ");
  return static_cast<double>(total - free) / (1 << 20);
}

int soak(const std::string& path, const std::string& device, double seconds) {
  const std::vector<Case> cases = make_cases(path);
  // Two threads for each context, so that the CPU backend's own threads take part.
  const Engine engine =
      Engine::build(path, {.precision = device == "cpu" ? "fp32" : "fp16", .effort = 0}, {device, 2});
  Progress progress;
  std::vector<std::future<void>> threads;
  for (int seed = 0; seed < kThreads; ++seed)
    threads.push_back(
        std::async(std::launch::async, serve, std::cref(engine), std::cref(cases), seed, std::ref(progress)));

  std::vector<std::array<double, 2>> memory;
  for (int report = 1; report <= kReports; ++report) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds / kReports));
    memory.push_back({resident_mib(), device == "cpu" ? 0 : gpu_mib()});
    fmt::print("{:6.1f} s  {:9} runs  host {:7.1f} MiB  GPU {:7.1f} MiB\n", seconds * report / kReports,
               progress.runs.load(), memory.back()[0], memory.back()[1]);
    std::fflush(stdout);
  }
  progress.over = true;
  for (std::future<void>& thread : threads) thread.get();

  const double host = memory.back()[0] - memory[kReports / 4 - 1][0];
  const double gpu = memory.back()[1] - memory[kReports / 4 - 1][1];
  fmt::print("{} runs, all right. Memory grew by {:.1f} MiB on the host and {:.1f} MiB on the GPU.\n",
             progress.runs.load(), host, gpu);
  return host <= kMostGrowthMiB && gpu <= kMostGrowthMiB ? 0 : 1;
}

}  // namespace
}  // namespace ferrule

int main(int argc, char** argv) {
  if (argc != 4) {
    fmt::print(stderr, "usage: soak MODEL.onnx cpu|cuda SECONDS\n");
    return 2;
  }
  try {
    return ferrule::soak(argv[1], argv[2], std::stod(argv[3]));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
