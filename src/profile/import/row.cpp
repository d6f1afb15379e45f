#include "profile/import/row.h"

#include <algorithm>
#include <cmath>

#include "profile/import/errors.h"
#include "profile/import/limits.h"
#include "profile/import/strings.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

[[noreturn]] void fail_on_cell(const Row& row, Role role, std::string_view fault) {
  fail_at(row.line, "{} in column {} {}", in_quotes(row.text(role)),
          in_quotes(row.header.columns()[row.header.index(role)].title), fault);
}

struct Measure {
  Number value = 0;
  /// What one in its last written digit is worth.
  Number step = 0;
};

std::optional<Measure> measure_in_cell(const Row& row, Role role, std::string_view base, int kilo,
                                       std::string_view fallback_unit) {
  const std::string_view cell = row.text(role);
  if (is_missing(cell)) return std::nullopt;
  const std::optional<Quantity> quantity = parse_quantity(cell);
  if (!quantity) fail_on_cell(row, role, "is not a number");
  std::string_view written = quantity->unit;
  if (written.empty()) written = row.header.columns()[row.header.index(role)].unit;
  if (written.empty()) written = fallback_unit;
  if (written.empty()) fail_on_cell(row, role, "has no unit; add one to the header, as in 'Time (us)'");
  const Unit unit = parse_unit(written, kilo);
  if (unit.base != base) {
    fail_on_cell(
        row, role,
        fmt::format("is in {}, which is no unit of {}", in_quotes(written), base == "ns" ? "time" : "size"));
  }
  const Number value =
      row.marks[row.header.index(role)].resolve(*quantity, unit.scale != 1, cell, row.line) * unit.scale;
  if (value < 0) fail_on_cell(row, role, "is negative");
  if (value > kLargestValue) fail_on_cell(row, role, "is too large");
  const Decimal& written_as = quantity->with_point ? *quantity->with_point : *quantity->with_comma;
  if (written_as.digits == 0) return Measure{0, Decimal{1, written_as.exponent}.value() * unit.scale};
  return Measure{value, value / written_as.digits};
}

std::optional<Number> value_of(const std::optional<Measure>& measure) {
  return measure ? std::optional(measure->value) : std::nullopt;
}

std::optional<int64_t> whole_number(const Quantity& quantity) {
  // Of "1,003" only one reading is whole; of "2,000" both are, and nobody gives a count three decimals.
  const Number value = std::max(quantity.with_point ? quantity.with_point->value() : -1,
                                quantity.with_comma ? quantity.with_comma->value() : -1);
  const std::optional<int64_t> whole = rounded(value);
  return whole && *whole == value && value >= 0 && quantity.unit.empty() ? whole : std::nullopt;
}

}  // namespace

bool is_missing(std::string_view cell) {
  if (cell.empty()) return true;
  if (is_digit(cell[0])) return false;
  const bool is_spreadsheet_error =
      cell[0] == '#' && (cell.back() == '!' || cell.back() == '?' || cell.back() == '#');
  return is_spreadsheet_error ||
         is_one_of(lowered(cell), {"-", "--", "—", "n/a", "na", "nan", "inf", "#n/a", "null"});
}

std::string_view Row::cell(int column) const {
  return column >= 0 && column < cells.size() ? std::string_view(cells[column]) : std::string_view();
}

std::string_view Row::name() const {
  const Role role = header.naming_role();
  if (text(role).empty()) {
    fail_at(line, "column {} is empty, so the row has no name",
            in_quotes(header.columns()[header.index(role)].title));
  }
  return text(role);
}

SumLabel Row::sum_label() const {
  const auto first =
      std::find_if(cells.begin(), cells.end(), [](const std::string& c) { return !c.empty(); });
  std::string_view written = text(header.naming_role());
  if (written.empty() && first != cells.end()) written = *first;
  if (written.ends_with(':')) written.remove_suffix(1);
  constexpr size_t kLongestLabel = 64;
  if (written.size() > kLongestLabel) return SumLabel::None;
  const std::string label = lowered(written);
  if (is_one_of(label, {"total", "totals", "grand total", "合计", "总计"})) return SumLabel::Plain;
  // What runs on a core of Ascend is an operator, whatever its time.
  if (is_one_of(label, {"sum", "all"})) return text(Role::Core).empty() ? SumLabel::Operator : SumLabel::None;
  const auto is_sum_word = [](std::string_view word) {
    return is_one_of(word, {"total", "totals", "subtotal", "sub-total", "overall", "小计"});
  };
  const std::string_view words = label;
  return is_sum_word(words.substr(0, words.find_first_of(" :"))) ||
                 is_sum_word(words.substr(words.rfind(' ') + 1))
             ? SumLabel::Phrase
             : SumLabel::None;
}

std::optional<int64_t> Row::count(Role role) const {
  constexpr int64_t kLargestCount = 1'000'000'000'000;
  if (is_missing(text(role))) return std::nullopt;
  const std::optional<Quantity> quantity = parse_quantity(text(role));
  const std::optional<int64_t> whole = quantity ? whole_number(*quantity) : std::nullopt;
  if (!whole) fail_on_cell(*this, role, "is not a count");
  if (*whole > kLargestCount) fail_on_cell(*this, role, "is too large");
  return whole;
}

int64_t Row::count_or_zero(Role role) const {
  if (const std::optional<int64_t> plain = plain_integer(text(role))) return *plain;
  const std::optional<Quantity> quantity = parse_quantity(text(role));
  return quantity ? whole_number(*quantity).value_or(0) : 0;
}

std::optional<Number> Row::nanoseconds(Role role, std::string_view fallback_unit) const {
  return value_of(measure_in_cell(*this, role, "ns", 1000, fallback_unit));
}

std::optional<Number> Row::bytes(Role role, int kilo, std::string_view fallback_unit) const {
  return value_of(measure_in_cell(*this, role, "byte", kilo, fallback_unit));
}

Number Row::required_nanoseconds(Role role) const {
  const std::optional<Number> value = nanoseconds(role);
  if (!value) fail_on_cell(*this, role, "is not a number, and a row needs its time");
  return *value;
}

bool SumRows::is_sum_of(const Row& row, const Stretch& rows, bool may_cover_more) const {
  const SumLabel label = row.sum_label();
  if (rows.rows < (label == SumLabel::Operator ? 2 : 1)) return false;
  const std::optional<Measure> time = measure_in_cell(row, time_role_, "ns", 1000, {});
  if (!time) return label != SumLabel::Operator;
  const Number rounding = rows.rounding + time->step / 2;
  // A total may cover rows that were left out.
  if (may_cover_more && label == SumLabel::Plain) return time->value + rounding >= rows.nanoseconds * 0.99;
  return std::abs(time->value - rows.nanoseconds) <= rows.nanoseconds * 0.001 + rounding;
}

void SumRows::note_counted(const Row& row) const {
  if (row.sum_label() == SumLabel::Operator) return;
  builder_.add_notice(fmt::format(
      "The row {} on line {} is counted like any other, since its time is not that of the other rows. If it "
      "sums some of them up, remove it.",
      in_quotes(row.name()), row.line));
}

bool SumRows::take(const Row& row) {
  const SumLabel label = row.sum_label();
  const int64_t calls = time_role_ == Role::Average ? row.count(Role::Count).value_or(0) : 0;
  if (label != SumLabel::None) {
    if (all_.rows == 0 && !held_ && !row.text(row.header.naming_role()).empty()) {
      held_.emplace(row);
      return true;
    }
    // Averages need not add up, but their counts do.
    const bool sums_calls = label != SumLabel::Operator && calls > 0 && calls == calls_;
    Stretch with_held = all_;
    if (held_) {
      with_held.nanoseconds += held_->nanoseconds(time_role_).value_or(0);
      ++with_held.rows;
    }
    if (row.text(row.header.naming_role()).empty() || sums_calls || is_sum_of(row, all_, true) ||
        is_sum_of(row, with_held, true) || is_sum_of(row, group_, false)) {
      group_ = {};
      return true;
    }
    note_counted(row);
  }
  const Measure time = measure_in_cell(row, time_role_, "ns", 1000, {}).value_or(Measure());
  last_ = {row.line, time.value};
  if (all_.rows == 0) first_ = last_;
  for (Stretch* rows : {&all_, &group_})
    *rows = {rows->nanoseconds + time.value, rows->rounding + time.step / 2, rows->rows + 1};
  calls_ = std::min(calls_ + calls, INT64_MAX / 2);
  return false;
}

std::optional<Row> SumRows::finish() {
  // A sum may have any name, in any language. Few or coarse times also add up by chance.
  constexpr int64_t kLeastRows = 4;
  for (const End& end : {first_, last_}) {
    if (all_.rows < kLeastRows || all_.rounding * 20 >= end.nanoseconds) continue;
    if (std::abs(all_.nanoseconds - 2 * end.nanoseconds) > all_.rounding) continue;
    builder_.add_notice(fmt::format(
        "The row on line {} takes as long as all others together. If it sums them up, remove it or name it "
        "'Total'.",
        end.line));
  }
  if (!held_ || is_sum_of(*held_, all_, true)) return std::nullopt;
  if (all_.rows > 0) note_counted(*held_);
  return held_;
}

void note_rows_left_out(const Row& row, Builder& builder) {
  if (!row.precedes_ellipsis) return;
  builder.profile().cut_short = fmt::format("line {} stands for kernels that are left out", row.line + 1);
}

}  // namespace ferrule::profile::importing
