#include "cuda/candidates.h"

#include <fmt/core.h>

#include "cuda/ampere_kernel.h"
#include "cuda/attention_kernel.h"
#include "cuda/backend.h"
#include "cuda/generic_kernels.h"
#include "cuda/hopper_attention.h"
#include "cuda/hopper_kernel.h"
#include "cuda/tiled_kernel.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// Generic tactics differ little, and each is a compile of its own.
constexpr size_t kMatrixTacticsPerGeneric = 8;
/// A product of so few rows leaves a tensor core's tile nearly empty.
constexpr int64_t kFewRows = 4;
/// So little work is over before tensor cores are set up for it.
constexpr int64_t kFewFlops = 1 << 22;

/// Such a product is only for Hopper's kernel and the generic one.
bool has_folded_norm(const Step& step) { return row_totals_of(step) || summed_span(step) > 0; }

/// Where there are none, `reason` says why.
std::vector<Candidate> tensor_core_candidates(const StepView& view, const Target& target,
                                              std::span<const int64_t> symbols, size_t limit,
                                              std::string& reason) {
  reason = fmt::format("there is no matrix kernel for sm_{}", target.architecture);
  if (!has_matrix_kernel(target.architecture)) return {};
  reason = "its sizes or padding are beyond the limits of the matrix kernel";
  if (target.architecture == 90) {
    const auto matrix = as_matrix_problem(view);
    if (const auto* problem = std::get_if<MatrixProblem>(&matrix))
      return hopper_candidates(view, *problem, target, symbols, limit);
  }
  if (has_folded_norm(view.step)) return {};
  const auto matrix = as_ampere_problem(view);
  if (const auto* problem = std::get_if<AmpereProblem>(&matrix))
    return ampere_candidates(view, *problem, target, symbols, limit);
  reason = std::get<std::string>(matrix);
  return {};
}

std::vector<Candidate> fused_attention_candidates(const StepView& view, const Target& target,
                                                  std::span<const int64_t> symbols, size_t limit) {
  if (target.architecture != 90) return attention_candidates(view, target, symbols, limit);
  // Single warps spread few queries over more of the chip.
  const bool is_large = fills_warp_groups(view.step, target, symbols);
  const size_t few = limit / 4 + 1;
  std::vector<Candidate> first = hopper_attention_candidates(view, target, symbols, is_large ? limit : few);
  std::vector<Candidate> second =
      attention_candidates(view, target, symbols, is_large && !first.empty() ? few : limit);
  if (!is_large) std::swap(first, second);
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

bool has_few_rows(const Step& step, std::span<const int64_t> symbols) {
  if (evaluate(step.info.flops, symbols) <= kFewFlops &&
      (step.as<ConvAnchor>() == nullptr || product(std::span(step.domain).subspan(2)).is(1)))
    return true;
  const size_t column_axis = step.as<ConvAnchor>() != nullptr ? 1 : step.domain.size() - 1;
  return evaluate(product(step.domain), symbols) <= kFewRows * evaluate(step.domain[column_axis], symbols);
}

bool has_matrix_kernel(int architecture) { return architecture >= 80; }

CandidateList list_candidates(const StepView& view, const Target& target, std::span<const int64_t> symbols,
                              size_t limit) {
  CandidateList list;
  std::string reason;
  const bool is_matrix = view.step.as<ConvAnchor>() != nullptr || view.step.as<MatMulAnchor>() != nullptr;
  if (is_matrix) list.ranked = tensor_core_candidates(view, target, symbols, limit, reason);
  const size_t share = limit / kMatrixTacticsPerGeneric + 1;
  if (view.step.as<AttentionAnchor>() != nullptr)
    list.ranked = fused_attention_candidates(view, target, symbols, limit / 2 + 1);
  const bool has_own_kernel = !list.ranked.empty();
  const bool is_matrix_vector = is_matrix && has_few_rows(view.step, symbols);
  std::vector<Candidate> plain =
      generic_candidates(view, symbols, has_own_kernel && !is_matrix_vector ? 1 : share);
  if (is_matrix && !has_own_kernel && !has_folded_norm(view.step))
    list.ranked = tiled_candidates(view, target, symbols, share + 1);
  for (Candidate& candidate : plain) {
    if (is_matrix_vector)
      candidate.launch.tactic.replace(0, std::string_view("generic").size(), "matrix-vector");
    candidate.launch.fallback_reason =
        is_matrix_vector && has_own_kernel ? "it is faster without, on so few rows" : reason;
  }
  for (Candidate& candidate : list.ranked) candidate.launch.fallback_reason = has_own_kernel ? "" : reason;
  list.baseline = plain.front();
  if (list.ranked.empty() || is_matrix_vector)
    list.ranked.insert(list.ranked.end(), plain.begin(), plain.end());
  return list;
}

}  // namespace ferrule::cuda
