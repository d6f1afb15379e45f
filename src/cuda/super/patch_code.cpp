#include "cuda/super/patch_code.h"

#include <fmt/core.h>

#include <algorithm>

#include "expr/traverse.h"

namespace ferrule::cuda {
namespace {

constexpr int kWindowChannels = 8;

std::string fields_of(std::span<const Parameter> parameters) {
  return parameters.empty() ? "" : fmt::format("  {};\n", declarations(parameters, ";\n  "));
}

/// The last step's window, reading the patch and the filter's slice as shared memory lays them out.
Reduce window_in_shared(const StepView& view, const PatchProblem& problem, const PatchTactic& tactic) {
  Reduce window = *problem.behind.window;
  const SlidingAxis& x = problem.window.x;
  const SlidingAxis& y = problem.window.y;
  const std::vector<Expr> point = indices_over(view.step.domain);
  const std::vector<Expr> tap = indices_over(window.extents, 4);
  const Expr pixel = (point[2] * y.stride + tap[0] * y.dilation - y.pad) * tactic.pitch +
                     point[3] * x.stride + tap[1] * x.dilation - x.pad;
  window.body = rewrite(window.body, [&](const Expr& expr) {
    if (expr.op() != Op::Load) return expr;
    if (expr.id() == problem.result_load.id())
      return with_operands(expr, {load_guard(expr), pixel * tactic.result_pitch + point[1]});
    if (expr.id() != view.packed_slot()) return expr;
    return with_operands(expr, {load_guard(expr), (tap[0] * x.taps + tap[1]) * tactic.channels + point[1]});
  });
  return window;
}

/// As `write_windows`, but compares elements in their packed form.
void write_maxima(CodeWriter& writer, const Reduce& window, DType dtype,
                  std::span<const std::vector<Expr>> points) {
  const Expr element = find_all(window.body, Op::Load).at(0);
  for (int first = 0; first < std::ssize(points); first += kWindowChannels) {
    writer.line(fmt::format("patch::Largest<{}> largest{};", stored_type(dtype), first));
    std::vector<Expr> taps;
    for (int64_t term = 0; term < product(window.extents).value().i; ++term) {
      std::vector<Expr> at = points[first];
      for (const Expr& tap : unflatten_offset(term, window.extents)) at.push_back(tap);
      const Expr tap = substitute_indices(element, at);
      if (tap.op() == Op::Load) taps.push_back(tap);
    }
    // Taking an element twice does no harm, and needs no branch.
    const auto sure = std::ranges::find_if(taps, [](const Expr& tap) { return load_guard(tap).is_true(); });
    for (const Expr& tap : taps) {
      const Expr offset = sure == taps.end()
                              ? load_indices(tap)[0]
                              : select(load_guard(tap), load_indices(tap)[0], load_indices(*sure)[0]);
      const std::string guard = writer.value(sure == taps.end() ? load_guard(tap) : boolean(true));
      const std::string octet =
          writer.vector_load({element.id(), offset, boolean(true), std::vector<Expr>(kWindowChannels)});
      writer.line(fmt::format("if ({}) largest{}.take({});", guard, first, octet));
    }
    for (int lane = 0; lane < kWindowChannels; ++lane)
      writer.bind(lane_accumulator(element.dtype(), first + lane), fmt::format("largest{}[{}]", first, lane));
  }
}

LaneStores octet_of(const LaneStores& stores, int first) {
  const auto part = [&](const std::vector<Expr>& lanes) {
    return std::vector(lanes.begin() + first, lanes.begin() + first + kWindowChannels);
  };
  return {stores.slot, part(stores.offsets), part(stores.values), part(stores.guards)};
}

}  // namespace

PatchPart patch_source(const GroupView& group, const PatchProblem& problem) {
  View input = group.member(problem.convolution_member()).step.as<ConvAnchor>()->input;
  input.strides[3] = problem.pixel_stride;
  const int per_chunk = kOperandChunkBytes / size_of(problem.input_type);
  const Expr offset = input.offset_of(
      std::vector{index(0, problem.images), index(3, problem.data_chunks) * per_chunk,
                  index(1, problem.convolution.y.inputs), index(2, problem.convolution.x.inputs)});
  const StepView view = group.member(0);
  KernelInterface interface(view);
  CodeWriter writer(interface, {"image", "y", "x", "chunk"}, 4);
  if (problem.front) {
    write_chunk(writer, view, *problem.front, offset);
  } else {
    const std::string elements = writer.value(offset);
    writer.line(fmt::format("return load_vector<{}>({}, {}, true);", per_chunk, interface.pointer(input.slot),
                            elements));
  }
  return {fmt::format(R"(struct Source {{
{}
  auto chunk_at(int image, int y, int x, int chunk) const {{
{}  }}
}};
)",
                      fields_of(interface.parameters()), writer.code()),
          interface.parameters(), interface.arguments(), 0};
}

PatchPart patch_epilogue(const GroupView& group, const PatchProblem& problem) {
  const StepView view = group.member(problem.convolution_member());
  std::vector<std::vector<Expr>> points(4);
  for (int lane = 0; lane < 4; ++lane)
    points[lane] = {0, index(0, problem.channels / 2) * 2 + lane % 2, 0, 0};
  const std::vector<Expr> values = stores_by_lane(view.step, points)[0].values;

  KernelInterface interface(view);
  CodeWriter columns(interface, {"pair"}, 4);
  CodeWriter finish(interface, {"columns.pair"}, 4);
  std::string fields;
  int count = 0;
  for (const Expr& expr : post_order(values)) {
    if (expr.op() != Op::Load || expr.id() < 0) continue;
    const std::string field = fmt::format("at{}", count++);
    fields += fmt::format(" {} {};", value_type(expr), field);
    columns.line(fmt::format("fetched.{} = {};", field, columns.value(expr)));
    finish.bind(expr, "columns." + field);
  }
  const DType sum_type = is_float(problem.input_type) ? DType::F32 : DType::I32;
  finish.bind_accumulators(sum_type, 4, "sums");
  finish.line(
      fmt::format("return as_vector<{}>({});", stored_type(problem.result_type), finish.lane_array(values)));
  return {fmt::format(R"(struct Epilogue {{
  struct Columns {{ int pair;{} }};
{}
  Columns load_columns(int pair) const {{
    Columns fetched = {{pair}};
{}    return fetched;
  }}

  auto finish(const {} (&sums)[4], const Columns& columns) const {{
{}  }}
}};
)",
                      fields, fields_of(interface.parameters()), columns.code(), value_type(sum_type),
                      finish.code()),
          interface.parameters(), interface.arguments(), problem.convolution_member()};
}

PatchPart patch_window(const GroupView& group, const PatchProblem& problem, const PatchTactic& tactic) {
  PatchPart part{.member = group.count - 1};
  const StepView view{group.program, group.segment, problem.last};
  std::vector<std::vector<Expr>> points(static_cast<size_t>(tactic.pixels) * kWindowChannels);
  for (int lane = 0; lane < std::ssize(points); ++lane) {
    points[lane] = {index(0, problem.images),
                    index(3, problem.channels / kWindowChannels) * kWindowChannels + lane % kWindowChannels,
                    index(1, problem.window.y.outputs),
                    index(2, floor_div(problem.window.x.outputs, tactic.pixels)) * tactic.pixels +
                        lane / kWindowChannels};
  }
  const std::vector<LaneStores> stores = stores_by_lane(view.step, points);

  KernelInterface interface(view);
  // These two are the function's parameters, and no fields.
  const std::string results = interface.pointer(problem.result_load.id());
  const std::string filter = problem.filter_taps() > 0 ? interface.pointer(view.packed_slot()) : "";
  const std::ptrdiff_t in_shared = std::ssize(interface.parameters());
  CodeWriter writer(interface, {"image", "y", "across", "octet"}, 4);
  writer.load_vectors(expressions_of(stores), kWindowChannels);
  const Reduce window = window_in_shared(view, problem, tactic);
  if (problem.takes_maxima) {
    write_maxima(writer, window, problem.result_type, points);
  } else {
    write_windows(writer, window, points);
  }
  for (int first = 0; first < std::ssize(points); first += kWindowChannels) {
    for (const LaneStores& store : stores) writer.store(octet_of(store, first));
  }
  part.parameters.assign(interface.parameters().begin() + in_shared, interface.parameters().end());
  part.arguments.assign(interface.arguments().begin() + in_shared, interface.arguments().end());
  part.source = fmt::format(R"(struct Window {{
{0}
  void run(int image, int y, int across, int octet, const {1}* {2}, const {1}* {3}) const {{
{4}  }}
}};
)",
                            fields_of(part.parameters), stored_type(problem.result_type), results, filter,
                            writer.code());
  return part;
}

}  // namespace ferrule::cuda
