// Which parts of its buffers a stretch of a step's points may touch.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "cuda/candidate.h"

namespace ferrule::cuda {

/// By buffer, bounds on the offsets.
using Footprint = std::map<int, Bounds>;

struct Accesses {
  Footprint loads;
  Footprint stores;
};

/// For a Sort or a Prefix, whose input and result are both its rows, one after the other.
std::optional<int> row_input_slot(const Step& step);

Accesses whole_buffers(const Step& step);
bool may_read(const Accesses& reader, const Accesses& writer);

class AccessFinder {
 public:
  explicit AccessFinder(const StepView& view);

  /// From `first` to `last` in the step's order. Its domain must have no symbols.
  Accesses of_points(int64_t first, int64_t last) const;

 private:
  const Step& step_;
  /// Unset if its anchor reads in a way that no expression says.
  std::optional<std::vector<Expr>> loads_;
};

}  // namespace ferrule::cuda
