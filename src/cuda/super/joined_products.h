// Several convolutions or products as one launch of Hopper's matrix kernel: see kernels/sm90_joined.cuh.
#pragma once

#include "cuda/matrix_problem.h"
#include "cuda/super/group.h"

namespace ferrule::cuda {

/// Two steps, of which the second's epilogue alone reads the first's results, each for the same element.
/// Where it only adds them, they share one set of sums, and the first's results are never rounded.
std::vector<Candidate> shortcut_candidates(const GroupRequest& request);

/// Steps that do not depend on each other, each on its share of the blocks. They walk the rows at one pace,
/// so an input that they have in common comes from memory once.
std::vector<Candidate> sibling_candidates(const GroupRequest& request);

/// Each member's problem. Empty unless Hopper's kernel takes them all, and none can fail the run.
std::vector<MatrixProblem> joinable_problems(const GroupRequest& request);

/// The buffer that a convolution or a product takes its rows from.
int matrix_input_of(const Step& step);

/// Generated code, apart from that of other members.
std::string in_namespace(std::string_view name, std::string_view code);

/// Adds the parameter `ticks`.
void take_member_ticks(Candidate& candidate);

}  // namespace ferrule::cuda
