#pragma once

#include "profile/import/builder.h"
#include "profile/import/cells.h"
#include "profile/import/header.h"
#include "profile/import/numbers.h"

namespace ferrule::profile::importing {

/// Whether a cell says that it has no value: empty, "n/a", "-" and the like.
bool is_missing(std::string_view cell);

/// How surely its name marks a row as the sum of others.
enum class SumLabel : uint8_t {
  None,
  /// "Sum" or "All", which are operators too.
  Operator,
  /// "Subtotal", "Total time", "conv total".
  Phrase,
  /// "Total" alone.
  Plain
};

struct Measure {
  Number value = 0;
  /// What one in its last written digit is worth.
  Number step = 0;
};

/// One row of a table. A column that is absent, or a value that is missing, gives nothing. A value that is no
/// number, or has the wrong unit, is an error that names the line.
struct Row {
  const Header& header;
  /// By column.
  const std::vector<DecimalMark>& marks;
  int64_t line = 0;
  Cells cells;
  /// The next line stands for rows that were left out.
  bool precedes_ellipsis = false;

  std::string_view cell(int column) const;
  std::string_view text(Role role) const { return cell(header.index(role)); }
  /// Fails if it is empty.
  std::string_view name() const;
  /// Of its name, or else of its first cell.
  SumLabel sum_label() const;

  std::optional<int64_t> count(Role role) const;
  /// For a figure that only describes a row: 0 for whatever is no whole number.
  int64_t count_or_zero(Role role) const;
  /// A value without a unit has that of its column, and else `fallback_unit`.
  std::optional<Number> nanoseconds(Role role, std::string_view fallback_unit = {}) const;
  std::optional<Measure> written_time(Role role) const;
  /// `kilo` is the bytes of a "KB".
  std::optional<Number> bytes(Role role, int kilo, std::string_view fallback_unit = "B") const;
  /// Fails if the value is missing.
  Number required_nanoseconds(Role role) const;
};

/// Marks the profile as cut short if rows are left out after `row`.
void note_rows_left_out(const Row& row, Builder& builder);

/// Fills a profile from the rows of one table.
class TableReader {
 public:
  virtual ~TableReader() = default;
  virtual void read(const Row& row) = 0;
  virtual void finish() {}
};

}  // namespace ferrule::profile::importing
