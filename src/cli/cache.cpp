#include "cli/cache.h"

#include <CLI/CLI.hpp>

#include "cli/console.h"
#include "support/cache_folder.h"
#include "support/disk_cache.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

struct CacheCommandLine {
  CacheCommandLine() {
    app.add_flag("--clear", clears, "Remove every entry, and no other file");
    app.add_option("--cache-dir", folder, "Another folder than the default")->type_name("DIR");
  }

  CLI::App app{"Show or clear the cache of kernels and timings", "ferrule cache"};
  bool clears = false;
  std::string folder;
};

std::string usage_text(const CacheUsage& usage) {
  return fmt::format("{} in {}", format_bytes(usage.bytes), counted(usage.entries, "record"));
}

}  // namespace

int cache_command(const std::vector<std::string>& words) {
  CacheCommandLine given;
  if (!parse_words(given.app, words)) return 0;
  const std::string usual = default_cache_folder();
  const std::string folder = given.folder.empty() ? usual : given.folder;
  if (folder.empty())
    fail("there is no cache, since none of FERRULE_CACHE_DIR, XDG_CACHE_HOME and HOME is set");

  std::vector<std::vector<std::string>> rows = {{"Folder", folder}};
  if (given.clears) rows.push_back({"Removed", usage_text(trim_cache(folder, 0))});
  rows.push_back({"Holds", usage_text(cache_usage(folder))});
  rows.push_back({"Limit", folder == usual ? format_bytes(cache_size_limit()) : "none"});
  print_table("<<", rows);
  return 0;
}

OptionTable cache_options(const std::string& /*name*/) { return options_of(CacheCommandLine().app); }

}  // namespace ferrule::cli
