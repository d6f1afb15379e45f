// Arrays between Python and the library. ferrule/_arrays.py knows the kinds of array, and this only their
// memory.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <string>
#include <string_view>

#include "ferrule/engine.h"

namespace ferrule::python {

/// Keeps the memory alive. It is made and destroyed with the GIL.
struct BorrowedArray {
  MutableArrayView view;
  bool on_gpu = false;
  nanobind::ndarray<nanobind::ro> memory;
  /// Instead of `memory`, where DLPack only described the array.
  nanobind::object owner;
};

/// `exported` is a DLPack capsule or, since NumPy exports no bfloat16, a tuple of a type's name, a shape and
/// bytes. `kind` is "input" or "output".
BorrowedArray borrow_array(nanobind::handle exported, std::string_view kind, const std::string& name);

/// Nothing unless the tensor is dense, of a type that engines take, and on the host or an NVIDIA GPU.
std::optional<BorrowedArray> view_of(const nanobind::dlpack::dltensor& tensor);

/// A finished output in the library's own memory, as a `_core.Result`.
nanobind::object result_of(Array array, std::optional<int> gpu);

/// A result on a GPU may be let go while a stream that we do not know still reads it, so its memory is held
/// back. Once enough has gathered, or with `all`, this waits for the whole device and gives it back.
void reclaim_results(int gpu, bool all);

void define_result(nanobind::module_& module);

}  // namespace ferrule::python
