#include "cuda/norm_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cuda/code_writer.h"
#include "cuda/generic_shell.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kMostElementsInRegisters = 32;
/// As in rows.cuh.
constexpr int kSharedTotalBytes = 256;

struct NormTactic {
  int width = 1;
  /// Threads that share a row.
  int parts = 1;
  /// Each thread's vectors, if the row stays in registers; else 0, and each stage reads it again.
  int unrolled = 0;
  double cost = 0;

  int threads() const { return parts >= 96 ? parts : 128; }
};

std::vector<NormTactic> norm_tactics(const StepView& view, std::span<const int64_t> symbols,
                                     int64_t busy_threads) {
  const Expr& length = view.step.domain[1];
  const Dims sizes = evaluate_shape(view.step.domain, symbols);
  const int width = widest_vector(view, length);
  const int64_t vectors = std::max<int64_t>(sizes[1] / width, 1);
  std::vector<NormTactic> tactics;
  for (const int parts : {1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 512, 1024}) {
    if (parts >= 2 * vectors && parts > 1) break;
    const int64_t trips = (vectors + parts - 1) / parts;
    const bool fits =
        length.op() == Op::Constant && trips * width <= kMostElementsInRegisters && parts <= 512;
    const double crowding =
        std::max(1.0, 2.0 * static_cast<double>(sizes[0]) * parts / static_cast<double>(busy_threads));
    const double scattering = std::max(1.0, 4.0 / parts);
    const double sharing = parts > 32 ? 1.5 : 0.15 * std::log2(parts);
    tactics.push_back({width, parts, fits ? static_cast<int>(trips) : 0,
                       crowding * (static_cast<double>(trips) * scattering * (fits ? 1 : 3) + sharing)});
  }
  std::ranges::stable_sort(tactics, {}, &NormTactic::cost);
  return tactics;
}

class NormWriter {
 public:
  NormWriter(const StepView& view, const NormTactic& tactic)
      : step_(view.step),
        stages_(std::get<NormAnchor>(step_.anchor).stages),
        tactic_(tactic),
        interface_(view),
        writer_(interface_, {"row", "part"}, 2),
        vectors_(floor_div(step_.domain[1], tactic.width)) {}

  Candidate write() {
    const Expr& rows = step_.domain[0];
    const int per_block = tactic_.threads() / tactic_.parts;
    writer_.line(point_declaration(rows, per_block, fmt::format("threadIdx.x / {}", tactic_.parts)));
    writer_.line(fmt::format("const int part = threadIdx.x % {};", tactic_.parts));
    // Threads past the end repeat the last row, since all must take part in the exchanges.
    const std::string count = writer_.value(rows);
    writer_.line(fmt::format(
        "const bool is_inside = point < {0};\n  const auto row = is_inside ? point : {0} - 1;", count));
    for (int stage = 0; stage < std::ssize(stages_); ++stage) write_stage(stage);

    writer_.line("if (!is_inside) return;");
    Step each_element = step_;
    Step each_row = step_;
    std::erase_if(each_element.stores, [](const Store& store) { return !uses_axis(store.offset, 1); });
    std::erase_if(each_row.stores, [](const Store& store) { return uses_axis(store.offset, 1); });
    for_each_vector(
        [&](CodeWriter& writer, const std::vector<std::vector<Expr>>& points, const Expr& inside) {
          writer.store_all(stores_by_lane(each_element, points, std::vector(points.size(), inside)),
                           tactic_.width);
        });
    if (!each_row.stores.empty()) {
      writer_.line("if (part != 0) return;");
      writer_.store_all(stores_by_lane(each_row, std::vector(1, std::vector{index(0, rows)})), 1);
    }
    return generic_kernel(
        interface_, "norm",
        fmt::format("rows x{} parts {}{}", tactic_.width, tactic_.parts,
                    tactic_.unrolled > 0 ? " in registers" : ""),
        writer_.code(), ceil_div(rows, per_block), tactic_.threads(),
        {std::ranges::is_sorted(step_.order) ? per_block * step_.domain[1].as_integer().value_or(0) : 0,
         tactic_.parts > 32 ? kSharedTotalBytes * finished_stages_ : 0});
  }

 private:
  /// Calls `body` with the points of each of this thread's vectors, and with whether that vector exists.
  template <class Body>
  void for_each_vector(const Body& body) {
    const auto points_at = [&](const Expr& vector) {
      std::vector<std::vector<Expr>> points;
      for (int lane = 0; lane < tactic_.width; ++lane)
        points.push_back({index(0, step_.domain[0]), vector * tactic_.width + lane});
      return points;
    };
    // In one scope, the writer reuses what an earlier stage loaded or computed.
    for (int trip = 0; trip < tactic_.unrolled; ++trip) {
      const Expr vector = index(1, tactic_.parts) + trip * tactic_.parts;
      body(writer_, points_at(vector), less(vector, vectors_));
    }
    if (tactic_.unrolled > 0) return;
    CodeWriter inner(interface_, {"row", "vector"}, 4);
    for (int stage = 0; stage < finished_stages_; ++stage)
      inner.bind(stage_result(stage, stages_[stage].body.dtype()), fmt::format("stage{}", stage));
    body(inner, points_at(index(1, vectors_)), boolean(true));
    const std::string end = writer_.value(vectors_);
    writer_.line(fmt::format("for ({} vector = part; vector < {}; vector += {}) {{\n{}  }}",
                             value_type(vectors_ + tactic_.parts), end, tactic_.parts, inner.code()));
  }

  void write_stage(int number) {
    const NormAnchor::Stage& stage = stages_[number];
    const DType dtype = stage.body.dtype();
    const Expr neutral = neutral_element(stage.combine, dtype);
    writer_.line(
        fmt::format("const auto combine{} = {};", number, combiner_text(interface_, stage.combine, dtype)));
    writer_.line(fmt::format("{} stage{} = {};", value_type(dtype), number, writer_.value(neutral)));
    for_each_vector(
        [&](CodeWriter& writer, const std::vector<std::vector<Expr>>& points, const Expr& inside) {
          std::vector<Expr> terms;
          terms.reserve(points.size());
          for (const std::vector<Expr>& point : points)
            terms.push_back(guarded(substitute_indices(stage.body, point), inside));
          writer.load_vectors(terms, tactic_.width);
          // A tree has a shorter chain of dependent operations.
          for (size_t half = terms.size() / 2; half > 0; half /= 2) {
            for (size_t i = 0; i < half; ++i)
              terms[i] = binary(combining_op(stage.combine, dtype), terms[i], terms[i + half]);
          }
          writer.line(fmt::format("stage{0} = combine{0}(stage{0}, {1});", number,
                                  writer.value(select(inside, terms[0], neutral))));
        });
    writer_.line(fmt::format("stage{0} = share_total<{1}, {2}, {0}>(this_block(), stage{0}, combine{0});",
                             number, tactic_.threads(), tactic_.parts));
    writer_.bind(stage_result(number, dtype), fmt::format("stage{}", number));
    ++finished_stages_;
  }

  const Step& step_;
  const std::vector<NormAnchor::Stage>& stages_;
  NormTactic tactic_;
  KernelInterface interface_;
  CodeWriter writer_;
  Expr vectors_;
  int finished_stages_ = 0;
};

}  // namespace

std::vector<Candidate> norm_candidates(const StepView& view, std::span<const int64_t> symbols, size_t limit,
                                       int64_t busy_threads) {
  std::vector<Candidate> candidates;
  for (const NormTactic& tactic : norm_tactics(view, symbols, busy_threads)) {
    if (candidates.size() < limit) candidates.push_back(NormWriter(view, tactic).write());
  }
  return candidates;
}

}  // namespace ferrule::cuda
