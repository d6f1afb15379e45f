#include "profile/import/summary_table.h"

#include <algorithm>
#include <utility>

#include "profile/import/errors.h"
#include "profile/import/labels.h"
#include "profile/import/strings.h"
#include "profile/import/sum_rows.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

std::optional<double> as_double(std::optional<Number> value) {
  return value ? std::optional(static_cast<double>(*value)) : std::nullopt;
}

Role role_of_total(const Header& header) {
  for (const Role role : {Role::Total, Role::Time, Role::Duration}) {
    if (header.has(role)) return role;
  }
  return Role::Average;
}

std::string_view unit_of_total(const Header& header) {
  return header.columns()[header.index(role_of_total(header))].unit;
}

bool is_api_name(std::string_view name) {
  return name.starts_with("cuda") ||
         (name.size() > 2 && name.starts_with("cu") && name[2] >= 'A' && name[2] <= 'Z');
}

void refuse_doubled_columns(const Header& header, int64_t line) {
  const std::vector<Column>& columns = header.columns();
  const int first = header.index(role_of_total(header));
  for (size_t i = first + 1; i < columns.size(); ++i) {
    if (columns[i].role != columns[first].role) continue;
    fail_at(line, "columns {} and {}, {} and {}, may each be the time of a row; keep one", first + 1, i + 1,
            in_quotes(columns[first].title), in_quotes(columns[i].title));
  }
}

void name_tool_by_columns(const Header& header, Builder& builder) {
  const bool is_ascend = header.has(Role::Core);
  if (is_ascend) builder.set_tool("msprof");
  if (header.has_key("taskduration")) builder.set_tool("msprof op");
  if (header.has(Role::Deviation)) builder.set_tool("nsys");
  if (header.has(Role::Type) && header.has_key("calls")) builder.set_tool("nvprof");
  for (const std::string_view key :
       {"layer", "layername", "op", "opname", "optype", "operator", "node", "nodename"}) {
    builder.profile().kernels_are_layers |= is_ascend || header.has_key(key);
  }
}

}  // namespace

class SummaryTables::Reader : public TableReader {
 public:
  Reader(SummaryTables& tables, const Header& header, Topic topic, Origin origin)
      : tables_(tables),
        builder_(tables.builder_),
        topic_(header.has_key("range") ? Topic::Ranges : topic),
        origin_(std::move(origin)),
        sums_(role_of_total(header), builder_) {}

  void read(const Row& row) override {
    if (parse_unit(unit_of_total(row.header)).base == "byte") return read_sizes(row);
    // The longest range comes first, and is often named for all the work inside it.
    const bool is_outer_range = topic_ == Topic::Ranges && !std::exchange(has_rows_, true);
    if (is_outer_range || !sums_.take(row)) read_time(row);
  }

  void finish() override {
    if (const std::optional<Row> row = sums_.finish()) read_time(*row);
  }

 private:
  void read_time(const Row& row) {
    const Role role = role_of_total(row.header);
    Total total = {.name = std::string(row.name()), .is_name_cut = is_cut(row.name())};
    if (!classify(row, total) || is_second_view(total)) return;
    if (total.kind == Kind::Kernel) {
      note_rows_left_out(row, builder_);
      check_for_more_runs(row);
    }

    const std::optional<int64_t> count = row.count(Role::Count);
    Number time = row.required_nanoseconds(role);
    if (role == Role::Average && !count) fail_at(row.line, "the row has neither a total time nor a count");
    if (role == Role::Average) time *= *count;

    if (role == Role::Duration && !row.header.has(Role::Count)) {
      return builder_.add_launch_time(total.kind, total.name, time, {});
    }
    total.total_ns = static_cast<double>(time);
    total.count = count.value_or(topic_ == Topic::Layers ? builder_.profile().iterations.value_or(0) : 0);
    describe(row, total);
    refuse_second_run(row, total);
    builder_.add(std::move(total));
  }

  /// Sets the kind. False for a row that no profile has a place for.
  bool classify(const Row& row, Total& total) {
    std::optional<MemoryOperation> operation = memory_operation(total.name);
    if (topic_ == Topic::Migrations || row.header.has(Role::TotalSize)) {
      if (!contains(lowered(total.name), " to ")) return false;
      operation = copy_operation(total.name, true);
    }
    if (operation) {
      total.kind = operation->kind;
      total.name = operation->name;
      return true;
    }
    // nvprof's text names a group on its first row only.
    const std::string group = lowered(row.text(row.header.has(Role::Type) ? Role::Type : Role::Category));
    if (!group.empty()) group_ = group;
    if (group_.starts_with("openacc") || group_.starts_with("openmp")) return false;
    if (topic_ == Topic::Ranges || group_.starts_with("range")) {
      const bool is_start_end = lowered(row.text(Role::Style)) == "startend";
      // Recent releases of nsys put a colon for the default domain, and older ones do not.
      if (total.name.size() > 1 && total.name.starts_with(':')) total.name.erase(0, 1);
      total.kind = is_start_end ? Kind::StartEndRange : Kind::PushPopRange;
    } else if (topic_ == Topic::Api || group_.starts_with("api calls") || group_ == "cuda_api") {
      total.kind = Kind::Api;
    } else if (topic_ == Topic::Unknown && row.header.has_key("numcalls")) {
      // Without a title, only the names tell CUDA's calls from those of the system.
      total.kind = Kind::Api;
      return is_api_name(total.name);
    } else if (is_communication_core(row.text(Role::Core))) {
      total.kind = Kind::Communication;
    }
    return true;
  }

  void describe(const Row& row, Total& total) const {
    const auto time = [&](Role role) { return as_double(row.nanoseconds(role, unit_of_total(row.header))); };
    total.spread_ns = {time(Role::Median), time(Role::Least), time(Role::Most), time(Role::Deviation)};
    total.total_bytes = as_double(row.bytes(Role::TotalSize, 1024));
    const bool has_other_name = row.header.naming_role() == Role::Name && row.header.has(Role::OperatorType);
    total.category = row.text(has_other_name ? Role::OperatorType : Role::Core);
    const Launch launch = {parse_extents(row.text(Role::Grid)), parse_extents(row.text(Role::Block))};
    if (launch != Launch()) total.launch = launch;
  }

  void read_sizes(const Row& row) {
    const std::optional<MemoryOperation> operation = memory_operation(row.text(Role::Name));
    if (!operation) return;
    const auto size = [&](Role role) { return as_double(row.bytes(role, 1000, unit_of_total(row.header))); };
    builder_.charge(sizeof(Total) + 2 * operation->name.size());
    tables_.sizes_[operation->name] = {
        .kind = operation->kind,
        .name = operation->name,
        .count = row.count(Role::Count).value_or(0),
        .total_bytes = size(role_of_total(row.header)),
        .spread_bytes = {size(Role::Median), size(Role::Least), size(Role::Most), size(Role::Deviation)}};
  }

  /// nsys has several reports of the same work, such as kernels by name, and by name and grid.
  bool is_second_view(const Total& total) {
    const Origin& first = tables_.origins_.try_emplace(total.kind, origin_).first->second;
    if (first.process != origin_.process)
      builder_.add_notice("The tables of several processes are added up.");
    if (first.columns == origin_.columns) return false;
    if (total.kind == Kind::Kernel) {
      builder_.add_notice(
          "The file has several tables of kernels, with different columns. The first was read.");
    }
    return true;
  }

  /// A further table may go on where the first ends, or be of a run whose kernels have other names.
  void check_for_more_runs(const Row& row) {
    const auto share = parse_quantity(row.text(Role::Percent));
    Kernels& kernels = tables_.kernels_.try_emplace(origin_.process, Kernels{origin_.line}).first->second;
    if (share) {
      // Of "12,345" as a share, only the smaller reading can be meant.
      kernels.percent += std::min(share->with_point ? share->with_point->value() : Number(100),
                                  share->with_comma ? share->with_comma->value() : Number(100));
    }
    constexpr int kMostPercent = 150;
    if (kernels.line == origin_.line) {
      if (kernels.percent > kMostPercent) {
        builder_.add_notice(
            "The shares add up to far over 100%, so the total may cover several runs or devices, or count "
            "some rows twice.");
      }
      return;
    }
    if (kernels.percent > kMostPercent) {
      fail_at(
          origin_.line,
          "the shares of this table and that of line {} add up to far over 100%, so the file seems to hold "
          "two runs; give each a file",
          kernels.line);
    }
    if (!share) builder_.add_notice("Several tables of kernels are added up. Give each run a file.");
  }

  void refuse_second_run(const Row& row, const Total& total) {
    builder_.charge(total.name.size());
    const auto key = std::tuple(total.kind, total.name, origin_.process + "/" + total.category);
    const int64_t first = tables_.table_of_name_.try_emplace(key, origin_.line).first->second;
    if (first == origin_.line) return;
    fail_at(row.line,
            "{} is also in the table of line {}, so the file seems to hold two runs; give each a file",
            in_quotes(total.name), first);
  }

  SummaryTables& tables_;
  Builder& builder_;
  Topic topic_;
  Origin origin_;
  std::string group_;
  SumRows sums_;
  bool has_rows_ = false;
};

std::unique_ptr<TableReader> SummaryTables::open(const Header& header, Topic topic, std::string_view process,
                                                 int64_t line) {
  if (topic == Topic::Other || header.has(Role::EnclosingRange)) return nullptr;
  refuse_doubled_columns(header, line);
  name_tool_by_columns(header, builder_);
  Origin origin = {.line = line, .process = std::string(process)};
  for (const Column& column : header.columns()) origin.columns += column.key + ",";
  return std::make_unique<Reader>(*this, header, topic, std::move(origin));
}

void SummaryTables::finish() {
  for (Total& total : builder_.profile().totals) {
    const auto sizes = sizes_.extract(total.name);
    if (!sizes) continue;
    total.total_bytes = sizes.mapped().total_bytes;
    total.spread_bytes = sizes.mapped().spread_bytes;
  }
  for (auto& entry : sizes_) builder_.add(std::move(entry.second));
}

}  // namespace ferrule::profile::importing
