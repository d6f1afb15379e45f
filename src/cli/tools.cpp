#include "cli/tools.h"

#include "cli/cache.h"
#include "cli/collect.h"
#include "cli/collect_arguments.h"
#include "cli/completion.h"
#include "cli/doctor.h"
#include "cli/report.h"
#include "cli/trtexec/command.h"

namespace ferrule::cli {

const std::vector<Tool>& tools() {
  static const std::vector<Tool> all = {
      {"doctor", "Check the driver and the profilers' needs, and print remedies", doctor_command},
      {"trace", "Record a CUDA program's kernels, copies, API calls and NVTX ranges", trace_command,
       collect_options},
      {"counters", "Read the hardware counters of a CUDA program's kernels", counters_command,
       collect_options},
      {"annotate", "Show the source lines and instructions where a program spends its time", annotate_command,
       collect_options},
      {"report", "Explain a profile of Ferrule's or of another tool", report_command, report_options},
      {"compare", "Tell why one profile is slower than another", compare_command, report_options},
      {"trtexec", "Take a command line that was written for trtexec", trtexec_command, trtexec_options},
      {"cache", "Show or clear the cache of kernels and timings", cache_command, cache_options},
      {"completion", "Print a shell's script for completing commands and options", completion_command,
       completion_options},
  };
  return all;
}

}  // namespace ferrule::cli
