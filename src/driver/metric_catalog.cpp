#include "driver/metric_catalog.h"

#include <algorithm>

namespace ferrule::driver {

std::vector<std::string> known_chips(const Cupti& cupti) {
  cupti.load_companions();
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_GetSupportedChips_Params, chips);
  cupti.cuptiProfilerHostGetSupportedChips(&chips);
  return {chips.ppChipNames, chips.ppChipNames + chips.numChips};
}

MetricCatalog::MetricCatalog(const Cupti& cupti, const std::string& chip) : cupti_(cupti) {
  cupti.load_companions();
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_Initialize_Params, start, CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                           chip.c_str());
  cupti.cuptiProfilerHostInitialize(&start);
  host_.reset(start.pHostObject, [&cupti](CUpti_Profiler_Host_Object* host) {
    FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_Deinitialize_Params, end, host);
    cupti.cuptiProfilerHostDeinitialize.attempt(&end);
  });
}

std::vector<std::string> MetricCatalog::bases() const {
  std::vector<std::string> names;
  for (const auto type : {CUPTI_METRIC_TYPE_COUNTER, CUPTI_METRIC_TYPE_RATIO, CUPTI_METRIC_TYPE_THROUGHPUT}) {
    FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_GetBaseMetrics_Params, list, host_.get(), type);
    cupti_.cuptiProfilerHostGetBaseMetrics(&list);
    names.insert(names.end(), list.ppMetricNames, list.ppMetricNames + list.numMetrics);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<std::string> MetricCatalog::suffixes(const std::string& base) const {
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_GetMetricProperties_Params, metric, host_.get(), base.c_str());
  if (cupti_.cuptiProfilerHostGetMetricProperties.attempt(&metric) != CUPTI_SUCCESS) return {};
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_GetSubMetrics_Params, list, host_.get(), metric.metricType,
                           base.c_str());
  cupti_.cuptiProfilerHostGetSubMetrics(&list);
  return {list.ppSubMetrics, list.ppSubMetrics + list.numOfSubmetrics};
}

bool MetricCatalog::has(const std::string& full_name) const {
  const size_t dot = full_name.find('.');
  if (dot == std::string::npos) return false;
  const std::vector<std::string> known = suffixes(full_name.substr(0, dot));
  return std::find(known.begin(), known.end(), full_name.substr(dot)) != known.end();
}

MetricProperties MetricCatalog::properties(const std::string& name) const {
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_GetMetricProperties_Params, metric, host_.get(), name.c_str());
  cupti_.cuptiProfilerHostGetMetricProperties(&metric);
  const auto text = [](const char* given) { return given != nullptr ? given : ""; };
  return {text(metric.pDescription), text(metric.pDimUnit)};
}

std::vector<uint8_t> MetricCatalog::configure(std::span<const char*> names) {
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_ConfigAddMetrics_Params, add, host_.get(), names.data(),
                           names.size());
  cupti_.cuptiProfilerHostConfigAddMetrics(&add);
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_GetConfigImageSize_Params, size, host_.get());
  cupti_.cuptiProfilerHostGetConfigImageSize(&size);
  std::vector<uint8_t> image(size.configImageSize);
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_GetConfigImage_Params, get, host_.get(), image.size(),
                           image.data());
  cupti_.cuptiProfilerHostGetConfigImage(&get);
  return image;
}

std::vector<double> MetricCatalog::evaluate(std::span<const char*> names, std::span<const uint8_t> image,
                                            size_t range) const {
  std::vector<double> values(names.size());
  FERRULE_CUPTI_PARAMETERS(CUpti_Profiler_Host_EvaluateToGpuValues_Params, evaluation, host_.get(),
                           image.data(), image.size(), range, names.data(), names.size(), values.data());
  cupti_.cuptiProfilerHostEvaluateToGpuValues(&evaluation);
  return values;
}

}  // namespace ferrule::driver
