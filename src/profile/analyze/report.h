// What a profile says, as plain data for every renderer. All text is raw: each renderer escapes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "profile/analyze/summary.h"
#include "profile/model/profile.h"

namespace ferrule::profile {

/// The kind of work that a kernel does.
enum class Work : uint8_t {
  /// Convolutions and products of matrices.
  Matrix,
  /// Products with a vector, and depthwise convolutions: too little reuse for tensor cores to help.
  MatrixVector,
  Attention,
  /// Copies and changes of layout or type.
  Layout,
  Elementwise,
  /// Sums, norms, softmax and pooling.
  Reduction,
  Communication,
  /// Many operators in one launch.
  SuperKernel,
  Other,
};

enum class TensorCores : uint8_t {
  /// The work is of a kind that has no use for them.
  NotApplicable,
  Used,
  /// By a counter, by the compiler's record, or by a name that stands for scalar code.
  NotUsed,
  /// The whole name is known, and holds none of the marks of tensor-core kernels.
  NoSign,
  Unknown,
};

enum class Bound : uint8_t { Memory, Compute, Latency };

/// The words of JSON and CSV: "matrix", "no sign", "memory" ... `NotApplicable` is empty.
std::string_view word_for(Work work);
std::string_view word_for(TensorCores use);
std::string_view word_for(Bound bound);

/// A row of the kernel table, with what is known of it.
struct Kernel : Total {
  /// Of all kernel time, from 0 to 1.
  double share = 0;
  /// Its time less what overlaps kernels that started before it.
  double own_ns = 0;
  Work work = Work::Other;
  TensorCores tensor_cores = TensorCores::NotApplicable;
  /// `tensor_cores` comes from a counter or a compiler's record, not from a name.
  bool is_tensor_use_measured = false;
  std::vector<std::string> onnx_nodes;
  /// Index into `Profile::steps`, or -1.
  int step = -1;
};

struct Finding {
  /// "no-tensor-cores" ...: docs/reports.md lists them.
  std::string id;
  /// One sentence.
  std::string message;
  /// The same in a few words, to follow "A" or "B": "spends 12% on layout changes and copies".
  std::string brief;
  std::vector<std::string> evidence;
  std::string remedy;
  /// Otherwise it is inferred, mostly from names.
  bool is_measured = false;
  /// Over the whole profile. 0 if the profile has no times.
  double at_stake_ns = 0;
  /// The time at stake over all kernel time. Copies and gaps can exceed 1.
  double share = 0;
  /// Indices into `Report::kernels`.
  std::vector<int> kernels;
};

/// A kernel against the limits of its device.
struct RooflinePoint {
  /// Index into `Report::kernels`.
  int kernel = 0;
  /// Of one launch. 0 if unknown: only a point with all three can be drawn.
  double flops = 0;
  double bytes = 0;
  double time_ns = 0;
  /// The roofs over this kernel, for its precision and pipe. 0 if unknown.
  double peak_flops_per_s = 0;
  double peak_bytes_per_s = 0;
  std::optional<Bound> bound;
  /// What it reaches of the nearer roof, from 0 to 1; more if its data stays in a cache.
  std::optional<double> roof_share;
  /// From counters, not from the compiler's count of FLOPs and bytes.
  bool is_measured = false;
};

struct Gauge {
  std::string label;
  double percent = 0;
};

/// What the counters say of a kernel, averaged over its launches.
struct Utilization {
  /// Index into `Report::kernels`.
  int kernel = 0;
  /// How busy the tensor, FMA ... pipes were.
  std::vector<Gauge> pipes;
  /// Throughput against the peak, and hit rates.
  std::vector<Gauge> memory;
};

struct Iterations {
  int64_t count = 0;
  enum class Source : uint8_t { Recorded, LaunchCounts, Given } source = Source::Recorded;
};

/// "1,003 iterations by its launch counts".
std::string format_iterations(const Iterations& iterations);

struct Report {
  std::string tool;
  std::string subject;
  /// Empty if unknown.
  std::string device;
  bool kernels_are_layers = false;
  /// Whether its kernels have starts, without which their overlap is unknown.
  bool has_timeline = false;
  /// The recording was cut short, or dropped events.
  bool is_incomplete = false;
  /// The profile's own, and that it is cut short or dropped events.
  std::vector<std::string> notices;
  /// Of all kernels; where the tool timed only whole inferences, of those.
  double total_kernel_ns = 0;
  /// Set if kernels overlap by much, on streams or by dependent launch: how long at least one was running.
  std::optional<double> overlapped_ns;
  std::optional<Iterations> iterations;
  /// The time of each inference, where the tool measured it or the events show it.
  std::vector<double> iteration_ns;

  /// By falling time at stake.
  std::vector<Finding> findings;
  Summary summary;
  /// `summary.kernels` in the same order, then kernels that have counters or a step but no time.
  std::vector<Kernel> kernels;
  std::vector<RooflinePoint> roofline;
  std::vector<Utilization> utilization;
};

/// Whether the tool timed whole inferences, and nothing within them.
bool times_only_inferences(const Report& report);

/// The share of the kernel time whose use of tensor cores is unknown because a tool cut the names short.
double share_hidden_by_cut_names(const Report& report);

/// `iterations` overrules what the profile says or shows.
Report make_report(const Profile& profile, std::optional<int64_t> iterations = std::nullopt);

}  // namespace ferrule::profile
