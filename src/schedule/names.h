// Finds a run's tensors by name, with errors that list the real names.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ferrule {

/// `kind` is "input" or "output".
size_t position_among(std::span<const std::string> names, const std::string& name, std::string_view kind);

/// Throws unless `missing` is empty.
void refuse_missing_inputs(std::span<const std::string> missing);

}  // namespace ferrule
