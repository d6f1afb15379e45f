#include "profile/import/chrome_trace.h"

#include <algorithm>
#include <numeric>

#include "profile/import/labels.h"
#include "profile/import/strings.h"

namespace ferrule::profile::importing {
namespace {

enum class TraceCategory : uint8_t {
  Unread,
  Other,
  Kernel,
  Copy,
  Memset,
  Api,
  Operator,
  Annotation,
  Node,
  Session
};

TraceCategory trace_category(std::string_view name) {
  if (is_key(name, "kernel")) return TraceCategory::Kernel;
  if (is_key(name, "cpu_op") || is_key(name, "operator")) return TraceCategory::Operator;
  if (is_key(name, "cuda_runtime") || is_key(name, "cuda_driver") || is_key(name, "runtime"))
    return TraceCategory::Api;
  if (is_key(name, "gpu_memcpy") || is_key(name, "memcpy")) return TraceCategory::Copy;
  if (is_key(name, "gpu_memset") || is_key(name, "memset")) return TraceCategory::Memset;
  if (is_key(name, "user_annotation")) return TraceCategory::Annotation;
  if (is_key(name, "node")) return TraceCategory::Node;
  if (is_key(name, "session")) return TraceCategory::Session;
  const std::string plain = lowered(trimmed(name));
  return plain == name ? TraceCategory::Other : trace_category(plain);
}

/// PyTorch writes "Memcpy HtoD (Pageable -> Device)". A trace that Ferrule wrote has the labels of nsys.
MemoryOperation traced_copy(std::string_view name) {
  if (const std::optional<MemoryOperation> labelled = memory_operation(name)) return *labelled;
  const std::vector<std::string_view> words = words_of(name);
  return copy_operation(words.size() > 1 ? words[1] : "Unknown");
}

/// The members of an event, which may come in any order.
struct TraceFields {
  TraceCategory category = TraceCategory::Unread;
  bool is_complete = false;
  std::optional<int64_t> start_ns;
  std::optional<int64_t> duration_ns;
  int64_t process = 0;
  int64_t thread = 0;
  std::optional<int64_t> device;
  std::optional<int64_t> stream;
  int64_t correlation = 0;
  int64_t bytes = 0;
  bool is_in_graph = false;
  Launch launch;
};

class TraceReader {
 public:
  TraceReader(JsonReader& json, Builder& builder) : json_(json), builder_(builder) {}

  void read() {
    if (!json_.enter('[')) return;
    while (json_.next_item()) {
      if (!json_.enter('{')) continue;
      read_fields();
      if (fields_.is_complete && fields_.category > TraceCategory::Other) add_event();
    }
  }

  void finish() {
    builder_.set_tool(has_nodes_ ? "ONNX Runtime" : "PyTorch");
    Profile& profile = builder_.profile();
    if (profile.iteration_ns.empty() && !profiler_steps_.empty()) profile.iterations = steps_with_work();
    // Both tools count the threads of the host and the device apart, and only the host's by process.
    for (Track& track : profile.tracks)
      track.process = track.device >= 0 ? launching_process_ : track.process;
    if (has_kernels_ || !promote_outermost_operators()) return;
    profile.kernels_are_layers = true;
    builder_.add_notice(
        "The trace has no GPU kernels. These are the times of operators on the host, warm-up included.");
  }

 private:
  void read_fields() {
    fields_ = {};
    name_.clear();
    operator_type_.clear();
    while (const std::optional<std::string_view> key = json_.next_key()) {
      if (is_key(*key, "ph")) {
        fields_.is_complete = is_key(json_.text(), "X");
        if (!fields_.is_complete) return json_.leave();
      } else if (is_key(*key, "cat")) {
        fields_.category = trace_category(json_.text());
        if (fields_.category == TraceCategory::Other) return json_.leave();
      } else if (is_key(*key, "name")) {
        name_ = trimmed(json_.text());
      } else if (is_key(*key, "ts")) {
        fields_.start_ns = json_.scaled_integer(3);
      } else if (is_key(*key, "dur")) {
        fields_.duration_ns = json_.scaled_integer(3);
      } else if (is_key(*key, "pid")) {
        fields_.process = json_.integer();
      } else if (is_key(*key, "tid")) {
        fields_.thread = json_.integer();
      } else if (is_key(*key, "args") && fields_.category != TraceCategory::Operator) {
        if (json_.enter('{')) read_arguments();
      } else {
        json_.skip();
      }
    }
  }

  void read_arguments() {
    while (const std::optional<std::string_view> key = json_.next_key()) {
      if (is_key(*key, "correlation")) {
        fields_.correlation = json_.integer();
      } else if (is_key(*key, "device")) {
        fields_.device = json_.integer();
      } else if (is_key(*key, "stream")) {
        fields_.stream = json_.integer();
      } else if (is_key(*key, "bytes")) {
        fields_.bytes = json_.integer();
      } else if (is_key(*key, "registers per thread")) {
        fields_.launch.registers = within(json_.integer());
      } else if (is_key(*key, "shared memory")) {
        fields_.launch.shared_bytes = within(json_.integer());
      } else if (is_key(*key, "graph id")) {
        fields_.is_in_graph = json_.integer() != 0;
      } else if (is_key(*key, "op_name")) {
        operator_type_ = json_.text();
      } else if (is_key(key->substr(0, 4), "grid")) {
        read_extents(key->substr(4), fields_.launch.grid);
      } else if (is_key(key->substr(0, 5), "block")) {
        read_extents(key->substr(5), fields_.launch.block);
      } else {
        json_.skip();
      }
    }
  }

  /// PyTorch writes "grid": [8, 16, 5], and ONNX Runtime "grid_x": "8".
  void read_extents(std::string_view suffix, std::array<int64_t, 3>& extents) {
    if (is_key(suffix, "_x") || is_key(suffix, "_y") || is_key(suffix, "_z")) {
      int64_t& extent = extents[suffix[1] - 'x'];
      extent = within(json_.integer(), INT32_MAX);
    } else if (!suffix.empty()) {
      json_.skip();
    } else if (json_.enter('[')) {
      for (size_t axis = 0; json_.next_item(); ++axis) {
        const int extent = within(json_.integer(), INT32_MAX);
        if (axis < extents.size()) extents[axis] = extent;
      }
    }
  }

  void add_event() {
    Event event = {.start_ns = fields_.start_ns.value_or(0),
                   .duration_ns = fields_.start_ns ? fields_.duration_ns.value_or(-1) : -1,
                   .correlation = static_cast<uint32_t>(fields_.correlation),
                   .is_in_graph = fields_.is_in_graph};
    const bool is_on_device = fields_.category <= TraceCategory::Memset;
    if (is_on_device) {
      describe_device_work(event);
    } else if (!describe_host_work(event)) {
      return;
    }
    event.name = builder_.name(name_.empty() ? "(unnamed)" : std::string_view(name_));
    event.track = is_on_device ? builder_.track(0, within(fields_.device.value_or(0)),
                                                fields_.stream.value_or(fields_.thread))
                               : builder_.track(fields_.process, -1, fields_.thread);
    builder_.add(event);
  }

  void describe_device_work(Event& event) {
    if (fields_.category == TraceCategory::Kernel) {
      has_kernels_ = true;
      event.launch = builder_.launch(fields_.launch);
      return;
    }
    const MemoryOperation operation =
        fields_.category == TraceCategory::Memset ? memset_operation() : traced_copy(name_);
    event.kind = operation.kind;
    event.bytes = fields_.bytes;
    event.is_pageable = contains(name_, "Pageable");
    name_ = operation.name;
  }

  /// False for an event that is left out.
  bool describe_host_work(Event& event) {
    if (launching_process_ == 0) launching_process_ = fields_.process;
    if (fields_.category == TraceCategory::Api) {
      event.kind = Kind::Api;
    } else if (fields_.category == TraceCategory::Node) {
      event.kind = Kind::HostOperator;
      return describe_node();
    } else if (name_.starts_with("ProfilerStep#")) {
      event.kind = Kind::PushPopRange;
      profiler_steps_.insert(builder_.name(name_));
    } else {
      event.kind = fields_.category == TraceCategory::Operator ? Kind::HostOperator : Kind::PushPopRange;
      const bool is_run = fields_.category == TraceCategory::Session && name_ == "model_run";
      if (is_run && event.duration_ns >= 0) builder_.add_iteration(event.duration_ns);
    }
    return true;
  }

  bool describe_node() {
    constexpr std::string_view kSuffix = "_kernel_time";
    if (!name_.ends_with(kSuffix)) return false;
    has_nodes_ = true;
    name_.resize(name_.size() - kSuffix.size());
    const bool has_name = !name_.empty();
    name_ = valid_utf8(has_name ? name_ : operator_type_);
    Step step = {.name = name_, .kind = valid_utf8(operator_type_)};
    if (has_name) step.onnx_nodes = {name_};
    builder_.add(std::move(step));
    return true;
  }

  /// `step()` opens the next range at once, so a loop that ends before the schedule leaves an empty one.
  int64_t steps_with_work() const {
    int64_t last_step = INT64_MIN;
    std::optional<int64_t> last_work;
    for (const Event& event : builder_.profile().events) {
      if (event.kind == Kind::PushPopRange && profiler_steps_.contains(event.name)) {
        last_step = std::max(last_step, event.start_ns);
      } else if (event.kind == Kind::HostOperator || (event.kind == Kind::Api && is_launch(event))) {
        last_work = std::max(last_work.value_or(INT64_MIN), event.start_ns);
      }
    }
    const bool ends_empty = profiler_steps_.size() > 1 && last_work && *last_work < last_step;
    return std::ssize(profiler_steps_) - (ends_empty ? 1 : 0);
  }

  bool is_launch(const Event& call) const { return contains(builder_.profile().names[call.name], "Launch"); }

  /// Makes kernels of the operators that no other one called, so that no time counts twice.
  bool promote_outermost_operators() {
    std::vector<Event*> operators;
    for (Event& event : builder_.profile().events) {
      if (event.kind == Kind::HostOperator) operators.push_back(&event);
    }
    std::stable_sort(operators.begin(), operators.end(), [](const Event* a, const Event* b) {
      return std::tie(a->track, a->start_ns, b->duration_ns) <
             std::tie(b->track, b->start_ns, a->duration_ns);
    });
    const Event* outer = nullptr;
    for (Event* event : operators) {
      const auto end = [](const Event* e) { return e->start_ns + e->duration_ns; };
      // Times in whole microseconds make a node that took under one seem to lie in its neighbour.
      const bool is_instant =
          has_nodes_ && outer && (event->start_ns == end(outer) || event->duration_ns == 0);
      if (outer && outer->track == event->track && end(event) <= end(outer) && !is_instant) continue;
      event->kind = Kind::Kernel;
      if (!outer || outer->track != event->track || end(event) > end(outer)) outer = event;
    }
    return !operators.empty();
  }

  JsonReader& json_;
  Builder& builder_;
  TraceFields fields_;
  std::string name_;
  std::string operator_type_;
  std::unordered_set<NameId> profiler_steps_;
  int64_t launching_process_ = 0;
  bool has_kernels_ = false;
  bool has_nodes_ = false;
};

}  // namespace

void read_trace_events(JsonReader& json, Builder& builder) {
  TraceReader reader(json, builder);
  try {
    reader.read();
  } catch (const CutOff&) {
    reader.finish();
    throw;
  }
  reader.finish();
}

void read_trace_devices(JsonReader& json, Builder& builder) {
  if (!json.enter('[')) return;
  while (json.next_item()) {
    if (!json.enter('{')) continue;
    Device device;
    while (const std::optional<std::string_view> key = json.next_key()) {
      if (is_key(*key, "id")) {
        device.index = within(json.integer(), 1023);
      } else if (is_key(*key, "name")) {
        device.name = valid_utf8(json.text().substr(0, 256));
      } else if (is_key(*key, "computeMajor")) {
        device.architecture = device.architecture % 10 + 10 * within(json.integer(), 99);
      } else if (is_key(*key, "computeMinor")) {
        device.architecture = device.architecture / 10 * 10 + within(json.integer(), 9);
      } else if (is_key(*key, "numSms")) {
        device.multiprocessors = within(json.integer());
      } else {
        json.skip();
      }
    }
    builder.device(device.index) = device;
  }
}

}  // namespace ferrule::profile::importing
