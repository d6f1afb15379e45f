#include "profiles.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <variant>

#include "api/full/compiled.h"
#include "arrays.h"
#include "calls.h"
#include "io/inputs.h"
#include "measure/random_inputs.h"
#include "measure/step_profile.h"
#include "profile/import/import.h"
#include "profile/model/store.h"
#include "profile/render/csv.h"
#include "profile/render/html.h"
#include "profile/render/json.h"
#include "profile/render/op_statistic.h"
#include "profile/render/perfetto.h"
#include "profile/render/text.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;

using SharedProfile = std::shared_ptr<const profile::Profile>;

/// A report or a comparison, with the profiles that its page draws.
class Analysis {
 public:
  Analysis(SharedProfile only, profile::Report report) : a_(std::move(only)), result_(std::move(report)) {}
  Analysis(SharedProfile a, SharedProfile b, profile::Comparison comparison)
      : a_(std::move(a)), b_(std::move(b)), result_(std::move(comparison)) {}

  std::string render(const std::string& format, size_t most_rows) const {
    if (const auto* report = std::get_if<profile::Report>(&result_)) {
      if (format == "table") return profile::report_text(*a_, *report, most_rows);
      if (format == "csv") return profile::report_csv(*a_, *report);
      if (format == "json") return profile::report_json(*a_, *report);
      if (format == "html") return profile::report_html(*a_, *report);
      if (format == "op-statistic") return profile::op_statistic_csv(*a_, *report);
      fail("the format {} is none of table, csv, json, html, perfetto and op-statistic", in_quotes(format));
    }
    const auto& comparison = std::get<profile::Comparison>(result_);
    if (format == "table") return profile::comparison_text(comparison, most_rows);
    if (format == "csv") return profile::comparison_csv(comparison);
    if (format == "json") return profile::comparison_json(comparison);
    if (format == "html") return profile::comparison_html(*a_, *b_, comparison);
    fail("the format {} is none of table, csv, json and html", in_quotes(format));
  }

  void save(const std::string& path, const std::string& format) const {
    if (format == "perfetto" && !b_)
      return stream_to_file(path, [&](const Sink& sink) { profile::write_perfetto(*a_, sink); });
    write_file(path, {render(format, SIZE_MAX)});
  }

 private:
  SharedProfile a_;
  SharedProfile b_;
  std::variant<profile::Report, profile::Comparison> result_;
};

template <class Work>
auto result_without_gil(const Work& work) {
  std::optional<decltype(work())> result;
  without_gil([&] { result.emplace(work()); });
  return std::move(result).value();
}

nb::bytes as_python_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

/// In the model's order, and undefined where not given.
std::vector<Tensor> copied_inputs(const onnx::Signature& signature, const nb::dict& given) {
  std::vector<Tensor> inputs(signature.inputs.size());
  for (const auto [key, exported] : given) {
    const std::string name = name_from(key);
    const BorrowedArray array = borrow_array(exported, "input", name);
    if (array.on_gpu) fail("input {} is on a GPU, but profile takes arrays in host memory", in_quotes(name));
    std::string bytes(static_cast<const char*>(array.view.data), array.memory.nbytes());
    inputs[io::input_position(signature, name)] = {array.view.dtype, array.view.shape,
                                                   Bytes::own(std::move(bytes))};
  }
  return inputs;
}

profile::Profile profile_engine(const Engine& engine, const nb::dict& given, double warmup_s,
                                double duration_s) {
  const std::shared_ptr<const compiler::Engine> compiled = api::compiled_engine(engine);
  const std::vector<Tensor> some = copied_inputs(compiled->signature(), given);
  return result_without_gil([&] {
    const std::vector<Tensor> inputs = measure::complete_inputs(compiled->signature(), some, {});
    const int threads = compiled->device_options().threads;
    // Random values must not decide a rank or an axis.
    const bool is_all_random = std::ranges::none_of(some, &Tensor::defined);
    const measure::Sessions sessions = measure::open_sessions(
        is_all_random ? compiled->executable_for() : compiled->executable_for(inputs), 1, threads);
    compiler::Session& session = *sessions.front();
    profile::Profile steps = measure::profile_of_steps(
        session.executable(), measure::time_steps(session, inputs, {warmup_s, duration_s}));
    steps.tool = "ferrule bench";
    steps.subject = compiled->source().name;
    steps.devices = {measure::profiled_device(compiled->device(), measure::threads_of_each(1, threads))};
    return steps;
  });
}

void define_profile(nb::module_& module) {
  nb::class_<profile::Profile>(module, "Profile")
      .def_static("of_engine", profile_engine)
      .def_static("read",
                  [](const nb::bytes& path) {
                    return result_without_gil([file = text_of(path)] { return profile::read_profile(file); });
                  })
      .def("subject", [](const profile::Profile& content) { return as_python_bytes(content.subject); })
      .def("save", [](const profile::Profile& content, const nb::bytes& path) {
        without_gil([&, file = text_of(path)] { profile::save(content, file); });
      });
}

Analysis report_on(const SharedProfile& content, std::optional<int64_t> iterations) {
  return {content, result_without_gil([&] { return profile::make_report(*content, iterations); })};
}

Analysis compare_sides(const SharedProfile& a, const nb::bytes& a_label, std::optional<int64_t> a_iterations,
                       const SharedProfile& b, const nb::bytes& b_label,
                       std::optional<int64_t> b_iterations) {
  return {a, b, result_without_gil([&, first = text_of(a_label), second = text_of(b_label)] {
            return profile::compare(first, profile::make_report(*a, a_iterations), second,
                                    profile::make_report(*b, b_iterations));
          })};
}

nb::bytes render_for_display(const Analysis& analysis, const std::string& format) {
  constexpr size_t kShownRows = 20;
  return as_python_bytes(result_without_gil([&] { return analysis.render(format, kShownRows); }));
}

}  // namespace

void define_profiles(nb::module_& module) {
  define_profile(module);
  nb::class_<Analysis>(module, "Analysis")
      .def_static("report", report_on, nb::arg(), nb::arg().none())
      .def_static("compare", compare_sides, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
                  nb::arg().none())
      .def("render", render_for_display)
      .def("save", [](const Analysis& analysis, const nb::bytes& path, const std::string& format) {
        without_gil([&, file = text_of(path)] { analysis.save(file, format); });
      });
}

}  // namespace ferrule::python
