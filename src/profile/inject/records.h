// What the injection library and the ferrule command tell each other, through files in one folder. Both come
// from one build, so this is no lasting format.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "profile/inject/wire.h"
#include "profile/model/profile.h"

namespace ferrule::inject {

/// Holds the folder's path.
constexpr const char* kFolderVariable = "FERRULE_RECORDING";
constexpr const char* kSettingsFile = "settings";
/// Each process writes one such file. A cubin is named by its checksum in decimal.
constexpr const char* kRecordsExtension = ".records";
constexpr const char* kCubinExtension = ".cubin";

enum class Mode : uint8_t { Trace, Counters, Samples };

struct Settings {
  Mode mode = Mode::Trace;
  std::string cupti_path;
  /// The rest is for counters. An empty pattern matches every kernel.
  std::string kernel_pattern;
  int64_t launch_skip = 0;
  int64_t launch_count = 1;
  bool flushes_caches = true;
  /// Those that the chip lacks are left out.
  std::vector<std::string> metrics;
  FERRULE_FIELDS(mode, cupti_path, kernel_pattern, launch_skip, launch_count, flushes_caches, metrics)
};

/// The first record of a file.
struct Process {
  int64_t id = 0;
  std::string name;
  FERRULE_FIELDS(id, name)
};

/// From `Started` to `Finished`, CUPTI may hold records that are not yet in the file.
enum class Milestone : uint8_t { Started, Finished, Launched, GraphPassedOver };

struct Failure {
  /// CUPTI's error code, or 0.
  int32_t result = 0;
  std::string text;
  /// The recording goes on, and lacks only what the text says.
  bool is_minor = false;
  FERRULE_FIELDS(result, text, is_minor)
};

struct Loss {
  int64_t dropped = 0;
  /// Work that had no end yet when the process did.
  int64_t unfinished = 0;
};

struct Gpu {
  /// Its index is the process's own.
  profile::Device device;
  std::string uuid;
  FERRULE_FIELDS(device.index, device.name, device.architecture, device.multiprocessors, device.clock_hz,
                 device.memory_bytes_per_s, uuid)
};

/// Steps are numbered from 1 in the order of their records, and so are labels.
struct EngineStep {
  int32_t position = 0;
  /// Its reads are such numbers.
  profile::Step step;
  bool tensor_cores = false;
  FERRULE_FIELDS(position, step.name, step.onnx_nodes, step.kind, step.tactic, step.precision, step.reads,
                 step.flops, step.bytes, tensor_cores)
};

/// What many records have in common.
struct Label {
  profile::Kind kind = profile::Kind::Kernel;
  /// A kernel's is mangled.
  std::string name;
  profile::Launch launch;
  uint32_t step = 0;
  bool is_in_graph = false;
  bool is_pageable = false;
  FERRULE_FIELDS(kind, name, launch.grid, launch.block, launch.registers, launch.shared_bytes,
                 launch.local_bytes_per_thread, step, is_in_graph, is_pageable)
};

struct Activity {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  int64_t bytes = 0;
  uint32_t label = 0;
  /// -1 on the host.
  int32_t device = -1;
  uint32_t stream_or_thread = 0;
  uint32_t correlation = 0;
};

/// One end of an NVTX range.
struct RangeEdge {
  int64_t time_ns = 0;
  /// 0 for a range that is pushed and popped.
  uint64_t id = 0;
  uint32_t thread = 0;
  bool is_start = false;
  std::string domain;
  std::string text;
  FERRULE_FIELDS(time_ns, id, thread, is_start, domain, text)
};

struct ThreadName {
  uint32_t thread = 0;
  std::string name;
  FERRULE_FIELDS(thread, name)
};

/// The counters of one launch.
struct Measurement {
  uint32_t label = 0;
  int32_t device = 0;
  int64_t start_ns = 0;
  std::string chip;
  std::vector<std::string> metrics;
  std::vector<double> values;
  /// CUPTI's counter data image.
  std::string image;
  FERRULE_FIELDS(label, device, start_ns, chip, metrics, values, image)
};

/// The samples at one instruction with one stall reason.
struct Samples {
  uint64_t cubin = 0;
  uint64_t offset = 0;
  /// The function's place among the cubin's symbols.
  uint32_t symbol = 0;
  uint32_t function_label = 0;
  uint32_t reason_label = 0;
  uint32_t count = 0;
};

/// In a file each is its size in 4 bytes, its content, and a byte of 1 plus its index here. That byte is
/// written last, over a zero, so a reader knows where a process that was killed had got to.
using Record = std::variant<Process, Milestone, Failure, Loss, Gpu, EngineStep, Label, Activity, RangeEdge,
                            ThreadName, Measurement, Samples>;

}  // namespace ferrule::inject
