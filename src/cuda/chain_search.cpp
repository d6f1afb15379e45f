#include "cuda/chain_search.h"

#include <fmt/core.h>

#include <algorithm>

namespace ferrule::cuda {
namespace {

constexpr double kMicrosecondsInChain = 2500;
/// A change must gain this share of the whole to be told from noise.
constexpr double kLeastGain = 0.001;

class ChainSearch {
 public:
  ChainSearch(Workbench& bench, PlanBuilder& builder, const Chain& chain, int effort,
              const Reporter& reporter)
      : bench_(bench),
        builder_(builder),
        chain_(chain),
        effort_(effort),
        reporter_(reporter),
        memory_(bench.whole_segment(chain.segment, chain.symbols)),
        best_(chain.contests.size() + 2, 0) {
    best_[0] = 1;
    for (const Contest* contest : chain.contests) {
      if (contest->timed && std::ranges::find(timed_, contest) == timed_.end()) timed_.push_back(contest);
    }
  }

  ChainChoice run() {
    const double alone = bench_.time(std::vector{capture(best_)}, 3)[0];
    const int rounds = std::clamp(static_cast<int>(kMicrosecondsInChain / alone), 3, 9);
    double time = try_choices(other_links(), rounds);
    // A short chain is quick to time, and is where neighbours matter most.
    const int finalists =
        (effort_ - 2) * std::clamp(static_cast<int>(2 * kMicrosecondsInChain / alone), 4, 16);
    for (const Contest* contest : timed_) {
      const std::vector<ChainChoice> choices = other_candidates(contest, finalists);
      if (!choices.empty()) time = try_choices(choices, rounds);
    }
    reporter_.detail(
        fmt::format("segment {}: {:.1f} us with each step's best alone, {:.1f} us tuned as a whole",
                    chain_.segment, alone, time));
    return best_;
  }

 private:
  std::vector<ChainChoice> other_links() const {
    std::vector<ChainChoice> choices(3, best_);
    choices[0][0] = choices[1][0] = 1 - best_[0];
    choices[1][1] = choices[2][1] = 1 - best_[1];
    return choices;
  }

  std::vector<ChainChoice> other_candidates(const Contest* contest, int finalists) const {
    std::vector<ChainChoice> choices;
    for (int position = 0; position < std::min<int64_t>(finalists, std::ssize(contest->candidates.ranked));
         ++position) {
      ChainChoice choice = best_;
      for (size_t step = 0; step < chain_.contests.size(); ++step) {
        if (chain_.contests[step] == contest) choice[step + 2] = position;
      }
      if (choice != best_) choices.push_back(std::move(choice));
    }
    return choices;
  }

  driver::Graph capture(const ChainChoice& choice) {
    return bench_.capture(builder_.link(chain_.segment, selection_of(choice, chain_.contests)), memory_);
  }

  /// Gives the time of the best so far.
  double try_choices(const std::vector<ChainChoice>& choices, int rounds) {
    reporter_.stop_if_asked();
    std::vector<driver::Graph> graphs = {capture(best_)};
    for (const ChainChoice& choice : choices) graphs.push_back(capture(choice));
    const std::vector<double> times = bench_.time(graphs, rounds);
    const size_t winner = std::ranges::min_element(times) - times.begin();
    if (times[winner] > times[0] * (1 - kLeastGain)) return times[0];
    best_ = choices[winner - 1];
    return times[winner];
  }

  Workbench& bench_;
  PlanBuilder& builder_;
  const Chain& chain_;
  int effort_;
  const Reporter& reporter_;
  Workbench::Memory memory_;
  std::vector<const Contest*> timed_;
  ChainChoice best_;
};

}  // namespace

ChainChoice search_chain(Workbench& bench, PlanBuilder& builder, const Chain& chain, int effort,
                         const Reporter& reporter) {
  return ChainSearch(bench, builder, chain, effort, reporter).run();
}

Selection selection_of(std::span<const int> choice, std::span<const Contest* const> contests) {
  Selection selection{{}, choice[0] != 0, choice[1] != 0};
  for (size_t step = 0; step < contests.size(); ++step)
    selection.candidates.push_back(&contests[step]->candidates.ranked.at(choice[step + 2]));
  return selection;
}

}  // namespace ferrule::cuda
