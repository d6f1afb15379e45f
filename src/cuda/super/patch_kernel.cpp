#include "cuda/super/patch_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "cuda/ampere_problem.h"
#include "cuda/super/patch_code.h"
#include "cuda/wgmma.h"

namespace ferrule::cuda {
namespace {

constexpr size_t kMostPatchCandidates = 4;
/// Coordinates times strides stay far within 32 bits.
constexpr int64_t kLargestPatchedImage = 1 << 24;

std::string patch_constants(const PatchProblem& problem, const PatchTactic& tactic, int members,
                            bool on_wgmma) {
  const auto& [x, y] = problem.convolution;
  const std::initializer_list<std::pair<std::string_view, int64_t>> constants = {
      {"ConvolutionMember", problem.convolution_member()},
      {"LastMember", members - 1},
      {"Height", tactic.height},
      {"Width", tactic.width},
      {"Pixels", tactic.pixels},
      {"Groups", tactic.groups},
      {"AllChannels", problem.channels},
      {"Slices", tactic.slices},
      {"Channels", tactic.channels},
      {"Run", tactic.run},
      {"Turns", tactic.turns},
      {"Parts", problem.parts()},
      {"TapChunks", problem.tap_chunks},
      {"FilterWidth", x.taps},
      {"StrideX", x.stride},
      {"StrideY", y.stride},
      {"DilationX", x.dilation},
      {"DilationY", y.dilation},
      {"PixelChunks", problem.pixel_chunks},
      {"DataChunks", problem.data_chunks},
      {"InputRows", tactic.input_rows},
      {"FilledAtOnce", tactic.filled_at_once},
      {"Pitch", tactic.pitch},
      {"PlaneBytes", tactic.plane_bytes},
      {"ResultsAt", tactic.results_at},
      {"ResultPitch", tactic.result_pitch},
      {"FilterAt", tactic.filter_at},
      {"FilterTaps", problem.filter_taps()},
      {"WindowStrideX", problem.window.x.stride},
      {"WindowStrideY", problem.window.y.stride},
      {"WindowPadX", problem.window.x.pad.value().i},
      {"WindowPadY", problem.window.y.pad.value().i}};
  std::string text = fmt::format("struct Patch {{\n  using Input = {};\n  using Result = {};\n",
                                 stored_type(problem.input_type), stored_type(problem.result_type));
  for (const auto& [name, value] : constants)
    text += fmt::format("  static constexpr int k{} = {};\n", name, value);
  if (on_wgmma) text += wgmma_function_of_weights("multiply", problem.input_type, tactic.run);
  return text + "};\n";
}

/// Starts the candidate's launch and parameters with the fields of a patch::Problem.
void describe_patches(Candidate& candidate, const GroupRequest& request, const PatchProblem& problem,
                      const PatchTactic& tactic) {
  const GroupView& group = request.group;
  const auto packed_slot = [&](int member) {
    return group.first_slot(member) + group.member(member).packed_slot();
  };
  const runtime::Address weights{packed_slot(problem.convolution_member())};
  const StepView view = group.member(0);
  KernelInterface interface(view);
  interface.add("const char*", "weights", weights);
  interface.add("const char*", "filter",
                problem.filter_taps() > 0 ? runtime::Address{packed_slot(group.count - 1)} : weights);
  Expr patches = problem.images;
  Expr when = boolean(true);
  const auto add_axis = [&](const std::string& name, const SlidingAxis& convolution, const Expr& outputs,
                            int tile) {
    add_divisor(interface, name + "tiles", ceil_div(outputs, tile));
    interface.add("u32", name + "outputs", runtime::Integer{outputs});
    interface.add("u32", name + "inputs", runtime::Integer{convolution.inputs});
    interface.add("u32", name + "pad", runtime::Integer{convolution.pad});
    patches = patches * ceil_div(outputs, tile);
    for (const Expr& size : {convolution.inputs - 1, convolution.outputs - 1, convolution.pad, outputs})
      when = when && in_range(size, kLargestPatchedImage);
  };
  add_axis("x_", problem.convolution.x, problem.window.x.outputs, tactic.width);
  add_axis("y_", problem.convolution.y, problem.window.y.outputs, tactic.height);
  const Expr blocks =
      minimum(patches, std::max(tactic.resident * request.target.multiprocessors / tactic.slices, 1));
  interface.add("u32", "patches", runtime::Integer{patches});
  interface.add("u32", "blocks", runtime::Integer{blocks});
  candidate.chain = {interface.add("int", "reversed", runtime::Integer{0}),
                     interface.add("const char*", "prefetch", weights)};
  interface.add("u32", "prefetch_bytes", runtime::Integer{0});
  interface.add("u64*", "ticks", runtime::MemberTicks{});
  candidate.text.parameters = interface.parameters();
  candidate.launch = {.when = when && less_equal(patches, std::numeric_limits<int32_t>::max()),
                      .blocks = blocks * tactic.slices,
                      .threads = tactic.threads(),
                      .shared_bytes = tactic.shared_bytes,
                      .arguments = interface.arguments(),
                      .tactic = tactic.name(),
                      .tensor_cores = true};
}

Candidate patch_kernel(const GroupRequest& request, const PatchProblem& problem, const PatchTactic& tactic,
                       std::span<const PatchPart> parts) {
  const GroupView& group = request.group;
  const bool on_wgmma = has_wgmma(request.target);
  Candidate candidate;
  KernelText& text = candidate.text;
  text.header = on_wgmma ? "sm90_patch.cuh" : "patch.cuh";
  text.definitions = patch_constants(problem, tactic, group.count, on_wgmma);
  text.resident = tactic.resident;
  describe_patches(candidate, request, problem, tactic);
  std::string arguments = fmt::format("{{{}}}", names(text.parameters));
  for (size_t i = 0; i < parts.size(); ++i) {
    const size_t first = text.parameters.size();
    for (const auto& [type, name] : parts[i].parameters)
      text.parameters.push_back({type, fmt::format("part{}_{}", i, name)});
    append_arguments(candidate, group, parts[i].member, parts[i].arguments);
    arguments += fmt::format(", {{{}}}", names(std::span(text.parameters).subspan(first)));
    text.definitions += "\n" + parts[i].source;
  }
  text.body =
      fmt::format("  patch::Kernel<Patch, patch::{}<Patch>, Source, Epilogue, Window>::run(\n      {});\n",
                  on_wgmma ? "WarpGroupProduct" : "WarpProduct", arguments);

  if (problem.front) candidate.members.push_back({Packing::None, "computed into the patch"});
  candidate.members.push_back(
      {Packing::MatrixTiles, on_wgmma ? "wgmma on the patch" : "mma on the patch", true});
  if (std::ssize(candidate.members) < group.count)
    candidate.members.push_back({problem.behind.packing, "window on the patch"});
  for (int member = 0; member + 1 < group.count; ++member)
    candidate.on_chip.push_back(group.first_slot(member) + group.member(member).step.stores[0].slot);
  candidate.kernel_name =
      fmt::format("ferrule_{}_patch_{}_{}", on_wgmma ? "wgmma" : "mma", name_of(problem.input_type),
                  digest(text.definitions).hex().substr(0, 6));
  write_source(candidate);
  return candidate;
}

}  // namespace

std::vector<Candidate> patch_candidates(const GroupRequest& request) {
  const std::optional<PatchProblem> problem =
      request.target.architecture >= 80 ? as_patch_problem(request.group) : std::nullopt;
  if (!problem) return {};
  std::vector<PatchPart> parts = {
      patch_source(request.group, *problem), patch_epilogue(request.group, *problem), {}};
  std::vector<Candidate> candidates;
  for (const PatchTactic& tactic : patch_tactics(*problem, request.target, request.symbols,
                                                 std::min(request.limit, kMostPatchCandidates))) {
    parts.back() = patch_window(request.group, *problem, tactic);
    Candidate candidate = patch_kernel(request, *problem, tactic, parts);
    if (!candidate.launch.when.is_false()) candidates.push_back(std::move(candidate));
  }
  return candidates;
}

}  // namespace ferrule::cuda
