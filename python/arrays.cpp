#include "arrays.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <span>

#include "driver/handles.h"
#include "expr/tensor.h"
#include "support/error.h"
#include "support/text.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;

constexpr size_t kMostHeldResults = 32;
constexpr int64_t kMostHeldBytes = int64_t{128} << 20;

nb::dlpack::dtype dlpack_type_of(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_signed_integer(dtype) ? Code::Int : Code::UInt;
  if (is_float(dtype)) code = dtype == DType::BF16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::Bool) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<DType> dtype_of(nb::dlpack::dtype type) {
  for (int number = static_cast<int>(DType::F64); number >= 0; --number) {
    if (dlpack_type_of(static_cast<DType>(number)) == type) return static_cast<DType>(number);
  }
  return std::nullopt;
}

bool is_dense(std::span<const int64_t> shape, const int64_t* strides) {
  if (strides == nullptr || std::ranges::count(shape, 0) > 0) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

BorrowedArray borrow_bytes(const nb::tuple& exported, std::string_view kind, const std::string& name) {
  const auto type = nb::cast<std::string>(exported[0]);
  const std::optional<DType> dtype = dtype_named(type);
  if (!dtype) fail("{} {} is {}, which no engine takes", kind, in_quotes(name), type);
  BorrowedArray array = {
      {*dtype, nb::cast<Dims>(exported[1])}, false, nb::cast<nb::ndarray<nb::ro>>(exported[2])};
  if (std::cmp_not_equal(array.memory.nbytes() / size_of(*dtype), element_count(array.view.shape)))
    internal_error("{} {} has another size than its shape", kind, in_quotes(name));
  array.view.data = const_cast<void*>(array.memory.data());
  return array;
}

struct HeldResults {
  std::vector<std::shared_ptr<void>> memory;
  int64_t bytes = 0;
};

struct Quarantine {
  std::mutex mutex;
  std::map<int, HeldResults> by_gpu;
};

/// Never destroyed, since another library may let go of a result while the process exits.
Quarantine& quarantine() {
  static auto* const instance = new Quarantine;
  return *instance;
}

struct Result {
  Array array;
  std::optional<int> gpu;

  int64_t bytes() const { return element_count(array.shape) * size_of(array.dtype); }
  std::pair<int, int> device() const {
    return gpu ? std::pair(+nb::device::cuda::value, *gpu) : std::pair(+nb::device::cpu::value, 0);
  }
  nb::capsule owner() const {
    return {new std::shared_ptr<void>(array.data),
            [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); }};
  }
};

/// The run has ended, so there is nothing for the consumer's stream to wait for.
nb::ndarray<> export_result(const Result& result, const nb::kwargs& options) {
  const nb::object device = options.attr("get")("dl_device");
  if (options.attr("get")("copy").is(Py_True) ||
      (!device.is_none() && !device.equal(nb::cast(result.device()))))
    throw nb::buffer_error("a result of Ferrule is shared where it lies, and not copied");
  const std::vector<size_t> shape(result.array.shape.begin(), result.array.shape.end());
  return {result.array.data.get(),
          shape.size(),
          shape.data(),
          result.owner(),
          nullptr,
          dlpack_type_of(result.array.dtype),
          result.device().first,
          result.device().second};
}

}  // namespace

std::optional<BorrowedArray> view_of(const nb::dlpack::dltensor& tensor) {
  const std::optional<DType> dtype = dtype_of(tensor.dtype);
  const std::span<const int64_t> shape(tensor.shape, tensor.ndim);
  const int device = tensor.device.device_type;
  const bool on_gpu = device == nb::device::cuda::value || device == nb::device::cuda_managed::value;
  const bool on_host = device == nb::device::cpu::value || device == nb::device::cuda_host::value;
  if (!dtype || !is_dense(shape, tensor.strides) || !(on_gpu || on_host)) return std::nullopt;
  return BorrowedArray{
      {*dtype, {shape.begin(), shape.end()}, static_cast<char*>(tensor.data) + tensor.byte_offset}, on_gpu};
}

BorrowedArray borrow_array(nb::handle exported, std::string_view kind, const std::string& name) {
  if (nb::isinstance<nb::tuple>(exported)) return borrow_bytes(nb::borrow<nb::tuple>(exported), kind, name);
  nb::ndarray<nb::ro> memory;
  if (!nb::try_cast(exported, memory, false)) fail("{} {} gave no DLPack tensor", kind, in_quotes(name));
  std::optional<BorrowedArray> array = view_of({const_cast<void*>(memory.data()),
                                                {memory.device_type(), memory.device_id()},
                                                static_cast<int32_t>(memory.ndim()),
                                                memory.dtype(),
                                                const_cast<int64_t*>(memory.shape_ptr()),
                                                const_cast<int64_t*>(memory.stride_ptr())});
  if (array) {
    array->memory = std::move(memory);
    return *std::move(array);
  }
  if (!dtype_of(memory.dtype()))
    fail("{} {} has a type of element that no engine takes", kind, in_quotes(name));
  if (!is_dense({memory.shape_ptr(), memory.ndim()}, memory.stride_ptr()))
    fail("{} {} is not contiguous in row-major order", kind, in_quotes(name));
  fail("{} {} is neither in host memory nor on an NVIDIA GPU", kind, in_quotes(name));
}

nb::object result_of(Array array, std::optional<int> gpu) {
  Result result = {std::move(array), gpu};
  if (gpu) {
    const std::shared_ptr<void> memory = result.array.data;
    result.array.data = {memory.get(), [memory, gpu = *gpu, bytes = result.bytes()](void* /*address*/) {
                           const std::lock_guard lock(quarantine().mutex);
                           HeldResults& held = quarantine().by_gpu[gpu];
                           held.memory.push_back(memory);
                           held.bytes += bytes;
                         }};
  }
  return nb::cast(std::move(result));
}

void reclaim_results(int gpu, bool all) {
  HeldResults ready;
  {
    const std::lock_guard lock(quarantine().mutex);
    HeldResults& held = quarantine().by_gpu[gpu];
    if (all || held.memory.size() >= kMostHeldResults || held.bytes >= kMostHeldBytes) std::swap(ready, held);
  }
  if (ready.memory.empty()) return;
  const driver::DeviceScope scope(gpu);
  driver::synchronize_device();
}

void define_result(nb::module_& module) {
  nb::class_<Result>(module, "Result",
                     "An output of a finished run, which any `from_dlpack` takes without a copy.")
      .def_prop_ro("dtype", [](const Result& result) { return std::string(name_of(result.array.dtype)); })
      .def_prop_ro("shape", [](const Result& result) { return nb::tuple(nb::cast(result.array.shape)); })
      .def("__dlpack_device__", &Result::device)
      .def("__dlpack__", export_result)
      .def("_host_bytes", [](const Result& result) {
        if (result.gpu) internal_error("a result on the GPU was taken for one on the host");
        return nb::ndarray<nb::numpy, uint8_t>(result.array.data.get(), {static_cast<size_t>(result.bytes())},
                                               result.owner());
      });
}

}  // namespace ferrule::python
