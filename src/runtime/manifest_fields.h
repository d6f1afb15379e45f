// The JSON keys of everything in a manifest, written once for both directions.
// Each struct is taken apart by a structured binding, so that a new member does not compile until it is here.
#pragma once

#include <array>
#include <string_view>

#include "ferrule/options.h"
#include "runtime/plan.h"

namespace ferrule::runtime {

/// Raise it when the keys below, or what the runtime makes of them, change after a release. An engine with
/// another version still opens: it is built again from its model.
constexpr int kPlanVersion = 1;

constexpr std::array<std::string_view, 4> kPlaceNames = {"input", "output", "constant", "arena"};

// The alternatives of each variant, in order.
constexpr auto kind_names(const Argument& /*argument*/) {
  return std::to_array<std::string_view>(
      {"address", "integer", "tensor_map", "failure_flag", "scratch", "member_ticks"});
}
constexpr auto kind_names(const decltype(Instruction::action)& /*action*/) {
  return std::to_array<std::string_view>({"run_segment", "bind_symbol", "require", "if", "loop"});
}

void list_fields(auto& field, SuperKernelScope& scope) {
  auto& [name, nodes, options] = scope;
  field("name", name)("nodes", nodes)("options", options);
}

void list_fields(auto& field, BuildOptions& options) {
  auto& [target, precision, shapes, min_shapes, opt_shapes, max_shapes, effort, keep_fp32, emulate, keep_fp16,
         scales, placeholder_scales, settled_while_building, super_kernels, no_super_kernels] = options;
  field("target", target)("precision", precision)("effort", effort)("keep_fp32", keep_fp32);
  field("shapes", shapes)("min_shapes", min_shapes)("opt_shapes", opt_shapes)("max_shapes", max_shapes);
  field.optional("emulate", emulate);
  field.optional("keep_fp16", keep_fp16);
  field.optional("scales", scales);
  field.optional("placeholder_scales", placeholder_scales);
  field.optional("super_kernels", super_kernels);
  field.optional("no_super_kernels", no_super_kernels);
}

void list_fields(auto& field, SymbolInfo& info) {
  auto& [name, bounds, typical] = info;
  field("name", name)("min", bounds.min)("max", bounds.max)("typical", typical);
}

void list_fields(auto& field, TensorInfo& info) {
  auto& [name, dtype, shape] = info;
  field("name", name)("dtype", dtype)("shape", shape);
}

void list_fields(auto& field, Block& block) {
  auto& [inputs, instructions, outputs] = block;
  field("inputs", inputs)("instructions", instructions)("outputs", outputs);
}

void list_fields(auto& field, RunSegment& action) {
  auto& [segment] = action;
  field("segment", segment);
}

void list_fields(auto& field, BindSymbol& action) {
  auto& [id] = action;
  field("symbol", id);
}

void list_fields(auto& field, Require& action) {
  auto& [condition, message, values] = action;
  field("condition", condition)("message", message)("values", values);
}

void list_fields(auto& field, BasicIf<Block>& action) {
  auto& [then_body, else_body, symbols] = action;
  field("then", then_body)("else", else_body)("symbols", symbols);
}

void list_fields(auto& field, BasicLoop<Block>& action) {
  auto& [body, carried, trips, conditional, iteration, symbols] = action;
  field("body", body)("carried", carried)("trips", trips)("conditional", conditional);
  field("iteration", iteration)("symbols", symbols);
}

void list_fields(auto& field, Instruction& instruction) {
  auto& [action, inputs, outputs, origin] = instruction;
  field("action", action)("inputs", inputs)("outputs", outputs)("origin", origin);
}

void list_fields(auto& field, Schedule& schedule) {
  auto& [symbols, tensors, main_block] = schedule;
  field("symbols", symbols)("tensors", tensors)("main", main_block);
}

void list_fields(auto& field, Buffer& buffer) {
  auto& [name, dtype, shape, layout, place, position] = buffer;
  field("name", name)("dtype", dtype)("shape", shape)("layout", layout)("place", place)("position", position);
}

void list_fields(auto& field, Lifetime& lifetime) {
  auto& [buffer, first_step, last_step] = lifetime;
  field("buffer", buffer)("first_step", first_step)("last_step", last_step);
}

void list_fields(auto& field, SegmentMemory& memory) {
  auto& [buffers, stacking] = memory;
  field("buffers", buffers)("stacking", stacking);
}

void list_fields(auto& field, StepInfo& info) {
  auto& [name, onnx_nodes, kind, flops, bytes, results] = info;
  field("name", name)("onnx_nodes", onnx_nodes)("kind", kind);
  field("flops", flops)("bytes", bytes)("results", results);
}

void list_fields(auto& field, Address& address) {
  auto& [buffer, byte_offset] = address;
  field("buffer", buffer)("byte_offset", byte_offset);
}

void list_fields(auto& field, Integer& integer) {
  auto& [value, bytes] = integer;
  field("value", value)("bytes", bytes);
}

void list_fields(auto& field, TensorMap& map) {
  auto& [base, dtype, tf32, dims, byte_strides, box, lower_corner, upper_corner, traversal_strides] = map;
  field("base", base)("dtype", dtype)("tf32", tf32)("dims", dims)("byte_strides", byte_strides)("box", box);
  field("lower_corner", lower_corner)("upper_corner", upper_corner)("traversal_strides", traversal_strides);
}

void list_fields(auto& /*field*/, FailureFlag& /*flag*/) { static_assert(std::is_empty_v<FailureFlag>); }

void list_fields(auto& field, Scratch& scratch) {
  auto& [bytes] = scratch;
  field("bytes", bytes);
}

void list_fields(auto& /*field*/, MemberTicks& /*ticks*/) { static_assert(std::is_empty_v<MemberTicks>); }

void list_fields(auto& field, Membership& membership) {
  auto& [members, position, scope, form, first_tactic, on_chip, notes, buffers, bytes] = membership;
  field("members", members)("position", position)("scope", scope)("form", form);
  field("first_tactic", first_tactic)("on_chip", on_chip)("notes", notes)("buffers", buffers);
  field.optional("bytes", bytes);
}

void list_fields(auto& field, Launch& launch) {
  auto& [when, binary_index, blocks, cluster, threads, shared_bytes, arguments, tactic, tensor_cores,
         fallback_reason, super_kernel] = launch;
  field("when", when)("binary", binary_index)("blocks", blocks)("cluster", cluster)("threads", threads);
  field("shared_bytes", shared_bytes)("arguments", arguments);
  field("tactic", tactic)("tensor_cores", tensor_cores)("fallback_reason", fallback_reason);
  field.optional("super_kernel", super_kernel);
}

void list_fields(auto& field, PlannedStep& step) {
  auto& [info, variants] = step;
  field("info", info)("variants", variants);
}

void list_fields(auto& field, PlannedSegment& segment) {
  auto& [memory, steps] = segment;
  field("memory", memory)("steps", steps);
}

void list_fields(auto& field, Binary& code) {
  auto& [kernel_name, cubin, true_of_one_build] = code;
  field("kernel_name", kernel_name)("cubin", cubin);
}

void list_fields(auto& field, Plan& plan) {
  auto& [architecture, compiler_version, dependent_launch, schedule, segments, binaries, constants] = plan;
  field("architecture", architecture)("compiler_version", compiler_version);
  field("dependent_launch", dependent_launch)("schedule", schedule)("segments", segments);
  field("binaries", binaries)("constants", constants);
}

}  // namespace ferrule::runtime
