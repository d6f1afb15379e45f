#include "reference/kernels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "expr/traverse.h"
#include "reference/tape.h"
#include "support/error.h"
#include "support/parallel.h"

namespace ferrule::reference {
namespace {

/// Combines floats in double precision, so that the order of a sum hardly matters.
class Combiner {
 public:
  Combiner(Combine combine, DType stored)
      : result_type_(compute_type(stored)),
        type_(is_float(stored) ? DType::F64 : stored),
        op_(combining_op(combine, type_)),
        neutral_(neutral_element(combine, type_).value()) {}

  Scalar neutral() const { return neutral_; }
  Scalar add(Scalar total, Scalar value) const { return apply(op_, type_, total, value); }
  Scalar result(Scalar total) const { return cast_scalar(total, type_, result_type_); }

 private:
  DType result_type_;
  DType type_;
  Op op_;
  Scalar neutral_;
};

/// A Map that only moves or converts one input, as Tensor does it in bulk: weights take this way.
std::optional<Tensor> copy_in_bulk(const Map& map, const Arguments& arguments) {
  Expr source = map.body;
  const bool converts =
      source.op() == Op::Cast || source.op() == Op::RoundToHalf || source.op() == Op::RoundToBfloat;
  if (converts) source = source.operand(0);
  if (source.op() != Op::Load || !load_guard(source).is_true()) return std::nullopt;
  if (converts && !(map.body == cast(source, arguments.dtype))) return std::nullopt;

  const Tensor& input = arguments.inputs[source.id()];
  const Dims& dims = arguments.dims;
  const Expr flat = flatten_indices(load_indices(source), to_shape(input.dims()));
  const std::optional<Affine> affine = as_affine(flat, dims.size());
  if (!affine) return std::nullopt;

  const int64_t offset = evaluate(affine->offset, arguments.symbols);
  const Dims strides = evaluate_shape(affine->strides, arguments.symbols);
  int64_t lowest = offset;
  int64_t highest = offset;
  int64_t dense_stride = 1;
  bool dense = offset == 0;
  for (int axis = static_cast<int>(dims.size()) - 1; axis >= 0; --axis) {
    (strides[axis] < 0 ? lowest : highest) += strides[axis] * (dims[axis] - 1);
    dense = dense && (dims[axis] == 1 || strides[axis] == dense_stride);
    dense_stride *= dims[axis];
  }
  if (lowest < 0 || highest >= input.size()) return std::nullopt;
  const bool whole = dense && dense_stride == input.size();
  return (whole ? input.reshaped(dims) : input.gathered(dims, strides, offset)).converted(arguments.dtype);
}

bool sorts_before(Scalar a, Scalar b, DType dtype) {
  if (is_float(dtype) && std::isnan(b.f)) return !std::isnan(a.f);
  return apply(Op::Less, compute_type(dtype), a, b).i != 0;
}

}  // namespace

void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kCostOfRange = 1 << 17;
  const int64_t length = std::max<int64_t>(1, kCostOfRange / std::max<int64_t>(1, cost));
  if (count <= length) return work(0, count);
  parallel_for((count + length - 1) / length,
               [&](int64_t range) { work(range * length, std::min(count, (range + 1) * length)); });
}

Tensor compute(const Map& map, const Arguments& arguments) {
  if (std::optional<Tensor> copy = copy_in_bulk(map, arguments)) return *copy;
  Tensor output(arguments.dtype, arguments.dims);
  const Tape tape({map.body}, arguments.inputs, arguments.symbols);
  for_ranges(output.size(), 1, [&](int64_t begin, int64_t end) {
    tape.run(arguments.dims, begin, end, [&](int64_t position, auto roots) {
      for (const Scalar value : roots[0]) output.set(position++, value);
    });
  });
  return output;
}

Tensor compute(const Reduce& reduce, const Arguments& arguments) {
  Tensor output(arguments.dtype, arguments.dims);
  const Dims extents = evaluate_shape(reduce.extents, arguments.symbols);
  const int64_t terms = element_count(extents);
  Dims domain = arguments.dims;
  domain.insert(domain.end(), extents.begin(), extents.end());
  element_count(domain);  // Throws if positions would overflow.

  const Combiner combiner(reduce.combine, arguments.dtype);
  const Tape tape({reduce.body}, arguments.inputs, arguments.symbols);
  for_ranges(output.size(), terms, [&](int64_t begin, int64_t end) {
    std::vector<Scalar> totals(end - begin, combiner.neutral());
    tape.run(domain, begin * terms, end * terms, [&](int64_t position, auto roots) {
      for (const Scalar value : roots[0]) {
        Scalar& total = totals[position++ / terms - begin];
        total = combiner.add(total, value);
      }
    });
    for (int64_t i = begin; i < end; ++i) output.set(i, combiner.result(totals[i - begin]));
  });
  return output;
}

Tensor compute(const Scatter& scatter, const Arguments& arguments) {
  Tensor output(arguments.dtype, arguments.dims);
  const Tensor start = arguments.inputs[0].converted(arguments.dtype);
  std::memcpy(output.mutable_data(), start.data(), output.byte_size());

  std::vector<Expr> expressions = scatter.target;
  expressions.push_back(scatter.update);
  expressions.push_back(scatter.guard);
  const size_t rank = scatter.target.size();
  const DType type = compute_type(arguments.dtype);
  const Dims extents = evaluate_shape(scatter.extents, arguments.symbols);
  const Tape tape(expressions, arguments.inputs, arguments.symbols);
  tape.run(extents, 0, element_count(extents), [&](int64_t /*first*/, auto roots) {
    for (size_t lane = 0; lane < roots[rank].size(); ++lane) {
      if (roots[rank + 1][lane].i == 0) continue;
      int64_t offset = 0;
      for (size_t axis = 0; axis < rank; ++axis) {
        const int64_t target = roots[axis][lane].i;
        if (target < 0 || target >= output.dims()[axis]) {
          internal_error("a scatter writes index {} on axis {} of a {} tensor", target, axis,
                         to_string(output.dims()));
        }
        offset = offset * output.dims()[axis] + target;
      }
      Scalar value = roots[rank][lane];
      if (scatter.combine)
        value = apply(combining_op(*scatter.combine, type), type, output.at(offset), value);
      output.set(offset, value);
    }
  });
  return output;
}

Tensor compute(const Sort& sort, const Arguments& arguments) {
  const Tensor& input = arguments.inputs[0];
  Tensor output(DType::I64, arguments.dims);
  const int64_t length = arguments.dims.back();
  for (int64_t start = 0; start < output.size(); start += length) {
    const std::span<int64_t> row = output.mutable_values<int64_t>().subspan(start, length);
    std::iota(row.begin(), row.end(), 0);
    std::stable_sort(row.begin(), row.end(), [&](int64_t a, int64_t b) {
      if (sort.descending) std::swap(a, b);
      return sorts_before(input.at(start + a), input.at(start + b), input.dtype());
    });
  }
  return output;
}

Tensor compute(const Prefix& prefix, const Arguments& arguments) {
  Tensor output(arguments.dtype, arguments.dims);
  const Combiner combiner(prefix.combine, arguments.dtype);
  Scalar total = combiner.neutral();
  for (int64_t i = 0; i < output.size(); ++i) {
    if (i % arguments.dims.back() == 0) total = combiner.neutral();
    total = combiner.add(total, arguments.inputs[0].at(i));
    output.set(i, combiner.result(total));
  }
  return output;
}

}  // namespace ferrule::reference
