#include "cuda/super/self_attention.h"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/attention_problem.h"
#include "cuda/code_writer.h"
#include "cuda/hopper_tactics.h"
#include "cuda/super/head_columns.h"
#include "cuda/weights.h"
#include "cuda/wgmma.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// The widest wgmma.
constexpr int64_t kMostHeadColumns = 256;
/// With more, a thread has too few registers for its scores.
constexpr int kMostTokenGroups = 3;
/// The kernel runs an item's attention beside the first five steps of the next, and needs one more.
constexpr int64_t kLeastStepsToOverlap = 6;
constexpr int kMostProjectionStages = 8;
constexpr int kSelfAttentionBarrierBytes = 256;

int boxes_across(int64_t elements) { return static_cast<int>((elements + 63) / 64); }

struct SelfAttentionTactic {
  /// Warp groups, of 64 tokens each, and the sequences that they share out.
  int groups = 2;
  int sequences = 1;
  /// Whether an item's attention runs beside the next item's product.
  bool overlaps = false;
  int stages = 0;

  int longest_sequence() const { return 64 * groups / sequences; }
};

class SelfAttentionWriter {
 public:
  SelfAttentionWriter(const GroupRequest& request, const MatrixProblem& problem,
                      const MatrixEpilogue& epilogue, const HeadColumns& heads)
      : request_(request),
        problem_(problem),
        epilogue_(epilogue),
        heads_(heads),
        attention_(request.group.member(1)),
        sizes_(attention_.step),
        columns_(static_cast<int>(2 * sizes_.head + sizes_.value)) {}

  /// The most promising first.
  std::vector<SelfAttentionTactic> tactics() const {
    const int64_t sequences = evaluate(heads_.sequences, request_.symbols);
    const int64_t length = std::max<int64_t>(evaluate(sizes_.keys, request_.symbols), 1);
    const int multiprocessors = request_.target.multiprocessors;
    if (length > int64_t{64} * kMostTokenGroups) return {};
    std::vector<SelfAttentionTactic> shapes = {{boxes_across(length)}};
    if (length <= 64 && sequences > 1 && sequences * heads_.heads > multiprocessors)
      shapes.insert(shapes.begin(), {2, 2});
    std::vector<SelfAttentionTactic> tactics;
    for (SelfAttentionTactic tactic : shapes) {
      const int room = shared_bytes_for_each(1) - shared_bytes(tactic);
      tactic.stages = std::min(room / stage_bytes(tactic), kMostProjectionStages);
      if (tactic.stages < 2 || (tactic.groups > 2 && columns_ > 192)) continue;
      const int64_t tiles = (sequences + tactic.sequences - 1) / tactic.sequences;
      const bool can_overlap = tactic.groups <= 2 && columns_ <= 192 &&
                               tiles * heads_.heads > multiprocessors &&
                               problem_.depth_steps >= kLeastStepsToOverlap;
      if (can_overlap) tactics.push_back({tactic.groups, tactic.sequences, true, tactic.stages});
      tactics.push_back(tactic);
    }
    return tactics;
  }

  Candidate kernel(const SelfAttentionTactic& tactic) const {
    const GroupView& group = request_.group;
    const StepView projection = group.member(0);
    KernelInterface own(projection);
    runtime::TensorMap input = problem_.input;
    input.box.push_back(tactic.longest_sequence());
    own.add("const __grid_constant__ sm90::TensorMap", "input", input);
    own.add("const char*", "weights", runtime::Address{projection.packed_slot()});
    const ChainArguments chain{
        own.add("int", "reversed", runtime::Integer{0}),
        own.add("const char*", "prefetch", runtime::Address{projection.packed_slot()})};
    own.add("int", "prefetch_bytes", runtime::Integer{0});
    own.add("u64*", "ticks", runtime::MemberTicks{});

    KernelInterface attention(attention_);
    const std::string methods = problem_methods(attention);
    std::vector<Parameter> parameters = own.parameters();
    parameters.insert(parameters.end(), epilogue_.parameters.begin(), epilogue_.parameters.end());
    std::vector<std::string> fields;
    for (const Parameter& field : attention.parameters()) {
      parameters.push_back({field.type, "attention_" + field.name});
      fields.push_back(parameters.back().name + (field.name == "failure_code" ? " + 1" : ""));
    }

    Candidate candidate{.packing = Packing::MatrixTiles, .chain = chain};
    candidate.kernel_name = fmt::format("ferrule_self_attention_{}_{}x{}{}", name_of(problem_.dtype),
                                        64 * tactic.groups, columns_, tactic.overlaps ? "_overlapped" : "");
    candidate.text = {
        .header = "sm90_self_attention.cuh",
        .definitions = fmt::format("{}\n{}\nstruct Problem {{\n  {};\n{}}};\n", tile_struct(tactic),
                                   epilogue_.source, declarations(attention.parameters(), ";\n  "), methods),
        .parameters = parameters,
        .body = fmt::format(R"(  extern __shared__ __align__(1024) char shared[];
  const Epilogue epilogue{{{}}};
  const Problem problem{{{}}};
  sm90::SelfAttentionKernel<Tile, Epilogue, Problem>(shared, epilogue, problem, reversed)
      .run(input, weights, prefetch, prefetch_bytes, ticks);
)",
                            names(epilogue_.parameters), fmt::join(fields, ", ")),
        .resident = 1};
    candidate.launch = launch(tactic);
    append_arguments(candidate, group, 0, own.arguments());
    append_arguments(candidate, group, 0, epilogue_.arguments);
    append_arguments(candidate, group, 1, attention.arguments());
    candidate.members = {
        {Packing::MatrixTiles, fmt::format("wgmma {}x{} for each head", 64 * tactic.groups, columns_), true},
        {Packing::None, fmt::format("wgmma attention {} keys", keys(tactic)), true}};
    candidate.on_chip = {epilogue_.result.value().base.buffer};
    write_source(candidate);
    return candidate;
  }

 private:
  int stage_bytes(const SelfAttentionTactic& tactic) const {
    return (64 * tactic.groups + columns_) * kDepthBytes;
  }

  int shared_bytes(const SelfAttentionTactic& tactic) const {
    const int boxes = boxes_across(sizes_.head) + boxes_across(sizes_.value);
    return tactic.stages * stage_bytes(tactic) + boxes * 64 * tactic.groups * kDepthBytes +
           4 * tactic.groups * columns_ / 8 * epilogue_.column_bytes + kSelfAttentionBarrierBytes;
  }

  /// The scores of a row.
  int keys(const SelfAttentionTactic& tactic) const {
    return static_cast<int>(std::clamp<int64_t>(sizes_.keys.bounds().max, 1, tactic.longest_sequence()) +
                            15) /
           16 * 16;
  }

  runtime::Launch launch(const SelfAttentionTactic& tactic) const {
    constexpr int64_t kMostTokenHeads = int64_t{1} << 30;
    const Expr items = ceil_div(heads_.sequences, tactic.sequences) * heads_.heads;
    return {
        .when = problem_.when && less(0, sizes_.keys) && less_equal(sizes_.keys, tactic.longest_sequence()) &&
                less(problem_.rows, kMostTokenHeads / heads_.heads),
        .blocks = minimum(items, request_.target.multiprocessors),
        .threads = 128 * tactic.groups + (tactic.groups > 1 ? 128 : 32),
        .shared_bytes = shared_bytes(tactic),
        .tactic = fmt::format("wgmma self-attention {} x {} tokens stages {}{}", tactic.sequences,
                              tactic.longest_sequence(), tactic.stages, tactic.overlaps ? " overlapped" : ""),
        .tensor_cores = true};
  }

  std::string tile_struct(const SelfAttentionTactic& tactic) const {
    return fmt::format(R"(struct Tile {{
  using Sum = float;
{}  static constexpr int kGroups = {}, kSequences = {}, kStages = {}, kKeys = {}, kHeads = {};
  static constexpr int kBlocks = 1, kColumns = {}, kPaddedColumns = {}, kSteps = {}, kParts = {};
  static constexpr bool kOverlaps = {}, kHasFixedLength = {}, kPingPong = false;

{}{}{}}};
)",
                       attention_constants(attention_), tactic.groups, tactic.sequences, tactic.stages,
                       keys(tactic), heads_.heads, columns_,
                       (problem_.columns + kColumnSpan - 1) / kColumnSpan * kColumnSpan, problem_.depth_steps,
                       problem_.parts_per_step, tactic.overlaps, !sizes_.keys.has_symbols(),
                       wgmma_function("multiply", problem_.dtype, columns_),
                       wgmma_function_of_registers("multiply_keys", problem_.dtype, keys(tactic), false),
                       wgmma_function_of_registers("multiply_values", problem_.dtype, 64));
  }

  std::string problem_methods(KernelInterface& interface) const {
    std::string text = count_method(interface, "sequence", heads_.sequences);
    text += count_method(interface, "query", sizes_.queries);
    text += count_method(interface, "key", sizes_.keys);
    CodeWriter writer(interface, {"head"}, 4);
    std::vector<std::string> columns;
    for (const Expr& column : heads_.first_columns) columns.push_back(writer.value(column));
    text += fmt::format(
        "  int first_column(int head, int part) const {{\n{}    return part == 0 ? {} : part == 1 ? {} : "
        "{};\n  }}\n",
        writer.code(), columns[0], columns[1], columns[2]);
    return text + score_and_finish_methods(interface, attention_.step, 2);
  }

  const GroupRequest& request_;
  const MatrixProblem& problem_;
  const MatrixEpilogue& epilogue_;
  const HeadColumns& heads_;
  StepView attention_;
  AttentionSizes sizes_;
  /// Of one head's queries, keys and values.
  int columns_;
};

bool is_projection_and_attention(const GroupView& group) {
  if (group.count != 2 || group.member(0).step.as<MatMulAnchor>() == nullptr ||
      group.member(1).step.as<AttentionAnchor>() == nullptr)
    return false;
  const Step& projection = group.member(0).step;
  const AttentionSizes sizes(group.member(1).step);
  // A head's columns are computed for each item that needs them, and others not at all.
  const auto for_elements = [&](const Store& store) { return !is_row_store(projection, store); };
  return std::ranges::count_if(projection.stores, for_elements) == 1 && sizes.head % kColumnSpan == 0 &&
         sizes.value % kColumnSpan == 0 && 2 * sizes.head + sizes.value <= kMostHeadColumns;
}

}  // namespace

std::vector<Candidate> self_attention_candidates(const GroupRequest& request) {
  if (request.target.architecture != 90 || !is_projection_and_attention(request.group)) return {};
  const StepView projection = request.group.member(0);
  const std::variant<MatrixProblem, std::string> described = as_matrix_problem(projection);
  const auto* problem = std::get_if<MatrixProblem>(&described);
  if (problem == nullptr) return {};
  // A staged epilogue hands over its results, and does not store them.
  const std::optional<MatrixEpilogue> epilogue = matrix_epilogue(projection, *problem, true);
  if (!epilogue || !epilogue->result || epilogue->addend || epilogue->result->dtype != problem->dtype)
    return {};
  const std::optional<HeadColumns> heads = head_columns(request.group, *epilogue->result);
  if (!heads) return {};

  const SelfAttentionWriter writer(request, *problem, *epilogue, *heads);
  std::vector<Candidate> candidates;
  for (const SelfAttentionTactic& tactic : writer.tactics()) {
    if (candidates.size() < request.limit) candidates.push_back(writer.kernel(tactic));
  }
  return candidates;
}

}  // namespace ferrule::cuda
