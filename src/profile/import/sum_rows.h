#pragma once

#include "profile/import/builder.h"
#include "profile/import/row.h"

namespace ferrule::profile::importing {

/// Finds the rows that sum up others: all above them, those since the last sum, or all below a first row.
class SumRows {
 public:
  SumRows(Role time_role, Builder& builder) : time_role_(time_role), builder_(builder) {}

  /// True for such a row, and for a first row that may be one, which is kept for `finish`.
  bool take(const Row& row);
  /// Gives that first row back if it is no sum after all.
  std::optional<Row> finish();

 private:
  struct Stretch {
    Number nanoseconds = 0;
    /// The most by which the written times differ from the true ones, all together.
    Number rounding = 0;
    int64_t rows = 0;
  };
  struct End {
    int64_t line = 0;
    Number nanoseconds = 0;
  };

  bool is_sum_of(const Row& row, const Stretch& rows, bool may_cover_more) const;
  void note_counted(const Row& row) const;

  Role time_role_;
  Builder& builder_;
  Stretch all_;
  Stretch group_;
  int64_t calls_ = 0;
  End first_;
  End last_;
  std::optional<Row> held_;
};

}  // namespace ferrule::profile::importing
