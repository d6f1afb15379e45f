#include "profile/import/row.h"

#include <algorithm>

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

std::optional<Measure> Row::written_time(Role role) const {
  return measure_in_cell(*this, role, "ns", 1000, {});
}

std::optional<Number> Row::bytes(Role role, int kilo, std::string_view fallback_unit) const {
  return value_of(measure_in_cell(*this, role, "byte", kilo, fallback_unit));
}

Number Row::required_nanoseconds(Role role) const {
  const std::optional<Number> value = nanoseconds(role);
  if (!value) fail_on_cell(*this, role, "is not a number, and a row needs its time");
  return *value;
}

void note_rows_left_out(const Row& row, Builder& builder) {
  if (!row.precedes_ellipsis) return;
  builder.profile().cut_short = fmt::format("line {} stands for kernels that are left out", row.line + 1);
}

}  // namespace ferrule::profile::importing
