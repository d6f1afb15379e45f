#include "profile/render/perfetto.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <numeric>
#include <tuple>

#include "profile/render/json.h"
#include "profile/render/summary_tables.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::profile {
namespace {

/// PyTorch's words, which other readers of such traces know.
const char* trace_category(Kind kind) {
  switch (kind) {
    case Kind::Kernel:
    case Kind::Communication: return "kernel";
    case Kind::Copy:
    case Kind::Migration: return "gpu_memcpy";
    case Kind::Memset: return "gpu_memset";
    case Kind::Api: return "cuda_runtime";
    case Kind::PushPopRange:
    case Kind::StartEndRange: return "user_annotation";
    case Kind::HostOperator: break;
  }
  return "cpu_op";
}

/// Perfetto drops a slice that overlaps another of its thread without lying inside it, as kernels do under
/// dependent launch. Such slices go to further threads.
class SliceLanes {
 public:
  /// Slices come by rising start, the longer first.
  size_t place(uint64_t start, uint64_t end, bool may_nest) {
    constexpr size_t kMostLanes = 256;
    for (size_t lane = 0; lane < kMostLanes; ++lane) {
      if (lane == open_ends_.size()) open_ends_.emplace_back();
      std::vector<uint64_t>& ends = open_ends_[lane];
      while (!ends.empty() && ends.back() <= start) ends.pop_back();
      if (!ends.empty() && (!may_nest || end > ends.back())) continue;
      ends.push_back(end);
      return lane;
    }
    return kMostLanes - 1;
  }

 private:
  std::vector<std::vector<uint64_t>> open_ends_;
};

/// Empty for a whole profile.
std::string why_incomplete(const Profile& profile) {
  if (profile.dropped_events == 0) return profile.cut_short;
  return fmt::format("it lacks {}{}{}", counted(profile.dropped_events, "dropped event"),
                     profile.cut_short.empty() ? "" : "; ", profile.cut_short);
}

class TraceWriter {
 public:
  TraceWriter(const Profile& profile, const Sink& sink)
      : profile_(profile), sink_(sink), missing_(why_incomplete(profile)), names_(profile.names.size()) {
    for (const Step& step : profile.steps) {
      if (!step.onnx_nodes.empty()) nodes_.try_emplace(step.name, json_string(joined(step.onnx_nodes)));
    }
  }

  void write() {
    const std::vector<Event>& events = profile_.events;
    std::vector<uint32_t> order(events.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](uint32_t x, uint32_t y) {
      return std::tie(events[x].start_ns, events[y].duration_ns, x) <
             std::tie(events[y].start_ns, events[x].duration_ns, y);
    });
    origin_ = events[order.front()].start_ns;
    text_ = R"({"displayTimeUnit":"ns",)";
    if (!missing_.empty()) add(R"("ferruleCutShort":{},)", json_string(missing_));
    text_ += R"("traceEvents":[)";
    std::vector<Row> rows(profile_.tracks.size());
    for (const uint32_t index : order) write_event(events[index], rows[events[index].track]);
    text_.back() = '\n';
    sink_(text_ + "]}\n");
  }

 private:
  struct Row {
    SliceLanes lanes;
    int process = 0;
    std::vector<int> threads;
  };

  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Args>(args)...);
  }

  void add_name(const char* what, int process, int thread, const std::string& name) {
    add("\n{{\"ph\":\"M\",\"name\":\"{}\",\"pid\":{},\"tid\":{},\"args\":{{\"name\":{}}}}},", what, process,
        thread, json_string(name));
  }

  void add_thread(const Track& track, Row& row) {
    const auto [found, is_new] = processes_.try_emplace({track.device, track.process}, next_id_);
    row.process = found->second;
    if (is_new) {
      std::string owner = track.process != 0 ? fmt::format(", process {}", track.process) : "";
      // A viewer shows names, and not the key that gives the reason.
      if (!missing_.empty()) owner += " (incomplete)";
      add_name("process_name", next_id_++, 0,
               (track.device < 0 ? "Host" : fmt::format("Device {}", track.device)) + owner);
    }
    std::string label = track.label;
    if (label.empty())
      label = fmt::format("{} {}", track.device < 0 ? "Thread" : "Stream", track.stream_or_thread);
    row.threads.push_back(next_id_++);
    add_name("thread_name", row.process, row.threads.back(),
             row.threads.size() > 1 ? label + ", overlapping" : label);
  }

  void write_event(const Event& event, Row& row) {
    constexpr size_t kPieceBytes = size_t{1} << 20;
    if (text_.size() > kPieceBytes) {
      sink_(text_);
      text_.clear();
    }
    const uint64_t start = static_cast<uint64_t>(event.start_ns) - static_cast<uint64_t>(origin_);
    const uint64_t duration = event.duration_ns;
    const Track& track = profile_.tracks[event.track];
    const size_t lane =
        row.lanes.place(start, start + duration, track.device < 0 || event.kind > Kind::Migration);
    while (row.threads.size() <= lane) add_thread(track, row);

    const std::string& name = profile_.names[event.name];
    if (names_[event.name].empty()) names_[event.name] = json_string(name);
    add("\n{{\"ph\":\"X\",\"cat\":\"{}\",\"name\":{},\"pid\":{},\"tid\":{},\"ts\":{}.{:03},\"dur\":{}.{:03},"
        "\"args\":{{",
        trace_category(event.kind), names_[event.name], row.process, row.threads[lane], start / 1000,
        start % 1000, duration / 1000, duration % 1000);
    if (track.device >= 0) add(R"("device":{},"stream":{},)", track.device, track.stream_or_thread);
    if (event.correlation != 0) add(R"("correlation":{},)", event.correlation);
    if (event.bytes > 0) add(R"("bytes":{},)", event.bytes);
    if (event.launch >= 0) {
      const Launch& launch = profile_.launches[event.launch];
      add(R"("grid":[{},{},{}],"block":[{},{},{}],)", launch.grid[0], launch.grid[1], launch.grid[2],
          launch.block[0], launch.block[1], launch.block[2]);
    }
    if (const auto found = nodes_.find(name); found != nodes_.end())
      add(R"("onnx nodes":{},)", found->second);
    if (text_.back() == ',') text_.pop_back();
    text_ += "}},";
  }

  const Profile& profile_;
  const Sink& sink_;
  std::string missing_;
  /// As JSON, once they are needed.
  std::vector<std::string> names_;
  std::map<std::string_view, std::string> nodes_;
  std::map<std::pair<int, int64_t>, int> processes_;
  /// Of processes and threads alike: Perfetto takes a thread with its process's id for the main one.
  int next_id_ = 1;
  int64_t origin_ = 0;
  std::string text_;
};

}  // namespace

void write_perfetto(const Profile& profile, const Sink& sink) {
  if (profile.events.empty()) {
    fail(
        "this profile holds no timeline for Perfetto, only summaries: give a trace, such as that of `ferrule "
        "trace` or nsys's SQLite export");
  }
  TraceWriter(profile, sink).write();
}

}  // namespace ferrule::profile
