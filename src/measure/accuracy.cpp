#include "measure/accuracy.h"

#include <algorithm>

#include "measure/compare.h"
#include "measure/rows.h"
#include "passes/pipeline.h"
#include "support/text.h"

namespace ferrule::measure {
namespace {

/// Each row of a cut model pays for lowering and packing the weights again, so cutting has to save more.
constexpr int64_t kFewestRowsToCut = 5;
constexpr double kFailureOverWarning = 10;

std::vector<Tensor> run_unfused(Model model, std::span<const Tensor> inputs, int threads) {
  passes::Options options;
  options.optimize = false;
  compiler::Session session(compiler::prepare_for_cpu(passes::lower(std::move(model), options)), threads);
  return session.runner().run(inputs);
}

Tensor joined_rows(const Tensor& first, const Tensor& second) {
  Dims dims = first.dims();
  dims[0] += second.dims()[0];
  return {first.dtype(), std::move(dims),
          Bytes::own(std::string(first.bytes().view()).append(second.bytes().view()))};
}

Accuracy::Verdict verdict_on(const Difference& difference, double failure_limit, bool reduced_precision) {
  using Verdict = Accuracy::Verdict;
  switch (difference.fault) {
    case Fault::None: return Verdict::Good;
    case Fault::Drift: return difference.relative_error > failure_limit ? Verdict::Failure : Verdict::Warning;
    // Rounding may tip a choice, such as the largest of two scores or whether a box is kept.
    case Fault::Shape:
    case Fault::Mismatch: return reduced_precision ? Verdict::Warning : Verdict::Failure;
    default: return Verdict::Failure;
  }
}

}  // namespace

Accuracy check_accuracy(const compiler::Engine& engine, std::span<const Tensor> inputs,
                        std::span<const Tensor> outputs, std::optional<double> tolerance) {
  const Model model = engine.import_for(inputs);
  const int threads = engine.device_options().threads;
  Accuracy accuracy;
  std::vector<Tensor> got(outputs.begin(), outputs.end());
  std::vector<Tensor> want;
  if (const int64_t rows = output_rows(model).value_or(0); rows >= kFewestRowsToCut) {
    const Rows first{0, 1};
    const Rows last{rows - 1, rows};
    const std::vector<Tensor> first_rows = run_unfused(keep_rows(model, first), inputs, threads);
    const std::vector<Tensor> last_rows = run_unfused(keep_rows(model, last), inputs, threads);
    for (size_t i = 0; i < got.size(); ++i) {
      want.push_back(joined_rows(first_rows[i], last_rows[i]));
      if (got[i].rank() == 0 || got[i].dims()[0] != rows)
        internal_error("an output has other rows than its model");
      got[i] = joined_rows(rows_of(got[i], first), rows_of(got[i], last));
    }
    accuracy.compared = fmt::format("2 of {} rows", rows);
  } else {
    want = run_unfused(model, inputs, threads);
    accuracy.compared = "all values";
  }

  const double drift = expected_drift(engine.options_in_use(), model);
  for (size_t i = 0; i < got.size(); ++i) {
    const Difference difference = compare(got[i], want[i], {tolerance.value_or(drift)});
    const Accuracy::Verdict verdict =
        verdict_on(difference, tolerance.value_or(kFailureOverWarning * drift), drift > kFp32Drift);
    if (is_float(got[i].dtype()))
      accuracy.relative_error = std::max(accuracy.relative_error, difference.relative_error);
    if (verdict > accuracy.verdict) {
      accuracy.verdict = verdict;
      accuracy.problem = fmt::format("output {}: {}", in_quotes(model.output_names[i]), difference.text);
    }
  }
  return accuracy;
}

}  // namespace ferrule::measure
