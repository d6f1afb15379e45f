// A chip's hardware counters, from CUPTI's host API. It needs no GPU.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "driver/cupti.h"

namespace ferrule::driver {

struct MetricProperties {
  std::string description;
  /// As CUPTI spells it: "nanosecond", "byte/second" ...
  std::string unit;
};

/// "GH100", "GA102" ...
std::vector<std::string> known_chips(const Cupti& cupti);

/// A metric's full name is a base and a suffix: "dram__bytes_read" and ".sum.per_second".
class MetricCatalog {
 public:
  MetricCatalog(const Cupti& cupti, const std::string& chip);

  std::vector<std::string> bases() const;
  /// Empty if the chip lacks `base`.
  std::vector<std::string> suffixes(const std::string& base) const;
  bool has(const std::string& full_name) const;
  /// Of a base or a full name that the chip has.
  MetricProperties properties(const std::string& name) const;

  /// The image that sets the hardware to count these metrics. Call it once.
  std::vector<uint8_t> configure(std::span<const char*> names);
  /// Their values in one range of a counter data image.
  std::vector<double> evaluate(std::span<const char*> names, std::span<const uint8_t> image,
                               size_t range) const;

 private:
  const Cupti& cupti_;
  std::shared_ptr<CUpti_Profiler_Host_Object> host_;
};

}  // namespace ferrule::driver
