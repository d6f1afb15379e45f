// The native half of the Python package. Arrays cross as plain bytes, and ferrule/engine.py types them.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "driver/library.h"
#include "expr/tensor.h"
#include "ferrule/engine.h"
#include "support/error.h"
#include "support/text.h"

namespace nb = nanobind;

namespace ferrule {
namespace {

using InputBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
/// The name, the type's name, the shape and the data.
using NamedInput = std::tuple<nb::bytes, std::string, Dims, InputBytes>;

/// Names and paths cross as bytes, since they need not be UTF-8.
std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void log_notice(const std::string& text) {
  const nb::gil_scoped_acquire lock;
  nb::module_::import_("logging").attr("getLogger")("ferrule").attr("warning")("%s", printable(text));
}

nb::list run(Context& context, const std::vector<NamedInput>& inputs) {
  std::map<std::string, ArrayView> views;
  for (const auto& [name, type, shape, data] : inputs) {
    const std::optional<DType> dtype = dtype_named(type);
    if (!dtype) fail("input {} is {}, which no engine takes", in_quotes(text_of(name)), type);
    if (std::cmp_not_equal(data.size() / size_of(*dtype), element_count(shape))) {
      internal_error("input {} has another size than its shape", in_quotes(text_of(name)));
    }
    views[text_of(name)] = {*dtype, shape, data.data()};
  }
  std::vector<Array> outputs;
  {
    const nb::gil_scoped_release unlock;
    outputs = context.run(views);
  }
  nb::list results;
  for (const Array& output : outputs) {
    const nb::capsule owner(new std::shared_ptr<void>(output.data),
                            [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
    const auto bytes = static_cast<size_t>(element_count(output.shape) * size_of(output.dtype));
    results.append(nb::make_tuple(std::string(name_of(output.dtype)), output.shape,
                                  nb::ndarray<nb::numpy, uint8_t>(output.data.get(), {bytes}, owner)));
  }
  return results;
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
            new (self) DeviceOptions{std::move(device), threads, std::move(cache_dir), log_notice};
          },
          nb::arg("device"), nb::arg("threads"), nb::arg("cache_dir").none());
}

void define_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def_static("build",
                  [](const nb::bytes& path, const BuildOptions& options, const DeviceOptions& where) {
                    const std::string file = text_of(path);
                    const nb::gil_scoped_release unlock;
                    return Engine::build(file, options, where);
                  })
      .def_static("build_from_bytes",
                  [](const nb::bytes& model, const BuildOptions& options, const DeviceOptions& where) {
                    const std::string_view content(model.c_str(), model.size());
                    const nb::gil_scoped_release unlock;
                    return Engine::build_from_bytes(content, options, where);
                  })
      .def_static("load",
                  [](const nb::bytes& path, const DeviceOptions& where) {
                    const std::string file = text_of(path);
                    const nb::gil_scoped_release unlock;
                    return Engine::load(file, where);
                  })
      .def("save",
           [](const Engine& engine, const nb::bytes& path) {
             const std::string file = text_of(path);
             const nb::gil_scoped_release unlock;
             engine.save(file);
           })
      .def("device", &Engine::device)
      .def("inputs",
           [](const Engine& engine) {
             nb::list inputs;
             for (const InputInfo& input : engine.inputs()) {
               inputs.append(
                   nb::make_tuple(bytes_of(input.name), std::string(name_of(input.dtype)), input.shape));
             }
             return inputs;
           })
      .def("output_names", [](const Engine& engine) {
        nb::list names;
        for (const std::string& name : engine.output_names()) names.append(bytes_of(name));
        return names;
      });
  nb::class_<Context>(module, "Context").def(nb::init<const Engine&>()).def("run", run);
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
}
