#include "profile/import/folder.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "profile/import/builder.h"
#include "profile/import/file.h"
#include "profile/import/labels.h"
#include "profile/import/limits.h"
#include "profile/import/strings.h"
#include "profile/model/store.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

namespace fs = std::filesystem;

struct FolderPart {
  fs::path file;
  Profile profile;
};

std::vector<fs::path> files_in_folder(const std::string& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  int entries = 0;
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    if (++entries > kMostFolderEntries) {
      fail("cannot read {}: it has over the limit of {} entries", in_quotes(folder), kMostFolderEntries);
    }
    const std::string name = entry->path().filename();
    // msprof and `ferrule counters` keep their raw data in "dump".
    if (entry.depth() >= kDeepestFolder || name.starts_with('.') || name == "dump")
      entry.disable_recursion_pending();
    std::error_code ignored;
    if (!name.starts_with('.') && entry->is_regular_file(ignored)) files.push_back(entry->path());
  }
  if (error) fail("cannot read {}: {}", in_quotes(folder), error.message());
  std::sort(files.begin(), files.end());
  return files;
}

bool is_own_profile(const fs::path& file) {
  try {
    Input input = open_input(file);
    if (is_gzipped(input)) input = gunzipped(std::move(input));
    return is_ferrule_profile(input.peek(100));
  } catch (const Error&) {
    // Reading it in full will say what is wrong.
    return false;
  }
}

[[noreturn]] void fail_on_two_runs(const fs::path& first, const fs::path& second) {
  fail("{} and {} are profiles of different runs; name one of them", in_quotes(first.string()),
       in_quotes(second.string()));
}

double kernel_time_of(const Profile& profile) {
  double time = 0;
  for (const Event& event : profile.events) time += event.kind == Kind::Kernel ? event.duration_ns : 0;
  for (const Total& total : profile.totals) time += total.kind == Kind::Kernel ? total.total_ns : 0;
  return time;
}

/// `msprof op` writes a folder for each launch, where OpBasicInfo names the kernel and the other files are
/// named for their groups of counters.
Profile joined_launches(std::vector<FolderPart>& parts) {
  Builder builder;
  builder.set_tool("msprof op");
  std::map<fs::path, Counters> launches;
  for (FolderPart& part : parts) {
    Counters& launch =
        launches.try_emplace(part.file.parent_path(), Counters{std::string(kUnnamedKernel)}).first->second;
    builder.profile().kernels_are_layers = true;
    for (Total& total : part.profile.totals) {
      launch.kernel = total.name;
      if (total.count == 1) {
        builder.add_launch_time(total.kind, total.name, total.total_ns, {});
      } else {
        builder.add(std::move(total));
      }
    }
    const std::string stem = valid_utf8(part.file.filename().string());
    for (Counters& group : part.profile.counters) {
      for (Metric& metric : group.metrics) {
        // Every group repeats the time and the cycles.
        const auto is_same = [&](const Metric& other) { return other.name == metric.name; };
        metric.group = stem.substr(0, stem.find_first_of("_."));
        if (std::none_of(launch.metrics.begin(), launch.metrics.end(), is_same))
          launch.metrics.push_back(metric);
      }
    }
  }
  for (auto& entry : launches) {
    if (!entry.second.metrics.empty()) builder.add(std::move(entry.second));
  }
  return std::move(builder).finish();
}

void join_totals(Profile& whole, std::vector<Total>& totals) {
  std::set<Kind> known;
  for (const Event& event : whole.events) known.insert(event.kind);
  std::map<std::string, size_t> copies;
  for (size_t i = 0; i < whole.totals.size(); ++i) {
    known.insert(whole.totals[i].kind);
    if (memory_operation(whole.totals[i].name)) copies[whole.totals[i].name] = i;
  }
  for (Total& total : totals) {
    const auto copy = copies.find(total.name);
    if (!known.contains(total.kind)) {
      whole.totals.push_back(std::move(total));
    } else if (copy != copies.end()) {
      // nsys has one file for the times of copies, and one for their sizes.
      Total& joined = whole.totals[copy->second];
      if (joined.total_ns == 0) std::swap(joined, total);
      if (!joined.total_bytes)
        std::tie(joined.total_bytes, joined.spread_bytes) = std::tie(total.total_bytes, total.spread_bytes);
    }
  }
}

/// Takes from `part` what `whole` lacks.
void join_part(Profile& whole, Profile& part) {
  join_totals(whole, part.totals);
  const auto fill = [](auto& member, auto& other) {
    if (member.empty()) member = std::move(other);
  };
  fill(whole.subject, part.subject);
  fill(whole.devices, part.devices);
  fill(whole.steps, part.steps);
  fill(whole.counters, part.counters);
  fill(whole.hotspots, part.hotspots);
  // Another tool saw other inferences: nsys records the warm-up that trtexec does not count.
  if (whole.tool != part.tool && kernel_time_of(whole) > 0) return;
  fill(whole.iteration_ns, part.iteration_ns);
  if (!whole.iterations) whole.iterations = part.iterations;
}

bool is_whole_inference(const Profile& profile) {
  return profile.totals.size() == 1 && profile.totals[0].name == kWholeInference;
}

Profile joined_parts(std::vector<FolderPart>& parts) {
  const auto detail = [](const FolderPart& part) {
    const bool has_kernels = kernel_time_of(part.profile) > 0 && !is_whole_inference(part.profile);
    return std::tuple(has_kernels, part.profile.events.size(), is_whole_inference(part.profile));
  };
  const auto less_detailed = [&](const FolderPart& a, const FolderPart& b) { return detail(a) < detail(b); };
  FolderPart& first = *std::max_element(parts.begin(), parts.end(), less_detailed);
  const double time = kernel_time_of(first.profile);
  for (FolderPart& part : parts) {
    if (&part == &first) continue;
    const Profile& other = part.profile;
    const double other_time =
        is_whole_inference(other) == is_whole_inference(first.profile) ? kernel_time_of(other) : 0;
    // Two files of one run differ only by rounding.
    const bool has_other_time = other_time > 0 && std::abs(other_time - time) > time / 1000;
    const bool has_other_inferences = !other.iteration_ns.empty() && !first.profile.iteration_ns.empty();
    const bool has_other_layers = !other.steps.empty() && !first.profile.steps.empty();
    if (has_other_time || has_other_inferences || has_other_layers) fail_on_two_runs(first.file, part.file);
    join_part(first.profile, part.profile);
  }
  return std::move(first.profile);
}

/// Gives whether any part is of that tool, and then drops all others.
bool keep_only_tool(std::vector<FolderPart>& parts, std::string_view tool) {
  const auto is_other = [&](const FolderPart& part) { return part.profile.tool != tool; };
  if (std::all_of(parts.begin(), parts.end(), is_other)) return false;
  std::erase_if(parts, is_other);
  return true;
}

}  // namespace

Profile read_profile_folder(const std::string& path) {
  const std::vector<fs::path> files = files_in_folder(path);
  std::vector<fs::path> own;
  std::copy_if(files.begin(), files.end(), std::back_inserter(own), is_own_profile);
  if (own.size() > 1) fail_on_two_runs(own[0], own[1]);
  if (own.size() == 1) return read_profile_file(own[0]);

  std::vector<FolderPart> parts;
  int64_t bytes = 0;
  for (const fs::path& file : files) {
    try {
      parts.push_back({file, read_profile_file(file)});
    } catch (const NoProfile&) {
      continue;
    }
    bytes += parts.back().profile.events.size() * sizeof(Event) +
             parts.back().profile.totals.size() * sizeof(Total);
    if (bytes > kMostProfileBytes) {
      fail("cannot read {}: its profiles would take over the limit of {} of memory; name one of them",
           in_quotes(path), format_bytes(kMostProfileBytes));
    }
  }
  if (parts.empty()) fail("cannot read {}: no file in it is a profile", in_quotes(path));
  if (keep_only_tool(parts, "msprof op")) return joined_launches(parts);
  // Ascend's folders also hold tables of the host's operators and of communication.
  keep_only_tool(parts, "msprof");
  return joined_parts(parts);
}

}  // namespace ferrule::profile::importing
