#include "reference/tape.h"

#include <algorithm>
#include <unordered_map>

#include "expr/traverse.h"
#include "support/error.h"

namespace ferrule::reference {

/// A row of values for each instruction and for each axis.
struct Tape::Registers {
  int64_t width = 0;
  std::vector<Scalar> results;
  std::vector<Scalar> indices;

  Scalar* result(int position) { return results.data() + position * width; }
  Scalar* index(int axis) { return indices.data() + axis * width; }
};

Tape::Tape(const std::vector<Expr>& roots, std::span<const Tensor> inputs, std::span<const int64_t> symbols)
    : inputs_(inputs), symbols_(symbols) {
  std::unordered_map<Expr, int, ExprHash> positions;
  for (const Expr& expr : post_order(roots)) {
    Instruction instruction{expr, {}};
    for (const Expr& operand : expr.operands()) instruction.operands.push_back(positions.at(operand));
    positions.emplace(expr, static_cast<int>(instructions_.size()));
    instructions_.push_back(std::move(instruction));
  }
  for (const Expr& root : roots) roots_.push_back(positions.at(root));
}

void Tape::run(const Dims& domain, int64_t begin, int64_t end, const Consumer& consume) const {
  if (begin >= end) return;
  constexpr int64_t kBatch = 256;
  const int rank = static_cast<int>(domain.size());
  Registers registers;
  registers.width = std::min(kBatch, end - begin);
  registers.results.resize(instructions_.size() * registers.width);
  registers.indices.resize(rank * registers.width);

  Dims point(rank);
  int64_t rest = begin;
  for (int axis = rank - 1; axis >= 0; --axis) {
    point[axis] = rest % domain[axis];
    rest /= domain[axis];
  }

  std::vector<std::span<const Scalar>> values(roots_.size());
  for (int64_t first = begin; first < end; first += registers.width) {
    const int64_t count = std::min(registers.width, end - first);
    for (int64_t lane = 0; lane < count; ++lane) {
      for (int axis = 0; axis < rank; ++axis) registers.index(axis)[lane].i = point[axis];
      for (int axis = rank - 1; axis >= 0 && ++point[axis] == domain[axis]; --axis) point[axis] = 0;
    }
    for (int position = 0; position < instructions_.size(); ++position) {
      // What uses no index keeps the values that the first batch gave it.
      if (first == begin || instructions_[position].expr.has_indices()) execute(position, registers, count);
    }
    for (size_t i = 0; i < roots_.size(); ++i) {
      values[i] = {registers.result(roots_[i]), static_cast<size_t>(count)};
    }
    consume(first, values);
  }
}

void Tape::execute(int position, Registers& registers, int64_t count) const {
  const Instruction& instruction = instructions_[position];
  const Expr& expr = instruction.expr;
  Scalar* out = registers.result(position);
  const auto row = [&](size_t i) {
    return i < instruction.operands.size() ? registers.result(instruction.operands[i]) : out;
  };
  const Scalar* a = row(0);
  const Scalar* b = row(1);
  const Scalar* c = row(2);
  const Op op = expr.op();
  const DType to = expr.dtype();
  const DType from = expr.operands().empty() ? to : expr.operand(0).dtype();

  switch (op) {
    case Op::Constant: std::fill_n(out, count, expr.value()); break;
    case Op::Symbol: std::fill_n(out, count, Scalar{.i = symbols_[expr.id()]}); break;
    case Op::Index: std::copy_n(registers.index(expr.id()), count, out); break;
    case Op::Accumulator: internal_error("a graph's expression holds an accumulator");
    case Op::Load: execute_load(position, registers, count); break;
    case Op::Check:
      if (std::any_of(b, b + count, [](Scalar holds) { return holds.i == 0; })) fail("index out of range");
      std::copy_n(a, count, out);
      break;
    case Op::Cast:
      for (int64_t i = 0; i < count; ++i) out[i] = cast_scalar(a[i], from, to);
      break;
    case Op::Bitcast:
      for (int64_t i = 0; i < count; ++i) out[i] = bitcast_scalar(a[i], from, to);
      break;
    case Op::Select:
      for (int64_t i = 0; i < count; ++i) out[i] = a[i].i != 0 ? b[i] : c[i];
      break;
    default:
      for (int64_t i = 0; i < count; ++i) out[i] = apply(op, from, a[i], b[i]);
  }
}

void Tape::execute_load(int position, Registers& registers, int64_t count) const {
  const Instruction& instruction = instructions_[position];
  const Tensor& tensor = inputs_[instruction.expr.id()];
  const Scalar* guard = registers.result(instruction.operands[0]);
  Scalar* out = registers.result(position);

  // The row holds offsets until the elements replace them.
  std::fill_n(out, count, Scalar{.i = 0});
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const Scalar* index = registers.result(instruction.operands[axis + 1]);
    const int64_t extent = tensor.dims()[axis];
    for (int64_t i = 0; i < count; ++i) {
      if (guard[i].i == 0) continue;
      if (index[i].i < 0 || index[i].i >= extent) {
        internal_error("a load reads index {} on axis {} of a {} tensor", index[i].i, axis,
                       to_string(tensor.dims()));
      }
      out[i].i = out[i].i * extent + index[i].i;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    if (guard[i].i != 0) out[i] = tensor.at(out[i].i);
  }
}

}  // namespace ferrule::reference
