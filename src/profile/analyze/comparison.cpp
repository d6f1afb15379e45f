#include "profile/analyze/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "profile/analyze/matching.h"
#include "profile/analyze/story.h"
#include "profile/analyze/wording.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::profile {
namespace {

/// Fewer values say little of their spread.
constexpr int64_t kLeastSamples = 5;
/// Two runs of one program differ by about this much, however steady each is.
constexpr double kDriftShare = 0.01;

/// A time on the basis, with its variance where that is known.
struct Estimate {
  double ns = 0;
  double launches = 0;
  std::optional<double> variance;
};

bool has_overlap(const Comparison& comparison) {
  return comparison.a.report.overlapped_ns || comparison.b.report.overlapped_ns;
}

Estimate estimate_kernels(const Comparison& comparison, const Side& side, const std::vector<int>& kernels) {
  constexpr double kLeastCoverage = 0.9;
  double ns = 0;
  double launches = 0;
  double covered_ns = 0;
  double variance = 0;
  for (const int index : kernels) {
    const Kernel& kernel = side.report.kernels[index];
    ns += has_overlap(comparison) ? kernel.own_ns : kernel.total_ns;
    launches += kernel.count;
    if (!kernel.spread_ns.deviation || kernel.count < kLeastSamples) continue;
    covered_ns += kernel.total_ns;
    variance += kernel.count * std::pow(*kernel.spread_ns.deviation, 2);
  }
  Estimate estimate = {ns / side.divisor, launches / side.divisor};
  if (covered_ns >= kLeastCoverage * ns) estimate.variance = variance / (side.divisor * side.divisor);
  return estimate;
}

std::vector<int> all_kernels(const Side& side) {
  std::vector<int> all(side.report.summary.kernels.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Estimate estimate_whole(const Comparison& comparison, const Side& side) {
  const std::vector<double>& times = side.report.iteration_ns;
  const double count = std::ssize(times);
  const double sum = std::accumulate(times.begin(), times.end(), 0.0);
  if (count >= kLeastSamples && sum > 0) {
    double squares = 0;
    for (const double ns : times) squares += std::pow(ns / (sum / count) - 1, 2);
    return {.ns = side.ns, .variance = side.ns * side.ns * squares / (count - 1) / count};
  }
  if (side.report.summary.kernels.empty()) return {.ns = side.ns};
  return estimate_kernels(comparison, side, all_kernels(side));
}

bool is_within_drift(double a_ns, double b_ns) {
  return std::abs(a_ns - b_ns) <= kDriftShare * std::max(a_ns, b_ns);
}

Noise judge_noise(const Estimate& a, const Estimate& b) {
  constexpr double kStandardErrors = 3;
  if (is_within_drift(a.ns, b.ns)) return Noise::Within;
  if (!a.variance || !b.variance) return Noise::Unknown;
  return std::abs(a.ns - b.ns) > kStandardErrors * std::sqrt(*a.variance + *b.variance) ? Noise::Exceeded
                                                                                        : Noise::Within;
}

std::vector<ComparisonRow> measure_rows(const Comparison& comparison, std::vector<ComparisonRow> rows) {
  for (ComparisonRow& row : rows) {
    const Estimate a = estimate_kernels(comparison, comparison.a, row.a_kernels);
    const Estimate b = estimate_kernels(comparison, comparison.b, row.b_kernels);
    row.a_ns = a.ns;
    row.b_ns = b.ns;
    row.a_launches = a.launches;
    row.b_launches = b.launches;
    row.noise = judge_noise(a, b);
    row.change = row.noise == Noise::Within ? Change::Same : b.ns < a.ns ? Change::Faster : Change::Slower;
    if (row.a_kernels.empty() || row.b_kernels.empty()) {
      row.change = row.a_kernels.empty() ? Change::Appeared : Change::Vanished;
      row.noise = Noise::Exceeded;
    }
  }
  std::stable_sort(rows.begin(), rows.end(), [](const ComparisonRow& x, const ComparisonRow& y) {
    return std::pair(std::abs(x.a_ns - x.b_ns), x.a_ns) > std::pair(std::abs(y.a_ns - y.b_ns), y.a_ns);
  });
  return rows;
}

/// Whether the kernels that both sides run, by name, are most of each side's time and ran equally often.
bool are_runs_equally_long(const Report& a, const Report& b) {
  std::unordered_map<std::string_view, const Kernel*> in_a;
  for (const Kernel& kernel : a.kernels) {
    if (!kernel.is_name_cut && kernel.count > 0) in_a[kernel.name] = &kernel;
  }
  double a_share = 0;
  double b_share = 0;
  for (const Kernel& kernel : b.kernels) {
    const auto found = in_a.find(kernel.name);
    if (found == in_a.end()) continue;
    if (found->second->count != kernel.count) return false;
    a_share += found->second->share;
    b_share += kernel.share;
  }
  return std::min(a_share, b_share) > 0.5;
}

/// Fusing away a model's only kernel outside its layers multiplies what the counts suggest, and one stray
/// kernel hides it. Equally long runs take the better founded number, or else the smaller.
void reconcile_iterations(Report& a, Report& b) {
  const auto is_certain = [](const Report& report) {
    return report.iterations && report.iterations->source != Iterations::Source::LaunchCounts;
  };
  if ((is_certain(a) && is_certain(b)) || (!a.iterations && !b.iterations) || !are_runs_equally_long(a, b))
    return;
  const auto rank = [&](const Report& report) {
    return std::pair(!is_certain(report), report.iterations ? report.iterations->count : INT64_MAX);
  };
  const bool follows_a = rank(a) <= rank(b);
  (follows_a ? b : a).iterations = {(follows_a ? a : b).iterations->count, Iterations::Source::LaunchCounts};
}

const char* what_was_timed(const Report& report) {
  if (times_only_inferences(report)) return "whole inferences";
  return report.kernels_are_layers ? "layers" : "kernels";
}

std::vector<std::string> notices_of(const Report& a, const Report& b) {
  std::vector<std::string> notices;
  if (!a.device.empty() && !b.device.empty() && a.device != b.device) {
    notices.push_back(fmt::format("The devices differ: A ran on {}, B on {}.", a.device, b.device));
  }
  if (std::string_view(what_was_timed(a)) != what_was_timed(b)) {
    notices.push_back(
        fmt::format("A times {} and B times {}. Only the time of kernels leaves out the gaps between them.",
                    what_was_timed(a), what_was_timed(b)));
  }
  const auto has = [](const Report& report, const std::string& notice) {
    return std::find(report.notices.begin(), report.notices.end(), notice) != report.notices.end();
  };
  for (const std::string& notice : a.notices)
    notices.push_back((has(b, notice) ? "A and B: " : "A: ") + notice);
  for (const std::string& notice : b.notices) {
    if (!has(a, notice)) notices.push_back("B: " + notice);
  }
  return notices;
}

/// A timeline whose kernels overlap would otherwise seem to beat its own summary.
std::optional<std::string> notice_of_hidden_overlap(const Comparison& comparison) {
  const Side& a = comparison.a;
  const Side& b = comparison.b;
  const Report& other = a.report.overlapped_ns ? b.report : a.report;
  if (!has_overlap(comparison) || other.has_timeline || times_only_inferences(other)) return std::nullopt;
  return fmt::format(
      "{} has no timeline, so overlap is taken off the other side only. If its kernels overlap too, compare "
      "the plain sums: A takes {}.",
      a.report.overlapped_ns ? "B" : "A",
      format_times(a.report.total_kernel_ns / a.divisor, b.report.total_kernel_ns / b.divisor));
}

}  // namespace

std::string_view word_for(Basis basis) { return basis == Basis::PerInference ? "per inference" : "total"; }

std::string_view word_for(Noise noise) {
  return std::array{"exceeded", "within", "unknown"}.at(static_cast<size_t>(noise));
}

std::string_view word_for(Match match) {
  return std::array{"onnx node", "name", "work", "none"}.at(static_cast<size_t>(match));
}

std::string_view word_for(Change change) {
  return std::array{"vanished", "appeared", "faster", "slower", "same"}.at(static_cast<size_t>(change));
}

Comparison compare(std::string a_label, Report a, std::string b_label, Report b) {
  reconcile_iterations(a, b);
  Comparison result = {.a = {std::move(a_label), std::move(a)}, .b = {std::move(b_label), std::move(b)}};
  if (result.a.report.iterations && result.b.report.iterations) result.basis = Basis::PerInference;
  for (Side* side : {&result.a, &result.b}) {
    if (!(side->report.total_kernel_ns > 0))
      fail("{} holds no kernel times to compare", in_quotes(side->label));
    if (result.basis == Basis::PerInference) side->divisor = side->report.iterations->count;
    side->ns = side->report.summary.kernels.empty() ? side->report.total_kernel_ns / side->divisor
                                                    : estimate_kernels(result, *side, all_kernels(*side)).ns;
  }
  result.gain_percent = (result.a.ns - result.b.ns) / result.a.ns * 100;
  result.noise = judge_noise(estimate_whole(result, result.a), estimate_whole(result, result.b));
  result.notices = notices_of(result.a.report, result.b.report);
  if (const auto notice = notice_of_hidden_overlap(result)) {
    result.notices.insert(result.notices.begin(), *notice);
    const auto plain_ns = [](const Side& side) { return side.report.total_kernel_ns / side.divisor; };
    result.plain_gain_percent = (1 - plain_ns(result.b) / plain_ns(result.a)) * 100;
  }
  // Against whole inferences, every kernel would seem to have vanished.
  if (!times_only_inferences(result.a.report) && !times_only_inferences(result.b.report)) {
    result.rows = measure_rows(result, match_kernels(result.a.report, result.b.report));
    result.work_rows = measure_rows(result, group_by_work(result.a.report, result.b.report));
  }

  result.findings = findings_of_difference(result);
  for (const Side* side : {&result.a, &result.b}) {
    for (const Finding& finding : side->report.findings) {
      result.findings.push_back({finding, side == &result.a ? "a" : "b"});
      result.findings.back().at_stake_ns /= side->divisor;
    }
  }
  std::stable_sort(result.findings.begin(), result.findings.end(),
                   [](const Finding& x, const Finding& y) { return x.at_stake_ns > y.at_stake_ns; });
  result.story = tell_story(result);
  return result;
}

}  // namespace ferrule::profile
