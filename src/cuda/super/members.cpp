#include "cuda/super/members.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cuda/candidates.h"
#include "cuda/generic_kernels.h"
#include "cuda/kernel_interface.h"
#include "expr/traverse.h"
#include "support/error.h"
#include "support/hash.h"

namespace ferrule::cuda {
namespace {

constexpr std::string_view kGridConstant = "const __grid_constant__ ";
/// Enough to reach past the tactics that cannot be members.
constexpr std::array<size_t, 2> kMemberSearchDepths = {4, 24};
/// Generic code is done with so little before tensor cores are set up for it.
constexpr int64_t kMostGenericFlopsPerThread = 64;

bool is_tiled(const Candidate& kernel) { return kernel.launch.tactic.starts_with("tiled"); }

bool can_be_member(const Candidate& kernel) {
  return kernel.tiling && kernel.launch.threads <= kMostMemberThreads &&
         team_bytes(kernel) <= (kernel.tiling->asynchronous ? 192 << 10 : 96 << 10);
}

/// The host cannot work out an argument from the slice, but the kernel can pass it on or step a pointer by
/// it.
bool suits_a_slice(const Candidate& kernel) {
  return !kernel.launch.when.has_symbols() &&
         std::ranges::all_of(kernel.launch.arguments, [](const runtime::Argument& argument) {
           const auto* integer = std::get_if<runtime::Integer>(&argument);
           return !std::holds_alternative<runtime::TensorMap>(argument) &&
                  (integer == nullptr || !integer->value.has_symbols() || integer->value.op() == Op::Symbol);
         });
}

std::optional<Candidate> chosen_member(std::vector<Candidate> ranked, const MemberRequest& request) {
  std::erase_if(ranked, [&](const Candidate& kernel) {
    return !can_be_member(kernel) || (request.is_slice && !suits_a_slice(kernel));
  });
  if (ranked.empty()) return std::nullopt;
  return std::move(ranked[std::min(request.choice, ranked.size() - 1)]);
}

int64_t at_slice(const Expr& offset, int64_t slice) {
  return rewrite(offset, [&](const Expr& expr) { return expr.op() == Op::Symbol ? Expr(slice) : expr; })
      .as_integer()
      .value();
}

}  // namespace

bool depends_on(const Step& later, const Step& earlier) {
  const bool scatters = later.as<ScatterAnchor>() != nullptr || earlier.as<ScatterAnchor>() != nullptr;
  return std::ranges::any_of(later.buffers, [&](int buffer) {
    if (writes(earlier, buffer) && (scatters || reads(later, buffer))) return true;
    // Parts of a concatenation never overlap, but a scatter changes what was there.
    return scatters && writes(later, buffer) && reads(earlier, buffer);
  });
}

std::vector<int> levels_of(const GroupView& group) {
  std::vector<int> levels(group.count, 0);
  for (int later = 0; later < group.count; ++later) {
    for (int earlier = 0; earlier < later; ++earlier) {
      if (depends_on(group.member(later).step, group.member(earlier).step))
        levels[later] = std::max(levels[later], levels[earlier] + 1);
    }
  }
  return levels;
}

const Candidate* first_member_in(std::span<const Candidate> ranked) {
  const auto found = std::ranges::find_if(ranked, can_be_member);
  return found == ranked.end() ? nullptr : &*found;
}

Candidate member_kernel(const StepView& view, const MemberRequest& request) {
  const Step& step = view.step;
  const bool is_matrix = step.as<ConvAnchor>() != nullptr || step.as<MatMulAnchor>() != nullptr;
  const bool is_thin = is_matrix && has_few_rows(step, request.symbols);
  const bool is_slight = is_thin && evaluate(step.info.flops, request.symbols) <
                                        kMostGenericFlopsPerThread * request.busy_threads;
  for (const size_t depth : kMemberSearchDepths) {
    if (is_matrix ? is_slight : step.as<AttentionAnchor>() == nullptr) break;
    std::vector<Candidate> ranked = list_candidates(view, request.target, request.symbols, depth).ranked;
    // The generic ones among them are ranked for a whole GPU.
    std::erase_if(ranked, [&](const Candidate& kernel) {
      return !kernel.launch.tensor_cores && (!is_tiled(kernel) || is_thin);
    });
    if (auto kernel = chosen_member(std::move(ranked), request)) return std::move(*kernel);
  }
  for (const size_t depth : {request.choice + 1, kMemberSearchDepths[0], kMemberSearchDepths[1]}) {
    if (auto kernel =
            chosen_member(generic_candidates(view, request.symbols, depth, request.busy_threads), request))
      return std::move(*kernel);
  }
  internal_error("no kernel of step '{}' can join a super kernel", view.step.info.name);
}

int team_bytes(const Candidate& kernel) {
  return (kernel.launch.shared_bytes + kernel.tiling.value_or(Tiling{}).array_bytes + 127) / 128 * 128;
}

int most_threads_beside(const Candidate& kernel) {
  if (kernel.text.resident > 0) return kernel.text.resident * kernel.launch.threads;
  return is_tiled(kernel) ? kMostMemberThreads : 2 * kMostMemberThreads;
}

MemberWriter::MemberWriter(const GroupView& group, std::string header, bool has_slices)
    : group_(group), has_slices_(has_slices) {
  whole_.text.header = std::move(header);
  whole_.launch.when = boolean(true);
  add_parameter({"u64*", "ticks"}, runtime::MemberTicks{});
  add_parameter({"i32*", "failure"}, runtime::FailureFlag{});
  whole_.text.parameters.push_back({"i32", "failure_code"});
}

void MemberWriter::add_parameter(Parameter parameter, runtime::Argument argument) {
  whole_.text.parameters.push_back(std::move(parameter));
  whole_.launch.arguments.push_back(std::move(argument));
}

std::string MemberWriter::function_of(const Candidate& kernel) {
  const auto [entry, is_new] =
      functions_.try_emplace(kernel.source, fmt::format("kernel{}", functions_.size()));
  if (!is_new) return entry->second;
  const std::string include = fmt::format("#include \"{}\"\n", kernel.text.header);
  if (includes_.find(include) == std::string::npos) includes_ += include;
  std::vector<Parameter> parameters = kernel.text.parameters;
  for (Parameter& parameter : parameters) {
    if (parameter.type.starts_with(kGridConstant))
      parameter.type = fmt::format("const {}&", parameter.type.substr(kGridConstant.size()));
  }
  parameters.insert(parameters.begin(), {"const member::Seat&", "seat"});
  whole_.text.definitions +=
      fmt::format(R"(namespace {} {{
{}
__forceinline__ void run({}) {{
  const auto own_seat = [&] {{ return seat; }};
  const auto this_block = own_seat;
{}}}
}}

)",
                  entry->second, kernel.text.definitions, declarations(parameters), kernel.text.body);
  return entry->second;
}

MemberWriter::Call MemberWriter::add_member(const Candidate& kernel, const TeamPlace& place,
                                            const std::map<std::string, int64_t>& constants,
                                            const Redirect& redirect) {
  const int position = static_cast<int>(whole_.members.size());
  const Tiling& tiling = kernel.tiling.value();
  whole_.members.push_back({kernel.packing, kernel.launch.tactic, kernel.launch.tensor_cores});
  whole_.launch.when = whole_.launch.when && kernel.launch.when && less(tiling.tiles, int64_t{1} << 30);
  // Only the matrix kernels serve several sizes, and the others are better off knowing theirs.
  const std::optional<int64_t> fixed = tiling.plain_accesses ? tiling.tiles.as_integer() : std::nullopt;
  const std::string tiles = fixed ? std::to_string(*fixed) : fmt::format("tiles{}", position);
  if (!fixed) add_parameter({"u32", tiles}, runtime::Integer{tiling.tiles});

  Candidate renumbered;
  append_arguments(renumbered, group_, position, kernel.launch.arguments);
  std::vector<std::string> passed;
  for (runtime::Argument& argument : renumbered.launch.arguments) {
    if (std::holds_alternative<runtime::FailureFlag>(argument)) {
      passed.insert(passed.end(), {"failure", fmt::format("failure_code + {}", position)});
      continue;
    }
    const Parameter& own = kernel.text.parameters.at(passed.size());
    const Parameter parameter{own.type, fmt::format("member{}_{}", position, own.name)};
    if (const auto* integer = std::get_if<runtime::Integer>(&argument);
        has_slices_ && integer != nullptr && integer->value.has_symbols()) {
      passed.emplace_back("slice");
      continue;
    }
    auto* address = std::get_if<runtime::Address>(&argument);
    const std::optional<std::string> other =
        address != nullptr && redirect ? redirect(parameter, address->buffer) : std::nullopt;
    passed.push_back(other.value_or(parameter.name));
    if (has_slices_ && address != nullptr && address->byte_offset.has_symbols()) {
      const int64_t first = at_slice(address->byte_offset, 0);
      passed.back() = fmt::format("member::advanced({}, i64{{slice}} * {})", passed.back(),
                                  at_slice(address->byte_offset, 1) - first);
      address->byte_offset = first;
    }
    if (other) continue;
    if (std::holds_alternative<runtime::TensorMap>(argument)) {
      map_parameters_.push_back(parameter);
      map_arguments_.push_back(argument);
    } else {
      add_parameter(parameter, argument);
    }
  }

  const std::string function = function_of(kernel);
  std::string more;
  for (const auto& [name, value] : constants) more += fmt::format(", {} = {}", name, value);
  whole_.text.definitions += fmt::format(
      R"(struct Place{} {{
  static constexpr int kPosition = {}, kThreads = {}, kTeams = {}, kFirstThread = {}, kFirstBarrier = {};
  static constexpr int kSharedOffset = {}, kSharedBytes = {}{};
  static constexpr bool kIsPlain = {}, kAsynchronous = {}, kHasOneRound = {};
}};

)",
      position, position, kernel.launch.threads, place.teams, place.first_thread, place.first_barrier,
      place.shared_offset, team_bytes(kernel), more, tiling.plain_accesses, tiling.asynchronous,
      place.has_one_round);
  passed.insert(passed.begin(), "seat");
  return {tiles,
          fmt::format("[&](const member::Seat& seat) {{ {}::run({}); }}", function, fmt::join(passed, ", "))};
}

Candidate MemberWriter::finish(std::string_view kind, runtime::Launch launch, int resident,
                               const std::string& body) {
  for (size_t i = 0; i < map_parameters_.size(); ++i) add_parameter(map_parameters_[i], map_arguments_[i]);
  launch.when = whole_.launch.when;
  launch.arguments = std::move(whole_.launch.arguments);
  launch.tensor_cores = std::ranges::any_of(whole_.members, &Member::tensor_cores);
  whole_.launch = std::move(launch);
  KernelText& text = whole_.text;
  text.definitions = fmt::format("#include \"member_names.cuh\"\n{}\n{}", includes_, text.definitions);
  text.body = body;
  text.resident = resident;
  whole_.kernel_name = fmt::format("ferrule_{}_{}", kind, digest(text.definitions + body).hex().substr(0, 6));
  write_source(whole_);
  return std::move(whole_);
}

}  // namespace ferrule::cuda
