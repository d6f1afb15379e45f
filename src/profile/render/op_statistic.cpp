#include "profile/render/op_statistic.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "profile/render/table.h"

namespace ferrule::profile {
namespace {

std::string operator_type_of(const Profile& profile, const Kernel& kernel) {
  if (kernel.work == Work::SuperKernel) return "SuperKernel";
  std::string kind = kernel.step >= 0 ? profile.steps[kernel.step].kind : "";
  if (kind.empty()) return kernel.name;
  kind[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(kind[0])));
  return kind == "Matmul" ? "MatMul" : kind;
}

/// Tensor cores stand for the matrix unit, and all else for the vector unit.
std::string core_type_of(const Profile& profile, const Kernel& kernel) {
  if (kernel.category.starts_with("AI_") || kernel.category.starts_with("MIX_")) return kernel.category;
  const bool on_tensor_cores = kernel.tensor_cores == TensorCores::Used ||
                               (kernel.step >= 0 && profile.steps[kernel.step].tensor_cores == true);
  if (kernel.work == Work::SuperKernel) return on_tensor_cores ? "MIX_AIC" : "MIX_AIV";
  return on_tensor_cores ? "AI_CORE" : "AI_VECTOR_CORE";
}

void add_to_type(Total& type, const Kernel& kernel, bool is_first) {
  const auto joined_by = [](std::optional<double> a, std::optional<double> b, bool takes_least) {
    return a && b ? std::optional(takes_least ? std::min(*a, *b) : std::max(*a, *b)) : std::nullopt;
  };
  type.count += kernel.count;
  type.total_ns += kernel.total_ns;
  const Spread so_far = is_first ? kernel.spread_ns : type.spread_ns;
  type.spread_ns.least = joined_by(so_far.least, kernel.spread_ns.least, true);
  type.spread_ns.most = joined_by(so_far.most, kernel.spread_ns.most, false);
}

}  // namespace

std::string op_statistic_csv(const Profile& profile, const Report& report) {
  std::map<std::pair<std::string, std::string>, Total> by_type;
  for (const Kernel& kernel : report.kernels) {
    if (kernel.kind != Kind::Kernel || (kernel.count == 0 && kernel.total_ns == 0)) continue;
    const Total type = {.name = operator_type_of(profile, kernel), .category = core_type_of(profile, kernel)};
    const auto [entry, is_new] = by_type.try_emplace({type.name, type.category}, type);
    add_to_type(entry->second, kernel, is_new);
  }
  std::vector<Total> types;
  for (const auto& entry : by_type) types.push_back(entry.second);
  std::ranges::stable_sort(types, std::greater(), &Total::total_ns);

  Table table = {.columns = {{"Device_id"},
                             {"OP Type", false},
                             {"Core Type", false},
                             {"Count"},
                             {"Total Time(us)"},
                             {"Min Time(us)"},
                             {"Avg Time(us)"},
                             {"Max Time(us)"},
                             {"Ratio(%)"}}};
  const auto in_us = [](std::optional<double> ns) { return ns ? fixed(*ns / 1e3, 3) : "N/A"; };
  const int device = profile.devices.empty() ? 0 : profile.devices.front().index;
  const double all_ns = total_ns(types);
  for (const Total& type : types) {
    const std::string mean =
        type.count > 0 ? in_us(type.total_ns / static_cast<double>(type.count)) : in_us({});
    table.rows.push_back({std::to_string(device), type.name, type.category, std::to_string(type.count),
                          in_us(type.total_ns), in_us(type.spread_ns.least), mean, in_us(type.spread_ns.most),
                          fixed(all_ns > 0 ? 100 * type.total_ns / all_ns : 0, 3)});
  }
  return table_csv(table);
}

}  // namespace ferrule::profile
