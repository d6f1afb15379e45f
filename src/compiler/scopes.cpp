#include "compiler/scopes.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "support/error.h"
#include "support/text.h"

namespace ferrule::compiler {
namespace {

constexpr size_t kLongestScopeName = 64;
constexpr int kMostScopeBlocks = 4096;

void check_scope_name(const std::string& name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  if (name.empty() || name.size() > kLongestScopeName ||
      name.find_first_not_of(kAllowed) != std::string::npos) {
    fail("{} cannot name a super kernel: use 1 to {} letters, digits, '_', '.' and '-'", in_quotes(name),
         kLongestScopeName);
  }
}

void set_scope_option(ScopeOptions& options, const std::string& scope, const std::string& key,
                      const std::string& value) {
  const auto require = [&](bool is_right, std::string_view allowed) {
    if (!is_right)
      fail("the option {} of super kernel {} is {}, but must be {}", key, in_quotes(scope), in_quotes(value),
           allowed);
  };
  if (key == "strict" || key == "early-start") {
    require(value == "0" || value == "1", "0 or 1");
    (key == "strict" ? options.strict : options.early_start) = value == "1";
  } else if (key == "form") {
    const std::map<std::string, SuperForm> forms = {{"auto", SuperForm::Any},
                                                    {"chain", SuperForm::Chain},
                                                    {"back-to-back", SuperForm::BackToBack},
                                                    {"persistent", SuperForm::Persistent}};
    require(forms.contains(value), "auto, chain, back-to-back or persistent");
    options.form = forms.at(value);
  } else if (key == "blocks") {
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), options.blocks);
    require(error == std::errc() && end == value.data() + value.size() && options.blocks >= 0 &&
                options.blocks <= kMostScopeBlocks,
            fmt::format("from 1 to {}, or 0 to leave it to the tuner", kMostScopeBlocks));
  } else {
    fail("the option {} of super kernel {} is not known: use strict, form, blocks or early-start",
         in_quotes(key), in_quotes(scope));
  }
}

std::string without_blanks_around(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kBlanks) + 1));
}

class ScopeResolver {
 public:
  explicit ScopeResolver(const Model& model)
      : model_(model), scope_of_origin_(model.origins.size(), passes::kNoScope) {}

  void add_metadata() {
    for (int origin = 0; origin < std::ssize(model_.origins); ++origin) {
      const Origin& node = model_.origins[origin];
      if (node.scope.empty() && node.scope_options.empty()) continue;
      try {
        if (node.scope.empty()) fail("it has ferrule.super_kernel_options, but no ferrule.super_kernel");
        const std::string name = without_blanks_around(node.scope);
        check_scope_name(name);
        scope_of_origin_[origin] = number_of(name);
        add_options_text(scope_of_origin_[origin], node.scope_options);
      } catch (const Error& error) {
        fail("the metadata of node {}: {}", in_quotes(node.name), error.what());
      }
    }
  }

  void add_nodes(const SuperKernelScope& scope) {
    for (const std::string& glob : scope.nodes) {
      const int number = number_of(scope.name);
      bool matched = false;
      for (int origin = 0; origin < std::ssize(model_.origins); ++origin) {
        if (!glob_matches(glob, model_.origins[origin].name)) continue;
        matched = true;
        const int before = std::exchange(scope_of_origin_[origin], number);
        if (before == passes::kNoScope || before == number) continue;
        fail("the node {} is in two super kernels, {} and {}", in_quotes(model_.origins[origin].name),
             in_quotes(scopes_[before].name), in_quotes(scope.name));
      }
      if (!matched) {
        fail("no ONNX node matches {}, of super kernel {}; `ferrule inspect` lists the nodes",
             in_quotes(glob), in_quotes(scope.name));
      }
    }
  }

  void add_options(const SuperKernelScope& scope) {
    const auto found = numbers_.find(scope.name);
    if (found == numbers_.end())
      fail("the super kernel {} has no nodes: give it a glob, or mark nodes in the model",
           in_quotes(scope.name));
    for (const auto& [key, value] : scope.options)
      set_scope_option(scopes_[found->second].options, scope.name, key, value);
  }

  passes::ScopeMap finish() {
    return scopes_.empty() ? passes::ScopeMap()
                           : passes::ScopeMap(model_, std::move(scopes_), scope_of_origin_);
  }

 private:
  int number_of(const std::string& name) {
    const auto [entry, is_new] = numbers_.try_emplace(name, scopes_.size());
    if (is_new) scopes_.push_back({name, {}});
    return entry->second;
  }

  /// "key=value:key=value".
  void add_options_text(int number, std::string_view text) {
    passes::MarkedScope& scope = scopes_[number];
    while (!text.empty()) {
      const std::string item = without_blanks_around(text.substr(0, text.find(':')));
      text.remove_prefix(std::min(text.find(':'), text.size() - 1) + 1);
      if (item.empty()) continue;
      const size_t equals = item.find('=');
      if (equals == std::string::npos) fail("the option {} is not of the form key=value", in_quotes(item));
      const std::string key = without_blanks_around(item.substr(0, equals));
      const std::string value = without_blanks_around(item.substr(equals + 1));
      set_scope_option(scope.options, scope.name, key, value);
      const std::string& first = metadata_values_.try_emplace({number, key}, value).first->second;
      if (first != value) {
        fail("the option {} of super kernel {} is {}, but was {} before", key, in_quotes(scope.name),
             in_quotes(value), in_quotes(first));
      }
    }
  }

  const Model& model_;
  std::vector<int> scope_of_origin_;
  std::vector<passes::MarkedScope> scopes_;
  std::map<std::string, int> numbers_;
  std::map<std::pair<int, std::string>, std::string> metadata_values_;
};

}  // namespace

void check_scopes(std::span<const SuperKernelScope> scopes) {
  for (const SuperKernelScope& scope : scopes) {
    check_scope_name(scope.name);
    ScopeOptions options;
    for (const auto& [key, value] : scope.options) set_scope_option(options, scope.name, key, value);
  }
}

passes::ScopeMap resolve_scopes(std::span<const SuperKernelScope> scopes, const Model& model) {
  ScopeResolver resolver(model);
  resolver.add_metadata();
  for (const SuperKernelScope& scope : scopes) resolver.add_nodes(scope);
  for (const SuperKernelScope& scope : scopes) resolver.add_options(scope);
  return resolver.finish();
}

}  // namespace ferrule::compiler
