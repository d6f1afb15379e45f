#include <algorithm>
#include <cmath>

#include "quantize/choose_layers.h"
#include "support/text.h"

namespace ferrule::quantize {
namespace {

/// Ranking builds the model once for each layer, so it looks at few samples.
constexpr size_t kSamplesForRanking = 4;

/// On the CPU, which computes the same integers as a GPU and needs no kernels compiled for each trial.
class ErrorMeter {
 public:
  ErrorMeter(const Choice& choice, std::span<const Sample> samples) : choice_(choice), samples_(samples) {
    compiler::Context floats = context_for({.target = "cpu", .precision = "fp32"});
    for (const Sample& sample : samples) wanted_.push_back(floats.run(sample));
    if (std::ranges::none_of(wanted_[0], is_float, &Tensor::dtype))
      fail("the model has no float output, so its error cannot be measured");
    squared_norms_.resize(wanted_[0].size());
    for (const std::vector<Tensor>& outputs : wanted_) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        Squares squares;
        squares.add(outputs[i], outputs[i]);
        squared_norms_[i] += squares.values;
      }
    }
  }

  /// The largest among the float outputs, each over the first `most_samples` together.
  double error_keeping(const Globs& kept, size_t most_samples = SIZE_MAX) const {
    compiler::Context context = context_keeping(kept);
    std::vector<Squares> outputs(squared_norms_.size());
    for (size_t sample = 0; sample < std::min(most_samples, samples_.size()); ++sample) {
      const std::vector<Tensor> got = context.run(samples_[sample]);
      for (size_t i = 0; i < got.size(); ++i) outputs[i].add(got[i], wanted_[sample][i]);
    }
    return std::ranges::max(outputs, {}, &Squares::relative_error).relative_error();
  }

  /// Stops at the sample with which the errors so far are too large for all samples together.
  bool meets(const Globs& kept, double limit) const {
    compiler::Context context = context_keeping(kept);
    std::vector<Squares> outputs(squared_norms_.size());
    for (size_t sample = 0; sample < samples_.size(); ++sample) {
      const std::vector<Tensor> got = context.run(samples_[sample]);
      for (size_t i = 0; i < got.size(); ++i) {
        outputs[i].add(got[i], wanted_[sample][i]);
        if (Squares{outputs[i].errors, squared_norms_[i]}.relative_error() > limit) return false;
      }
    }
    return true;
  }

 private:
  struct Squares {
    double errors = 0;
    double values = 0;

    void add(const Tensor& got, const Tensor& want) {
      if (!is_float(want.dtype())) return;
      if (got.dims() != want.dims()) {
        errors = INFINITY;
        return;
      }
      for (int64_t i = 0; i < want.size(); ++i) {
        const double right = want.as_double(i);
        if (!std::isfinite(right)) continue;
        errors += std::pow(got.as_double(i) - right, 2);
        values += right * right;
      }
    }
    double relative_error() const {
      return std::isnan(errors) ? INFINITY : std::sqrt(errors / (values > 0 ? values : 1));
    }
  };

  compiler::Context context_for(BuildOptions options) const {
    return compiler::Context(compiler::Engine::build(choice_.source, std::move(options),
                                                     {"cpu", choice_.where.threads},
                                                     {.stop_if_asked = choice_.reporter.stop_if_asked}));
  }

  compiler::Context context_keeping(Globs kept) const {
    const BuildOptions& options = choice_.options;
    kept.insert(kept.end(), options.keep_fp16.begin(), options.keep_fp16.end());
    return context_for({.target = "cpu",
                        .precision = "int8",
                        .keep_fp32 = options.keep_fp32,
                        .keep_fp16 = std::move(kept),
                        .scales = options.scales});
  }

  const Choice& choice_;
  std::span<const Sample> samples_;
  std::vector<std::vector<Tensor>> wanted_;
  /// Of each output, over all samples.
  std::vector<double> squared_norms_;
};

Globs all_but(Globs layers, const std::string& layer) {
  std::erase(layers, layer);
  return layers;
}

/// By the error that each causes as the only layer in int8, the worst first.
Globs ranked_by_harm(const Choice& choice, const ErrorMeter& meter) {
  std::map<std::string, double> harm;
  for (const std::string& layer : choice.layers) {
    harm[layer] = meter.error_keeping(all_but(choice.layers, layer), kSamplesForRanking);
    choice.reporter.progress("ranking layers", std::ssize(harm), std::ssize(choice.layers));
  }
  Globs ranked = choice.layers;
  std::ranges::stable_sort(ranked, {}, [&](const std::string& layer) { return -harm.at(layer); });
  return ranked;
}

FewLayers fewest_that_meet(const Choice& choice, const ErrorMeter& meter, double limit) {
  if (const double least = meter.error_keeping(choice.layers); least > limit) {
    fail("the error is {:.1e} even with every layer in fp16, so {:g} cannot be met: allow more, or use fp32",
         least, limit);
  }
  int64_t trials = 0;
  FewLayers few = fewest_layers(ranked_by_harm(choice, meter), [&](const Globs& kept) {
    // How many there will be is not known, so this shows only that the search goes on.
    ++trials;
    choice.reporter.progress("trying sets of layers", trials, trials + 1);
    return meter.meets(kept, limit);
  });
  choice.reporter.progress("trying sets of layers", trials + 1, trials + 1);
  return few;
}

}  // namespace

Globs layers_for_accuracy(const Choice& choice, std::span<const Sample> samples, double limit) {
  const ErrorMeter meter(choice, samples);
  const double error = meter.error_keeping({});
  const auto [kept, is_smallest] = error <= limit ? FewLayers{} : fewest_that_meet(choice, meter, limit);
  const char* certainty = is_smallest
                              ? "; no fewer would do"
                              : "; none can be spared, but there are too many smaller sets to try all";
  choice.reporter.notice(
      fmt::format("the error on the calibration data is {:.2e}, with {} of {} kept in fp16 for it{}",
                  kept.empty() ? error : meter.error_keeping(kept), kept.size(),
                  counted(std::ssize(choice.layers), "layer"), kept.empty() ? "" : certainty));
  return kept;
}

}  // namespace ferrule::quantize
