#include "profile/analyze/matching.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <unordered_map>

#include "profile/analyze/wording.h"
#include "profile/analyze/work.h"

namespace ferrule::profile {
namespace {

/// TensorRT names a layer "Conv_0 + Relu_1" after its nodes, and ONNX Runtime after its one node.
std::vector<std::string_view> nodes_of(const Kernel& kernel, bool is_layer) {
  if (!kernel.onnx_nodes.empty()) return {kernel.onnx_nodes.begin(), kernel.onnx_nodes.end()};
  std::string_view rest = kernel.name;
  // "Reformatting ... to Conv_0 + Relu_1" only feeds the nodes that it names.
  if (!is_layer || kernel.is_name_cut ||
      (kernel.work == Work::Layout && rest.find(' ') != std::string_view::npos)) {
    return {};
  }
  constexpr std::string_view kSeparator = " + ";
  std::vector<std::string_view> nodes;
  for (size_t at = rest.find(kSeparator); at != std::string_view::npos; at = rest.find(kSeparator)) {
    nodes.push_back(rest.substr(0, at));
    rest.remove_prefix(at + kSeparator.size());
  }
  nodes.push_back(rest);
  return nodes;
}

/// Numbers the kernels of A, then those of B, and hands each out once.
class Matcher {
 public:
  Matcher(const Report& a, const Report& b)
      : a_(a),
        b_(b),
        a_count_(std::ssize(a.summary.kernels)),
        is_taken_(a_count_ + b.summary.kernels.size()) {}

  void match_by_node() {
    std::vector<int> parent(is_taken_.size());
    std::iota(parent.begin(), parent.end(), 0);
    const auto root = [&](int i) {
      while (parent[i] != i) i = parent[i] = parent[parent[i]];
      return i;
    };
    std::unordered_map<std::string_view, Group> by_node;
    for (int i = 0; i < std::ssize(parent); ++i) {
      for (const std::string_view node : nodes_of(kernel(i), (i < a_count_ ? a_ : b_).kernels_are_layers)) {
        if (!node.empty()) by_node[node].push_back(i);
      }
    }
    const auto is_super_kernel = [&](int i) { return kernel(i).work == Work::SuperKernel; };
    std::map<int, std::map<int, int>> shared_nodes;
    for (const auto& [node, group] : by_node) {
      if (!has_both_sides(group)) continue;
      // One node that two super kernels read through must not make a single row of all that they replaced.
      if (std::ranges::any_of(group, is_super_kernel)) {
        count_shared_node(group, shared_nodes);
        continue;
      }
      for (const int i : group) parent[root(i)] = root(group.front());
    }
    for (const auto& [i, counts] : shared_nodes) parent[root(i)] = root(closest_among(counts));
    std::map<int, Group> groups;
    for (int i = 0; i < std::ssize(parent); ++i) groups[root(i)].push_back(i);
    for (const auto& [first, group] : groups) {
      if (!has_both_sides(group)) continue;
      const Kernel& front = kernel(group.front());
      const bool is_one_name =
          group.size() == 2 && front.onnx_nodes.empty() && front.name == kernel(group.back()).name;
      const auto whole = std::ranges::find_if(group, is_super_kernel);
      take(group, is_one_name ? Match::Name : Match::OnnxNode,
           whole != group.end() ? kernel(*whole).name : front.name);
    }
  }

  /// Only one kernel with one: those that share a name that was cut short may be any work.
  void match_by_name(const std::function<std::string(const Kernel&)>& key_of) {
    for (const auto& [key, group] : groups_by(key_of)) {
      if (group.size() == 2 && has_both_sides(group)) take(group, Match::Name, kernel(group.front()).name);
    }
  }

  void match_by_work(bool takes_all) {
    for (const auto& [phrase, group] :
         groups_by([](const Kernel& row) { return std::string(phrase_for(row.work)); })) {
      const bool is_alike = has_both_sides(group) && kernel(group.front()).work != Work::Other;
      if (is_alike || takes_all) take(group, Match::Work, phrase);
    }
  }

  /// Kernels whose names are cut alike on both sides can be neither paired nor called vanished.
  void match_ambiguous() {
    Group all;
    for (const auto& [name, group] : groups_by([](const Kernel& row) { return row.name; })) {
      if (has_both_sides(group)) all.insert(all.end(), group.begin(), group.end());
    }
    std::sort(all.begin(), all.end());
    if (!all.empty()) take(all, Match::Work, "other work with names cut short");
  }

  std::vector<ComparisonRow> finish() {
    for (int i = 0; i < std::ssize(is_taken_); ++i) {
      if (!is_taken_[i]) take({i}, Match::None, kernel(i).name);
    }
    return std::move(rows_);
  }

 private:
  /// In rising order.
  using Group = std::vector<int>;

  const Kernel& kernel(int i) const { return i < a_count_ ? a_.kernels[i] : b_.kernels[i - a_count_]; }
  bool has_both_sides(const Group& group) const {
    return group.front() < a_count_ && group.back() >= a_count_;
  }

  void count_shared_node(const Group& holders, std::map<int, std::map<int, int>>& shared_nodes) const {
    // Counting is quadratic, and a node that is in so many kernels tells nothing.
    constexpr size_t kMostHolders = 256;
    if (holders.size() > kMostHolders) return;
    for (const int i : holders) {
      for (const int other : holders) {
        if ((i < a_count_) != (other < a_count_)) ++shared_nodes[i][other];
      }
    }
  }

  /// The kernel with the most shared nodes. Among equals the earliest, which makes what the others read.
  int closest_among(const std::map<int, int>& counts) const {
    const auto closeness = [&](const auto& entry) {
      return std::pair(entry.second, -kernel(entry.first).step);
    };
    return std::ranges::max_element(counts, {}, closeness)->first;
  }

  std::map<std::string, Group> groups_by(const std::function<std::string(const Kernel&)>& key_of) const {
    std::map<std::string, Group> groups;
    for (int i = 0; i < std::ssize(is_taken_); ++i) {
      if (!is_taken_[i]) groups[key_of(kernel(i))].push_back(i);
    }
    return groups;
  }

  void take(const Group& group, Match match, const std::string& name) {
    ComparisonRow row = {.name = name, .work = kernel(group.front()).work, .matched_by = match};
    for (const int i : group) {
      is_taken_[i] = true;
      (i < a_count_ ? row.a_kernels : row.b_kernels).push_back(i < a_count_ ? i : i - a_count_);
    }
    rows_.push_back(std::move(row));
  }

  const Report& a_;
  const Report& b_;
  int a_count_;
  std::vector<bool> is_taken_;
  std::vector<ComparisonRow> rows_;
};

}  // namespace

std::vector<ComparisonRow> match_kernels(const Report& a, const Report& b) {
  Matcher matcher(a, b);
  matcher.match_by_node();
  matcher.match_by_name([](const Kernel& kernel) { return kernel.name; });
  if (!a.kernels_are_layers && !b.kernels_are_layers) {
    matcher.match_by_name([](const Kernel& kernel) { return compact_name(kernel.name); });
  }
  matcher.match_by_work(false);
  matcher.match_ambiguous();
  return matcher.finish();
}

std::vector<ComparisonRow> group_by_work(const Report& a, const Report& b) {
  Matcher matcher(a, b);
  matcher.match_by_work(true);
  return matcher.finish();
}

}  // namespace ferrule::profile
