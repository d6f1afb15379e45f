// Nsight Compute: its text, and the details, raw and source pages as CSV.
#pragma once

#include <memory>
#include <set>

#include "profile/import/builder.h"
#include "profile/import/lines.h"
#include "profile/import/row.h"

namespace ferrule::profile::importing {

bool is_duration_metric(std::string_view name);

/// Collects the metrics of one launch after another, in whatever form they come.
class NcuLaunches {
 public:
  NcuLaunches(Builder& builder, DecimalMark& mark) : builder_(builder), mark_(mark) {}

  /// `capability` is "8.6", or empty. With --print-summary, the metrics are means over `invocations`.
  void begin(std::string_view kernel, const Launch& launch, int64_t device, std::string_view capability,
             int invocations);
  bool has_begun() const { return counters_.has_value(); }
  void add(std::string_view section, std::string_view name, std::string_view unit, std::string_view value,
           int64_t line);
  /// Adds the launch to the profile.
  void end();

 private:
  struct Pending {
    Metric metric;
    std::string value;
    int64_t line = 0;
  };

  void apply(const Metric& metric, std::optional<double>& duration);
  void add_time(double duration);

  Builder& builder_;
  DecimalMark& mark_;
  std::optional<Counters> counters_;
  /// Values wait for the end of the launch, since a later one may show what the decimal mark is.
  std::vector<Pending> pending_;
  int64_t device_ = 0;
  int invocations_ = 0;
};

/// The launches that have a time, by id and name, from all tables of a file.
using TimedLaunches = std::set<std::string>;

/// For the layouts `NcuDetails` and `NcuRaw`.
std::unique_ptr<TableReader> ncu_metrics_reader(Builder& builder, DecimalMark& mark, TimedLaunches& timed);
std::unique_ptr<TableReader> ncu_source_reader(Builder& builder, std::string kernel);

class NcuText {
 public:
  NcuText(Builder& builder, DecimalMark& mark) : launches_(builder, mark) {}

  /// Whether `line` belongs to ncu's text.
  bool take(const Line& line);
  bool has_launches() const { return launches_.has_begun(); }
  void finish() { launches_.end(); }

 private:
  bool take_launch(std::string_view text);
  bool take_metric(std::string_view text, int64_t line);

  NcuLaunches launches_;
  std::string section_;
  size_t values_in_row_ = 1;
  bool is_in_table_ = false;
  bool table_has_rows_ = false;
};

}  // namespace ferrule::profile::importing
