#include "cuda/matrix_epilogue.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "cuda/code_writer.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kOctet = 8;
constexpr int kRowAxis = 0;
constexpr int kOctetAxis = 1;
/// What is fetched ahead must fit in registers.
constexpr int kMostColumnBytes = 96;
constexpr int kMostElementBytes = 32;
constexpr int kMostRowValues = 2;
constexpr int kMostScalars = 6;
/// A warp's share of a tile, in the staging buffer.
constexpr int kStagedRowBytes = 128;
constexpr int kBoxRows = 16;

std::vector<LaneStores> stores_by_octet(const Step& step, const ResultMatrix& problem) {
  Shape row_shape = step.domain;
  row_shape[problem.column_axis] = 1;
  row_shape.insert(row_shape.begin(), problem.groups);
  std::vector<Expr> row = unflatten_offset(index(kRowAxis, problem.rows), row_shape);
  const Expr first_column = row.front() * problem.columns;
  row.erase(row.begin());
  const Expr octet = index(kOctetAxis, ceil_div(problem.columns, kOctet));
  std::vector<std::vector<Expr>> points(kOctet, row);
  std::vector<Expr> guards;
  for (int lane = 0; lane < kOctet; ++lane) {
    points[lane][problem.column_axis] = first_column + octet * kOctet + lane;
    guards.push_back(less(octet * kOctet + lane, problem.columns));
  }
  return stores_by_lane(step, points, guards);
}

/// The largest float parts of `roots` that hold data and are the same along a row.
std::vector<Expr> row_values(std::span<const Expr> roots) {
  std::unordered_set<Expr, ExprHash> varying;
  std::vector<Expr> found;
  const auto consider = [&](const Expr& part) {
    if (!varying.contains(part) && part.has_data() && part.dtype() == DType::F32 &&
        std::ranges::find(found, part) == found.end())
      found.push_back(part);
  };
  for (const Expr& part : post_order(roots)) {
    const bool varies =
        (part.op() == Op::Index && part.id() == kOctetAxis) || (part.op() == Op::Load && part.id() == -1) ||
        part.op() == Op::Check ||
        std::ranges::any_of(part.operands(), [&](const Expr& operand) { return varying.contains(operand); });
    if (!varies) continue;
    varying.insert(part);
    std::ranges::for_each(part.operands(), consider);
  }
  std::ranges::for_each(roots, consider);
  return found;
}

class EpilogueWriter {
 public:
  EpilogueWriter(const StepView& view, const ResultMatrix& problem)
      : view_(view),
        problem_(problem),
        interface_(view),
        rows_(interface_, {"row"}, 4),
        row_stores_(interface_, {"row"}, 4),
        spans_(interface_, {"row", "octet"}, 4),
        columns_(interface_, {"row", "octet"}, 4),
        elements_(interface_, {"row", "octet"}, 4),
        finish_(interface_, {"row", "octet"}, 4) {
    Step each_element = view.step;
    std::erase_if(each_element.stores, [&](const Store& store) {
      return is_row_store(view.step, store) || store.summed_span > 0;
    });
    stores_ = stores_by_octet(each_element, problem);
  }

  /// Moves what is the same along a row into `load_row`, and the stores that are made for a row into
  /// `store_row`.
  EpilogueWriter& with_rows() {
    takes_rows_ = true;
    if (const std::optional<RowTotals> totals = row_totals_of(view_.step)) {
      CodeWriter share(interface_, {"row"}, 4);
      const std::string count = share.value(problem_.rows);
      share.line(fmt::format("return sm90::share_of_spans<{}>({}, row, {});", totals->spans,
                             interface_.pointer(totals->slot), count));
      share_code_ = share.code();
      rows_.line("const auto totals = sm90::total_in_quad(share);");
      rows_.bind_stage_results("totals", 2);
    }
    Step each_row = view_.step;
    std::erase_if(each_row.stores, [&](const Store& store) { return !is_row_store(view_.step, store); });
    const std::vector<LaneStores> row_stores = stores_by_octet(each_row, problem_);
    std::vector<Expr> roots = expressions_of(stores_);
    for (const LaneStores& store : row_stores) roots.push_back(store.values[0]);
    int scalars = 0;
    for (const Expr& value : row_values(roots)) {
      const auto is_stage_result = [](const Expr& load) { return load.id() < 0; };
      const bool is_needed = std::ranges::any_of(find_all(value, Op::Load), is_stage_result);
      // A scalar takes one register for all of a thread's rows.
      const bool is_scalar = !is_needed && !value.has_indices();
      int& count = is_scalar ? scalars : result_.row_values;
      if (!is_needed && count >= (is_scalar ? kMostScalars : kMostRowValues)) continue;
      const std::string field = fmt::format("at{}", scalars + result_.row_values);
      ++count;
      rows_.line(fmt::format("fetched.{} = {};", field, rows_.value(value)));
      row_fields_ += fmt::format(" float {};", field);
      for (CodeWriter* reader : {&finish_, &row_stores_}) reader->bind(value, "own_row." + field);
    }
    for (const LaneStores& store : row_stores)
      row_stores_.store({store.slot, {store.offsets[0]}, {store.values[0]}, {boolean(true)}});
    return *this;
  }

  std::optional<MatrixEpilogue> write(bool staged, const std::optional<Handover>& handover = std::nullopt) {
    const auto staged_store = std::ranges::find_if(stores_, [&](const LaneStores& store) {
      return staged && (!handover || store.slot == handover->slot) && store.is_vector() &&
             as_tile_map(store.slot, store.offsets[0], store.guards[0]);
    });
    if (staged && staged_store == stores_.end()) return std::nullopt;
    if (staged)
      result_.result = as_tile_map(staged_store->slot, staged_store->offsets[0], staged_store->guards[0]);

    finish_.bind_accumulators(sum_type(), kOctet, "sums");
    const std::vector<Expr> roots = expressions_of(stores_);
    for (const VectorLoad& vector : find_vector_loads(roots, kOctet))
      fetch(vector, staged && (!handover || handover->takes_addend));
    finish_.load_vectors(roots, kOctet);
    for (LaneStores& store : stores_) {
      if (staged && &store == &*staged_store && !(handover && handover->stores_too)) continue;
      if (store.is_vector()) {
        const Expr first = with_sizes_as_arguments(store.offsets[0]);
        for (int lane = 0; lane < kOctet; ++lane) store.offsets[lane] = first + lane;
      }
      finish_.store(store);
    }
    if (staged) {
      finish_.line(fmt::format("store_vector(static_cast<{}*>(cell), 0, {});",
                               stored_type(result_.result->dtype), finish_.lane_array(staged_store->values)));
    }
    result_.summed_span = summed_span(view_.step);
    if (result_.summed_span > 0) write_span_sums();
    return assembled();
  }

 private:
  /// `finish` returns the sums over its octet, which the kernel joins and hands to `store_span_sum`.
  void write_span_sums() {
    // The results are packed for their store anyway, and unpacking them is quicker than rounding each again.
    for (const LaneStores& store : stores_) {
      const DType dtype = view_.buffer(store.slot).dtype;
      if (dtype != DType::F16 && dtype != DType::BF16) continue;
      const std::string values = finish_.lane_array(store.values);
      finish_.line(
          fmt::format("const auto {0}_packed = Vector<{1}, 8>::of({0});", values, stored_type(dtype)));
      for (int lane = 0; lane < kOctet; ++lane)
        finish_.bind(cast(store.values[lane], dtype), fmt::format("{}_packed[{}]", values, lane));
    }
    Step summing = view_.step;
    std::erase_if(summing.stores, [](const Store& store) { return store.summed_span == 0; });
    const std::vector<LaneStores> sums = stores_by_octet(summing, problem_);
    const std::string first = finish_.value(sums.at(0).values[0]);
    finish_.line(
        fmt::format("return Vector<float, 2>{{{{{}, {}}}}};", first, finish_.value(sums.at(1).values[0])));
    const std::string offset = spans_.value(sums[0].offsets[0]);
    spans_.line(fmt::format("{}[{} + which] = sum;", interface_.pointer(sums[0].slot), offset));
  }

  DType sum_type() const {
    return is_float(interface_.dtype_of(view_.packed_slot())) ? DType::F32 : DType::I32;
  }

  /// An 8-bit or 16-bit matrix of whole rows.
  std::optional<runtime::TensorMap> as_tile_map(int slot, const Expr& offset, const Expr& guard) const {
    const DType dtype = view_.buffer(slot).dtype;
    const int element = size_of(dtype);
    const auto affine = as_affine(offset, 2);
    if (!affine || !guard.is_true() || element > 2 || !affine->strides[kOctetAxis].is(kOctet) ||
        !is_multiple_of(problem_.columns, kOctet))
      return std::nullopt;
    const Expr& row_stride = affine->strides[kRowAxis];
    if (row_stride.bounds().min <= 0 || !is_multiple_of(row_stride * element, 16) ||
        !is_multiple_of(affine->offset * element, 16) || !is_multiple_of(problem_.columns * element, 16))
      return std::nullopt;
    return runtime::TensorMap{.base = {slot, affine->offset * element},
                              .dtype = dtype,
                              .dims = {problem_.columns, problem_.rows},
                              .byte_strides = {row_stride * element},
                              .box = {kStagedRowBytes / element, kBoxRows}};
  }

  /// Where it can, makes an offset's code the same for every layer.
  Expr with_sizes_as_arguments(const Expr& offset) {
    constexpr int64_t kAny = std::numeric_limits<int32_t>::max();
    const auto affine = as_affine(offset, 2);
    if (!affine || !affine->offset.is(0) || !affine->strides[kOctetAxis].is(kOctet)) return offset;
    Expr octet = index(kOctetAxis, kAny / kOctet) * kOctet;
    const Expr& stride = affine->strides[kRowAxis];
    if (stride.is(0)) return octet;
    if (stride.bounds().min < 0 || stride.bounds().max > kAny) return offset;
    Expr& octets = passed_strides_[stride];
    if (!octets.defined()) octets = interface_.as_argument(floor_div(stride, kOctet));
    return index(kRowAxis, kAny) * octets * kOctet + octet;
  }

  /// Moves a load to where the kernel can start it early.
  void fetch(VectorLoad vector, bool staged) {
    if (vector.offset.has_data() || vector.guard.has_data()) return;
    const Buffer& buffer = view_.buffer(vector.slot);
    const std::string type = fmt::format("Vector<{}, {}>", stored_type(buffer.dtype), kOctet);
    if (staged && !result_.addend && size_of(buffer.dtype) == size_of(result_.result->dtype) &&
        (result_.addend = as_tile_map(vector.slot, vector.offset, vector.guard))) {
      finish_.line(fmt::format("const auto addend = *static_cast<const {}*>(cell);", type));
      return finish_.bind_lanes(vector, "addend");
    }
    const bool per_column = buffer.place == Place::Constant && !uses_axis(vector.offset, kRowAxis) &&
                            !uses_axis(vector.guard, kRowAxis);
    const int bytes = std::max(kOctet * size_of(buffer.dtype), per_column ? 16 : 8);
    int& total = per_column ? result_.column_bytes : result_.element_bytes;
    if (total + bytes > (per_column ? kMostColumnBytes : kMostElementBytes)) return;
    const std::string field = fmt::format("at{}", total);
    total += bytes;
    vector.offset = with_sizes_as_arguments(vector.offset);
    CodeWriter& writer = per_column ? columns_ : elements_;
    writer.line(fmt::format("fetched.{} = {};", field, writer.vector_load(vector)));
    (per_column ? column_fields_ : element_fields_) +=
        fmt::format(" alignas({}) {} {};", std::min(bytes, 16), type, field);
    finish_.bind_lanes(vector, (per_column ? "columns." : "elements.") + field);
  }

  MatrixEpilogue assembled() {
    for (const Expr& expr : post_order(expressions_of(view_.step))) {
      if (!expr.has_indices() && find_all(expr, Op::Accumulator).empty()) continue;
      const bool is_slow =
          (expr.op() >= Op::Sqrt && expr.op() <= Op::Atanh) || expr.op() == Op::Div || expr.op() == Op::Pow;
      if (is_float(expr.dtype()) && expr.op() >= Op::Cast) result_.operations += is_slow ? 5 : 1;
    }
    // An empty struct still takes its alignment.
    result_.column_bytes = std::max(result_.column_bytes, 16);
    // A quad reads four neighbours at once, which 64 bytes apart would share banks.
    if (takes_rows_ && result_.column_bytes == 64) {
      column_fields_ += " char padding[16];";
      result_.column_bytes += 16;
    }
    const bool touches_memory = result_.element_bytes > 0 ||
                                finish_.code().find("buffer") != std::string::npos ||
                                finish_.code().find("failure") != std::string::npos;
    result_.sums_integers = sum_type() == DType::I32;
    result_.parameters = interface_.parameters();
    result_.arguments = interface_.arguments();
    result_.source =
        fmt::format(R"(struct Epilogue {{
  static constexpr bool kHasAddend = {};
  static constexpr bool kTouchesMemory = {};
  static constexpr int kSummedSpan = {};
  static constexpr int kStagedBytes = {};
  static constexpr int kTotalledSpans = {};
  struct alignas(16) PerColumn {{{} }};
  struct PerElement {{{} }};
  struct PerRow {{{} }};

  {};

  PerColumn load_columns(int octet) const {{
    PerColumn fetched;
{}    return fetched;
  }}

  Vector<float, 2> load_share(int row) const {{
{}  }}

  PerRow load_row(int row, Vector<float, 2> share) const {{
    PerRow fetched;
{}    return fetched;
  }}

  void store_row(int row, const PerRow& own_row) const {{
{}  }}

  PerElement load_elements(int row, int octet) const {{
    PerElement fetched;
{}    return fetched;
  }}

  void store_span_sum(int row, int octet, int which, float sum) const {{
{}  }}

  auto finish(int row, int octet, const {} (&sums)[8], const PerColumn columns, const PerElement& elements,
              void* cell{}) const {{
{}  }}
}};
)",
                    result_.addend.has_value(), touches_memory, result_.summed_span,
                    result_.result ? size_of(result_.result->dtype) : 2,
                    row_totals_of(view_.step).value_or(RowTotals{}).spans, column_fields_, element_fields_,
                    row_fields_, declarations(result_.parameters, ";\n  "), columns_.code(), share_code_,
                    rows_.code(), row_stores_.code(), elements_.code(), spans_.code(), value_type(sum_type()),
                    takes_rows_ ? ", const PerRow& own_row" : "", finish_.code());
    return result_;
  }

  const StepView& view_;
  ResultMatrix problem_;
  KernelInterface interface_;
  std::vector<LaneStores> stores_;
  CodeWriter rows_;
  CodeWriter row_stores_;
  CodeWriter spans_;
  CodeWriter columns_;
  CodeWriter elements_;
  CodeWriter finish_;
  bool takes_rows_ = false;
  std::string share_code_ = "    return {};\n";
  std::string row_fields_;
  std::string column_fields_;
  std::string element_fields_;
  std::unordered_map<Expr, Expr, ExprHash> passed_strides_;
  MatrixEpilogue result_;
};

}  // namespace

MatrixEpilogue matrix_epilogue(const StepView& view, const ResultMatrix& result) {
  return EpilogueWriter(view, result).write(false).value();
}

std::optional<MatrixEpilogue> matrix_epilogue(const StepView& view, const MatrixProblem& problem,
                                              bool staged) {
  return EpilogueWriter(view, problem.result()).with_rows().write(staged);
}

std::optional<MatrixEpilogue> matrix_epilogue(const StepView& view, const MatrixProblem& problem,
                                              const Handover& handover) {
  return EpilogueWriter(view, problem.result()).with_rows().write(true, handover);
}

}  // namespace ferrule::cuda
