// A trtexec command line as plain data. The defaults are those of TensorRT 10.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/trtexec/flags.h"
#include "ferrule/options.h"
#include "measure/queries.h"

namespace ferrule::cli::trtexec {

struct ShapeProfile {
  NamedValues min;
  NamedValues opt;
  NamedValues max;
};

struct BuildFlags {
  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  /// As in BuildOptions.
  std::string precision;
  Int8Options int8;
  std::string precision_constraints;
  NamedValues layer_precisions;
  NamedValues layer_output_types;
  /// None, one for all, or one for each.
  std::vector<DType> input_types;
  std::vector<DType> output_types;
  std::optional<double> workspace_mib;
  int effort = 3;
  std::string timing_cache;
  bool no_cache = false;
  bool fails_on_cache_miss = false;
  /// Never empty.
  std::vector<ShapeProfile> profiles;
};

/// Inputs from files, and what they should give.
struct DataSet {
  NamedValues inputs;
  NamedValues outputs;
};

struct AccuracyFlags {
  std::string algorithm;
  double threshold = 0;
  double absolute = 0;
  double relative = 0;
};

struct DebugFlags {
  std::vector<std::string> marked;
  bool marks_unfused = false;
  NamedValues files;
  /// Of "summary", "numpy", "string" and "raw".
  std::vector<std::string> formats;
};

struct ReportFlags {
  bool verbose = false;
  int64_t averaged_runs = 0;
  std::vector<double> percentiles;
  /// "layer_names_only", "detailed" or "none".
  std::string layer_detail;
  bool dump_profile = false;
  bool dump_layers = false;
  bool dump_output = false;
  bool dump_raw_bindings = false;
  bool dump_shape_ranges = false;
  std::string profile_file;
  std::string layers_file;
  std::string output_file;
  std::string times_file;
};

struct Options {
  BuildFlags build;
  /// As in DeviceOptions.
  std::string device;
  bool skip_inference = false;
  bool time_deserialize = false;
  bool plan_version_only = false;

  NamedValues shapes;
  int use_profile = 0;
  /// Never empty. The first is timed.
  std::vector<DataSet> data;
  int streams = 1;
  bool uses_graphs = false;
  /// Runs until it is interrupted.
  bool is_endless = false;
  measure::QueryOptions queries;

  AccuracyFlags accuracy;
  DebugFlags debug;
  ReportFlags report;
};

/// Warns in the log of what has no effect, and throws on all that is wrong or cannot be done.
Options parse_options(const std::vector<std::string>& words);

// The paths that the flags name. Those of flags that are not given are empty.
std::vector<std::string> result_files(const Options& options);
std::vector<std::string> input_files(const Options& options);

/// "fp32", "int64" ...
std::string trtexec_name_of(DType dtype);

}  // namespace ferrule::cli::trtexec
