#include "cpu/backend.h"

#include <fstream>

#include "cpu/packed_weights.h"
#include "cpu/prepared_program.h"
#include "support/error.h"

namespace ferrule::cpu {
namespace {

std::unique_ptr<Kernel> choose_kernel(const Segment& segment, const Step& step, PackedWeights& weights) {
  if (step.as<NormAnchor>() != nullptr || step.as<AttentionAnchor>() != nullptr) {
    internal_error("step '{}' was fused for a GPU", step.info.name);
  }
  if (step.as<NoAnchor>() != nullptr) return map_kernel(segment, step);
  if (const auto* reduce = step.as<Reduce>()) return reduce_kernel(segment, step, *reduce);
  if (step.as<ScatterAnchor>() != nullptr) return scatter_kernel(segment, step);
  if (step.as<SortAnchor>() != nullptr) return sort_kernel(segment, step);
  if (step.as<PrefixAnchor>() != nullptr) return prefix_kernel(segment, step);
  if (step.as<MatMulAnchor>() != nullptr) {
    if (auto kernel = matmul_kernel(segment, step, weights)) return kernel;
  } else {
    if (auto kernel = depthwise_kernel(segment, step)) return kernel;
    if (auto kernel = conv_kernel(segment, step, weights)) return kernel;
  }
  return reduce_kernel(segment, step, as_reduction(segment, step));
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace

PreparedProgram::PreparedProgram(std::shared_ptr<const Program> program) : program_(std::move(program)) {
  PackedWeights weights(*program_);
  for (const Segment& segment : program_->segments) {
    auto& kernels = kernels_.emplace_back();
    for (const Step& step : segment.steps) kernels.push_back(choose_kernel(segment, step, weights));
  }
}

std::shared_ptr<const PreparedProgram> prepare(std::shared_ptr<const Program> program) {
  return std::make_shared<const PreparedProgram>(std::move(program));
}

std::string tactic_of(const PreparedProgram& prepared, int segment, int step) {
  return prepared.kernel(segment, step).tactic();
}

std::string describe_processor() { return processor_name() + " (" + simd().instruction_set + ")"; }

}  // namespace ferrule::cpu
