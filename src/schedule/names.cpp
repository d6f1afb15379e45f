#include "schedule/names.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace ferrule {

size_t position_among(std::span<const std::string> names, const std::string& name, std::string_view kind) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end())
    fail("the model has no {} {}; it has {}", kind, in_quotes(name), quoted_list(names));
  return found - names.begin();
}

void refuse_missing_inputs(std::span<const std::string> missing) {
  if (missing.size() == 1) fail("input {} is missing", in_quotes(missing[0]));
  if (!missing.empty()) fail("inputs {} are missing", quoted_list(missing));
}

}  // namespace ferrule
