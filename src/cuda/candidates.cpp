#include "cuda/candidates.h"

#include <fmt/core.h>

#include "cuda/backend.h"
#include "cuda/generic_kernels.h"
#include "cuda/hopper_kernel.h"

namespace ferrule::cuda {
namespace {

/// Generic tactics differ little, and each is a compile of its own.
constexpr size_t kMatrixTacticsPerGeneric = 8;

}  // namespace

bool has_matrix_kernel(int architecture) { return architecture == 90; }

CandidateList list_candidates(const StepView& view, const Target& target, std::span<const int64_t> symbols,
                              size_t limit) {
  CandidateList list;
  std::string reason;
  if (view.step.as<ConvAnchor>() != nullptr || view.step.as<MatMulAnchor>() != nullptr) {
    const auto matrix = as_matrix_problem(view);
    const auto* problem = std::get_if<MatrixProblem>(&matrix);
    reason = problem == nullptr ? std::get<std::string>(matrix)
                                : "its sizes or padding are beyond the limits of tensor maps";
    if (!has_matrix_kernel(target.architecture)) {
      reason = fmt::format("there is no matrix kernel for sm_{}", target.architecture);
    } else if (problem != nullptr) {
      list.ranked = hopper_candidates(view, *problem, target, symbols, limit);
    }
  }
  std::vector<Candidate> generic =
      generic_candidates(view, symbols, list.ranked.empty() ? limit / kMatrixTacticsPerGeneric + 1 : 1);
  for (Candidate& candidate : generic) candidate.launch.fallback_reason = reason;
  list.baseline = generic.front();
  if (list.ranked.empty()) list.ranked = std::move(generic);
  return list;
}

}  // namespace ferrule::cuda
