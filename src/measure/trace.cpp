#include "measure/trace.h"

#include <set>

#include "reference/interpreter.h"

namespace ferrule::measure {
namespace {

class StepTracer {
 public:
  StepTracer(const compiler::Executable& executable, const ReferenceValues& reference,
             const Tolerance& tolerance)
      : executable_(executable), reference_(reference), tolerance_(tolerance) {}

  void observe(int segment, int step, int buffer_id, std::span<const int64_t> symbols, const Tensor& memory) {
    const auto [position, first_run] = step_positions_.try_emplace({segment, step}, trace_.steps.size());
    if (first_run) trace_.steps.push_back(executable_.step(segment, step));

    const Buffer& buffer = executable_.memory(segment).buffers[buffer_id];
    const auto named = reference_.find(buffer.name);
    if (named == reference_.end()) return;
    const std::vector<Tensor>& wanted = named->second.tensors;
    const size_t time = times_written_[{segment, buffer_id}]++;
    if (time >= wanted.size() || already_wrong_.contains(buffer.name)) return;

    const Tensor got = memory.gathered(evaluate_shape(buffer.shape, symbols),
                                       evaluate_shape(strides_of(buffer.shape, buffer.layout), symbols));
    const Tensor& want = wanted[time];
    Difference difference =
        compare(got.size() == want.size() ? got.reshaped(want.dims()) : got, want, tolerance_);
    if (difference.fault == Fault::None) return;
    already_wrong_.insert(buffer.name);
    trace_.wrong_values.push_back(
        {buffer.name, named->second.origin, std::move(difference), position->second});
  }

  Trace take_trace() { return std::move(trace_); }

 private:
  const compiler::Executable& executable_;
  const ReferenceValues& reference_;
  const Tolerance& tolerance_;
  // Both by segment first.
  std::map<std::pair<int, int>, size_t> step_positions_;
  std::map<std::pair<int, int>, size_t> times_written_;
  std::set<std::string> already_wrong_;
  Trace trace_;
};

}  // namespace

ReferenceValues reference_values(const Model& model, const std::vector<Tensor>& inputs) {
  ReferenceValues values;
  reference::run(model, inputs, [&](const Node& node, const Value& value, const Tensor& tensor) {
    if (value.name.empty() || node.origins.empty()) return;
    ReferenceValue& named = values[value.name];
    named.origin = model.origins[node.origins.back()];
    named.tensors.push_back(tensor);
  });
  return values;
}

Trace trace_engine(const std::shared_ptr<const compiler::Engine>& engine, std::span<const Tensor> inputs,
                   const ReferenceValues& reference, const Tolerance& tolerance) {
  compiler::Context context(engine);
  compiler::Session& session = context.session_for(inputs);
  StepTracer tracer(session.executable(), reference, tolerance);
  session.executor().observer = [&](int segment, int step, int buffer, std::span<const int64_t> symbols,
                                    const Tensor& memory) {
    tracer.observe(segment, step, buffer, symbols, memory);
  };
  session.runner().run(inputs);
  return tracer.take_trace();
}

}  // namespace ferrule::measure
