#include <fmt/core.h>

#include <algorithm>

#include "cuda/hopper_call.h"
#include "cuda/super/joined_products.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr size_t kMostAddedTerms = 16;

/// The Load by which the second step takes the first's result for its own element, if nothing else needs it.
std::optional<Expr> load_of_shortcut(const GroupView& group) {
  const Step& first = group.member(0).step;
  const Step& second = group.member(1).step;
  if (first.stores.size() != 1 || first.domain != second.domain || row_totals_of(first) ||
      row_totals_of(second))
    return std::nullopt;
  const int buffer = first.buffers[first.stores[0].slot];
  if (!group.is_inner(buffer) || writes(second, buffer) || matrix_input_of(second) == buffer)
    return std::nullopt;
  std::vector<Expr> loads = post_order(expressions_of(second));
  std::erase_if(loads, [&](const Expr& expr) {
    return expr.op() != Op::Load || expr.id() < 0 || second.buffers[expr.id()] != buffer;
  });
  if (loads.size() != 1 || !load_guard(loads[0]).is_true() ||
      load_indices(loads[0])[0] != first.stores[0].offset)
    return std::nullopt;
  return loads[0];
}

/// The terms of a sum, with the Accumulator taken out. Nothing unless it is just one of them, and in no
/// other.
std::optional<std::vector<Expr>> added_to_accumulator(const Expr& sum) {
  std::vector<Expr> terms = {sum};
  for (size_t i = 0; i < terms.size() && terms.size() < kMostAddedTerms;) {
    const Expr term = terms[i];
    if (term.op() != Op::Add) {
      ++i;
      continue;
    }
    terms[i] = term.operand(0);
    terms.push_back(term.operand(1));
  }
  const auto uses_accumulator = [](const Expr& term) { return !find_all(term, Op::Accumulator).empty(); };
  if (std::erase(terms, accumulator(DType::F32)) != 1 || std::ranges::any_of(terms, uses_accumulator))
    return std::nullopt;
  return terms;
}

Expr with_slots_from(const Expr& root, int first_slot) {
  return rewrite(root, [&](const Expr& expr) {
    if (expr.op() != Op::Load || expr.id() < 0) return expr;
    return load(first_slot + expr.id(), expr.dtype(), {load_indices(expr)[0]}, load_guard(expr));
  });
}

/// The second step, in the group's slots, as if its Accumulator were that of both. Nothing unless the two
/// Accumulators only ever meet in a sum.
std::optional<Step> step_of_joint_sums(const GroupView& group, const Expr& shortcut) {
  const Step& first = group.member(0).step;
  const std::optional<std::vector<Expr>> biases = added_to_accumulator(first.stores[0].value);
  if (!biases || shortcut.dtype() != DType::F32) return std::nullopt;
  const int first_slot = group.first_slot(1);
  const Expr result = with_slots_from(shortcut, first_slot);
  const Expr own_sum = accumulator(DType::F32);
  const Expr joint_sum = stage_result(0, DType::F32);
  const auto join = [&](const Expr& expr) {
    std::optional<std::vector<Expr>> terms = expr.op() == Op::Add ? added_to_accumulator(expr) : std::nullopt;
    if (!terms || std::erase(*terms, result) != 1) return expr;
    terms->insert(terms->begin(), biases->begin(), biases->end());
    // Biases are added to each other once for all of a thread's rows.
    Expr rest;
    for (const Expr& term : *terms) rest = rest.defined() ? rest + term : term;
    return rest.defined() ? joint_sum + rest : joint_sum;
  };
  Step step = group.member(1).step;
  transform_step(
      step, [&](const Expr& root) { return rewrite(with_slots_from(root, first_slot), join); },
      [&](int slot) { return first_slot + slot; });
  if (std::ranges::any_of(post_order(expressions_of(step)),
                          [&](const Expr& expr) { return expr == own_sum || expr == result; }))
    return std::nullopt;
  for (Store& store : step.stores)
    store.value = rewrite(store.value, [&](const Expr& expr) { return expr == joint_sum ? own_sum : expr; });
  // Nothing names the first step's packed slot, so any buffer can fill it.
  step.buffers.insert(step.buffers.begin(), first.buffers.front());
  step.buffers.insert(step.buffers.begin(), first.buffers.begin(), first.buffers.end());
  return step;
}

/// Whether the shortcut's results are all that this epilogue fetches for each element.
bool fetches_only(const MatrixEpilogue& epilogue, int slot, int octet_bytes) {
  if (epilogue.addend) return epilogue.addend->base.buffer == slot && epilogue.element_bytes == 0;
  return epilogue.element_bytes == octet_bytes;
}

/// What tactics need to know of a HoldingEpilogue.
MatrixEpilogue holding_epilogue(const MatrixEpilogue& first, MatrixEpilogue second) {
  second.column_bytes += first.column_bytes;
  second.element_bytes = 0;
  second.row_values += first.row_values;
  second.operations += first.operations;
  second.addend.reset();
  return second;
}

class ShortcutWriter {
 public:
  ShortcutWriter(const GroupRequest& request, std::vector<MatrixProblem> problems)
      : request_(request), group_(request.group), problems_(std::move(problems)), whole_(problems_[1]) {
    whole_.depth_steps += problems_[0].depth_steps;
    whole_.parts_per_step = std::max(whole_.parts_per_step, problems_[0].parts_per_step);
    whole_.when = whole_.when && problems_[0].when;
  }

  std::vector<Candidate> candidates(const Expr& shortcut) {
    if (!join_sums(shortcut) && !hold_results(shortcut)) return {};
    std::vector<HopperTactic> tactics = hopper_tactics(
        whole_, epilogues_, std::max<int64_t>(evaluate(whole_.rows, request_.symbols), 1), request_.target);
    tactics.resize(std::min(tactics.size(), request_.limit));
    std::vector<Candidate> all;
    all.reserve(tactics.size());
    for (const HopperTactic& tactic : tactics) all.push_back(kernel(tactic, shortcut));
    return all;
  }

 private:
  bool join_sums(const Expr& shortcut) {
    const std::optional<Step> step =
        is_float(whole_.dtype) ? step_of_joint_sums(group_, shortcut) : std::nullopt;
    if (!step) return false;
    const StepView view{group_.program, group_.segment, *step};
    epilogues_ = {matrix_epilogue(view, whole_, false).value(), matrix_epilogue(view, whole_, true)};
    return true;
  }

  bool hold_results(const Expr& shortcut) {
    held_ = matrix_epilogue(group_.member(0), problems_[0], true);
    if (!held_ || held_->addend) return false;
    const StepView second = group_.member(1);
    whole_.held_bytes = size_of(second.buffer(shortcut.id()).dtype);
    const MatrixEpilogue direct = matrix_epilogue(second, whole_, false).value();
    if (!fetches_only(direct, shortcut.id(), 8 * whole_.held_bytes)) return false;
    epilogues_.direct = holding_epilogue(*held_, direct);
    const std::optional<MatrixEpilogue> staged = matrix_epilogue(second, whole_, true);
    if (staged && fetches_only(*staged, shortcut.id(), 8 * whole_.held_bytes))
      epilogues_.staged = holding_epilogue(*held_, *staged);
    return true;
  }

  std::string definitions(const HopperTactic& tactic, const Expr& shortcut) const {
    const MatrixEpilogue& epilogue = epilogues_.of(tactic);
    const bool takes_windows = problems_[0].window.filter[0] + problems_[1].window.filter[0] > 0;
    const std::string tile = hopper_tile_struct(tactic, whole_, epilogue, takes_windows) + "\n";
    if (!held_) return tile + epilogue.source + "using Shortcut = sm90::Shortcut<Tile>;\n";
    return tile + in_namespace("first", held_->source) + in_namespace("second", epilogue.source) +
           fmt::format(R"(using Epilogue = sm90::HoldingEpilogue<Tile, {}, first::Epilogue, second::Epilogue>;
using Shortcut = sm90::Shortcut<sm90::HoldingTile<Tile>>;
)",
                       stored_type(group_.member(1).buffer(shortcut.id()).dtype));
  }

  /// Adds the parameters that it uses. The members share its time as they share the depth.
  std::string body(Candidate& candidate, const HopperTactic& tactic) const {
    HopperCall first(candidate, 0, "first_");
    HopperCall second(candidate, group_.first_slot(1));
    // An epilogue of joint sums has the group's slots already.
    HopperCall ending(candidate, held_ ? group_.first_slot(1) : 0);
    const MatrixEpilogue& own = epilogues_.of(tactic);
    const std::string first_input = first.input(problems_[0], tactic);
    const std::string input = second.input(problems_[1], tactic);
    const std::string outputs = ending.outputs(own, input);
    const std::string first_window = first.window(problems_[0]);
    const std::string first_weights = first.weights(group_.member(0));
    const std::string first_steps = first.integer("depth_steps", problems_[0].depth_steps);
    const std::string problem = second.problem(group_.member(1), problems_[1], tactic);
    const std::string window = second.window(problems_[1]);
    std::string epilogue = ending.epilogue(own);
    if (held_) epilogue = fmt::format("{{{}, {}, rows, columns}}", first.epilogue(*held_), epilogue);
    take_member_ticks(candidate);
    return fmt::format(R"(  extern __shared__ __align__(1024) char shared[];
  sm90::stamp_member(ticks, 0, -{3});
  sm90::stamp_member(ticks, 1, -depth_steps);
  const Shortcut shortcut{{{0}, {1}, {2}, {3}}};
  const sm90::MatrixProblem problem{4};
  sm90::MatrixKernel<Tile, Epilogue, sm90::WholeGrid, Shortcut>(shared, problem, {{}}, shortcut)
      .run({5}, {6}, {7}, {8});
  sm90::stamp_member(ticks, 0, {3});
  sm90::stamp_member(ticks, 1, depth_steps);
)",
                       first_input, first_window, first_weights, first_steps, problem, input, window, outputs,
                       epilogue);
  }

  Candidate kernel(const HopperTactic& tactic, const Expr& shortcut) const {
    const MatrixEpilogue& epilogue = epilogues_.of(tactic);
    Candidate candidate;
    candidate.kernel_name = "ferrule_wgmma_shortcut_" + hopper_kernel_suffix(tactic, whole_.dtype);
    candidate.launch = hopper_launch(tactic, whole_, epilogue, request_.target);
    candidate.launch.tactic += held_ ? " with a held shortcut" : " with a shortcut";
    candidate.members = {{Packing::MatrixTiles, held_ ? "held in registers" : "in the same sums", true},
                         {Packing::MatrixTiles, tactic.name(), true}};
    candidate.on_chip = {group_.member(0).step.stores[0].slot, group_.first_slot(1) + shortcut.id()};
    candidate.text.header = "sm90_joined.cuh";
    candidate.text.definitions = definitions(tactic, shortcut);
    candidate.text.resident = tactic.resident_by_registers(epilogue);
    candidate.text.body = body(candidate, tactic);
    write_source(candidate);
    return candidate;
  }

  const GroupRequest& request_;
  const GroupView& group_;
  std::vector<MatrixProblem> problems_;
  /// With the depth of both.
  MatrixProblem whole_;
  HopperEpilogues epilogues_;
  /// The first step's epilogue, if it has sums of its own.
  std::optional<MatrixEpilogue> held_;
};

}  // namespace

std::vector<Candidate> shortcut_candidates(const GroupRequest& request) {
  if (request.group.count != 2) return {};
  std::vector<MatrixProblem> problems = joinable_problems(request);
  if (problems.empty() || problems[0].dtype != problems[1].dtype ||
      problems[0].column_axis != problems[1].column_axis)
    return {};
  const std::optional<Expr> shortcut = load_of_shortcut(request.group);
  if (!shortcut) return {};
  return ShortcutWriter(request, std::move(problems)).candidates(*shortcut);
}

}  // namespace ferrule::cuda
