#include "profile/import/sum_rows.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/text.h"

namespace ferrule::profile::importing {

bool SumRows::is_sum_of(const Row& row, const Stretch& rows, bool may_cover_more) const {
  const SumLabel label = row.sum_label();
  if (rows.rows < (label == SumLabel::Operator ? 2 : 1)) return false;
  const std::optional<Measure> time = row.written_time(time_role_);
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
  const Measure time = row.written_time(time_role_).value_or(Measure());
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

}  // namespace ferrule::profile::importing
