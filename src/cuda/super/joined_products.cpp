#include "cuda/super/joined_products.h"

#include <fmt/core.h>

#include <algorithm>

#include "expr/traverse.h"

namespace ferrule::cuda {

std::vector<MatrixProblem> joinable_problems(const GroupRequest& request) {
  if (request.target.architecture != 90) return {};
  std::vector<MatrixProblem> problems;
  for (int position = 0; position < request.group.count; ++position) {
    const StepView view = request.group.member(position);
    if (view.step.as<ConvAnchor>() == nullptr && view.step.as<MatMulAnchor>() == nullptr) return {};
    const auto matrix = as_matrix_problem(view);
    const auto* problem = std::get_if<MatrixProblem>(&matrix);
    const auto is_check = [](const Expr& expr) { return expr.op() == Op::Check; };
    if (problem == nullptr || std::ranges::any_of(post_order(expressions_of(view.step)), is_check)) return {};
    problems.push_back(*problem);
  }
  return problems;
}

int matrix_input_of(const Step& step) {
  const auto* conv = step.as<ConvAnchor>();
  return step.buffers[conv != nullptr ? conv->input.slot : step.as<MatMulAnchor>()->a.slot];
}

std::string in_namespace(std::string_view name, std::string_view code) {
  return fmt::format("namespace {} {{\n{}}}\n\n", name, code);
}

void take_member_ticks(Candidate& candidate) {
  candidate.text.parameters.push_back({"u64*", "ticks"});
  candidate.launch.arguments.emplace_back(runtime::MemberTicks{});
}

}  // namespace ferrule::cuda
