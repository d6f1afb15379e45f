// One run from Python: borrows the arrays, has the caller's library make the outputs, and queues the work.
#include "context.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <mutex>

#include "api/running/backend.h"
#include "arrays.h"
#include "calls.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;

/// What a run has borrowed from Python.
struct RunArrays {
  Inputs inputs;
  Outputs outputs;
  std::vector<nb::ndarray<nb::ro>> memory;
  bool any_on_host = false;

  MutableArrayView borrow(nb::handle exported, std::string_view kind, const std::string& name, bool has_gpu) {
    BorrowedArray array = borrow_array(exported, kind, name);
    if (array.on_gpu && !has_gpu)
      fail("{} {} is on a GPU, but the engine is on the CPU", kind, in_quotes(name));
    any_on_host |= !array.on_gpu;
    memory.push_back(std::move(array.memory));
    return std::move(array.view);
  }
};

class PythonContext {
 public:
  explicit PythonContext(const Engine& engine)
      : engine_(engine),
        backend_(*api::Backend::of(engine_)),
        gpu_(backend_.interface().gpu),
        context_(engine) {
    for (const std::string& name : backend_.interface().output_names)
      output_names_.push_back(name_to_python(name));
  }
  PythonContext(const PythonContext&) = delete;
  PythonContext& operator=(const PythonContext&) = delete;
  ~PythonContext() {
    try {
      if (gpu_ && made_gpu_results_) reclaim_results(*gpu_, true);
    } catch (const Error&) {
      // The driver may have shut down already.
    }
  }

  nb::dict run(const nb::dict& inputs, const nb::dict& outputs, std::optional<uintptr_t> stream,
               nb::handle allocate, nb::handle adopt, bool waits) {
    RunArrays arrays;
    for (const auto [key, exported] : inputs) {
      std::string name = name_from(key);
      MutableArrayView view = arrays.borrow(exported, "input", name, gpu_.has_value());
      arrays.inputs.emplace(std::move(name), ArrayView{view.dtype, std::move(view.shape), view.data});
    }
    for (const auto [key, exported] : outputs) {
      const std::string name = name_from(key);
      arrays.outputs[name] = arrays.borrow(exported, "output", name, gpu_.has_value());
    }
    nb::dict results;
    for (const nb::str& name : output_names_) results[name] = nb::none();
    if (!allocate.is_none()) allocate_outputs(allocate, arrays, results);

    // Nothing keeps host memory alive for a queued run, and nothing tells the users of a Result when it is
    // ready.
    const bool makes_results = arrays.outputs.size() < output_names_.size();
    std::vector<Array> finished = run_natively(arrays, stream, waits || arrays.any_on_host || makes_results);
    if (!makes_results) return results;
    made_gpu_results_ |= stream.has_value();
    for (size_t i = 0; i < finished.size(); ++i) {
      if (!arrays.outputs.contains(backend_.interface().output_names[i]))
        results[output_names_[i]] = adopt(result_of(std::move(finished[i]), stream ? gpu_ : std::nullopt));
    }
    return results;
  }

  void wait() {
    without_gil([&] {
      const std::lock_guard lock(mutex_);
      context_.wait();
    });
  }

 private:
  /// For each output, its shape and its type's name, or None where the shape is not known before the run.
  nb::list plans_for(const Inputs& inputs) {
    const auto is_same = [](const auto& input, const auto& known) {
      return input.first == known.first && input.second.shape == known.second;
    };
    if (plans_ && std::ranges::equal(inputs, planned_shapes_, is_same)) return *plans_;
    InputShapes shapes;
    for (const auto& [name, input] : inputs) shapes[name] = input.shape;
    nb::list plans;
    for (const OutputInfo& output : engine_.outputs(shapes)) {
      if (std::ranges::count(output.shape, -1) > 0) {
        plans.append(nb::none());
      } else {
        plans.append(nb::make_tuple(nb::tuple(nb::cast(output.shape)), std::string(name_of(output.dtype))));
      }
    }
    planned_shapes_ = std::move(shapes);
    plans_ = plans;
    return plans;
  }

  void allocate_outputs(nb::handle allocate, RunArrays& arrays, const nb::dict& results) {
    if (backend_.schedule() == nullptr) return;
    const nb::list plans = plans_for(arrays.inputs);
    for (size_t i = 0; i < output_names_.size(); ++i) {
      const std::string& name = backend_.interface().output_names[i];
      const nb::object plan = plans[i];
      if (plan.is_none() || arrays.outputs.contains(name)) continue;
      const auto made = nb::cast<nb::tuple>(allocate(plan, gpu_));
      results[output_names_[i]] = made[0];
      arrays.outputs[name] = arrays.borrow(made[1], "output", name, true);
    }
  }

  std::vector<Array> run_natively(const RunArrays& arrays, std::optional<uintptr_t> stream, bool waits) {
    std::vector<Array> finished;
    without_gil([&] {
      const std::lock_guard lock(mutex_);
      if (!stream || !gpu_) {
        finished = context_.run(arrays.inputs, arrays.outputs);
        return;
      }
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      finished = context_.enqueue(arrays.inputs, arrays.outputs, reinterpret_cast<CUstream_st*>(*stream));
      if (!waits) return;
      context_.wait();
      reclaim_results(*gpu_, false);
    });
    return finished;
  }

  Engine engine_;
  const api::Backend& backend_;
  std::optional<int> gpu_;
  /// Taken without the GIL. A context that threads share is slow, but must not crash.
  std::mutex mutex_;
  Context context_;

  // Guarded by the GIL.
  std::vector<nb::str> output_names_;
  InputShapes planned_shapes_;
  std::optional<nb::list> plans_;
  bool made_gpu_results_ = false;
};

}  // namespace

void define_context(nb::module_& module) {
  nb::class_<PythonContext>(module, "Context")
      .def(nb::init<const Engine&>())
      .def("run", &PythonContext::run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
           nb::arg())
      .def("wait", &PythonContext::wait);
}

}  // namespace ferrule::python
