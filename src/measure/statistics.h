#pragma once

#include <vector>

namespace ferrule::measure {

struct Summary {
  double min = 0;
  double median = 0;
  double mean = 0;
  /// Percentiles are by nearest rank: each is a sample.
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

/// `samples` is not empty.
Summary summarize(std::vector<double> samples);

}  // namespace ferrule::measure
