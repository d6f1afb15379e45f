#include "profile/import/timeline_table.h"

#include <algorithm>

#include "profile/import/labels.h"
#include "profile/import/strings.h"
#include "profile/import/sum_rows.h"

namespace ferrule::profile::importing {
namespace {

/// The number in brackets at the end of "kernel(float*) [113]" or "Tesla K40c (0)", which it takes off
/// `text`.
std::optional<int64_t> take_bracketed_number(std::string_view& text, std::string_view opening) {
  const size_t at = text.rfind(opening);
  if (at == std::string_view::npos || at == 0 || at + opening.size() >= text.size()) return std::nullopt;
  const std::string_view digits = text.substr(at + opening.size(), text.size() - at - opening.size() - 1);
  const std::optional<int64_t> number = is_digit(text.back()) ? std::nullopt : plain_integer(digits);
  if (number) text = text.substr(0, at);
  return number;
}

class TimelineReader : public TableReader {
 public:
  TimelineReader(const Header& header, Builder& builder, LastStarts& last_starts)
      : builder_(builder),
        last_starts_(last_starts),
        sums_(Role::Duration, builder),
        is_ascend_(header.has(Role::Core)),
        is_nsys_(header.has_key("corrid")),
        is_api_(is_nsys_ && header.has_key("tid")) {
    if (is_ascend_) builder.set_tool("msprof");
    if (is_nsys_) builder.set_tool("nsys");
    if (header.has(Role::StaticShared)) builder.set_tool("nvprof");
    builder.profile().kernels_are_layers |= is_ascend_;
  }

  void read(const Row& row) override {
    if (!sums_.take(row)) read_event(row);
  }

  void finish() override {
    if (const std::optional<Row> row = sums_.finish()) read_event(*row);
    for (const auto& [device, start] : own_last_starts_) last_starts_[device] = start;
  }

 private:
  void read_event(const Row& row) {
    Event event = {.start_ns = rounded(row.required_nanoseconds(Role::Start)).value_or(0),

                   .duration_ns = rounded(row.required_nanoseconds(Role::Duration)).value_or(0),
                   .correlation = static_cast<uint32_t>(row.count_or_zero(Role::Correlation))};
    std::string_view name = row.name();
    if (!is_ascend_ && !is_nsys_) {
      event.correlation = take_bracketed_number(name, " [").value_or(event.correlation);
    }
    const std::optional<MemoryOperation> operation = memory_operation(name);
    event.name = builder_.name(operation ? operation->name : name);
    event.track = builder_.track(0, is_api_ ? -1 : device_of(row), row.count_or_zero(Role::Stream));
    if (is_api_) {
      event.kind = Kind::Api;
    } else if (operation) {
      event.kind = operation->kind;
      event.bytes = rounded(row.bytes(Role::Size, kilo()).value_or(0)).value_or(0);
      event.is_pageable = lowered(row.text(Role::SourceMemory)) == "pageable" ||
                          lowered(row.text(Role::TargetMemory)) == "pageable";
    } else if (is_communication_core(row.text(Role::Core))) {
      event.kind = Kind::Communication;
      builder_.add_notice("The total includes collective communication, which op_statistic leaves out.");
    } else {
      event.launch = builder_.launch(launch_of(row));
    }
    if (!is_api_) note_rows_left_out(row, builder_);
    if (event.kind == Kind::Kernel) refuse_second_run(row, event);
    builder_.add(event);
  }

  /// Runs and processes each have a clock of their own, so their kernels would seem to overlap.
  void refuse_second_run(const Row& row, const Event& event) {
    const int device = builder_.profile().tracks[event.track].device;
    int64_t& own = own_last_starts_[device];
    own = std::max(own, event.start_ns);
    const auto before = last_starts_.find(device);
    if (before == last_starts_.end() || event.start_ns > before->second) return;
    fail_at(row.line,
            "the kernel starts no later than one in a table above, so the file seems to hold two runs or "
            "processes; give each a file");
  }

  int kilo() const { return is_nsys_ ? 1000 : 1024; }

  int64_t device_of(const Row& row) {
    std::string_view name = row.text(Role::Device);
    const std::optional<int64_t> index = take_bracketed_number(name, " (");
    if (!index) return row.count_or_zero(Role::Device);
    builder_.device(*index).name = name.substr(0, 256);
    return *index;
  }

  Launch launch_of(const Row& row) const {
    const auto extents = [&](Role whole, Role x, Role y, Role z) {
      if (row.header.has(whole)) return parse_extents(row.text(whole));
      return std::array<int64_t, 3>{within(row.count_or_zero(x), INT32_MAX), within(row.count_or_zero(y)),
                                    within(row.count_or_zero(z))};
    };
    const Number shared = row.bytes(Role::StaticShared, kilo()).value_or(0) +
                          row.bytes(Role::DynamicShared, kilo()).value_or(0);
    return {.grid = extents(Role::Grid, Role::GridX, Role::GridY, Role::GridZ),
            .block = extents(Role::Block, Role::BlockX, Role::BlockY, Role::BlockZ),
            .registers = within(row.count_or_zero(Role::Registers)),
            .shared_bytes = within(shared + 0.5)};
  }

  Builder& builder_;
  LastStarts& last_starts_;
  LastStarts own_last_starts_;
  SumRows sums_;
  bool is_ascend_;
  bool is_nsys_;
  bool is_api_;
};

}  // namespace

std::unique_ptr<TableReader> timeline_reader(const Header& header, Builder& builder,
                                             LastStarts& last_starts) {
  // As CSV, nsys's traces of NVTX ranges have no title to tell them from one of kernels.
  if (header.has_key("rangeid") || header.has_key("durchild")) return nullptr;
  return std::make_unique<TimelineReader>(header, builder, last_starts);
}

void keep_cut_kernels_apart(Builder& builder) {
  Profile& profile = builder.profile();
  std::vector<bool> is_name_cut;
  for (NameId id = 0; id < profile.names.size(); ++id) is_name_cut.push_back(is_cut(profile.names[id]));
  const auto is_cut_kernel = [&](const Event& e) { return e.kind == Kind::Kernel && is_name_cut[e.name]; };
  if (std::none_of(profile.events.begin(), profile.events.end(), is_cut_kernel)) return;

  const auto is_kernel = [](const auto& row) { return row.kind == Kind::Kernel; };
  if (std::none_of(profile.totals.begin(), profile.totals.end(), is_kernel)) {
    for (const Event& event : profile.events) {
      if (!is_kernel(event)) continue;
      const Launch launch = event.launch < 0 ? Launch() : profile.launches[event.launch];
      builder.add_launch_time(Kind::Kernel, profile.names[event.name], event.duration_ns, launch);
    }
  }
  std::erase_if(profile.events, is_kernel);
  builder.add_notice(
      "Names are cut short, so the timeline has no kernels. An export as CSV has whole names.");
}

}  // namespace ferrule::profile::importing
