#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "expr/scalar.h"
#include "support/bytes.h"

namespace ferrule {

using Dims = std::vector<int64_t>;

/// Throws on a negative size or on overflow.
int64_t element_count(const Dims& dims);
/// "1x3x224x224", or "scalar".
std::string to_string(const Dims& dims);

/// 64-byte aligned, uninitialised host memory. Refuses with an Error more than the machine can give.
std::shared_ptr<void> allocate_host(int64_t bytes);

/// A dense row-major array in host memory. Copies share the data: write only to one that you just made.
class Tensor {
 public:
  Tensor() = default;
  /// Uninitialised.
  Tensor(DType dtype, Dims dims);
  /// Shares `bytes`, or copies them if they are not aligned to the element size. Checks their length.
  Tensor(DType dtype, Dims dims, const Bytes& bytes);

  template <class T>
  static Tensor from(DType dtype, Dims dims, const std::vector<T>& values) {
    return {dtype, std::move(dims),
            Bytes::own({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)})};
  }

  bool defined() const { return data_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Dims& dims() const { return dims_; }
  int rank() const { return static_cast<int>(dims_.size()); }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }

  const void* data() const { return data_.get(); }
  void* mutable_data() { return data_.get(); }
  Bytes bytes() const;
  template <class T>
  std::span<const T> values() const {
    return {static_cast<const T*>(data()), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {static_cast<T*>(mutable_data()), static_cast<size_t>(size_)};
  }

  /// An element by flat index, as `compute_type(dtype())`.
  Scalar at(int64_t index) const { return read_scalar(data(), dtype_, index); }
  void set(int64_t index, Scalar value) { write_scalar(mutable_data(), dtype_, index, value); }
  double as_double(int64_t index) const;
  int64_t as_integer(int64_t index) const;

  /// Shares the data.
  Tensor reshaped(Dims dims) const;
  /// Converts as Op::Cast does. Shares the data if the type is the same.
  Tensor converted(DType dtype) const;
  /// Copies the elements at `offset + sum(index * strides)`, which the caller knows to be in range.
  Tensor gathered(Dims dims, const Dims& strides, int64_t offset = 0) const;

 private:
  DType dtype_ = DType::F32;
  Dims dims_;
  int64_t size_ = 0;
  std::shared_ptr<void> data_;
};

}  // namespace ferrule
