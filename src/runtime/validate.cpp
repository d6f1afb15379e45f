#include "runtime/validate.h"

#include <algorithm>

#include "support/error.h"
#include "support/overloaded.h"

namespace ferrule::runtime {
namespace {

void expect(bool holds, std::string_view rule) {
  if (!holds) fail("its plan breaks the rule that {}", rule);
}

void expect_position(int64_t position, const auto& table, std::string_view what) {
  if (position < 0 || position >= std::ssize(table)) fail("its plan has no {} {}", what, position);
}

void validate_integers(std::span<const Expr> expressions) {
  for (const Expr& expr : expressions) expect(!is_float(expr.dtype()), "sizes and conditions are not floats");
}

void validate_buffer(const Plan& plan, const Buffer& buffer) {
  validate_integers(buffer.shape);
  const Layout row_major = axis_order({}, buffer.shape.size());
  expect(buffer.layout.empty() || std::is_permutation(buffer.layout.begin(), buffer.layout.end(),
                                                      row_major.begin(), row_major.end()),
         "a layout orders every axis");
  if (buffer.place == Place::Constant) expect_position(buffer.position, plan.constants, "constant");
}

void validate_tensor_map(const SegmentMemory& memory, const TensorMap& map) {
  constexpr size_t kMostAxes = 5;
  expect_position(map.base.buffer, memory.buffers, "buffer");
  const size_t rank = map.dims.size();
  const size_t spatial = map.lower_corner.size();
  expect(rank >= 1 && rank <= kMostAxes && map.byte_strides.size() == rank - 1,
         "a tensor map has one to five axes, and a stride for each but the first");
  expect(map.upper_corner.size() == spatial && map.traversal_strides.size() == spatial &&
             (spatial == 0 ? map.box.size() == rank : map.box.size() == 2 && spatial + 2 == rank),
         "a tensor map's box and corners match its axes");
}

void validate_launch(const Plan& plan, const SegmentMemory& memory, const Launch& launch) {
  expect_position(launch.binary, plan.binaries, "binary");
  expect(launch.cluster > 0 && launch.threads > 0 && launch.shared_bytes >= 0, "a launch has positive sizes");
  for (const Argument& argument : launch.arguments) {
    if (const auto* address = std::get_if<Address>(&argument)) {
      expect_position(address->buffer, memory.buffers, "buffer");
    } else if (const auto* integer = std::get_if<Integer>(&argument)) {
      expect(integer->bytes == 4 || integer->bytes == 8, "an integer argument has 4 or 8 bytes");
    } else if (const auto* map = std::get_if<TensorMap>(&argument)) {
      validate_tensor_map(memory, *map);
    } else if (const auto* scratch = std::get_if<Scratch>(&argument)) {
      expect(scratch->bytes > 0, "scratch memory has a size");
    }
  }
}

void validate_super_kernel(const PlannedSegment& segment, int64_t step, const Launch& launch) {
  const Membership& own = launch.super_kernel;
  if (own.members == 0 && own.position == 0) return;
  const int64_t first = step - own.position;
  expect(own.position >= 0 && own.position < own.members && first >= 0 &&
             first + own.members <= std::ssize(segment.steps),
         "a super kernel's members are steps of its segment");
  for (const int buffer : own.on_chip) expect_position(buffer, segment.memory.buffers, "buffer");
  for (const int buffer : own.buffers) expect_position(buffer, segment.memory.buffers, "buffer");
  expect(own.position == 0 || launch.blocks.is(0), "only a super kernel's first member is launched");
  for (int position = 0; position < (own.position == 0 ? own.members : 1); ++position) {
    expect(std::ranges::any_of(segment.steps[first + position].variants,
                               [&](const Launch& other) {
                                 return other.when == launch.when &&
                                        other.super_kernel.members == own.members &&
                                        other.super_kernel.position == position;
                               }),
           "all members of a super kernel join it at the same sizes");
  }
}

void validate_segment(const Plan& plan, const PlannedSegment& segment) {
  for (const Buffer& buffer : segment.memory.buffers) validate_buffer(plan, buffer);
  for (const Lifetime& life : segment.memory.stacking) {
    expect_position(life.buffer, segment.memory.buffers, "buffer");
    expect(life.first_step <= life.last_step, "a lifetime starts before it ends");
  }
  for (const PlannedStep& step : segment.steps) {
    expect(!step.variants.empty(), "a step has a launch");
    for (const int result : step.info.results) expect_position(result, segment.memory.buffers, "buffer");
    for (const Launch& launch : step.variants) {
      validate_launch(plan, segment.memory, launch);
      validate_super_kernel(segment, &step - segment.steps.data(), launch);
    }
  }
}

void validate_block(const Plan& plan, const Block& block);

void validate_instruction(const Plan& plan, const Instruction& instruction) {
  const size_t inputs = instruction.inputs.size();
  const size_t outputs = instruction.outputs.size();
  const auto expect_symbols = [&](const std::vector<int>& ids) {
    for (const int id : ids) expect_position(id, plan.schedule.symbols, "symbol");
  };
  const auto expect_body = [&](const Block& body, size_t body_inputs) {
    expect(body.inputs.size() == body_inputs && body.outputs.size() == outputs,
           "a body has the inputs and outputs of its instruction");
    validate_block(plan, body);
  };
  std::visit(Overloaded{
                 [&](const RunSegment& run) {
                   expect_position(run.segment, plan.segments, "segment");
                   for (const Buffer& buffer : plan.segments[run.segment].memory.buffers) {
                     if (buffer.place == Place::Input)
                       expect_position(buffer.position, instruction.inputs, "input");
                     if (buffer.place == Place::Output)
                       expect_position(buffer.position, instruction.outputs, "output");
                   }
                 },
                 [&](const BindSymbol& bind) {
                   expect(inputs == 1 && outputs == 0, "a symbol is bound from one tensor");
                   expect_symbols({bind.symbol});
                 },
                 [&](const Require&) { expect(outputs == 0, "a requirement has no outputs"); },
                 [&](const BasicIf<Block>& branch) {
                   expect(inputs > 0, "a branch has a condition");
                   expect_symbols(branch.symbols);
                   expect_body(branch.then_body, inputs - 1);
                   expect_body(branch.else_body, inputs - 1);
                 },
                 [&](const BasicLoop<Block>& loop) {
                   expect(loop.carried >= (loop.conditional ? 1 : 0) &&
                              static_cast<size_t>(loop.carried) <= std::min(inputs, outputs),
                          "a loop takes and gives all that it carries");
                   expect_symbols(loop.symbols);
                   expect_symbols({loop.iteration});
                   expect_body(loop.body, inputs);
                 },
             },
             instruction.action);
}

void validate_block(const Plan& plan, const Block& block) {
  const auto expect_tensors = [&](const std::vector<TensorId>& ids) {
    for (const TensorId id : ids) expect_position(id, plan.schedule.tensors, "tensor");
  };
  expect_tensors(block.inputs);
  expect_tensors(block.outputs);
  for (const Instruction& instruction : block.instructions) {
    expect_tensors(instruction.inputs);
    expect_tensors(instruction.outputs);
    validate_instruction(plan, instruction);
  }
}

}  // namespace

void validate(const Plan& plan) {
  for (const TensorInfo& tensor : plan.schedule.tensors) validate_integers(tensor.shape);
  for (const PlannedSegment& segment : plan.segments) validate_segment(plan, segment);
  validate_block(plan, plan.schedule.main);
  for (const TensorId id : plan.schedule.main.inputs) {
    for (const Expr& size : plan.schedule.tensors[id].shape) {
      expect(size.op() == Op::Constant || size.op() == Op::Symbol, "an input's size is a number or a symbol");
    }
  }
}

}  // namespace ferrule::runtime
