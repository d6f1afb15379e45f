#include "cuda/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "cuda/chain_search.h"
#include "cuda/super/group.h"
#include "cuda/workbench.h"
#include "expr/traverse.h"
#include "support/text.h"

namespace ferrule::cuda {

Tuner::Tuner(const Program& program, const Options& options, PlanBuilder& builder, KernelCompiler& compiler,
             const Reporter& reporter)
    : program_(program),
      options_(options),
      builder_(builder),
      compiler_(compiler),
      reporter_(reporter),
      cache_(options.cache_folder) {}

Tuner::~Tuner() = default;

Workbench& Tuner::workbench() {
  if (!workbench_)
    workbench_ = std::make_unique<Workbench>(options_.device.value().ordinal, builder_.plan(), compiler_);
  return *workbench_;
}

std::vector<int> Tuner::remembered(const std::string& key,
                                   const std::function<std::vector<int>()>& measure) const {
  const std::optional<std::string> found = cache_.find(key);
  std::istringstream text(found ? *found : cache_.insert(key, fmt::format("{}", fmt::join(measure(), " "))));
  return {std::istream_iterator<int>(text), {}};
}

std::string Tuner::key_of(const Contest& contest) const {
  const driver::DeviceInfo& device = options_.device.value();
  std::string key = fmt::format("{} {} {}\n{}", device.name, device.multiprocessors, compiler_.identity(),
                                contest.description);
  for (const Candidate& candidate : contest.candidates.ranked)
    key += fmt::format("\n{} {}", candidate.launch.tactic, digest(candidate.source).hex());
  return digest(key).hex();
}

std::vector<int> Tuner::measure_alone(const Contest& contest) {
  Workbench& bench = workbench();
  const Step& step = program_.segments[contest.segment].steps[contest.step];
  std::vector<int> results;
  for (const Store& store : step.stores) results.push_back(step.buffers[store.slot]);
  Workbench::Memory memory = bench.separate_buffers(contest.segment, contest.symbols, step.buffers);
  bench.fill_row_totals(step, memory);
  Workbench::Memory expected = bench.separate_buffers(contest.segment, contest.symbols, results);
  for (const int buffer : step.buffers) {
    if (expected.addresses[buffer] == nullptr) expected.addresses[buffer] = memory.addresses[buffer];
  }
  // A part of a concatenation may be computed from another part, which must not turn to NaN.
  std::vector<int> poisoned = results;
  std::erase_if(poisoned, [&](int result) { return reads(step, result); });
  bench.run_once(builder_.link(contest.segment, contest.step, contest.candidates.baseline), expected,
                 poisoned);

  std::vector<int> right;
  std::vector<driver::Graph> graphs;
  int repeats = 0;
  for (int position = 0; position < static_cast<int>(contest.candidates.ranked.size()); ++position) {
    const runtime::Launch launch =
        builder_.link(contest.segment, contest.step, contest.candidates.ranked[position]);
    bench.run_once(launch, memory, poisoned);
    if (const double distance = bench.distance(memory, expected, results); distance > kLargestDistance) {
      reporter_.notice(
          fmt::format("step {}: the tactic '{}' is {:.1e} away from the generic kernel and is not used",
                      in_quotes(step.info.name), launch.tactic, distance));
      continue;
    }
    if (repeats == 0) repeats = bench.repeats_for({&launch, 1}, memory);
    right.push_back(position);
    graphs.push_back(bench.capture({&launch, 1}, memory, repeats));
  }

  const std::vector<double> times = bench.time(graphs, 3);
  std::vector<std::pair<double, int>> ranking;
  for (size_t i = 0; i < right.size(); ++i) ranking.emplace_back(times[i] / repeats, right[i]);
  std::ranges::sort(ranking);
  for (size_t i = 0; i < right.size(); ++i) {
    right[i] = ranking[i].second;
    reporter_.detail(fmt::format("step {} at {}: {:.2f} us for {} (predicted rank {})",
                                 in_quotes(step.info.name),
                                 to_string(evaluate_shape(step.domain, contest.symbols)), ranking[i].first,
                                 contest.candidates.ranked[right[i]].launch.tactic, right[i] + 1));
  }
  return right;
}

void Tuner::rank_alone(Contest& contest) {
  std::vector<Candidate> ranked;
  for (const int position : remembered("alone " + key_of(contest), [&] { return measure_alone(contest); })) {
    ranked.push_back(contest.candidates.ranked.at(position));
  }
  if (ranked.empty()) {
    ranked = {contest.candidates.baseline};
    if (contest.candidates.ranked[0].launch.tensor_cores)
      ranked[0].launch.fallback_reason = "no tactic agreed with the generic kernel";
  }
  contest.candidates.ranked = std::move(ranked);
}

void Tuner::refine_in_chain(int segment, std::span<const int64_t> symbols,
                            std::span<const Contest* const> contests, Selection& selection) {
  std::string key = fmt::format("chain {}", options_.effort);
  for (const Contest* contest : contests) key += " " + key_of(*contest);
  selection =
      selection_of(remembered(key,
                              [&] {
                                return search_chain(workbench(), builder_, {segment, symbols, contests},
                                                    options_.effort, reporter_);
                              }),
                   contests);
}

}  // namespace ferrule::cuda
