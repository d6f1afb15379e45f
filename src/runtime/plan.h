// A plan is all that a GPU needs to run a model, as data. It names no operator.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "schedule/memory.h"
#include "schedule/schedule.h"
#include "schedule/step_info.h"
#include "support/bytes.h"

namespace ferrule::runtime {

/// A pointer into one of the segment's buffers.
struct Address {
  int buffer = 0;
  Expr byte_offset = 0;
};

struct Integer {
  Expr value;
  /// 4 or 8.
  int bytes = 4;
};

/// A descriptor for the tensor memory accelerator, with the 128-byte swizzle. Axes are innermost first.
struct TensorMap {
  Address base;
  DType dtype = DType::F16;
  /// Float32 elements are rounded to TF32 as they load.
  bool tf32 = false;
  std::vector<Expr> dims;
  /// For each axis but the first.
  std::vector<Expr> byte_strides;
  /// Tiled: a size for each axis. Im2col: channels for each pixel, and pixels.
  std::vector<int> box;
  /// The rest is empty unless the map is im2col. One entry for each spatial axis.
  std::vector<Expr> lower_corner;
  std::vector<Expr> upper_corner;
  std::vector<int> traversal_strides;
};

/// Two arguments: a pointer to an int32, and the number to write there when a Check fails. A later member of
/// a super kernel adds its position. The negative of the number says that a wait ran out.
struct FailureFlag {};

/// A pointer to memory that is this step's and this context's alone. It starts as zeros, and lasts from run
/// to run.
struct Scratch {
  int bytes = 0;
};

/// A pointer to a uint64 for each member of a super kernel, to which the kernel adds the time that the member
/// took, in any one unit. Null unless steps are being timed.
struct MemberTicks {};

/// Each is one parameter of the kernel.
using Argument = std::variant<Address, Integer, TensorMap, FailureFlag, Scratch, MemberTicks>;

/// A step's part in a super kernel. The first member's launch does the work of all. The others have a variant
/// of no blocks under the same condition, and set only `members`, `position` and `buffers`.
struct Membership {
  /// 0 for an ordinary launch.
  int members = 0;
  int position = 0;
  /// Empty for a group that the tuner found.
  std::string scope = {};
  /// "chain", "back-to-back", "persistent", or "single" for a scope of one step.
  std::string form = {};
  /// The first member's own tactic, since its launch names that of the whole.
  std::string first_tactic = {};
  /// Buffers whose values never reach memory.
  std::vector<int> on_chip = {};
  /// Why the scope split before this step, and whether it is slower than separate launches.
  std::vector<std::string> notes = {};
  /// Those that this member itself reads or writes, apart from constants.
  std::vector<int> buffers = {};
  /// What the whole launch must read and write. Where it is undefined, the members' sum stands for it.
  Expr bytes = {};

  bool operator==(const Membership&) const = default;
};

/// One way to run a step.
struct Launch {
  /// A condition on the symbols.
  Expr when;
  /// An index into Plan::binaries.
  int binary = 0;
  /// Nothing is launched if it is 0.
  Expr blocks;
  /// The grid's second dimension, which forms one cluster if it is over 1.
  int cluster = 1;
  int threads = 0;
  int shared_bytes = 0;
  std::vector<Argument> arguments;

  std::string tactic;
  bool tensor_cores = false;
  /// Why matrix work is on the generic kernel; empty otherwise.
  std::string fallback_reason;
  Membership super_kernel = {};
};

struct PlannedStep {
  StepInfo info;
  /// The first whose condition holds is taken. The last one's always does.
  std::vector<Launch> variants;
};

struct PlannedSegment {
  SegmentMemory memory;
  std::vector<PlannedStep> steps;
};

struct Binary {
  std::string kernel_name;
  Bytes cubin;
  /// Whether this build found it in the disk cache. Not saved, so that a cached build gives the same file.
  bool was_cached = false;
};

struct Plan {
  /// 90 for sm_90. A plan runs only on that architecture.
  int architecture = 0;
  /// The CUDA version of the compiler, 13000 for 13.0. The driver's major version must not be older.
  int compiler_version = 0;
  /// Whether every kernel waits for the one before it by itself, so that it may be started early.
  bool dependent_launch = false;
  Schedule schedule;
  std::vector<PlannedSegment> segments;
  std::vector<Binary> binaries;
  std::vector<Bytes> constants;
};

const Launch& choose_variant(const PlannedStep& step, std::span<const int64_t> symbols);

}  // namespace ferrule::runtime
