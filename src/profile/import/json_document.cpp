#include "profile/import/json_document.h"

#include <algorithm>

#include "profile/import/chrome_trace.h"
#include "profile/import/limits.h"
#include "profile/import/strings.h"
#include "profile/import/trtexec.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

/// Where the first line starts that opens an object, or an array of objects.
size_t start_of_json(std::string_view text) {
  for (size_t at = text.find_first_not_of(" \t\r\n"); at != std::string_view::npos;) {
    const size_t next = text.find_first_not_of(" \t\r\n", at + 1);
    if (next == std::string_view::npos) break;
    if ((text[at] == '{' && text[next] == '"') || (text[at] == '[' && text[next] == '{')) return at;
    at = text.find_first_not_of(" \t\r\n", text.find_first_of("\r\n", at));
  }
  return std::string_view::npos;
}

void read_json_members(JsonReader& json, Builder& builder) {
  json.enter('{');
  while (const std::optional<std::string_view> key = json.next_key()) {
    if (*key == "traceEvents") {
      read_trace_events(json, builder);
    } else if (*key == "deviceProperties") {
      read_trace_devices(json, builder);
    } else if (*key == "ferruleCutShort") {
      builder.profile().cut_short = valid_utf8(json.text().substr(0, 1024));
    } else if (*key == "Layers") {
      read_trtexec_layers(json, builder);
    } else {
      json.skip();
    }
  }
}

using JsonRead = void (*)(JsonReader&, Builder&);

/// What reads the JSON that `text` starts with. Null if it is no profile.
JsonRead reader_of_json(std::string_view text) {
  if (text[0] == '{')
    return contains_any(text, {"\"traceEvents\"", "\"Layers\""}) ? read_json_members : nullptr;
  if (contains(text, "\"ph\"")) return read_trace_events;
  if (contains(text, "\"computeMs\"")) return read_trtexec_times;
  return contains_any(text, {"\"timeMs\"", "\"averageMs\""}) ? read_trtexec_profile : nullptr;
}

void refuse_second_json(Input& input, int64_t line) {
  const std::string_view rest = input.peek(kLongestText);
  const size_t start = start_of_json(rest);
  if (start == std::string_view::npos || !reader_of_json(rest.substr(start))) return;
  fail_at(line + std::count(rest.begin(), rest.begin() + start, '\n'),
          "a second profile starts here; give each a file");
}

}  // namespace

bool read_json_document(Input& input, Builder& builder) {
  const std::string_view head = input.peek(kLongestText);
  const size_t start = start_of_json(head);
  if (start == std::string_view::npos) return false;
  const std::string_view text = head.substr(start);
  const JsonRead read = reader_of_json(text);
  if (!read && text[0] == '[' && contains(text, "\"dimensions\"") && contains(text, "\"values\"")) {
    throw NoProfile(
        "it holds the outputs of trtexec's --exportOutput, and no times; --exportProfile writes those");
  }
  if (!read) return false;

  const int64_t first_line = 1 + std::count(head.begin(), head.begin() + start, '\n');
  input.consume(start);
  JsonReader json(input, first_line);
  try {
    read(json, builder);
    refuse_second_json(input, json.finish());
    // The checksum of gzip comes last.
    do {
      input.consume(input.window().size());
    } while (input.refill());
  } catch (const CutOff& cut) {
    // A program that is killed leaves such a trace, and its events are good.
    if (builder.profile().events.empty()) throw;
    builder.profile().cut_short = fmt::format("the file is incomplete ({})", cut.what());
  }
  if (builder.is_empty()) throw NoProfile("the JSON holds no kernels, operators or layers");
  return true;
}

}  // namespace ferrule::profile::importing
