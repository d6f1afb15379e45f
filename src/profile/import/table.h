// Tells the rows of a table from the lines around and between them.
#pragma once

#include <memory>

#include "profile/import/lines.h"
#include "profile/import/row.h"

namespace ferrule::profile::importing {

class Table {
 public:
  /// Without a reader, the rows are passed over.
  Table(Header header, DecimalMark& mark, std::unique_ptr<TableReader> reader);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table() = default;

  /// Whether `line` is a row. A quoted cell may take more of `lines`. A damaged row is an error.
  bool take(const Line& line, Lines& lines);
  /// Takes a line that stands for rows.
  void note_ellipsis(int64_t line);
  /// Gives the last line that has the shape of a row and no number, which was left out. 0 for none.
  int64_t finish();

 private:
  Cells split(const Line& line, Lines& lines) const;
  Cells split_aligned(std::string_view line) const;
  bool take_wordy_line(const Line& line, const Cells& cells);
  void check_width(const Line& line, Cells& cells) const;
  void flush();

  Header header_;
  std::vector<DecimalMark> marks_;
  std::unique_ptr<TableReader> reader_;
  /// The cells that a row has at least.
  size_t width_ = 0;
  int numeric_columns_ = 0;
  std::string rule_;
  /// Rows wait here, since a later one may show what the decimal mark is.
  std::vector<Row> waiting_;
  size_t waiting_bytes_ = 0;
  bool has_rows_ = false;
  bool has_gaps_ = false;
  bool is_interrupted_ = false;
  int64_t doubtful_line_ = 0;
};

}  // namespace ferrule::profile::importing
