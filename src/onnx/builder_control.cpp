// The builder's branches and loops.
#include <algorithm>

#include "expr/traverse.h"
#include "onnx/builder.h"
#include "onnx/import.h"

namespace ferrule::onnx {

struct Builder::Body {
  Scope scope;
  Operands outputs;

  /// Whether a size means nothing outside.
  bool binds(const Expr& size) const {
    const std::vector<Expr> used = find_all(size, Op::Symbol);
    return std::any_of(used.begin(), used.end(), [&](const Expr& s) { return s.id() >= scope.first_symbol; });
  }

  std::shared_ptr<const Graph> close(const Operands& inputs) {
    for (const Operand& input : inputs) {
      const auto found = scope.value_by_operand.find(input.data().id);
      scope.graph.inputs.push_back(found != scope.value_by_operand.end()
                                       ? found->second
                                       : scope.graph.add_value({"", input.dtype(), input.shape()}));
    }
    return std::make_shared<const Graph>(std::move(scope.graph));
  }
};

Builder::Body Builder::build_body(const std::function<Operands()>& build) {
  const int origin = origin_;
  const int first_symbol = static_cast<int>(symbols_.size());
  scopes_.emplace_back().first_symbol = first_symbol;
  try {
    Operands outputs = build();
    origin_ = origin;
    for (const Operand& output : outputs) scopes_.back().graph.outputs.push_back(materialize(output));
    Body body{std::move(scopes_.back()), std::move(outputs)};
    scopes_.pop_back();
    return body;
  } catch (...) {
    origin_ = origin;
    scopes_.pop_back();
    symbols_.resize(first_symbol);
    symbol_sources_.resize(first_symbol);
    throw;
  }
}

Operands Builder::branch(const Operand& condition, const std::function<Operands()>& then_body,
                         const std::function<Operands()>& else_body) {
  const Expr test = simplified(condition.scalar());
  if (test.op() == Op::Constant) return test.is_true() ? then_body() : else_body();

  std::string fault;
  const auto try_body = [&](bool taken) -> std::optional<Body> {
    try {
      return build_body([&] {
        if (!test.has_data()) learn(taken ? test : !test);
        return taken ? then_body() : else_body();
      });
    } catch (const NeedsInputValues&) {
      throw;
    } catch (const Error& error) {
      // Exporters leave branches that cannot work with these shapes. That is a fault only if one is taken.
      if (!fault.empty()) throw;
      fault = error.what();
      return std::nullopt;
    }
  };
  std::optional<Body> if_true = try_body(true);
  std::optional<Body> if_false = try_body(false);
  if (!if_true || !if_false) {
    std::erase(fault, '{');
    require(if_true ? test : !test, "these inputs take a branch that cannot run: " + fault);
    return if_true ? then_body() : else_body();
  }

  if (if_true->outputs.size() != if_false->outputs.size()) {
    fail("its branches give {} and {} outputs", if_true->outputs.size(), if_false->outputs.size());
  }
  for (size_t i = 0; i < if_true->outputs.size(); ++i) {
    const Operand& a = if_true->outputs[i];
    const Operand& b = if_false->outputs[i];
    if (a.dtype() != b.dtype()) fail("its branches give {} and {}", name_of(a.dtype()), name_of(b.dtype()));
    // PyTorch writes `squeeze(axis)` on an open size like this, and what follows counts on the lower rank.
    if (a.rank() != b.rank()) return assume(test, a.rank() < b.rank()) ? then_body() : else_body();
  }
  return join_branches(condition, *if_true, *if_false);
}

Operands Builder::join_branches(const Operand& condition, Body& then_body, Body& else_body) {
  If node;
  Operands outputs;
  for (size_t i = 0; i < then_body.outputs.size(); ++i) {
    Shape shape = then_body.outputs[i].shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Expr& other = else_body.outputs[i].shape()[axis];
      if (shape[axis] == other && !then_body.binds(other)) continue;
      const int64_t typical = std::max(typical_value(shape[axis]), typical_value(other));
      shape[axis] = new_symbol({0, kLargestSize}, typical, {condition});
      node.symbols.push_back(shape[axis].id());
    }
    outputs.push_back(new_value(then_body.outputs[i].dtype(), shape));
  }

  Operands inputs = then_body.scope.captures;
  for (const Operand& capture : else_body.scope.captures) {
    if (!then_body.scope.value_by_operand.contains(capture.data().id)) inputs.push_back(capture);
  }
  node.then_body = then_body.close(inputs);
  node.else_body = else_body.close(inputs);
  inputs.insert(inputs.begin(), condition);
  append(std::move(node), inputs, outputs);
  return outputs;
}

Operands Builder::loop(const Expr& trips, const Operands& carried, bool conditional, const LoopBody& body) {
  // A size is taken to stay as it starts until the body is seen to change it.
  std::vector<std::vector<bool>> changes;
  for (const Operand& operand : carried) changes.emplace_back(operand.rank());
  while (true) {
    Loop loop{.carried = static_cast<int>(carried.size()), .trips = trips, .conditional = conditional};
    Operands parameters;
    Body built = build_body([&] {
      loop.iteration = static_cast<int>(symbols_.size());
      const Expr iteration = new_symbol({0, std::clamp<int64_t>(trips.bounds().max, 2, kLargestSize) - 1}, 0);
      for (size_t i = 0; i < carried.size(); ++i) {
        if (carried[i].items())
          fail("a loop that carries a sequence and ends on a condition is not supported");
        Shape shape = carried[i].shape();
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          if (!changes[i][axis]) continue;
          shape[axis] = new_symbol({0, kLargestSize}, std::max<int64_t>(1, typical_value(shape[axis])));
          loop.symbols.push_back(shape[axis].id());
        }
        parameters.push_back(new_value(carried[i].dtype(), shape));
      }
      return body(iteration, parameters);
    });
    if (built.outputs.size() < carried.size()) {
      fail("its body gives {} outputs for {} carried values", built.outputs.size(), carried.size());
    }

    bool settled = true;
    for (size_t i = 0; i < carried.size(); ++i) {
      const Operand& next = built.outputs[i];
      if (next.dtype() != carried[i].dtype() || next.rank() != carried[i].rank()) {
        fail("a carried value starts as {} {} and becomes {} {}; it must keep its type and rank",
             name_of(carried[i].dtype()), describe(carried[i].shape()), name_of(next.dtype()),
             describe(next.shape()));
      }
      for (int axis = 0; axis < next.rank(); ++axis) {
        if (changes[i][axis] || next.dim(axis) == carried[i].dim(axis)) continue;
        changes[i][axis] = true;
        settled = false;
      }
    }
    if (settled) return close_loop(std::move(loop), built, carried, parameters);
    symbols_.resize(built.scope.first_symbol);
    symbol_sources_.resize(built.scope.first_symbol);
  }
}

Operands Builder::close_loop(Loop loop, Body& body, const Operands& carried, const Operands& parameters) {
  const auto open_size = [&](int64_t typical) {
    Expr size = new_symbol({0, kLargestSize}, typical, carried);
    loop.symbols.push_back(size.id());
    return size;
  };
  Operands outputs;
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    const Operand& model = i < carried.size() ? parameters[i] : body.outputs[i];
    Shape shape = model.shape();
    for (Expr& size : shape) {
      if (body.binds(size)) size = open_size(typical_value(size));
    }
    if (i >= carried.size()) {
      shape.insert(shape.begin(), loop.conditional
                                      ? open_size(std::min<int64_t>(typical_value(loop.trips), 16))
                                      : loop.trips);
    }
    outputs.push_back(new_value(model.dtype(), shape));
  }

  const Operands& captures = body.scope.captures;
  Operands body_inputs = parameters;
  body_inputs.insert(body_inputs.end(), captures.begin(), captures.end());
  Operands inputs = carried;
  inputs.insert(inputs.end(), captures.begin(), captures.end());
  loop.body = body.close(body_inputs);
  append(std::move(loop), inputs, outputs);
  return outputs;
}

}  // namespace ferrule::onnx
