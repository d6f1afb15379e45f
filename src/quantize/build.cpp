#include "quantize/build.h"

#include <algorithm>
#include <utility>

#include "compiler/options.h"
#include "passes/int8_layers.h"
#include "quantize/calibrate.h"
#include "quantize/calibration_cache.h"
#include "quantize/choose_layers.h"
#include "support/stopping.h"
#include "support/text.h"

namespace ferrule::quantize {
namespace {

/// Carries out what `options.int8` asks for, and leaves the outcome in the other options.
class Settler {
 public:
  Settler(const onnx::Source& source, BuildOptions& options, const DeviceOptions& where, Reporter reporter)
      : source_(source),
        options_(options),
        asked_(std::exchange(options.int8, {})),
        where_(where),
        reporter_(stoppable(std::move(reporter), where.should_stop)),
        floats_(source, {.target = "cpu"}, nullptr, {"cpu", where.threads},
                {.stop_if_asked = reporter_.stop_if_asked}) {
    if (where.on_notice) reporter_.notice = where.on_notice;
  }

  void run() {
    const bool calibrates = !asked_.calibration_data.empty();
    samples_ = calibrates
                   ? read_samples(floats_.signature(), asked_.calibration_data, options_.shapes, reporter_)
                   : std::vector<Sample>{random_sample(source_, options_)};
    model_ = floats_.import_for(samples_[0]);
    if (passes::is_quantized(model_)) {
      if (asked_.max_error) fail("the model is already quantised, so its error cannot be chosen");
      if (asked_ != Int8Options{} || !options_.scales.empty() || !options_.keep_fp16.empty())
        reporter_.notice("the model is already quantised, so its own scales and layers are used");
      options_.scales.clear();
      return;
    }
    if (calibrates) {
      calibrate_on_samples();
    } else if (!asked_.calibration_cache.empty()) {
      read_cache();
    } else if (options_.scales.empty()) {
      options_.scales = placeholder_scales(floats_, samples_[0]);
      options_.placeholder_scales = !int8_layers().empty();
    }
    if (int8_layers().empty()) reporter_.notice("no layer runs in int8; `ferrule inspect` says why");
    // Accuracy comes last, since it is a promise about the finished engine.
    if (asked_.best && !int8_layers().empty())
      keep(layers_for_speed({source_, options_, int8_layers(), where_, reporter_}));
    if (asked_.max_error)
      keep(layers_for_accuracy({source_, options_, int8_layers(), where_, reporter_}, samples_,
                               *asked_.max_error));
  }

 private:
  void calibrate_on_samples() {
    const Method method = method_named(asked_.calibration_method);
    const std::string& cache = asked_.calibration_cache;
    if (!cache.empty()) check_cache_is_writable(cache);
    options_.scales.merge(calibrate(floats_, samples_, method, reporter_));
    if (!cache.empty()) write_calibration_cache(cache, options_.scales, method);
  }

  void read_cache() {
    options_.scales.merge(read_calibration_cache(asked_.calibration_cache));
    const auto possible = std::ssize(layers_with(std::nullopt));
    const auto covered = std::ssize(int8_layers());
    if (covered == possible) return;
    const std::string cache = in_quotes(asked_.calibration_cache);
    if (covered == 0)
      fail("the calibration cache {} has a scale for no layer's input: is it of another model?", cache);
    reporter_.notice(fmt::format("the calibration cache {} has no scale for {} of {}, which so stay in fp16",
                                 cache, possible - covered, counted(possible, "layer")));
  }

  Globs int8_layers() const { return layers_with(options_.scales); }

  Globs layers_with(std::optional<Scales> scales) const {
    BuildOptions for_cpu = options_;
    for_cpu.target = "cpu";
    passes::Options for_passes = compiler::pass_options(for_cpu, model_);
    for_passes.scales = std::move(scales);
    Globs layers;
    for (const auto& [origin, obstacle] : passes::int8_obstacles(model_, for_passes)) {
      if (obstacle.empty()) layers.push_back(glob_for(model_.origins[origin].name));
    }
    return layers;
  }

  void keep(const Globs& layers) {
    options_.keep_fp16.insert(options_.keep_fp16.end(), layers.begin(), layers.end());
  }

  const onnx::Source& source_;
  BuildOptions& options_;
  Int8Options asked_;
  const DeviceOptions& where_;
  Reporter reporter_;
  compiler::Engine floats_;
  std::vector<Sample> samples_;
  Model model_;
};

}  // namespace

std::shared_ptr<const compiler::Engine> build_engine(onnx::Source source, BuildOptions options,
                                                     const DeviceOptions& where, Reporter reporter) {
  if (options.precision == "int8") {
    compiler::check_options(options);
    compiler::check_options(where);
    Settler(source, options, where, reporter).run();
  }
  return compiler::Engine::build(std::move(source), std::move(options), where, std::move(reporter));
}

}  // namespace ferrule::quantize
