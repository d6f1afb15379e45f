#include "expr/tensor.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/error.h"

namespace ferrule {
namespace {

constexpr int64_t kHostAlignment = 64;

int64_t bytes_for(DType dtype, const Dims& dims) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(element_count(dims), size_of(dtype), &bytes)) {
    fail("a tensor of shape {} is too large", to_string(dims));
  }
  return bytes;
}

/// Fills `to` in order, and returns its end.
template <class T>
T* gather_elements(T* to, const T* from, std::span<const int64_t> dims, std::span<const int64_t> strides) {
  if (dims.size() == 1) {
    for (int64_t i = 0; i < dims[0]; ++i) to[i] = from[i * strides[0]];
    return to + dims[0];
  }
  for (int64_t i = 0; i < dims[0]; ++i) {
    to = gather_elements(to, from + i * strides[0], dims.subspan(1), strides.subspan(1));
  }
  return to;
}

}  // namespace

int64_t element_count(const Dims& dims) {
  // Zeros are left out of the check, so that no stride of an empty tensor overflows either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t dim : dims) {
    if (dim < 0) fail("the shape {} has a negative size", to_string(dims));
    empty = empty || dim == 0;
    if (dim > 0 && __builtin_mul_overflow(count, dim, &count))
      fail("a tensor of shape {} is too large", to_string(dims));
  }
  return empty ? 0 : count;
}

std::string to_string(const Dims& dims) {
  return dims.empty() ? "scalar" : fmt::format("{}", fmt::join(dims, "x"));
}

std::shared_ptr<void> allocate_host(int64_t bytes) {
  static const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes < 0 || bytes > installed) {
    fail("a tensor of {} bytes is too large: this machine has {} bytes of memory", bytes, installed);
  }
  void* data = std::aligned_alloc(kHostAlignment, (bytes / kHostAlignment + 1) * kHostAlignment);
  if (data == nullptr) fail("out of memory: cannot allocate {} bytes", bytes);
  return {data, std::free};
}

Tensor::Tensor(DType dtype, Dims dims)
    : dtype_(dtype),
      dims_(std::move(dims)),
      size_(element_count(dims_)),
      data_(allocate_host(bytes_for(dtype, dims_))) {}

Tensor::Tensor(DType dtype, Dims dims, const Bytes& bytes)
    : dtype_(dtype), dims_(std::move(dims)), size_(element_count(dims_)) {
  if (bytes_for(dtype, dims_) != static_cast<int64_t>(bytes.size)) {
    fail("a {} tensor of shape {} takes {} bytes, but its data has {}", name_of(dtype), to_string(dims_),
         byte_size(), bytes.size);
  }
  if (bytes.size > 0 && reinterpret_cast<uintptr_t>(bytes.data.get()) % size_of(dtype) == 0) {
    data_ = std::const_pointer_cast<char>(bytes.data);
    return;
  }
  data_ = allocate_host(byte_size());
  std::copy_n(bytes.data.get(), bytes.size, static_cast<char*>(data_.get()));
}

Bytes Tensor::bytes() const {
  return {std::static_pointer_cast<const char>(data_), static_cast<size_t>(byte_size())};
}

double Tensor::as_double(int64_t index) const {
  return cast_scalar(at(index), compute_type(dtype_), DType::F64).f;
}

int64_t Tensor::as_integer(int64_t index) const {
  return cast_scalar(at(index), compute_type(dtype_), DType::I64).i;
}

Tensor Tensor::reshaped(Dims dims) const {
  if (element_count(dims) != size_) fail("cannot reshape {} to {}", to_string(dims_), to_string(dims));
  Tensor result = *this;
  result.dims_ = std::move(dims);
  return result;
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, dims_);
  if (dtype_ == DType::F32 && (dtype == DType::F16 || dtype == DType::BF16)) {
    std::ranges::transform(values<float>(), result.mutable_values<uint16_t>().begin(),
                           dtype == DType::F16 ? to_half : to_bfloat);
  } else if (dtype == DType::F32 && (dtype_ == DType::F16 || dtype_ == DType::BF16)) {
    std::ranges::transform(values<uint16_t>(), result.mutable_values<float>().begin(),
                           dtype_ == DType::F16 ? from_half : from_bfloat);
  } else {
    for (int64_t i = 0; i < size_; ++i) result.set(i, cast_scalar(at(i), compute_type(dtype_), dtype));
  }
  return result;
}

Tensor Tensor::gathered(Dims dims, const Dims& strides, int64_t offset) const {
  if (element_count(dims) == 0) return {dtype_, std::move(dims)};
  // Axes that continue one another merge, which makes the innermost run long.
  Dims runs = {1};
  Dims run_strides = {1};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    if (runs.back() != 1 && run_strides.back() != strides[axis] * dims[axis]) {
      runs.push_back(1);
      run_strides.push_back(1);
    }
    runs.back() *= dims[axis];
    run_strides.back() = strides[axis];
  }
  const size_t width = size_of(dtype_);
  if (runs.size() == 1 && run_strides[0] == 1)
    return {dtype_, std::move(dims), bytes().slice(offset * width, runs[0] * width)};

  Tensor result(dtype_, std::move(dims));
  const auto gather_as = [&]<class T>(T /*type*/) {
    gather_elements(result.mutable_values<T>().data(), values<T>().data() + offset, runs, run_strides);
  };
  if (width == 1) gather_as(uint8_t{});
  if (width == 2) gather_as(uint16_t{});
  if (width == 4) gather_as(uint32_t{});
  if (width == 8) gather_as(uint64_t{});
  return result;
}

}  // namespace ferrule
