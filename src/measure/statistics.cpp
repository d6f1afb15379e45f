#include "measure/statistics.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace ferrule::measure {

Summary summarize(std::vector<double> samples) {
  if (samples.empty()) internal_error("there are no samples to summarize");
  std::sort(samples.begin(), samples.end());
  const size_t count = samples.size();
  const auto percentile = [&](size_t percent) { return samples[(count * percent + 99) / 100 - 1]; };
  return {.min = samples.front(),
          .median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
          .mean = std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(count),
          .p90 = percentile(90),
          .p99 = percentile(99),
          .max = samples.back()};
}

}  // namespace ferrule::measure
