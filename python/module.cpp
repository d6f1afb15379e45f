// The native half of the Python package. The public names, their types and their documentation are in
// ferrule/.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "array_library.h"
#include "arrays.h"
#include "calls.h"
#include "context.h"
#include "driver/library.h"
#include "expr/dtype.h"
#include "ferrule/engine.h"
#include "profiles.h"

namespace nb = nanobind;

namespace ferrule {
namespace {

using python::text_of;

/// For work that may build.
Engine make_engine(const std::function<Engine()>& make) {
  std::optional<Engine> engine;
  python::without_gil([&] { engine = make(); });
  return engine.value();  // NOLINT(bugprone-unchecked-optional-access)
}

/// Of InputInfo or OutputInfo.
template <class Info>
nb::list describe_tensors(const std::vector<Info>& tensors) {
  nb::list described;
  for (const Info& tensor : tensors)
    described.append(nb::make_tuple(python::name_to_python(tensor.name), std::string(name_of(tensor.dtype)),
                                    tensor.shape));
  return described;
}

void define_options(nb::module_& module) {
  nb::class_<Int8Options>(module, "Int8Options")
      .def_rw("calibration_data", &Int8Options::calibration_data)
      .def_rw("calibration_method", &Int8Options::calibration_method)
      .def_rw("calibration_cache", &Int8Options::calibration_cache)
      .def_rw("max_error", &Int8Options::max_error, nb::arg("value").none())
      .def_rw("best", &Int8Options::best);
  nb::class_<SuperKernelScope>(module, "SuperKernelScope")
      .def(nb::init<>())
      .def_rw("name", &SuperKernelScope::name)
      .def_rw("nodes", &SuperKernelScope::nodes)
      .def_rw("options", &SuperKernelScope::options);
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def(nb::init<>())
      .def_rw("target", &BuildOptions::target)
      .def_rw("emulate", &BuildOptions::emulate)
      .def_rw("precision", &BuildOptions::precision)
      .def_rw("shapes", &BuildOptions::shapes)
      .def_rw("min_shapes", &BuildOptions::min_shapes)
      .def_rw("opt_shapes", &BuildOptions::opt_shapes)
      .def_rw("max_shapes", &BuildOptions::max_shapes)
      .def_rw("effort", &BuildOptions::effort)
      .def_rw("keep_fp32", &BuildOptions::keep_fp32)
      .def_rw("keep_fp16", &BuildOptions::keep_fp16)
      .def_rw("super_kernels", &BuildOptions::super_kernels)
      .def_rw("no_super_kernels", &BuildOptions::no_super_kernels)
      .def_rw("int8", &BuildOptions::int8);
  nb::class_<DeviceOptions>(module, "DeviceOptions")
      .def(
          "__init__",
          [](DeviceOptions* self, std::string device, int threads, std::optional<std::string> cache_dir) {
            new (self) DeviceOptions{std::move(device), threads, std::move(cache_dir), python::log_notice,
                                     python::signal_has_raised};
          },
          nb::arg("device"), nb::arg("threads"), nb::arg("cache_dir").none());
}

void define_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def_static(
          "build",
          [](const nb::bytes& path, const BuildOptions& options, const DeviceOptions& where) {
            return make_engine([&, file = text_of(path)] { return Engine::build(file, options, where); });
          })
      .def_static("build_from_bytes",
                  [](const nb::bytes& model, const BuildOptions& options, const DeviceOptions& where) {
                    const std::string_view content(model.c_str(), model.size());
                    return make_engine([&] { return Engine::build_from_bytes(content, options, where); });
                  })
      .def_static("load",
                  [](const nb::bytes& path, const DeviceOptions& where) {
                    return make_engine([&, file = text_of(path)] { return Engine::load(file, where); });
                  })
      .def("on_device",
           [](const Engine& engine, const DeviceOptions& where) {
             return make_engine([&] { return engine.on_device(where); });
           })
      .def("save",
           [](const Engine& engine, const nb::bytes& path) {
             python::without_gil([&, file = text_of(path)] { engine.save(file); });
           })
      .def("device", &Engine::device)
      .def("inputs", [](const Engine& engine) { return describe_tensors(engine.inputs()); })
      .def("outputs",
           [](const Engine& engine, const nb::dict& by_name) {
             InputShapes shapes;
             for (const auto [name, shape] : by_name)
               shapes[python::name_from(name)] = nb::cast<std::vector<int64_t>>(shape);
             return describe_tensors(engine.outputs(shapes));
           })
      .def("output_names", [](const Engine& engine) {
        nb::list names;
        for (const std::string& name : engine.output_names()) names.append(python::name_to_python(name));
        return names;
      });
}

/// Unlike nanobind's own translator, this takes a message that is not valid UTF-8.
void raise_error(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const nb::object text =
        nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
  }
}

}  // namespace
}  // namespace ferrule

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  // An engine that lives until the interpreter ends is no leak.
  nb::set_leak_warnings(false);
  PyObject* error =
      PyErr_NewExceptionWithDoc("ferrule.Error", "Any failure of Ferrule.", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(ferrule::raise_error, error);
  module.attr("version") = std::string(ferrule::version());
  module.def("add_library_folder",
             [](const std::string& folder) { ferrule::driver::add_library_folder(folder); });
  ferrule::define_options(module);
  ferrule::define_engine(module);
  ferrule::python::define_result(module);
  ferrule::python::define_array_library(module);
  ferrule::python::define_context(module);
  ferrule::python::define_profiles(module);
}
