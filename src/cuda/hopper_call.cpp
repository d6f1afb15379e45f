#include "cuda/hopper_call.h"

#include <fmt/format.h>

#include "cuda/weights.h"
#include "cuda/wgmma.h"

namespace ferrule::cuda {
namespace {

constexpr const char* kTensorMapParameter = "const __grid_constant__ sm90::TensorMap";

std::string in_braces(const std::vector<std::string>& fields) {
  return fmt::format("{{{}}}", fmt::join(fields, ", "));
}

}  // namespace

std::string hopper_tile_struct(const HopperTactic& tactic, const MatrixProblem& problem,
                               const MatrixEpilogue& epilogue, bool takes_windows) {
  const DType dtype = problem.dtype;
  return fmt::format(R"(struct Tile {{
  using Sum = {};
  static constexpr int kGroups = {}, kBlocks = {}, kColumns = {}, kDepth = {}, kSplits = {}, kStagings = {};
  static constexpr int kSharers = {}, kParts = {};
  static constexpr bool kLoadsEarly = {}, kPingPong = {}, kTradesRegisters = {}, kTakesWindows = {};

{}}};
)",
                     is_float(dtype) ? "float" : "int", tactic.groups, tactic.blocks, tactic.columns,
                     kDepthBytes / size_of(dtype), tactic.splits, tactic.stagings, tactic.sharers,
                     problem.parts_per_step, tactic.loads_early(epilogue), tactic.ping_pong,
                     tactic.trades_registers, takes_windows,
                     wgmma_function("multiply", dtype, tactic.columns));
}

std::string hopper_kernel_suffix(const HopperTactic& tactic, DType dtype) {
  std::string text = fmt::format("{}_{}x{}", name_of(dtype), tactic.rows(), tactic.columns);
  if (tactic.splits > 1) text += fmt::format("_split{}", tactic.splits);
  if (tactic.stagings > 0) text += "_staged";
  if (tactic.sharers > 1) text += "_multicast";
  if (tactic.ping_pong) text += "_pingpong";
  return text;
}

runtime::Launch hopper_launch(const HopperTactic& tactic, const MatrixProblem& problem,
                              const MatrixEpilogue& epilogue, const Target& target) {
  const Expr tiles = tactic.tiles(problem);
  const int at_once = std::max(target.multiprocessors * tactic.resident / tactic.sharers, 1);
  return {.when = problem.when,
          .blocks = tactic.splits > 1 ? tiles : minimum(tiles, at_once),
          .cluster = tactic.splits * tactic.sharers,
          .threads = tactic.threads(),
          .shared_bytes = tactic.shared_bytes(epilogue),
          .tactic = tactic.name(),
          .tensor_cores = true};
}

void HopperCall::take(runtime::Argument argument) {
  if (auto* address = std::get_if<runtime::Address>(&argument)) address->buffer += first_slot_;
  if (auto* map = std::get_if<runtime::TensorMap>(&argument)) map->base.buffer += first_slot_;
  candidate_.launch.arguments.push_back(std::move(argument));
}

std::string HopperCall::add(const std::string& type, const std::string& name, runtime::Argument argument) {
  take(std::move(argument));
  candidate_.text.parameters.push_back({type, prefix_ + name});
  return prefix_ + name;
}

std::string HopperCall::integer(const std::string& name, const Expr& value) {
  return add("int", name, runtime::Integer{value});
}

std::string HopperCall::weights(const StepView& view) {
  return add("const char*", "weights", runtime::Address{view.packed_slot()});
}

std::string HopperCall::input(const MatrixProblem& problem, int rows) {
  runtime::TensorMap map = problem.input;
  map.box.push_back(rows);
  return add(kTensorMapParameter, "input", map);
}

std::string HopperCall::outputs(const MatrixEpilogue& epilogue, const std::string& input) {
  const std::string result = epilogue.result ? add(kTensorMapParameter, "result", *epilogue.result) : input;
  return result + ", " + (epilogue.addend ? add(kTensorMapParameter, "addend", *epilogue.addend) : input);
}

std::string HopperCall::problem(const StepView& view, const MatrixProblem& problem,
                                const HopperTactic& tactic) {
  const std::string own = fmt::format(
      "{}",
      fmt::join(std::vector{weights(view), integer("rows", problem.rows), integer("columns", problem.columns),
                            integer("depth_steps", problem.depth_steps), integer("stages", tactic.stages)},
                ", "));
  if (!candidate_.chain) {
    const auto first = static_cast<int>(candidate_.launch.arguments.size());
    candidate_.chain = ChainArguments{first, first + 1};
    HopperCall shared(candidate_, first_slot_);
    shared.integer("reversed", 0);
    shared.add("const char*", "prefetch", runtime::Address{view.packed_slot()});
    shared.integer("prefetch_bytes", 0);
  }
  return in_braces({own, "reversed, prefetch, prefetch_bytes"});
}

std::string HopperCall::window(const MatrixProblem& problem) {
  const ConvWindow& window = problem.window;
  return in_braces({integer("steps_per_tap", problem.steps_per_tap),
                    integer("filter_width", window.filter[0]), integer("output_width", window.output[0]),
                    integer("output_height", window.output[1]), integer("stride_x", window.stride[0]),
                    integer("stride_y", window.stride[1]), integer("dilation_x", window.dilation[0]),
                    integer("dilation_y", window.dilation[1]), integer("pad_x", window.pad[0]),
                    integer("pad_y", window.pad[1])});
}

std::string HopperCall::epilogue(const MatrixEpilogue& epilogue) {
  // A failure flag is one argument for two parameters.
  for (const runtime::Argument& argument : epilogue.arguments) take(argument);
  std::vector<std::string> fields;
  for (const Parameter& parameter : epilogue.parameters) {
    fields.push_back(prefix_ + parameter.name);
    candidate_.text.parameters.push_back({parameter.type, fields.back()});
  }
  return in_braces(fields);
}

}  // namespace ferrule::cuda
