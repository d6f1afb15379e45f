#include "profile/import/table.h"

#include <algorithm>
#include <utility>

#include "profile/import/limits.h"
#include "profile/import/strings.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

constexpr size_t kMostWaitingBytes = size_t{1} << 20;

using Words = std::vector<std::string_view>;

bool is_whole_word(const Words& words, size_t at) {
  return at < words.size() && std::all_of(words[at].begin(), words[at].end(), is_digit);
}

/// How many words, from `at` on, make the cell of a column that is not the name.
size_t words_in_cell(const Words& words, size_t at, Role role) {
  const size_t left = words.size() - at;
  if (role == Role::Grid || role == Role::Block) return words[at] == "-" ? 1 : std::min<size_t>(3, left);
  if (role == Role::Type) {
    // nvprof writes "GPU activities:" on the first row of a group only.
    if (parse_quantity(words[at])) return 0;
    return left > 1 && words[at + 1].ends_with(':') ? 2 : 1;
  }
  if (role == Role::Device) {
    size_t count = 1;
    while (count < left && !(is_whole_word(words, at + count) && is_whole_word(words, at + count + 1)))
      ++count;
    return count < left ? count : 1;
  }
  return is_numeric(role) && left > 2 && is_known_unit(words[at + 1]) ? 2 : 1;
}

/// The name may hold spaces, so the other columns take their words from both ends, and it takes the rest.
Cells cells_from_words(std::string_view text, const Header& header) {
  const Words words = words_of(text);
  const std::vector<Column>& columns = header.columns();
  const size_t name = std::max(header.index(header.naming_role()), 0);
  Cells cells;
  size_t begin = 0;
  while (cells.size() < name && begin < words.size()) {
    const size_t count = words_in_cell(words, begin, columns[cells.size()].role);
    cells.emplace_back(count == 0 ? "" : spanning(words[begin], words[begin + count - 1]));
    begin += count;
  }
  Cells last_first;
  size_t end = words.size();
  while (name + 1 + last_first.size() < columns.size() && end > begin + 1) {
    const size_t count = end > begin + 2 && is_known_unit(words[end - 1]) ? 2 : 1;
    last_first.emplace_back(spanning(words[end - count], words[end - 1]));
    end -= count;
  }
  if (begin < end) cells.emplace_back(spanning(words[begin], words[end - 1]));
  cells.insert(cells.end(), last_first.rbegin(), last_first.rend());
  return cells;
}

struct NumericCells {
  int numbers = 0;
  int missing = 0;
};

NumericCells numeric_cells(const Cells& cells, const Header& header) {
  NumericCells found;
  for (size_t i = 0; i < std::min(cells.size(), header.columns().size()); ++i) {
    if (!is_numeric(header.columns()[i].role)) continue;
    if (plain_integer(cells[i]) || parse_quantity(cells[i])) {
      ++found.numbers;
    } else if (is_missing(cells[i])) {
      ++found.missing;
    }
  }
  return found;
}

}  // namespace

Table::Table(Header header, DecimalMark& mark, std::unique_ptr<TableReader> reader)
    : header_(std::move(header)),
      marks_(header_.columns().size(), DecimalMark(&mark)),
      reader_(std::move(reader)) {
  for (size_t i = 0; i < header_.columns().size(); ++i) {
    const Role role = header_.columns()[i].role;
    if (role != Role::Unknown || header_.delimiter() == ' ') width_ = i + 1;
    if (is_numeric(role)) ++numeric_columns_;
  }
  if (header_.delimiter() == ';') mark.distrust_points();
}

bool Table::take(const Line& line, Lines& lines) {
  const bool is_aligned = header_.delimiter() == ' ';
  if (is_rule(line.text) || trimmed(line.text).empty()) {
    if (!has_rows_ && rule_.empty() && is_rule(line.text)) rule_ = with_plain_spaces(line.text);
    is_interrupted_ = has_rows_;
    return false;
  }
  Cells cells = split(line, lines);
  const NumericCells found = numeric_cells(cells, header_);
  if (found.numbers == 0) return take_wordy_line(line, cells);

  // Directly below a row, a line with some of its numbers is a damaged row. Further off, it is other output.
  const bool is_mostly_numbers = (found.numbers + found.missing) * 2 > numeric_columns_;
  const bool has_width = cells.size() >= width_ && (is_aligned || cells.size() <= header_.columns().size());
  const bool is_stump = has_rows_ && !is_interrupted_ && found.numbers == cells.size();
  const bool is_row = is_aligned ? is_stump || (is_mostly_numbers && (has_width || !is_interrupted_))
                                 : cells.size() > 1 && (has_width || is_mostly_numbers || !is_interrupted_);
  if (is_row && is_aligned && numeric_columns_ == 1) {
    // One number is little proof, so a later line must be laid out as the rows above are.
    const bool has_gap = contains(trimmed(line.text), "  ");
    if (is_interrupted_ && has_rows_ && has_gaps_ && !has_gap) return false;
    has_gaps_ |= has_gap;
  }
  is_interrupted_ = !is_row;
  if (!is_row || !reader_) return is_row;

  if (doubtful_line_ != 0) fail_at(doubtful_line_, "it stands among the rows of a table, but has no number");
  has_rows_ = true;
  Row row = {header_, marks_, line.number, std::move(cells)};
  if (is_aligned && row.cells.size() < width_ && row.sum_label() != SumLabel::None) return true;
  check_width(line, row.cells);
  for (size_t i = 0; i < std::min(row.cells.size(), header_.columns().size()); ++i) {
    const Column& column = header_.columns()[i];
    if (!is_numeric(column.role) && header_.layout() != Layout::Cores) continue;
    if (plain_integer(row.cells[i])) continue;
    if (const auto quantity = parse_quantity(row.cells[i])) marks_[i].observe(*quantity);
  }
  if (waiting_bytes_ > kMostWaitingBytes) flush();
  for (const std::string& cell : row.cells) waiting_bytes_ += sizeof(std::string) + cell.size();
  waiting_.push_back(std::move(row));
  return true;
}

void Table::note_ellipsis(int64_t line) {
  if (!waiting_.empty() && waiting_.back().line + 1 == line) waiting_.back().precedes_ellipsis = true;
}

bool Table::take_wordy_line(const Line& line, const Cells& cells) {
  const bool was_interrupted = std::exchange(is_interrupted_, true);
  const bool is_empty =
      std::all_of(cells.begin(), cells.end(), [](const std::string& c) { return c.empty(); });
  if (header_.delimiter() == ' ' || cells.size() < width_ || is_empty || Header::find(line.text))
    return false;
  const int name = header_.index(header_.naming_role());
  const auto is_unit = [](const std::string& cell) { return is_known_unit(cell); };
  const bool has_units =
      std::any_of(cells.begin(), cells.end(), is_unit) || (name >= 0 && cells[name].empty());
  if (!has_rows_ && has_units) {
    for (size_t i = 0; i < std::min(cells.size(), header_.columns().size()); ++i) {
      if (header_.columns()[i].unit.empty()) header_.set_unit(i, cells[i]);
    }
    is_interrupted_ = false;
    return true;
  }
  const bool may_lack_numbers = header_.layout() == Layout::NcuDetails;
  const bool stands_for_rows = is_one_of(cells[0], {"...", "…"});
  if (cells.size() <= header_.columns().size() && !may_lack_numbers && !stands_for_rows && reader_) {
    if (!was_interrupted && numeric_cells(cells, header_).missing == numeric_columns_) {
      fail_at(line.number, "the row has no time: {}", in_quotes(line.text));
    }
    if (!was_interrupted) doubtful_line_ = line.number;
  }
  return false;
}

Cells Table::split(const Line& line, Lines& lines) const {
  if (header_.delimiter() == ' ') return split_aligned(line.text);
  std::optional<Cells> cells = split_cells(line.text, header_.delimiter());
  if (cells) return std::move(*cells);
  constexpr int kMostLinesInRow = 100;
  std::string text = line.text;
  for (int count = 1; count < kMostLinesInRow && text.size() < kLongestText; ++count) {
    const std::optional<Line> next = lines.next();
    if (!next) break;
    cells = split_cells(text += "\n" + next->text, header_.delimiter());
    if (cells) return std::move(*cells);
  }
  fail_at(line.number, "a quotation mark opens a cell, and none closes it");
}

Cells Table::split_aligned(std::string_view line) const {
  const std::string text = with_plain_spaces(line);
  const auto fits = [&](const Cells& cells) {
    const NumericCells found = numeric_cells(cells, header_);
    return cells.size() == width_ && found.numbers + found.missing == numeric_columns_;
  };
  // Where the columns are intact, cells may be empty or hold spaces.
  if (const auto cells = split_under_rule(text, rule_); cells && fits(*cells)) return *cells;
  if (header_.columns().back().role == Role::Unknown && text.size() < rule_.size()) {
    // A row ends early if its last cell is empty, as that of the ONNX nodes may be.
    const auto cells = split_under_rule(text + std::string(rule_.size() - text.size(), ' '), rule_);
    if (cells && fits(*cells) && !cells->end()[-2].empty()) return *cells;
  }
  const Words chunks = words_of(text, 2);
  if (Cells cells(chunks.begin(), chunks.end()); fits(cells)) return cells;
  return cells_from_words(text, header_);
}

void Table::check_width(const Line& line, Cells& cells) const {
  const size_t columns = header_.columns().size();
  const int name = header_.index(header_.naming_role());
  while (cells.size() > columns && cells.back().empty()) cells.pop_back();
  if (header_.delimiter() == '|' && cells.size() > columns && name >= 0) {
    // nsys does not escape the bar of "operator|".
    const auto end = cells.begin() + name + 1 + (cells.size() - columns);
    for (auto part = cells.begin() + name + 1; part != end; ++part) cells[name] += "|" + *part;
    cells.erase(cells.begin() + name + 1, end);
  }
  if (cells.size() > columns) {
    fail_at(line.number, "the row has {} cells and the header {}; a cell that holds {} needs quotation marks",
            cells.size(), columns, in_quotes(std::string(1, header_.delimiter())));
  }
  if (cells.size() < width_) {
    fail_at(line.number, "the row has {} and the header {}; is it cut off?", counted(cells.size(), "cell"),
            columns);
  }
  // A kernel's name never starts with a number, as that of a layer or a range may.
  if (header_.delimiter() != ' ' || name <= 0 || !header_.has_key("name")) return;
  const Words words = words_of(cells[name]);
  if (words.size() > 1 && parse_quantity(words[0]) && !contains(line.text, "  " + cells[name])) {
    fail_at(line.number, "the row has more numbers than the header has columns; do spaces group its digits?");
  }
}

void Table::flush() {
  for (const Row& row : waiting_) reader_->read(row);
  waiting_.clear();
  waiting_bytes_ = 0;
}

int64_t Table::finish() {
  flush();
  if (reader_) reader_->finish();
  return doubtful_line_;
}

}  // namespace ferrule::profile::importing
