#include "cuda/attention_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cuda/attention_problem.h"
#include "cuda/code_writer.h"
#include "cuda/generic_shell.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kKeysPerTile = 64;
/// The least that any chip since sm_80 gives a block.
constexpr int kAttentionSharedBytes = 99 << 10;

struct AttentionTactic {
  int warps = 4;
  /// Blocks of 16 queries for each warp.
  int blocks = 1;
  /// Such sets of warps that share the keys.
  int parts = 1;
  int stages = 2;
  /// Blocks that the registers must leave room for on a multiprocessor.
  int resident = 1;
  double cost = 0;

  int threads() const { return 32 * warps * parts; }

  int rows() const { return 16 * blocks * warps; }
};

/// The members of the struct through which the kernel reaches this step's buffers and expressions.
std::string problem_methods(KernelInterface& interface, const Step& step, const AttentionSizes& sizes) {
  std::string text;
  for (const auto& [name, view] : {std::pair{"query", &sizes.anchor.queries},
                                   {"key", &sizes.anchor.keys},
                                   {"value", &sizes.anchor.values}}) {
    CodeWriter writer(interface, {"batch", "row"}, 4);
    const std::string offset = writer.value(view->offset_of(sizes.at(index(1, view->shape.end()[-2]), 0)));
    text += fmt::format("  auto {}(int batch, int row) const {{\n{}    return {} + {};\n  }}\n", name,
                        writer.code(), interface.pointer(view->slot), offset);
  }
  return text + score_and_finish_methods(interface, step, 8);
}

int tile_bytes(const AttentionSizes& sizes) {
  return static_cast<int>(kKeysPerTile *
                          ((((sizes.head + 31) / 32) | 1) * 64 + (sizes.value + 31) / 32 * 64 + 16));
}

std::vector<AttentionTactic> attention_tactics(const AttentionSizes& sizes, const Target& target,
                                               std::span<const int64_t> symbols) {
  const auto typical = [&](const Expr& size) {
    return std::max(1.0, static_cast<double>(evaluate(size, symbols)));
  };
  const double queries = typical(sizes.queries);
  const double key_tiles = std::ceil(typical(sizes.keys) / kKeysPerTile);
  std::vector<AttentionTactic> tactics;
  const std::vector<AttentionTactic> shapes = {{2, 1, 1}, {4, 1, 1}, {7, 1, 1},  {8, 1, 1}, {2, 2, 1},
                                               {4, 2, 1}, {7, 2, 1}, {13, 1, 1}, {1, 1, 2}, {2, 1, 2},
                                               {4, 1, 2}, {1, 1, 4}, {2, 1, 4}};
  for (AttentionTactic tactic : shapes) {
    const double rounds = std::ceil(key_tiles / tactic.parts);
    if ((tactic.blocks > 1 && sizes.head + sizes.value > 128) || tactic.parts >= 2 * key_tiles) continue;
    for (const int stages : {1, 2, 4}) {
      tactic.stages = stages;
      const bool suits = stages == 1 ? rounds == 1 : 2 * rounds > stages;
      if (!suits || stages * tactic.parts * tile_bytes(sizes) > kAttentionSharedBytes) continue;
      const double turns = std::ceil(typical(product(sizes.batch_shape)) *
                                     std::ceil(queries / tactic.rows()) / target.multiprocessors);
      // A warp alone on its quarter of a multiprocessor waits half the time. Each block brings in all keys.
      const double computing =
          std::max(turns * tactic.threads() / 128, 2.0) * (0.2 + 0.8 * tactic.blocks) * rounds;
      const double loading = key_tiles * (0.6 * turns + 32.0 / tactic.threads());
      tactic.cost = computing + loading + 0.2 * tactic.parts + (turns > 2 ? 0.3 : -0.1) * stages;
      tactic.resident = 1;
      tactics.push_back(tactic);
      // Warps hide each other's waits, if their registers can be squeezed without spills.
      tactic.resident = (tactic.blocks == 1 ? 512 : 384) / tactic.threads();
      tactic.cost *= 0.9;
      if (turns > 1 && tactic.resident > 1 && sizes.head + sizes.value <= 128) tactics.push_back(tactic);
    }
  }
  std::ranges::stable_sort(tactics, {}, &AttentionTactic::cost);
  return tactics;
}

}  // namespace

std::vector<Candidate> attention_candidates(const StepView& view, const Target& target,
                                            std::span<const int64_t> symbols, size_t limit) {
  const AttentionSizes sizes(view.step);
  KernelInterface interface(view);
  const std::string methods = problem_methods(interface, view.step, sizes);
  const std::vector<KernelInterface::Parameter> fields = interface.parameters();
  interface.add("int", "queries", runtime::Integer{sizes.queries});
  interface.add("int", "keys", runtime::Integer{sizes.keys});
  const DType dtype = view.buffer(sizes.anchor.queries.slot).dtype;
  constexpr int64_t kLargest = int64_t{1} << 30;

  std::vector<Candidate> candidates;
  for (const AttentionTactic& tactic : attention_tactics(sizes, target, symbols)) {
    if (candidates.size() == limit) break;
    Candidate& candidate = candidates.emplace_back();
    candidate.kernel_name =
        fmt::format("ferrule_attention_mma_{}_{}x{}", name_of(dtype), tactic.rows(), sizes.head);
    candidate.text = {
        .header = "attention.cuh",
        .definitions = fmt::format(R"(struct Tile {{
{}  static constexpr int kWarps = {}, kBlocks = {}, kParts = {}, kStages = {};
}};

struct Problem {{
  {};
{}}};
)",
                                   attention_constants(view), tactic.warps, tactic.blocks, tactic.parts,
                                   tactic.stages, declarations(fields, ";\n  "), methods),
        .parameters = interface.parameters(),
        .body = fmt::format(R"(  const Problem problem{{{}}};
  AttentionKernel<Tile, Problem>(sm80::dynamic_shared(), problem, queries, keys).run();
)",
                            names(fields)),
        .resident = tactic.resident};
    candidate.launch = {
        .when = less(0, sizes.keys) && less(sizes.keys, kLargest) && less(sizes.queries, kLargest),
        .blocks = product(sizes.batch_shape) * ceil_div(sizes.queries, tactic.rows()),
        .threads = tactic.threads(),
        .shared_bytes = tactic.stages * tactic.parts * tile_bytes(sizes),
        .arguments = interface.arguments(),
        .tactic = fmt::format("mma attention {} queries warps {} parts {} stages {} resident {}",
                              tactic.rows(), tactic.warps, tactic.parts, tactic.stages, tactic.resident),
        .tensor_cores = true};
    candidate.tiling = {.tiles = candidate.launch.blocks};
    write_source(candidate);
  }
  return candidates;
}

Candidate generic_attention(const StepView& view) {
  constexpr int kThreads = 128;
  const Step& step = view.step;
  const AttentionSizes sizes(step);
  const AttentionAnchor& anchor = sizes.anchor;
  const Expr count = product(step.domain);
  const auto output = lane_points(index(0, count), 1, step.domain, {});
  const auto at = [&](const Expr& first, const Expr& second) {
    std::vector<Expr> point(output[0].begin(), output[0].end() - 2);
    point.insert(point.end(), {first, second});
    return point;
  };
  const auto element = [&](const View& from, const Expr& first, const Expr& second) {
    return load(from.slot, DType::F32, {from.offset_of(at(first, second))});
  };
  const Expr row = output[0].end()[-2];
  const Expr key = index(1, sizes.keys);
  const Expr feature = index(2, sizes.head);

  KernelInterface interface(view);
  CodeWriter dot(interface, {"point", "key", "feature"}, 6);
  dot.line(fmt::format("product[0] += {};", dot.value(element(anchor.queries, row, feature) *
                                                      element(anchor.keys, key, feature))));
  CodeWriter weigh(interface, {"point", "key"}, 4);
  weigh.bind_accumulators(DType::F32, 1, "product");
  const std::string score = weigh.value(score_at(anchor, at(row, key), 0));
  weigh.line(
      fmt::format("softmax.add({}, {});", score, weigh.value(element(anchor.values, key, output[0].back()))));

  CodeWriter writer(interface, {"point"}, 2);
  writer.line(point_declaration(count, kThreads, "threadIdx.x"));
  writer.line(fmt::format("if (point >= {}) return;", writer.value(count)));
  const std::string keys = writer.value(sizes.keys);
  writer.line(fmt::format(
      "OnlineSoftmax softmax;\n  for ({} key = 0; key < {}; ++key) {{\n    float product[] = {{0}};\n"
      "    for (int feature = 0; feature < {}; ++feature) {{\n{}    }}\n{}  }}",
      value_type(sizes.keys), keys, sizes.head, dot.code(), weigh.code()));
  writer.line(
      fmt::format("const float sums[] = {{softmax.result({} || {} == 0)}};", anchor.zero_if_nan, keys));
  writer.bind_accumulators(DType::F32, 1, "sums");
  writer.store_all(stores_by_lane(step, output), 1);
  return generic_kernel(interface, "attention", "generic", writer.code(), ceil_div(count, kThreads),
                        kThreads);
}

}  // namespace ferrule::cuda
