#include <csignal>
#include <filesystem>
#include <map>
#include <new>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/tools.h"
#include "driver/library.h"
#include "onnx/import.h"

namespace ferrule::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

/// NVIDIA's wheels keep NVRTC off the loader's path, so it is sought in the Python environment that this
/// program is installed in.
void add_nvrtc_folders() {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  for (std::filesystem::directory_iterator entry(program.parent_path() / "../lib", error), end;
       !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("python3")) continue;
    for (const char* packages : {"site-packages", "dist-packages"})
      driver::add_library_folder((entry->path() / packages / "nvidia/cu13/lib").lexically_normal().string());
  }
}

int run_command_line(int count, const char* const* words) {
  add_nvrtc_folders();
  for (const Tool& tool : tools()) {
    if (count > 1 && tool.name == words[1]) return tool.run({words + 2, words + count});
  }
  static const std::map<std::string, void (*)(const Arguments&)> commands = {
      {"devices", devices_command}, {"build", build_command}, {"bench", bench_command},
      {"run", run_command},         {"check", check_command}, {"inspect", inspect_command},
  };
  if (const std::optional<Arguments> arguments = parse_arguments(count, words)) {
    commands.at(arguments->command)(*arguments);
  }
  return 0;
}

int report_failures_of(int count, const char* const* words) {
  try {
    const int status = run_command_line(count, words);
    finish_output();
    return status;
  } catch (const UsageError& error) {
    print_message("error", fmt::format("{} (see --help)", error.what()));
    return kExitUsage;
  } catch (const onnx::NeedsInputValues& error) {
    print_message("error", fmt::format("{}{}", error.what(),
                                       error.inputs.empty() ? "" : "; give those values with --input"));
  } catch (const Error& error) {
    print_message("error", error.what());
  } catch (const std::bad_alloc&) {
    print_message("error", "out of host memory");
  } catch (const std::exception& error) {
    print_message("error", fmt::format("internal error, please report it: {}", error.what()));
  }
  return kExitFailure;
}

}  // namespace
}  // namespace ferrule::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails the write, with a message.
  return ferrule::cli::report_failures_of(argc, argv);
}
