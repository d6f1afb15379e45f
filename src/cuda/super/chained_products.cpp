#include "cuda/super/chained_products.h"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/hopper_call.h"
#include "cuda/super/chained_products_tactics.h"
#include "cuda/weights.h"
#include "cuda/wgmma.h"
#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

/// Discovery tries what the model expects to take up to so much of the time of separate launches. It flatters
/// a chain without a tail, whose memory traffic hardly overlaps with the head.
constexpr double kMostShareWithTail = 1.15;
constexpr double kMostShareWithoutTail = 0.9;

class ChainedKernelWriter {
 public:
  ChainedKernelWriter(const GroupRequest& request, const ChainedProducts& chain, const ChainedTactic& tactic)
      : group_(request.group), target_(request.target), chain_(chain), tactic_(tactic) {}

  Candidate write() {
    const ChainedProduct* second = chain_.second();
    const std::string first_map = add_map(chain_.first());
    const std::string first_input = first_map + ", " + call_of(chain_.first()).window(chain_.first().problem);
    std::string second_input = first_input;
    if (second != nullptr) {
      second_input = add_map(*second);
      second_input += ", " + call_of(*second).window(second->problem);
    }
    MatrixEpilogue boxes = chain_.middle.epilogue;
    if (!chain_.stages_result) boxes.result.reset();
    if (!chain_.loads_addend()) boxes.addend.reset();
    const std::string outputs = call_of(chain_.middle).outputs(boxes, first_map);
    const std::string problem = add_problem();
    const std::vector<std::string> epilogues = {
        add_product("Head", chain_.head), add_product("Shortcut", chain_.shortcut),
        add_product("Middle", chain_.middle), add_product("Tail", chain_.tail)};

    KernelText& text = candidate_.text;
    text.header = "sm90_chained.cuh";
    text.resident = tactic_.resident;
    text.definitions += halo_struct() + chain_struct();
    text.body = fmt::format(R"(  extern __shared__ __align__(1024) char shared[];
  const sm90::ChainedProblem problem{{{}}};
  const sm90::ChainedEpilogues<Chain> epilogues{{{}}};
  sm90::ChainedKernel<Chain>(shared, problem, epilogues, {}).run({{{}}}, {{{}}});
)",
                            problem, fmt::join(epilogues, ", "), outputs, first_input, second_input);
    describe_launch();
    write_source(candidate_);
    return std::move(candidate_);
  }

 private:
  HopperCall call_of(const ChainedProduct& product) {
    return HopperCall(candidate_, group_.first_slot(product.position),
                      fmt::format("member{}_", product.position));
  }

  std::string add_map(const ChainedProduct& product) {
    if (!chain_.is_head(product) || !tactic_.has_halo)
      return call_of(product).input(product.problem, tactic_.rows());
    MatrixProblem flat = product.problem;
    flat.input = chain_.sliding.value().pixels;
    return call_of(product).input(flat, tactic_.halo_pieces(chain_).second);
  }

  std::string add_weights(const std::optional<ChainedProduct>& product) {
    return product ? call_of(*product).weights(group_.member(product->position)) : "nullptr";
  }

  std::string add_problem() {
    HopperCall call(candidate_);
    std::vector<std::string> fields = {add_weights(chain_.head),
                                       add_weights(chain_.shortcut),
                                       add_weights(chain_.middle),
                                       add_weights(chain_.tail),
                                       call.integer("rows", chain_.middle.problem.rows),
                                       call.integer("input_steps", chain_.first().problem.depth_steps),
                                       call.integer("stages", tactic_.stages),
                                       call.integer("prefetches_addend", tactic_.prefetches_addend ? 1 : 0)};
    const auto reversed = static_cast<int>(candidate_.launch.arguments.size());
    candidate_.chain = ChainArguments{reversed, reversed + 1};
    fields.insert(fields.end(), {call.integer("reversed", 0), call.weights(group_.member(0)),
                                 call.integer("prefetch_bytes", 0), "ticks"});
    candidate_.text.parameters.push_back({"u64*", "ticks"});
    candidate_.launch.arguments.emplace_back(runtime::MemberTicks{});
    return fmt::format("{}", fmt::join(fields, ", "));
  }

  /// Defines the product's tile, and gives the values of its epilogue's fields.
  std::string add_product(std::string_view role, const std::optional<ChainedProduct>& present) {
    if (!present) {
      candidate_.text.definitions += fmt::format("using {}Tile = sm90::NoProduct;\n\n", role);
      return "{}";
    }
    const ChainedProduct& product = *present;
    const MatrixProblem& problem = product.problem;
    const MatrixEpilogue& epilogue = product.epilogue;
    const bool is_head = chain_.is_head(product);
    // The registers that the chunks took are free by the time that the tail's epilogue loads its inputs.
    const bool loads_early =
        product.tile_columns * (32 + epilogue.element_bytes) / 64 + 48 <= tactic_.consumer_registers();
    candidate_.text.definitions += fmt::format(
        R"(namespace member{0} {{
{1}}}

struct {2}Tile {{
  using Epilogue = member{0}::Epilogue;
  using Sum = {3};
  static constexpr int kGroups = {4}, kBlocks = 1, kSplits = {5}, kParts = {6};
  static constexpr int kColumns = {7}, kAllColumns = {8}, kDepth = {9}, kAllDepth = {10}, kSteps = {13};
  static constexpr bool kLoadsEarly = {11}, kPingPong = false, kTakesWindows = {14};

{12}}};

)",
        product.position, epilogue.source, role, is_float(problem.dtype) ? "float" : "int", tactic_.groups,
        tactic_.splits, problem.parts_per_step, product.tile_columns, problem.columns,
        kDepthBytes / size_of(problem.dtype), product.depth(), loads_early,
        is_head && !tactic_.has_halo
            ? wgmma_function("multiply", problem.dtype, product.tile_columns)
            : wgmma_function_of_registers("multiply", problem.dtype, product.tile_columns, false),
        problem.steps_per_tap, problem.window.filter[0] > 0);
    candidate_.members.push_back(
        {is_head ? Packing::MatrixTiles : Packing::TilesForOctets,
         fmt::format("wgmma {}x{}{}", tactic_.rows(), product.tile_columns, is_head ? "" : " from registers"),
         true});

    std::string fields = call_of(product).epilogue(epilogue);
    // Each member reports its failures under its own step's number.
    if (const size_t code = fields.find("failure_code"); code != std::string::npos)
      fields.insert(fields.find_first_of(",}", code), fmt::format(" + {}", product.position));
    return fields;
  }

  std::string halo_struct() const {
    if (!tactic_.has_halo) return "using HaloShape = sm90::NoHalo;\n\n";
    const MatrixProblem& head = chain_.first().problem;
    const HaloWindow& sliding = chain_.sliding.value();
    const auto [pieces, piece_rows] = tactic_.halo_pieces(chain_);
    return fmt::format(R"(struct HaloShape {{
  static constexpr int kSlices = {}, kPieces = {}, kPieceRows = {}, kWidth = {}, kHeight = {};
  static constexpr int kFilterX = {}, kFilterY = {}, kDilationX = {}, kDilationY = {}, kPadX = {}, kPadY = {};
}};

)",
                       head.steps_per_tap, pieces, piece_rows, sliding.image[0], sliding.image[1],
                       head.window.filter[0], head.window.filter[1], head.window.dilation[0],
                       head.window.dilation[1], sliding.pad[0], sliding.pad[1]);
  }

  std::string chain_struct() const {
    const char* holder = chain_.middle_is_second ? "Shortcut" : "Middle";
    return fmt::format(R"(struct Chain {{
  using Halo = HaloShape;
  using Head = HeadTile;
  using Shortcut = ShortcutTile;
  using Middle = MiddleTile;
  using Tail = TailTile;
  using First = {};
  using Second = {};
  static constexpr int kGroups = {}, kSplits = {}, kBoxes = {}, kStageBytes = {}, kBarrierBytes = {};
  static constexpr int kProducerRegisters = {}, kConsumerRegisters = {};
  static constexpr bool kStagesResult = {}, kTailIsApart = {};
}};
)",
                       chain_.head ? "Head" : holder, chain_.middle_is_second ? "Middle" : "Shortcut",
                       tactic_.groups, tactic_.splits, tactic_.boxes, tactic_.stage_bytes(chain_),
                       ChainedTactic::kBarrierBytes, tactic_.producer_registers(),
                       tactic_.consumer_registers(), chain_.stages_result, tactic_.tail_is_apart(chain_));
  }

  void describe_launch() {
    runtime::Launch& launch = candidate_.launch;
    candidate_.kernel_name =
        fmt::format("ferrule_wgmma_chained_{}_{}", name_of(chain_.middle.problem.dtype), tactic_.rows());
    launch.when = boolean(true);
    for (const ChainedProduct* product : chain_.all()) {
      launch.when = launch.when && product->problem.when;
      candidate_.kernel_name += fmt::format("x{}", product->problem.columns);
    }
    if (tactic_.splits > 1) candidate_.kernel_name += fmt::format("_split{}", tactic_.splits);
    const Expr tiles = ceil_div(chain_.middle.problem.rows, tactic_.rows());
    launch.blocks = tactic_.splits > 1 ? tiles : minimum(tiles, target_.multiprocessors * tactic_.resident);
    launch.cluster = tactic_.splits;
    launch.threads = tactic_.threads();
    launch.shared_bytes = tactic_.shared_bytes(chain_);
    launch.tactic = tactic_.name() + (chain_.head ? "" : " held input");
    launch.tensor_cores = true;
    candidate_.on_chip = chain_.on_chip;
  }

  const GroupView& group_;
  const Target& target_;
  const ChainedProducts& chain_;
  const ChainedTactic& tactic_;
  Candidate candidate_;
};

struct RankedChain {
  const ChainedProducts* chain = nullptr;
  ChainedTactic tactic;
};

std::vector<RankedChain> ranked_chains(const std::vector<ChainedProducts>& chains,
                                       const GroupRequest& request) {
  std::vector<RankedChain> ranked;
  for (const ChainedProducts& chain : chains) {
    const int64_t rows = std::max<int64_t>(evaluate(chain.middle.problem.rows, request.symbols), 1);
    const double most_cycles =
        (chain.tail ? kMostShareWithTail : kMostShareWithoutTail) * cycles_apart(chain, rows, request.target);
    for (const ChainedTactic& tactic : chained_tactics(chain, rows, request.target)) {
      if (request.marked || tactic.cycles < most_cycles) ranked.push_back({&chain, tactic});
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const RankedChain& entry) { return entry.tactic.cycles; });
  return ranked;
}

/// Whether the next step is a promising tail. That saves reading the widest tensor, so nothing shorter wins.
bool is_better_with_next_step(const GroupRequest& request) {
  const GroupView& group = request.group;
  if (group.first + group.count == std::ssize(group.segment.steps)) return false;
  std::vector<ChainedProducts> longer =
      as_chained_products({group.program, group.segment, group.first, group.count + 1});
  std::erase_if(longer, [](const ChainedProducts& chain) { return !chain.tail; });
  return !ranked_chains(longer, request).empty();
}

}  // namespace

std::vector<Candidate> chained_product_candidates(const GroupRequest& request) {
  if (request.target.architecture != 90) return {};
  const std::vector<ChainedProducts> chains = as_chained_products(request.group);
  std::vector<RankedChain> ranked = ranked_chains(chains, request);
  if (ranked.empty() || (!request.marked && !ranked.front().chain->tail && is_better_with_next_step(request)))
    return {};
  ranked.resize(std::min(ranked.size(), request.limit));
  std::vector<Candidate> candidates;
  candidates.reserve(ranked.size());
  for (const auto& [chain, tactic] : ranked)
    candidates.push_back(ChainedKernelWriter(request, *chain, tactic).write());
  return candidates;
}

}  // namespace ferrule::cuda
