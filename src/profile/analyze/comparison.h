// Two reports on one basis, as plain data for every renderer. All text is raw: each renderer escapes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "profile/analyze/report.h"

namespace ferrule::profile {

enum class Basis : uint8_t { PerInference, Total };
/// How a difference stands to the noise.
enum class Noise : uint8_t { Exceeded, Within, Unknown };
enum class Match : uint8_t { OnnxNode, Name, Work, None };
enum class Change : uint8_t { Vanished, Appeared, Faster, Slower, Same };

/// The words of JSON and CSV: "per inference", "exceeded", "onnx node", "vanished" ...
std::string_view word_for(Basis basis);
std::string_view word_for(Noise noise);
std::string_view word_for(Match match);
std::string_view word_for(Change change);

struct Side {
  /// The file's name.
  std::string label;
  Report report;
  /// What the report's times and counts are divided by: its iterations, or 1 on the basis of totals.
  double divisor = 1;
  /// Kernel time on the basis. If either side's kernels overlap, this and the rows count each moment once.
  double ns = 0;
};

/// Kernels of both sides that do the same work. Times and launches are on the basis.
struct ComparisonRow {
  std::string name;
  Work work = Work::Other;
  Match matched_by = Match::None;
  /// Indices into each side's `Report::kernels`.
  std::vector<int> a_kernels;
  std::vector<int> b_kernels;
  double a_ns = 0;
  double b_ns = 0;
  double a_launches = 0;
  double b_launches = 0;
  Change change = Change::Same;
  Noise noise = Noise::Unknown;
};

/// Its time at stake is on the basis.
struct ComparisonFinding : Finding {
  /// "a", "b", or empty for a finding about the difference, whose `kernels` is empty.
  std::string side;
};

struct Comparison {
  Side a;
  Side b;
  Basis basis = Basis::Total;
  /// (a - b) / a x 100.
  double gain_percent = 0;
  /// The same of the plain sums, where one side's kernels overlap and the other cannot show whether its do.
  std::optional<double> plain_gain_percent;
  Noise noise = Noise::Unknown;
  /// At most five lines: who is faster, on what basis, and why.
  std::vector<std::string> story;
  /// What a reader must know to read the figures rightly.
  std::vector<std::string> notices;
  /// By falling time at stake.
  std::vector<ComparisonFinding> findings;
  /// One row for each kind of work. These, like `rows`, hold each kernel once and go by falling difference.
  std::vector<ComparisonRow> work_rows;
  std::vector<ComparisonRow> rows;
};

/// Fails if a side has no times.
Comparison compare(std::string a_label, Report a, std::string b_label, Report b);

}  // namespace ferrule::profile
