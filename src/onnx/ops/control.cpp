#include "onnx/ops/common.h"

namespace ferrule::onnx {
namespace {

constexpr int64_t kLongestSequence = 1 << 16;

Operands unroll(int64_t count, Operands carried, const Builder::LoopBody& body) {
  if (count > kLongestSequence) fail("a loop of {} iterations that carries a sequence is too long", count);
  std::vector<Operands> stacks;
  for (int64_t trip = 0; trip < count; ++trip) {
    const Operands results = body(trip, carried);
    if (results.size() < carried.size())
      fail("its body gives {} outputs for {} carried values", results.size(), carried.size());
    std::copy_n(results.begin(), carried.size(), carried.begin());
    stacks.resize(results.size() - carried.size());
    for (size_t k = 0; k < stacks.size(); ++k) stacks[k].push_back(results[carried.size() + k]);
  }
  for (const Operands& slices : stacks) carried.push_back(stack(slices, 0));
  return carried;
}

Operands lower_if(Builder& b, const Call& call) {
  return b.branch(
      convert(call.input(0), DType::Bool), [&] { return call.lower_graph(call.graph("then_branch"), {}); },
      [&] { return call.lower_graph(call.graph("else_branch"), {}); });
}

/// Whether a loop's body hands its condition on unchanged, as the body of a `for` loop does.
bool keeps_condition(const GraphProto& body) {
  if (body.inputs.size() < 2 || body.outputs.empty())
    fail("its body lacks the iteration number or the condition");
  const std::string_view in = body.inputs[1].name;
  const std::string_view out = body.outputs[0].name;
  return in == out || std::any_of(body.nodes.begin(), body.nodes.end(), [&](const NodeProto& node) {
           const bool copies = node.op_type == "Identity" || node.op_type == "Cast";
           return copies && node.inputs == Names{in} && node.outputs == Names{out};
         });
}

Operands lower_loop(Builder& b, const Call& call) {
  const GraphProto& body = call.graph("body");
  const Operand condition =
      b.tensor_of(DType::Bool, {}, {call.has_input(1) ? call.input(1).scalar() : boolean(true)});
  const Expr limit = call.has_input(0) ? to_index(call.input(0).scalar()) : Expr(kLargestSize);
  const Expr trips = b.size(clamp(limit, 0, kLargestSize));
  // A counted loop has stacks of a known length, and the host need not wait for each iteration.
  const bool counted = keeps_condition(body) && condition.scalar().is_true();
  if (counted && trips.is(kLargestSize))
    fail("the loop never ends: it has no trip count, and its condition stays true");

  Operands carried = {condition};
  for (size_t i = 2; i < call.inputs.size(); ++i) {
    if (!call.has_input(i)) fail("its input {} is missing", i);
    carried.push_back(call.inputs[i]);
  }
  const auto iterate = [&](const Expr& iteration, Operands arguments) {
    arguments.insert(arguments.begin(), b.tensor_of(DType::I64, {}, {iteration}));
    Operands results = call.lower_graph(body, arguments);
    results[0] = b.tensor_of(DType::Bool, {}, {results[0].scalar()});
    return results;
  };
  // Sequences exist only while the model is imported.
  const bool builds_sequence =
      std::any_of(carried.begin(), carried.end(), [](const Operand& x) { return x.items(); });
  Operands outputs =
      builds_sequence && counted
          ? unroll(b.value_of(trips, "the trip count of a loop that carries a sequence"), carried, iterate)
          : b.loop(trips, carried, !counted, iterate);
  outputs.erase(outputs.begin());
  return outputs;
}

Operand reversed_along(const Operand& x, int axis) {
  return x.builder().map(x.dtype(), x.shape(), [&](const Indices& i) {
    return x.at(replaced(i, axis, x.dim(axis) - 1 - i[axis]));
  });
}

/// A list attribute of Scan with an entry for each of `count` tensors; zeros by default.
Dims scan_attribute(const Call& call, std::string_view name, size_t count) {
  Dims values = call.integers(name, Dims(count));
  if (values.size() != count)
    fail("its attribute '{}' has {} entries, but needs {}", name, values.size(), count);
  return values;
}

/// Scan as it is since opset 9, on the states and then the scanned inputs.
Operands scan(Builder& b, const Call& call, const Operands& inputs) {
  const auto scanned = static_cast<size_t>(call.count("num_scan_inputs"));
  if (scanned > inputs.size()) fail("it scans {} of its {} inputs", scanned, inputs.size());
  const size_t states = inputs.size() - scanned;
  const Dims axes = scan_attribute(call, "scan_input_axes", scanned);
  const Dims directions =
      scan_attribute(call, call.opset < 9 ? "directions" : "scan_input_directions", scanned);
  Expr length = inputs[states].dim(axes[0]);
  for (size_t k = 1; k < scanned; ++k) {
    const Expr& other = inputs[states + k].dim(axes[k]);
    length = b.same_size(length, other, "it scans inputs of the lengths {} and {}", {length, other});
  }

  Operands initial = inputs;
  initial.resize(states);
  Operands outputs = b.loop(length, initial, false, [&](const Expr& step, Operands arguments) {
    for (size_t k = 0; k < scanned; ++k) {
      const Operand& x = inputs[states + k];
      arguments.push_back(take(x, x.axis(axes[k]), directions[k] != 0 ? length - 1 - step : step));
    }
    return call.lower_graph(call.graph("body"), arguments);
  });

  const size_t stacks = outputs.size() - states;
  const Dims stack_axes = scan_attribute(call, "scan_output_axes", stacks);
  const Dims stack_directions = scan_attribute(call, "scan_output_directions", stacks);
  for (size_t k = 0; k < stacks; ++k) {
    Operand& y = outputs[states + k];
    y = move_axis(stack_directions[k] != 0 ? reversed_along(y, 0) : y, 0, y.axis(stack_axes[k]));
  }
  return outputs;
}

Operands lower_scan(Builder& b, const Call& call) {
  Operands inputs;
  for (size_t i = call.opset < 9 ? 1 : 0; i < call.inputs.size(); ++i) inputs.push_back(call.input(i));
  if (call.opset >= 9) return scan(b, call, inputs);

  // In opset 8 every input has a batch axis in front.
  if (call.has_input(0)) fail("its sequence_lens input is not supported");
  const Expr batch = call.input(1).dim(0);
  for (const Operand& x : inputs)
    b.same_size(batch, x.dim(0), "its batch sizes {} and {} differ", {batch, x.dim(0)});
  return b.loop(batch, {}, false, [&](const Expr& item, const Operands&) {
    Operands slices;
    for (const Operand& x : inputs) slices.push_back(take(x, 0, item));
    return scan(b, call, slices);
  });
}

// An optional is its content, or an undefined operand.

Operands lower_optional(Builder& /*b*/, const Call& call) {
  return {call.has_input(0) ? call.inputs[0] : Operand()};
}

Operands lower_optional_has_element(Builder& b, const Call& call) {
  return {b.tensor_of(DType::Bool, {}, {boolean(call.has_input(0))})};
}

Operands lower_optional_get_element(Builder& /*b*/, const Call& call) {
  if (!call.has_input(0)) fail("its optional is empty");
  return {call.inputs[0]};
}

const Operands& items_of(const Call& call) {
  if (!call.has_input(0) || !call.inputs[0].items()) fail("its first input must be a sequence");
  return *call.inputs[0].items();
}

/// The position that an input names in a sequence of `count` items, which may be at most `highest`.
int64_t item_position(const Operand& given, size_t count, int64_t highest) {
  const int64_t value = given.builder().value_of(to_index(given.scalar()), "a position in a sequence");
  const int64_t position = value < 0 ? value + static_cast<int64_t>(count) : value;
  if (position < 0 || position > highest) fail("there is no position {} in a sequence of {}", value, count);
  return position;
}

Operands lower_sequence_empty(Builder& b, const Call& /*call*/) { return {b.sequence({})}; }

Operands lower_sequence_construct(Builder& b, const Call& call) {
  return {b.sequence(call.variadic_inputs())};
}

Operands lower_sequence_length(Builder& b, const Call& call) {
  return {b.tensor_of(DType::I64, {}, {std::ssize(items_of(call))})};
}

Operands lower_sequence_at(Builder& /*b*/, const Call& call) {
  const Operands& items = items_of(call);
  return {items[item_position(call.input(1), items.size(), std::ssize(items) - 1)]};
}

Operands lower_sequence_insert(Builder& b, const Call& call) {
  Operands items = items_of(call);
  const int64_t end = std::ssize(items);
  items.insert(items.begin() + (call.has_input(2) ? item_position(call.input(2), items.size(), end) : end),
               call.input(1));
  return {b.sequence(std::move(items))};
}

Operands lower_sequence_erase(Builder& b, const Call& call) {
  Operands items = items_of(call);
  if (items.empty()) fail("its sequence is empty");
  const int64_t last = std::ssize(items) - 1;
  items.erase(items.begin() + (call.has_input(1) ? item_position(call.input(1), items.size(), last) : last));
  return {b.sequence(std::move(items))};
}

Operands lower_concat_from_sequence(Builder& /*b*/, const Call& call) {
  const Operands& items = items_of(call);
  if (items.empty()) fail("its sequence is empty");
  if (call.flag("new_axis")) return {stack(items, normalize_axis(call.integer("axis"), items[0].rank() + 1))};
  return {concat(items, items[0].axis(call.integer("axis")))};
}

Operands lower_sequence_map(Builder& b, const Call& call) {
  const GraphProto& body = call.graph("body");
  const size_t count = items_of(call).size();
  std::vector<Operands> lists(body.outputs.size());
  for (size_t position = 0; position < count; ++position) {
    Operands arguments = call.inputs;
    for (Operand& argument : arguments) {
      const Operands* items = argument.defined() ? argument.items() : nullptr;
      if (items && items->size() != count) fail("its sequences have {} and {} items", count, items->size());
      if (items) argument = (*items)[position];
    }
    const Operands results = call.lower_graph(body, arguments);
    for (size_t k = 0; k < lists.size(); ++k) lists[k].push_back(results[k]);
  }
  Operands outputs;
  for (Operands& list : lists) outputs.push_back(b.sequence(std::move(list)));
  return outputs;
}

Operands lower_split_to_sequence(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const int axis = x.axis(call.integer("axis", 0));
  Shape lengths;
  if (call.has_input(1) && call.input(1).rank() > 0) {
    lengths = sizes_of(call.input(1));
  } else {
    const Expr length = call.has_input(1) ? b.size(call.input(1).scalar()) : Expr(1);
    const int64_t count = b.value_of(ceil_div(x.dim(axis), length), "the length of a sequence");
    if (count > kLongestSequence) fail("a sequence of {} items is too long", count);
    for (int64_t k = 0; k < count; ++k) lengths.push_back(minimum(length, x.dim(axis) - length * k));
  }
  Expr sum = 0;
  for (const Expr& length : lengths) sum = sum + length;
  b.require(equal(sum, x.dim(axis)), "its parts add up to {}, but axis {} has the size {}",
            {sum, axis, x.dim(axis)});

  Operands items;
  Expr start = 0;
  for (const Expr& length : lengths) {
    const bool keep = call.has_input(1) || call.flag("keepdims", true);
    items.push_back(keep ? narrow(x, axis, start, length) : take(x, axis, start));
    start = start + length;
  }
  return {b.sequence(std::move(items))};
}

}  // namespace

Operands repeat(Builder& b, const Expr& trips, const Operands& carried, const Builder::LoopBody& body) {
  constexpr int64_t kMostUnrolled = 4;
  const int64_t count = trips.as_integer().value_or(0);
  return count < 1 || count > kMostUnrolled ? b.loop(trips, carried, false, body)
                                            : unroll(count, carried, body);
}

Operators control_operators() {
  return {
      {"If", lower_if, "else_branch then_branch",
       "Its branches may differ in size, and in rank if shapes decide its condition."},
      {"Loop", lower_loop, "body",
       "A carried value may change its size, but not its rank. A counted loop that carries a sequence is "
       "unrolled."},
      {"Scan", lower_scan,
       "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       "Opset 8's `sequence_lens` is refused."},
      {"Optional", lower_optional, "type"},
      {"OptionalHasElement", lower_optional_has_element},
      {"OptionalGetElement", lower_optional_get_element},
      {"SequenceEmpty", lower_sequence_empty, "dtype"},
      {"SequenceConstruct", lower_sequence_construct},
      {"SequenceLength", lower_sequence_length},
      {"SequenceAt", lower_sequence_at},
      {"SequenceInsert", lower_sequence_insert},
      {"SequenceErase", lower_sequence_erase},
      {"SequenceMap", lower_sequence_map, "body"},
      {"ConcatFromSequence", lower_concat_from_sequence, "axis new_axis"},
      {"SplitToSequence", lower_split_to_sequence, "axis keepdims"},
  };
}

}  // namespace ferrule::onnx
