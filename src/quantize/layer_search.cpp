#include "quantize/layer_search.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace ferrule::quantize {
namespace {

/// Where a proof is out of reach, swaps may cost about as much as the rest of the search.
constexpr int64_t kSwapTrialsForEachLayer = 4;

/// Positions in the ranking.
using Ranks = std::set<int>;

Ranks first_ranks(int count) {
  Ranks ranks;
  for (int rank = 0; rank < count; ++rank) ranks.insert(rank);
  return ranks;
}

class FewestSearch {
 public:
  FewestSearch(const Globs& ranked, const std::function<bool(const Globs&)>& suffices)
      : ranked_(ranked),
        suffices_(suffices),
        count_(static_cast<int>(ranked.size())),
        swap_trials_left_(kSwapTrialsForEachLayer * count_) {}

  FewLayers run(int64_t trials_for_proof) {
    keep_shortest_prefix();
    do {
      spare_layers();
      if (smaller_sets() <= static_cast<double>(trials_for_proof)) {
        try_every_smaller_set();
        return {names_of(kept_), true};
      }
    } while (swap_two_for_one());
    return {names_of(kept_), false};
  }

 private:
  Globs names_of(const Ranks& ranks) const {
    Globs names;
    for (const int rank : ranks) names.push_back(ranked_[rank]);
    return names;
  }

  /// Each set that is asked about is smaller than `kept_`.
  bool keep_if_enough(const Ranks& ranks) {
    if (too_few_.contains(ranks)) return false;
    if (!suffices_(names_of(ranks))) {
      too_few_.insert(ranks);
      return false;
    }
    kept_ = ranks;
    return true;
  }

  void keep_shortest_prefix() {
    kept_ = first_ranks(count_);
    for (int failing = 0; std::ssize(kept_) - failing > 1;) {
      const int middle = std::midpoint(failing, static_cast<int>(kept_.size()));
      if (!keep_if_enough(first_ranks(middle))) failing = middle;
    }
  }

  void spare_layers() {
    for (Ranks before; before != kept_;) {
      before = kept_;
      for (auto rank = before.rbegin(); rank != before.rend(); ++rank) {
        Ranks fewer = kept_;
        fewer.erase(*rank);
        keep_if_enough(fewer);
      }
    }
  }

  double smaller_sets() const {
    double total = 0;
    double of_size = 1;
    for (int size = 1; size < std::ssize(kept_); ++size) {
      of_size = of_size * (count_ - size + 1) / size;
      total += of_size;
    }
    return total;
  }

  void try_every_smaller_set() {
    for (int size = 1; size < std::ssize(kept_); ++size) {
      std::vector<char> is_in(count_, 0);
      std::fill_n(is_in.begin(), size, 1);
      do {
        Ranks ranks;
        for (int rank = 0; rank < count_; ++rank) {
          if (is_in[rank] != 0) ranks.insert(rank);
        }
        if (keep_if_enough(ranks)) return;
      } while (std::prev_permutation(is_in.begin(), is_in.end()));
    }
  }

  /// Two of the last that are kept make way for another layer.
  bool swap_two_for_one() {
    const std::vector<int> kept(kept_.rbegin(), kept_.rend());
    for (size_t second = 1; second < kept.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        for (int other = 0; other < count_; ++other) {
          if (kept_.contains(other)) continue;
          if (swap_trials_left_-- <= 0) return false;
          Ranks swapped = kept_;
          swapped.erase(kept[first]);
          swapped.erase(kept[second]);
          swapped.insert(other);
          if (keep_if_enough(swapped)) return true;
        }
      }
    }
    return false;
  }

  const Globs& ranked_;
  const std::function<bool(const Globs&)>& suffices_;
  int count_;
  int64_t swap_trials_left_;
  Ranks kept_;
  std::set<Ranks> too_few_ = {Ranks{}};
};

}  // namespace

FewLayers fewest_layers(const Globs& ranked, const std::function<bool(const Globs&)>& suffices,
                        int64_t trials_for_proof) {
  return FewestSearch(ranked, suffices).run(trials_for_proof);
}

TimedChoice fastest_mix(const TimedChoice& integers, const TimedChoice& floats,
                        const std::function<TimedChoice(const Globs&)>& time_keeping) {
  const auto time_in = [](const TimedChoice& choice, const std::string& layer) {
    return choice.layer_us.contains(layer) ? choice.layer_us.at(layer) : 0;
  };
  const auto gain_us = [&](const std::string& layer) {
    return time_in(integers, layer) - time_in(floats, layer);
  };
  Globs slower = floats.kept;
  std::erase_if(slower, [&](const std::string& layer) { return gain_us(layer) <= 0; });
  std::ranges::stable_sort(slower, std::greater{}, gain_us);

  // A float layer among integer ones makes its neighbours store more, so only a whole run can confirm a gain.
  TimedChoice best = floats.whole_us < integers.whole_us ? floats : integers;
  for (; !slower.empty(); slower.resize(slower.size() / 3)) {
    if (slower.size() == floats.kept.size()) continue;
    TimedChoice mixed = time_keeping(slower);
    if (mixed.whole_us < best.whole_us) best = std::move(mixed);
  }
  return best;
}

}  // namespace ferrule::quantize
