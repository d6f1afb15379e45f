#include "cuda/super/computed_operand.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cuda/ampere_kernel.h"
#include "cuda/super/local_step.h"

namespace ferrule::cuda {
namespace {

constexpr size_t kMostComputedCandidates = 4;
/// Each tile across computes the operand anew, which only cheap chunks are worth.
constexpr int kCheapChunkInstructions = 80;
constexpr int64_t kMostColumnsOfDearChunks = 128;
constexpr int64_t kMostColumnsOfCheapChunks = 512;
/// Beyond it, a thread's code for its chunks of one step would outgrow the instruction cache.
constexpr int kMostChunkInstructions = 1600;

int chunk_instructions(const StepView& view, const LocalStep& local) {
  const int lanes = kOperandChunkBytes / size_of(view.buffer(view.step.stores[0].slot).dtype);
  return 10 + lanes * (store_instructions(view.step) + 3 * static_cast<int>(local.terms()));
}

/// An sm80::ComputedRows, with arguments by the slots of `producer`.
AmpereOperand computed_rows(const StepView& producer, const LocalStep& local, const MatrixProblem& matrix) {
  const int element = size_of(matrix.dtype);
  const Expr chunks = floor_div(matrix.input.dims[0] * element, kOperandChunkBytes);
  const Expr offset = floor_div(matrix.input.base.byte_offset, element) +
                      index(0, matrix.rows) * floor_div(matrix.input.byte_strides[0], element) +
                      index(1, chunks) * (kOperandChunkBytes / element);
  KernelInterface fields(producer);
  CodeWriter writer(fields, {"row", "chunk"}, 4);
  write_chunk(writer, producer, local, offset);

  KernelInterface interface(producer);
  interface.add("u32", "rows", runtime::Integer{matrix.rows});
  interface.append(fields);
  const int instructions = chunk_instructions(producer, local);
  return {.type = "sm80::ComputedRows<Tile, Source>",
          .source = fmt::format(R"(struct Source {{
  static constexpr int kChunks = {};
  static constexpr bool kIsCheap = {};
  {};

  auto chunk_at(int row, int chunk) const {{
{}  }}
}};
)",
                                chunks.value().i, instructions <= kCheapChunkInstructions,
                                declarations(fields.parameters(), ";\n  "), writer.code()),
          .parameters = interface.parameters(),
          .arguments = interface.arguments(),
          .chunk_instructions = instructions,
          .locals = "&clock, "};
}

/// Makes a kernel for the product, whose addresses count from its own first slot, one for the group.
Candidate for_whole_group(Candidate candidate, const GroupView& group, const LocalStep& local) {
  append_arguments(candidate, group, 1, std::exchange(candidate.launch.arguments, {}));
  candidate.launch.arguments.emplace_back(runtime::MemberTicks{});
  KernelText& text = candidate.text;
  text.header = "sm80_computed_rows.cuh";
  text.parameters.push_back({"u64*", "ticks"});
  text.body =
      fmt::format("  MemberClock clock(threadIdx.x == 0 ? ticks : nullptr);\n{}  clock.lap(1);\n", text.body);
  candidate.kernel_name += "_computing";
  candidate.members = {{local.packing, "computed in the loader"},
                       {std::exchange(candidate.packing, Packing::None), candidate.launch.tactic, true}};
  candidate.on_chip = {group.member(0).step.stores[0].slot};
  candidate.tiling.reset();
  write_source(candidate);
  return candidate;
}

}  // namespace

std::vector<Candidate> computed_operand_candidates(const GroupRequest& request) {
  const GroupView& group = request.group;
  if (group.count != 2 || request.target.architecture < 80) return {};
  const StepView producer = group.member(0);
  const StepView product = group.member(1);
  const bool is_matrix =
      product.step.as<ConvAnchor>() != nullptr || product.step.as<MatMulAnchor>() != nullptr;
  if (!is_matrix || row_totals_of(product.step) || summed_span(product.step) > 0) return {};
  const std::optional<LocalStep> local = as_local_step(producer);
  if (!local || !stores_densely(producer.step)) return {};
  const auto described = as_matrix_problem(product);
  const auto* matrix = std::get_if<MatrixProblem>(&described);
  if (matrix == nullptr || matrix->window.filter[0] != 0 ||
      !is_multiple_of(matrix->input.dims[0] * size_of(matrix->dtype), kOperandChunkBytes) ||
      !feeds_only_next(group, 0, matrix->input.base.buffer))
    return {};
  const int instructions = chunk_instructions(producer, *local);
  const int64_t most_columns =
      instructions <= kCheapChunkInstructions ? kMostColumnsOfCheapChunks : kMostColumnsOfDearChunks;
  if (instructions > kMostChunkInstructions || (!request.marked && matrix->columns > most_columns)) return {};

  auto on_mma = as_ampere_problem(product);
  auto* problem = std::get_if<AmpereProblem>(&on_mma);
  if (problem == nullptr) return {};
  problem->input = computed_rows(producer, *local, *matrix);
  for (runtime::Argument& argument : problem->input.arguments) {
    if (auto* address = std::get_if<runtime::Address>(&argument)) address->buffer -= group.first_slot(1);
  }
  std::vector<Candidate> candidates = ampere_candidates(product, *problem, request.target, request.symbols,
                                                        std::min(request.limit, kMostComputedCandidates));
  for (Candidate& candidate : candidates) candidate = for_whole_group(std::move(candidate), group, *local);
  return candidates;
}

}  // namespace ferrule::cuda
