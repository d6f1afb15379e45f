#include <charconv>
#include <utility>

#include "profile/import/ncu.h"
#include "profile/import/strings.h"

namespace ferrule::profile::importing {
namespace {

class NcuMetricsReader : public TableReader {
 public:
  NcuMetricsReader(Builder& builder, DecimalMark& mark, TimedLaunches& timed)
      : builder_(builder), launches_(builder, mark), timed_(timed) {}

  void read(const Row& row) override {
    if (row.sum_label() != SumLabel::None && row.text(Role::Name).empty()) return;
    const bool is_raw = row.header.layout() == Layout::NcuRaw;
    // Without the column of ids, a launch ends where its first metric comes again.
    const std::string metric = fmt::format("{}/{}", row.text(Role::Section), row.text(Role::MetricName));
    const std::string launch = fmt::format("{}/{}", row.count_or_zero(Role::Id), row.name());
    if (is_raw || launch != launch_ || (!row.header.has(Role::Id) && metric == first_metric_)) {
      launch_ = launch;
      first_metric_ = metric;
      begin(row);
    }
    if (!is_raw) {
      refuse_second_time(row, row.text(Role::MetricName));
      return launches_.add(row.text(Role::Section), row.text(Role::MetricName), row.text(Role::MetricUnit),
                           row.text(row.header.has(Role::MetricValue) ? Role::MetricValue : Role::Average),
                           row.line);
    }
    const std::vector<Column>& columns = row.header.columns();
    for (int i = 0; i < columns.size(); ++i) {
      if (!contains(columns[i].title, "__")) continue;
      refuse_second_time(row, columns[i].title);
      launches_.add("", columns[i].title, columns[i].unit, row.cell(i), row.line);
    }
  }

  void finish() override { launches_.end(); }

 private:
  void refuse_second_time(const Row& row, std::string_view metric) {
    if (!plain_integer(row.text(Role::Id)) || !is_duration_metric(metric) || std::exchange(has_time_, true))
      return;
    builder_.charge(sizeof(std::string) + launch_.size());
    if (timed_.insert(launch_).second) return;
    fail_at(row.line,
            "launch {} is also timed above, so the file seems to hold two runs or pages; give each a file",
            row.text(Role::Id));
  }

  void begin(const Row& row) {
    has_time_ = false;
    const Launch launch = {parse_extents(row.text(Role::Grid)), parse_extents(row.text(Role::Block))};
    launches_.begin(row.name(), launch, row.count_or_zero(Role::Device), row.text(Role::Architecture),
                    within(row.count_or_zero(Role::Count)));
    if (builder_.profile().subject.empty())
      builder_.profile().subject = without_folders(row.text(Role::Process));
  }

  Builder& builder_;
  NcuLaunches launches_;
  TimedLaunches& timed_;
  std::string launch_;
  std::string first_metric_;
  bool has_time_ = false;
};

class NcuSourceReader : public TableReader {
 public:
  NcuSourceReader(Builder& builder, std::string kernel) : builder_(builder), kernel_(std::move(kernel)) {
    builder.set_tool("ncu");
  }

  void read(const Row& row) override {
    std::string_view address = row.text(Role::Address);
    // A line of CUDA source repeats the samples of its instructions.
    if (row.header.has(Role::Address) && is_missing(address)) return;
    Hotspot hotspot = {.function = kernel_,
                       .instruction = std::string(row.text(Role::Source)),
                       .samples = row.count(Role::Samples).value_or(0)};
    if (address.starts_with("0x")) address.remove_prefix(2);
    std::from_chars(address.data(), address.data() + address.size(), hotspot.address, 16);
    if (!first_address_) first_address_ = hotspot.address;
    if (hotspot.address >= *first_address_) hotspot.address -= *first_address_;
    const std::vector<Column>& columns = row.header.columns();
    for (int i = 0; i < columns.size(); ++i) {
      constexpr std::string_view kStall = "stall_";
      // The columns with "(Not Issued)" count the same samples again.
      if (!columns[i].title.starts_with(kStall) || !columns[i].unit.empty()) continue;
      const int samples = within(parse_number(row.cell(i)).value_or(0));
      if (samples > 0) hotspot.stalls.emplace_back(columns[i].title.substr(kStall.size()), samples);
    }
    builder_.add(std::move(hotspot));
  }

 private:
  Builder& builder_;
  std::string kernel_;
  std::optional<uint64_t> first_address_;
};

}  // namespace

std::unique_ptr<TableReader> ncu_metrics_reader(Builder& builder, DecimalMark& mark, TimedLaunches& timed) {
  return std::make_unique<NcuMetricsReader>(builder, mark, timed);
}

std::unique_ptr<TableReader> ncu_source_reader(Builder& builder, std::string kernel) {
  return std::make_unique<NcuSourceReader>(builder, std::move(kernel));
}

}  // namespace ferrule::profile::importing
