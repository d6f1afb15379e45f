#include "cli/json.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "schedule/bind.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::cli {
namespace {

using Json = nlohmann::ordered_json;

void write_document(const std::string& path, const Json& document) {
  // ASCII alone is safe on a terminal, whatever a model's names hold.
  const std::string text = document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
  if (path == "-") {
    std::fputs(text.c_str(), stdout);
  } else {
    write_file(path, {text});
  }
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json json_of(const measure::Summary& summary) {
  return {{"min", summary.min}, {"median", summary.median}, {"mean", summary.mean},
          {"p90", summary.p90}, {"p99", summary.p99},       {"max", summary.max}};
}

/// A size is a number, or text where it depends on symbols.
Json json_of(const std::vector<TensorInfo>& tensors, std::span<const std::string> symbol_names) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    Json shape = Json::array();
    for (const Expr& size : tensor.shape) {
      shape.push_back(size.as_integer() ? Json(*size.as_integer()) : Json(to_string(size, symbol_names)));
    }
    list.push_back({{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", shape}});
  }
  return list;
}

Json json_of(const compiler::VariantDescription& variant) {
  return {{"tactic", variant.tactic},
          {"tensor_cores", variant.tensor_cores},
          {"fallback_reason", text_or_null(variant.fallback_reason)}};
}

Json json_of(const compiler::SuperKernelDescription& group) {
  Json members = Json::array();
  for (const compiler::StepDescription& member : group.members) {
    members.push_back({{"name", member.name},
                       {"kind", member.kind},
                       {"onnx_nodes", member.onnx_nodes},
                       {"flops", member.flops},
                       {"int8", member.int8},
                       {"why_not_int8", text_or_null(member.why_not_int8)},
                       {"tactic", member.variants[member.typical_variant].tactic}});
  }
  return {{"scope", text_or_null(group.scope)},
          {"form", group.form},
          {"members", std::move(members)},
          {"binary", group.binary},
          {"cache", group.is_cache_hit() ? "hit" : "miss"},
          {"shares_binary_with", text_or_null(group.shares_with)},
          {"from_disk", group.is_from_disk},
          {"notes", group.notes}};
}

Json json_of(const compiler::StepDescription& step) {
  Json object = {{"name", step.name},
                 {"kind", step.kind},
                 {"onnx_nodes", step.onnx_nodes},
                 {"flops", step.flops},
                 {"bytes", step.bytes},
                 {"int8", step.int8},
                 {"why_not_int8", text_or_null(step.why_not_int8)},
                 {"converts", step.converts},
                 {"super_kernel", step.super_kernel ? json_of(*step.super_kernel) : Json()}};
  object.update(json_of(step.variants[step.typical_variant]));
  for (const compiler::VariantDescription& variant : step.variants) {
    Json entry = {{"when", variant.when}};
    entry.update(json_of(variant));
    object["variants"].push_back(std::move(entry));
  }
  return object;
}

Json json_of(const BenchResult& result) {
  return {{"device", result.device},
          {"precision", result.precision},
          {"inputs", json_of(result.inputs, {})},
          {"build_s", result.build_s},
          {"relative_error", result.accuracy ? Json(result.accuracy->relative_error) : Json()},
          {"streams", result.streams},
          {"runs", result.runs},
          {"copies_included", result.latency_us.has_value()},
          {"throughput_qps", result.throughput_qps},
          {"compute_us", json_of(result.compute_us)},
          {"latency_us", result.latency_us ? json_of(*result.latency_us) : Json()}};
}

}  // namespace

void write_json(const std::string& path, const BenchResult& result) { write_document(path, json_of(result)); }

void write_json(const std::string& path, const std::vector<SweepPoint>& points) {
  Json list = Json::array();
  for (const SweepPoint& point : points) {
    list.push_back({{"batch", point.batch}, {"items_per_s", point.items_per_s()}, {"knee", point.is_knee}});
    list.back().update(json_of(point.result));
  }
  write_document(path, {{"points", std::move(list)}});
}

void write_json(const std::string& path, const compiler::Description& description) {
  Json symbols = Json::array();
  for (const SymbolInfo& symbol : description.symbols) {
    symbols.push_back({{"name", symbol.name},
                       {"min", symbol.bounds.min},
                       {"opt", symbol.typical},
                       {"max", symbol.bounds.max >= kLargestSize ? Json() : Json(symbol.bounds.max)}});
  }
  Json steps = Json::array();
  for (const compiler::StepDescription& step : description.steps) steps.push_back(json_of(step));
  const std::vector<std::string> names = names_of(description.symbols);
  write_document(path, {{"target", description.target},
                        {"emulated", description.emulated},
                        {"precision", description.precision},
                        {"placeholder_scales", description.placeholder_scales},
                        {"inputs", json_of(description.inputs, names)},
                        {"outputs", json_of(description.outputs, names)},
                        {"symbols", std::move(symbols)},
                        {"weight_bytes", description.weight_bytes},
                        {"arena_bytes", description.arena_bytes},
                        {"peak_live_bytes", description.peak_live_bytes},
                        {"steps", std::move(steps)}});
}

measure::Tolerance::EachElement read_tolerance(const std::string& path) {
  const Bytes file = read_file(path);
  try {
    const Json settings = Json::parse(file.view());
    // What is missing has the value that ONNX's own test runner gives it.
    const measure::Tolerance::EachElement tolerance{settings.value("rtol", 1e-3),
                                                    settings.value("atol", 1e-7)};
    if (tolerance.relative < 0 || tolerance.absolute < 0)
      fail("{} has a negative tolerance", in_quotes(path));
    return tolerance;
  } catch (const Json::exception& error) {
    fail(R"({} must be UTF-8 JSON such as {{"rtol": 1e-3, "atol": 1e-7}}: {})", in_quotes(path),
         printable(error.what()));
  }
}

}  // namespace ferrule::cli
