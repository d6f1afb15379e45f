#include "quantize/layer_search.h"

#include <gtest/gtest.h>

#include <bit>
#include <random>

namespace ferrule::quantize {
namespace {

Globs numbered_layers(int count) {
  Globs layers;
  for (int i = 0; i < count; ++i) layers.push_back(std::to_string(i));
  return layers;
}

uint64_t bits_of(const Globs& kept) {
  uint64_t bits = 0;
  for (const std::string& layer : kept) bits |= uint64_t{1} << std::stoi(layer);
  return bits;
}

TEST(FewestLayers, AgreesWithBruteForceWhateverTheVerdicts) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const int count = 1 + round % 10;
    std::vector<bool> verdicts(size_t{1} << count);
    int fewest = count;
    for (uint64_t bits = 1; bits < verdicts.size(); ++bits) {
      const int size = std::popcount(bits);
      verdicts[bits] = size == count || (size > round % 7 && random() % 40 < size);
      if (verdicts[bits]) fewest = std::min(fewest, size);
    }
    std::vector<int> asked(verdicts.size());
    const auto suffices = [&](const Globs& kept) -> bool {
      EXPECT_EQ(++asked[bits_of(kept)], 1);
      return verdicts[bits_of(kept)];
    };
    const FewLayers few = fewest_layers(numbered_layers(count), suffices);
    EXPECT_TRUE(few.is_smallest && verdicts[bits_of(few.kept)]) << round;
    EXPECT_EQ(few.kept.size(), fewest) << round;
  }
}

TEST(FewestLayers, SwapsWithinABudgetAndClaimsNoProofForALargeModel) {
  int trials = 0;
  // The first six are needed, but layer 40 does the work of layers 4 and 5.
  const FewLayers few = fewest_layers(numbered_layers(50), [&](const Globs& kept) {
    ++trials;
    const uint64_t bits = bits_of(kept);
    return (bits & 15) == 15 && ((bits & 48) == 48 || (bits >> 40 & 1) != 0);
  });
  EXPECT_EQ(few.kept, (Globs{"0", "1", "2", "3", "40"}));
  EXPECT_FALSE(few.is_smallest);
  EXPECT_LT(trials, 5 * 50);
}

/// Layers in a row, where a change of type between neighbours has a cost.
struct Chain {
  std::vector<double> int8_us;
  std::vector<double> fp16_us;
  double conversion_us = 0;

  TimedChoice operator()(const Globs& kept) const {
    TimedChoice timed = {kept};
    const auto is_float = [&](size_t i) { return (bits_of(kept) >> i & 1) != 0; };
    for (size_t i = 0; i < int8_us.size(); ++i) {
      const double converting_us = i > 0 && is_float(i) != is_float(i - 1) ? conversion_us : 0;
      timed.whole_us += timed.layer_us[std::to_string(i)] =
          (is_float(i) ? fp16_us : int8_us)[i] + converting_us;
    }
    return timed;
  }

  uint64_t fastest() const {
    return bits_of(
        fastest_mix((*this)({}), (*this)(numbered_layers(static_cast<int>(int8_us.size()))), *this).kept);
  }
};

TEST(FastestMix, TakesEachLayerInItsFasterType) {
  EXPECT_EQ((Chain{{30, 10, 10, 25}, {10, 20, 20, 15}, 1}.fastest()), 0b1001);
  EXPECT_EQ((Chain{{10, 10}, {20, 20}, 1}.fastest()), 0);
  EXPECT_EQ((Chain{{20, 20}, {10, 10}, 1}.fastest()), 0b11);
}

TEST(FastestMix, LeavesGainsThatConversionsWouldEat) {
  EXPECT_EQ((Chain{{10, 12, 10}, {20, 10, 20}, 5}.fastest()), 0);
  EXPECT_EQ((Chain{{40, 10, 12, 10, 12, 10}, {10, 30, 10, 30, 10, 30}, 5}.fastest()), 1);
}

}  // namespace
}  // namespace ferrule::quantize
