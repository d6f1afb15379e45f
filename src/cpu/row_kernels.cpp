// Sorts and running combinations: the steps that take each row of their input in order.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/kernel.h"
#include "cpu/tiling.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kElementsPerRowTask = 2048;

/// Calls `work(first, length, scratch)` for each row, with the offset of its first element.
template <class Work>
void for_each_row(const Launch& launch, const Work& work) {
  const int64_t length = launch.domain.empty() ? 1 : launch.domain.back();
  const int64_t total = element_count(launch.domain);
  const int64_t task_size = round_up(kElementsPerRowTask, length);
  launch.pool.run(divide_up(total, task_size), [&](int64_t task, Scratch& scratch) {
    const int64_t end = std::min(total, (task + 1) * task_size);
    for (int64_t first = task * task_size; first < end; first += length) {
      scratch.release_all();
      work(first, length, scratch);
    }
  });
}

bool sorts_before(Scalar a, Scalar b, DType dtype) {
  if (is_float(dtype)) return a.f < b.f || (std::isnan(b.f) && !std::isnan(a.f));
  return dtype == DType::U64 ? static_cast<uint64_t>(a.i) < static_cast<uint64_t>(b.i) : a.i < b.i;
}

class SortKernel final : public Kernel {
 public:
  SortKernel(const Segment& segment, const Step& step)
      : anchor_(*step.as<SortAnchor>()),
        input_type_(segment.buffer_of(step, anchor_.slot).dtype),
        output_slot_(step.stores.front().slot) {}

  std::string tactic() const override { return "stable sort"; }

  void run(const Launch& launch) const override {
    for_each_row(launch, [&](int64_t first, int64_t length, Scratch& scratch) {
      auto* keys = scratch.take<Scalar>(length);
      for (int64_t i = 0; i < length; ++i)
        keys[i] = read_scalar(launch.slots[anchor_.slot], input_type_, first + i);
      int64_t* positions = static_cast<int64_t*>(launch.slots[output_slot_]) + first;
      std::iota(positions, positions + length, int64_t{0});
      std::stable_sort(positions, positions + length, [&](int64_t a, int64_t b) {
        if (anchor_.sort.descending) std::swap(a, b);
        return sorts_before(keys[a], keys[b], input_type_);
      });
    });
  }

 private:
  const SortAnchor& anchor_;
  DType input_type_;
  int output_slot_;
};

class PrefixKernel final : public Kernel {
 public:
  PrefixKernel(const Segment& segment, const Step& step)
      : anchor_(*step.as<PrefixAnchor>()),
        input_type_(segment.buffer_of(step, anchor_.slot).dtype),
        output_slot_(step.stores.front().slot),
        output_type_(segment.buffer_of(step, output_slot_).dtype) {}

  std::string tactic() const override { return "running combination"; }

  void run(const Launch& launch) const override {
    // A float32 total would stop growing on a long row.
    const DType total_type = is_float(input_type_) ? DType::F64 : input_type_;
    const Op op = combining_op(anchor_.prefix.combine, total_type);
    for_each_row(launch, [&](int64_t first, int64_t length, Scratch& /*scratch*/) {
      Scalar total{};
      for (int64_t offset = first; offset < first + length; ++offset) {
        const Scalar value = read_scalar(launch.slots[anchor_.slot], input_type_, offset);
        total = offset == first ? value : apply(op, total_type, total, value);
        write_scalar(launch.slots[output_slot_], output_type_, offset,
                     cast_scalar(total, total_type, compute_type(output_type_)));
      }
    });
  }

 private:
  const PrefixAnchor& anchor_;
  DType input_type_;
  int output_slot_;
  DType output_type_;
};

}  // namespace

std::unique_ptr<Kernel> sort_kernel(const Segment& segment, const Step& step) {
  return std::make_unique<SortKernel>(segment, step);
}

std::unique_ptr<Kernel> prefix_kernel(const Segment& segment, const Step& step) {
  return std::make_unique<PrefixKernel>(segment, step);
}

}  // namespace ferrule::cpu
