#include "measure/check.h"

#include <filesystem>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/subject.h"
#include "compiler/options.h"
#include "io/data_sets.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

/// A data.json lies beside the data sets, and is meant for the model's own precision.
std::optional<measure::Tolerance> tolerance_for(const Arguments& arguments, const compiler::Engine& engine,
                                                const io::DataSet& first_set) {
  if (arguments.tolerance) return measure::Tolerance{*arguments.tolerance};
  if (arguments.data_folder.empty() || compiler::precision_of(engine.options_in_use()) != "fp32") return {};
  std::error_code ignored;
  for (const std::string& path : {first_set.name + "/data.json", first_set.name + "/../data.json"}) {
    if (std::filesystem::exists(path, ignored)) return measure::Tolerance{0, read_tolerance(path)};
  }
  return {};
}

std::string tolerance_text(const measure::Tolerance& tolerance) {
  if (!tolerance.each_element) return fmt::format("a relative L2 error of {:g}", tolerance.relative_l2);
  return fmt::format("rtol {:g} and atol {:g}", tolerance.each_element->relative,
                     tolerance.each_element->absolute);
}

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

void print_diagnosis(const measure::Diagnosis& diagnosis) {
  print_line();
  std::vector<std::vector<std::string>> rows;
  if (const auto& wrong = diagnosis.first) {
    rows.push_back(
        {"First wrong node", fmt::format("{} ({}), in its output {}", in_quotes(wrong->origin.name),
                                         wrong->origin.op_type, in_quotes(wrong->tensor))});
    rows.push_back({"Fused in a step of", quoted_list(diagnosis.step.onnx_nodes)});
    rows.push_back({"How", wrong->difference.text});
  } else {
    rows.push_back(
        {"First wrong node", "none: each step agrees with Ferrule's reference, within the tolerance"});
  }

  std::string cure;
  for (const std::string& glob : diagnosis.keep_fp32) cure += " --keep-fp32 " + shell_word(glob);
  if (diagnosis.passes_without_super_kernels) cure = " --no-super-kernels --effort 0";
  if (cure.empty() && diagnosis.passes_in_fp32) cure = " --precision fp32";
  if (!cure.empty()) {
    rows.push_back({"Passes if built with", cure.substr(1)});
  } else if (diagnosis.first) {
    rows.push_back(
        {"Cure",
         "none found, since strict fp32 fails too: the model magnifies rounding, or Ferrule has a fault"});
  } else {
    rows.push_back(
        {"Cure", "none found: make sure that the expected outputs come from this model and these inputs"});
  }
  print_table("<<", rows);
}

/// Returns how many outputs are wrong.
int64_t print_differences(const std::vector<io::DataSet>& sets, const std::vector<std::string>& output_names,
                          const std::vector<std::vector<measure::Difference>>& differences) {
  int64_t wrong = 0;
  for (size_t set = 0; set < sets.size(); ++set) {
    std::vector<std::vector<std::string>> rows;
    for (size_t i = 0; i < output_names.size(); ++i) {
      const measure::Difference& difference = differences[set][i];
      const bool right = difference.fault == measure::Fault::None;
      wrong += right ? 0 : 1;
      rows.push_back(
          {right ? "  ok" : "  WRONG", in_quotes(output_names[i]),
           right ? fmt::format("relative error {:.1e}", difference.relative_error) : difference.text});
    }
    print_line(printable(sets[set].name));
    print_table("<<<", rows);
  }
  return wrong;
}

}  // namespace

void check_command(const Arguments& arguments) {
  Arguments strict = arguments;
  const bool has_data = !arguments.data_folder.empty();
  if (has_data && strict.build.precision.empty()) strict.build.precision = "fp32";
  Subject subject(strict);
  const std::vector<io::DataSet> sets =
      has_data ? io::read_data_sets(subject.signature(), arguments.data_folder)
               : std::vector<io::DataSet>{{"Against the reference", subject.given_or_random_inputs(), {}}};
  if (!has_data) subject.executable_for(sets[0].inputs);

  if (subject.engine()->options_in_use().placeholder_scales)
    fail(
        "an engine with placeholder scales cannot be checked: give --calibration-data or "
        "--calibration-cache");

  std::vector<measure::Sample> samples;
  for (const io::DataSet& set : sets) samples.push_back({set.inputs, set.outputs});
  measure::Checker checker(subject.engine(), std::move(samples),
                           tolerance_for(arguments, *subject.engine(), sets[0]));
  const int64_t wrong = print_differences(sets, subject.signature().output_names, checker.compare_outputs());
  if (wrong == 0) {
    print_formatted("Passed: every output is within {}.", tolerance_text(checker.tolerance()));
    return;
  }
  print_diagnosis(checker.diagnose());
  fail("the check failed: {} not within {}",
       wrong == 1 ? "1 output is" : fmt::format("{} outputs are", wrong),
       tolerance_text(checker.tolerance()));
}

}  // namespace ferrule::cli
