#include "helpers/random_graph.h"

#include <array>
#include <cstdlib>
#include <numeric>
#include <string>

#include "helpers/random_builder.h"

namespace ferrule::testing {
namespace {

struct WeightedOperation {
  void (*add)(RandomBuilder&);
  int weight;
  bool is_control_flow = false;
};

constexpr auto kOperations = std::to_array<WeightedOperation>({
    {add_elementwise, 18}, {add_conversion, 4},    {add_selection, 3}, {add_transpose, 7},
    {add_reshape, 7},      {add_slice, 5},         {add_padding, 4},   {add_concatenation, 5},
    {add_repetition, 3},   {add_gather, 3},        {add_lookup, 3},    {add_scatter, 2},
    {add_reduction, 6},    {add_normalization, 3}, {add_pooling, 3},   {add_convolution, 12},
    {add_matmul, 8},       {add_sort, 1},          {add_prefix, 2},    {add_counted_slice, 1, true},
    {add_branch, 1, true}, {add_loop, 2, true},
});

const WeightedOperation& draw_operation(RandomBuilder& builder) {
  int total = 0;
  for (const WeightedOperation& operation : kOperations) total += operation.weight;
  int ticket = builder.between(0, total - 1);
  const auto* drawn = kOperations.begin();
  for (; ticket >= drawn->weight; ++drawn) ticket -= drawn->weight;
  return *drawn;
}

}  // namespace

RandomGraph random_graph(uint64_t seed, const RandomGraphOptions& options) {
  RandomBuilder builder(seed, options);
  for (int left = builder.between(1, options.most_operations); left > 0; --left) {
    const WeightedOperation& operation = draw_operation(builder);
    if (options.control_flow || !operation.is_control_flow) operation.add(builder);
  }
  return builder.finish();
}

double tolerance_for(DType dtype) {
  if (dtype == DType::BF16) return 1.5e-1;
  return dtype == DType::F16 ? 2e-2 : 5e-5;
}

std::vector<uint64_t> random_seeds(int default_count) {
  const char* setting = std::getenv("FERRULE_RANDOM_SEEDS");
  const std::string text = setting != nullptr ? setting : std::to_string(default_count);
  const size_t colon = text.find(':');
  const bool has_first = colon != std::string::npos;
  std::vector<uint64_t> seeds(std::stoull(has_first ? text.substr(colon + 1) : text));
  std::iota(seeds.begin(), seeds.end(), has_first ? std::stoull(text) : 0);
  return seeds;
}

}  // namespace ferrule::testing
