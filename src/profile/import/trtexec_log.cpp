#include <cmath>

#include "profile/import/errors.h"
#include "profile/import/labels.h"
#include "profile/import/strings.h"
#include "profile/import/trtexec.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

/// The value that `text` starts with, as in "1.755 GHz, ...", in the base of its unit.
std::optional<double> leading_value(std::string_view text) {
  const std::vector<std::string_view> words = words_of(text.substr(0, text.find(", ")));
  if (words.empty()) return std::nullopt;
  std::optional<Number> value = parse_number(words[0]);
  if (!value) value = parse_number(words[0], ',');
  if (!value || *value < 0) return std::nullopt;
  return static_cast<double>(*value * (words.size() > 1 ? parse_unit(words[1]).scale : 1));
}

}  // namespace

void TrtexecLog::note(std::string_view text, int64_t line) {
  const std::string lower = lowered(text);
  if (lower.starts_with("&&&& ") && contains(lower, "trtexec")) {
    is_trtexec_ = true;
    has_failed_ = lower.starts_with("&&&& failed");
    std::string_view model = after(text, "--onnx=");
    if (model.empty()) model = after(text, "--loadengine=");
    builder_.profile().subject = without_folders(model.substr(0, model.find(' ')));
  } else if (lower.starts_with("=== profile (")) {
    builder_.set_tool("trtexec");
    const int iterations = within(leading_value(after(text, "(")).value_or(0));
    if (iterations > 0) builder_.profile().iterations = iterations;
  } else if (lower.starts_with("timing trace has ")) {
    whole_.count = within(leading_value(after(text, " has ")).value_or(0));
  } else if (const size_t colon = lower.find(": "); colon != std::string::npos) {
    note_device(std::string_view(lower).substr(0, colon), text.substr(colon + 2));
    note_timing(std::string_view(lower).substr(0, colon), text.substr(colon + 2), line);
  }
}

void TrtexecLog::note_device(std::string_view key, std::string_view value) {
  const auto number = [&] { return leading_value(value).value_or(0); };
  if (key == "selected device") device_.name = value.substr(0, 256);
  if (key == "compute capability") device_.architecture = within(std::round(number() * 10), 999);
  if (key == "sms") device_.multiprocessors = within(number());
  if (key == "memory bus width") bus_bits_ = number();
  if (key.ends_with("compute clock rate")) device_.clock_hz = number();
  if (key.ends_with("memory clock rate")) memory_hz_ = number();
}

void TrtexecLog::note_timing(std::string_view key, std::string_view value, int64_t line) {
  const auto refuse_second = [&](const std::optional<double>& first) {
    if (first) fail_at(line, "a second performance summary, so the file holds two runs; give each a file");
  };
  // The verbose log explains each of these in a line with the same key.
  if (key == "total gpu compute time" && leading_value(value)) {
    refuse_second(total_ns_);
    total_ns_ = leading_value(value);
  } else if (key == "gpu compute time" && contains(value, "=")) {
    refuse_second(mean_ns_);
    mean_ns_ = leading_value(after(value, "mean ="));
    whole_.spread_ns = {leading_value(after(value, "median =")), leading_value(after(value, "min =")),
                        leading_value(after(value, "max ="))};
  }
}

void TrtexecLog::finish() {
  if (!is_trtexec_ && !total_ns_ && !mean_ns_ && builder_.profile().tool != "trtexec") return;
  if (builder_.is_empty() && (total_ns_ || mean_ns_)) {
    // A paste may hold the summary alone.
    if (whole_.count == 0)
      whole_.count = total_ns_ && mean_ns_ > 0 ? within(std::round(*total_ns_ / *mean_ns_)) : 0;
    if (whole_.count == 0 && !total_ns_) whole_.count = 1;
    if (whole_.count > 0) builder_.profile().iterations = whole_.count;
    whole_.name = kWholeInference;
    whole_.total_ns = total_ns_ ? *total_ns_ : *mean_ns_ * whole_.count;
    builder_.add(whole_);
    builder_.profile().tool = "trtexec";
    builder_.add_notice(
        "The log has the time of the whole inference only. --dumpProfile adds that of each layer.");
  }
  if (builder_.is_empty()) {
    throw NoProfile(
        fmt::format("it is the log of a trtexec run that {}", has_failed_ ? "failed" : "timed nothing"));
  }
  // trtexec may have run under another profiler, whose tables then count.
  if (builder_.profile().tool == "trtexec") builder_.profile().kernels_are_layers = true;
  if (device_.name.empty() || !builder_.profile().devices.empty()) return;
  // The memory moves data on both edges of its clock.
  device_.memory_bytes_per_s = bus_bits_ / 8 * memory_hz_ * 2;
  builder_.device(0) = device_;
}

}  // namespace ferrule::profile::importing
