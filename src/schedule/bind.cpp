#include "schedule/bind.h"

#include "support/error.h"
#include "support/text.h"

namespace ferrule {

std::vector<std::string> names_of(std::span<const SymbolInfo> symbols) {
  std::vector<std::string> names;
  names.reserve(symbols.size());
  for (const SymbolInfo& symbol : symbols) names.push_back(symbol.name);
  return names;
}

std::vector<std::string> names_of(std::span<const TensorInfo> tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  return names;
}

std::vector<int64_t> typical_values(std::span<const SymbolInfo> symbols) {
  std::vector<int64_t> values;
  values.reserve(symbols.size());
  for (const SymbolInfo& symbol : symbols) values.push_back(symbol.typical);
  return values;
}

InputBinder::InputBinder(std::span<const SymbolInfo> symbols)
    : symbols_(symbols), values_(symbols.size()), bound_by_(symbols.size(), nullptr) {
  for (size_t id = 0; id < symbols.size(); ++id) values_[id] = symbols[id].bounds.min;
}

void InputBinder::bind(const TensorInfo& declared, DType dtype, const Dims& dims) {
  if (dtype != declared.dtype) {
    fail("input {} is {}, but the engine takes {}", in_quotes(declared.name), name_of(dtype),
         name_of(declared.dtype));
  }
  if (dims.size() != declared.shape.size()) {
    fail("input {} has shape {} (rank {}), but the engine takes {} (rank {})", in_quotes(declared.name),
         to_string(dims), dims.size(), printable(to_string(declared.shape, names_of(symbols_))),
         declared.shape.size());
  }
  for (size_t axis = 0; axis < dims.size(); ++axis) bind_axis(declared, dims, axis);
}

void InputBinder::bind_axis(const TensorInfo& declared, const Dims& dims, size_t axis) {
  const Expr& expected = declared.shape[axis];
  const int64_t size = dims[axis];
  if (expected.op() != Op::Symbol) {
    if (expected.is(size)) return;
    fail("input {} has shape {}, but the engine takes {}: axis {} must be {}", in_quotes(declared.name),
         to_string(dims), printable(to_string(declared.shape, names_of(symbols_))), axis,
         to_string(expected));
  }

  const int id = expected.id();
  const SymbolInfo& symbol = symbols_[id];
  if (size < symbol.bounds.min || size > symbol.bounds.max) {
    fail(
        "input {} has shape {}, but the engine was built for {} (axis {}) from {} to {}; build it with a "
        "wider range of shapes",
        in_quotes(declared.name), to_string(dims), in_quotes(symbol.name), axis, symbol.bounds.min,
        symbol.bounds.max);
  }
  if (bound_by_[id] != nullptr && values_[id] != size) {
    fail("input {} has shape {}, which makes {} (axis {}) {}, but input {} made it {}",
         in_quotes(declared.name), to_string(dims), in_quotes(symbol.name), axis, size,
         in_quotes(bound_by_[id]->name), values_[id]);
  }
  values_[id] = size;
  bound_by_[id] = &declared;
}

std::vector<int64_t> bind_inputs(std::span<const SymbolInfo> symbols, std::span<const TensorInfo> declared,
                                 std::span<const Tensor> inputs) {
  if (inputs.size() != declared.size()) {
    fail("the engine takes {}, but got {}", counted(std::ssize(declared), "input"), inputs.size());
  }
  InputBinder binder(symbols);
  for (size_t i = 0; i < inputs.size(); ++i) binder.bind(declared[i], inputs[i].dtype(), inputs[i].dims());
  return binder.values();
}

}  // namespace ferrule
