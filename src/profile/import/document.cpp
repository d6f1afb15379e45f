#include "profile/import/document.h"

#include "profile/import/labels.h"
#include "profile/import/limits.h"
#include "profile/import/msprof_op.h"
#include "profile/import/ncu.h"
#include "profile/import/strings.h"
#include "profile/import/summary_table.h"
#include "profile/import/table.h"
#include "profile/import/timeline_table.h"
#include "profile/import/trtexec.h"
#include "support/text.h"

namespace ferrule::profile::importing {
namespace {

constexpr const char* kRunsOfNcu = "The file seems to hold several runs of ncu, whose times are added up.";

/// The report that a title of nsys names, without underscores: "[6/8] Executing 'cuda_gpu_kern_sum' stats
/// report", or "** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):".
std::optional<std::string> nsys_report(std::string_view lower) {
  std::string_view report;
  if (contains(lower, "executing '") && lower.ends_with("stats report")) {
    report = after(lower, "'");
  } else if (lower.starts_with("** ") && lower.ends_with("):")) {
    report = lower.substr(lower.rfind('(') + 1);
  } else {
    return std::nullopt;
  }
  return replaced(report.substr(0, report.find_first_of("':)")), "_", "");
}

Topic topic_of_report(std::string_view report) {
  if (is_one_of(report, {"cudaapisum", "cudaapitrace"})) return Topic::Api;
  if (is_one_of(report, {"nvtxsum", "nvtxppsum", "nvtxsesum", "nvtxpushpopsum", "nvtxstartendsum"})) {
    return Topic::Ranges;
  }
  const bool is_of_gpu =
      report.starts_with("cudagpu") || report.starts_with("gpu") || report.ends_with("apigpusum");
  return is_of_gpu ? Topic::Kernels : Topic::Other;
}

/// The titles of nsys before 2022: "CUDA API Statistics:", or "CUDA API Statistics (nanoseconds)".
std::optional<Topic> topic_of_old_title(std::string_view lower) {
  if (!contains(lower, " statistics") || !(lower.ends_with(':') || lower.ends_with(')'))) return std::nullopt;
  if (lower.starts_with("cuda api")) return Topic::Api;
  if (lower.starts_with("cuda kernel") || lower.starts_with("cuda memory")) return Topic::Kernels;
  if (lower.starts_with("nvtx")) return Topic::Ranges;
  return lower.starts_with("operating system") ? std::optional(Topic::Other) : std::nullopt;
}

/// Such a title may end in the unit of its table: "(nanoseconds)", "(by size in KiB):".
std::string unit_in_title(std::string_view title) {
  title = title.substr(0, title.rfind(')'));
  const std::string_view word = title.substr(title.find_last_of("( ") + 1);
  return std::string(is_known_unit(word) ? word : "");
}

bool is_elision(std::string_view lower) {
  return lower.starts_with("...") || lower.starts_with("…") ||
         is_one_of(lower, {"[...]", "(...)", "<truncated>", "<snip>"});
}

/// A spreadsheet saves a line of a log as a row, with empty cells behind it.
std::string_view without_padding_cells(std::string_view line) {
  line = trimmed(line);
  while (line.ends_with(',') || line.ends_with(';') || line.ends_with(",\"\"") || line.ends_with(";\"\"")) {
    line = trimmed(line.substr(0, line.find_last_of(",;")));
  }
  const bool is_quoted = line.size() > 1 && line[0] == '"' && line.find('"', 1) == line.size() - 1;
  return is_quoted ? line.substr(1, line.size() - 2) : line;
}

class Document {
 public:
  Document(Input& input, Builder& builder)
      : builder_(builder), lines_(input), summaries_(builder), ncu_(builder, mark_), trtexec_(builder) {}

  void read() {
    while (const std::optional<Line> line = lines_.next()) {
      if (table_ && table_->take(*line, lines_)) continue;
      if (ncu_.take(*line)) {
        close_table();
      } else if (std::optional<Header> header = Header::find(line->text)) {
        open_table(std::move(*header), line->number);
      } else {
        note(*line);
      }
    }
    close_table();
    ncu_.finish();
    summaries_.finish();
    keep_cut_kernels_apart(builder_);
    trtexec_.finish();
    if (builder_.is_empty()) throw NoProfile(why_empty());
    builder_.set_tool("table");
  }

 private:
  void open_table(Header header, int64_t line) {
    close_table();
    count_as_log(0);
    const int total = header.index(header.has(Role::Total) ? Role::Total : Role::Time);
    if (total >= 0 && header.columns()[total].unit.empty()) header.set_unit(total, title_unit_);
    title_unit_.clear();
    std::unique_ptr<TableReader> reader = reader_for(header, line);
    table_ = std::make_unique<Table>(std::move(header), mark_, std::move(reader));
    if (first_header_line_ == 0) first_header_line_ = line;
    topic_ = Topic::Unknown;
  }

  std::unique_ptr<TableReader> reader_for(const Header& header, int64_t line) {
    switch (header.layout()) {
      case Layout::Summary: return summaries_.open(header, topic_, process_, line);
      case Layout::Timeline:
        return topic_ == Topic::Other ? nullptr : timeline_reader(header, builder_, last_starts_);
      case Layout::NcuDetails:
      case Layout::NcuRaw:
        // Where launches have ids, the reader can tell a second run from a table that goes on.
        if (!header.has(Role::Id) && !builder_.profile().counters.empty()) builder_.add_notice(kRunsOfNcu);
        return ncu_metrics_reader(builder_, mark_, timed_launches_);
      case Layout::NcuSource: return ncu_source_reader(builder_, source_kernel_);
      case Layout::Cores: return cores_reader(builder_);
    }
    return nullptr;
  }

  void close_table() {
    if (!table_) return;
    if (const int64_t line = table_->finish()) {
      builder_.add_notice(
          fmt::format("Line {} has the shape of a row but no number, and was left out.", line));
    }
    table_.reset();
  }

  void start_topic(Topic topic, std::string_view tool) {
    close_table();
    topic_ = topic;
    builder_.set_tool(tool);
  }

  void count_as_log(size_t bytes) {
    log_bytes_ += bytes;
    if (++log_lines_ <= kMostLogLines && log_bytes_ <= kMostLogBytes) return;
    fail("it has over the limit of {} lines or {} of text that is in no table", kMostLogLines,
         format_bytes(kMostLogBytes));
  }

  /// Takes a line that is in no table.
  void note(const Line& line) {
    count_as_log(line.text.size());
    const std::string plain = with_plain_spaces(line.text);
    const std::string_view text = without_padding_cells(plain);
    if (text.empty()) return;
    const std::string lower = lowered(text);
    if (const std::optional<std::string> report = nsys_report(lower)) {
      start_topic(topic_of_report(*report), "nsys");
    } else if (lower.starts_with("** ") && lower.ends_with(':')) {
      // Ferrule's reports go on with tables of steps and counters, whose rows are no kernels.
      close_table();
    } else if (const std::optional<Topic> topic = topic_of_old_title(lower)) {
      start_topic(*topic, "nsys");
      title_unit_ = unit_in_title(text);
    } else if (lower.starts_with("=== profile (")) {
      start_topic(Topic::Layers, "trtexec");
    } else if (lower.starts_with("==") && lower.size() > 2 &&
               (is_digit(lower[2]) || lower.starts_with("======== "))) {
      note_nvprof(text, lower);
    } else if (lower.starts_with("==prof== connected to process") && ncu_.has_launches()) {
      builder_.add_notice(kRunsOfNcu);
    } else if (table_ && is_elision(lower)) {
      table_->note_ellipsis(line.number);
      builder_.add_notice("An ellipsis stands for rows of a table, whose time is not counted.");
    } else if (lower.starts_with("skipped:") || lower.starts_with("==error==") ||
               lower.starts_with("==warning==")) {
      if (complaint_line_ == 0) complaint_line_ = line.number;
    } else if (lower.starts_with("\"kernel name\",") || lower.starts_with("kernel name,")) {
      const Cells cells = split_cells(text, ',').value_or(Cells());
      if (cells.size() > 1) source_kernel_ = cells[1];
    }
    trtexec_.note(text, line.number);
  }

  void note_nvprof(std::string_view text, std::string_view lower) {
    if (const std::string_view command = after(text, "profiling application:"); !command.empty()) {
      builder_.profile().subject = without_folders(command.substr(0, command.find(' ')));
    } else if (lower.ends_with("result:") || lower.ends_with("api calls:")) {
      Topic topic = lower.ends_with("api calls:") ? Topic::Api : Topic::Other;
      if (contains(lower, "profiling result"))
        topic = contains(lower, "unified") ? Topic::Migrations : Topic::Kernels;
      start_topic(topic, "nvprof");
      process_ = text.substr(0, std::min<size_t>(text.find(' '), 32));
    }
  }

  std::string why_empty() const {
    if (first_header_line_ != 0) {
      return fmt::format("line {}: the table has no rows of kernels, copies, calls or ranges",
                         first_header_line_);
    }
    if (complaint_line_ != 0)
      return fmt::format("line {}: the profiler says here why it recorded nothing", complaint_line_);
    return "it is in no known format; a table needs a header with a name and a time, such as 'Name,Total "
           "Time (us)'";
  }

  Builder& builder_;
  Lines lines_;
  DecimalMark mark_;
  SummaryTables summaries_;
  LastStarts last_starts_;
  TimedLaunches timed_launches_;
  NcuText ncu_;
  TrtexecLog trtexec_;
  std::unique_ptr<Table> table_;
  Topic topic_ = Topic::Unknown;
  std::string title_unit_;
  std::string process_;
  std::string source_kernel_ = std::string(kUnnamedKernel);
  int64_t first_header_line_ = 0;
  int64_t complaint_line_ = 0;
  int64_t log_lines_ = 0;
  int64_t log_bytes_ = 0;
};

}  // namespace

void read_document(Input& input, Builder& builder) { Document(input, builder).read(); }

}  // namespace ferrule::profile::importing
