#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cli/arguments.h"
#include "compiler/engine.h"

namespace ferrule::cli {

/// The model or engine that a command names. Making one only reads the file, so that a command can refuse
/// wrong inputs before it spends time on a build. It fails if the command's results could not be written.
class Subject {
 public:
  explicit Subject(Arguments arguments);

  bool is_model() const { return source_.has_value(); }
  const onnx::Signature& signature() const { return signature_; }

  /// From --input, in the model's order. Those not given are undefined. A model is then tuned for the shapes
  /// of those that are, unless the options name others.
  std::vector<Tensor> given_inputs();
  /// The same, with those not given filled at random.
  std::vector<Tensor> given_or_random_inputs();

  /// Builds a model the first time.
  const std::shared_ptr<const compiler::Engine>& engine();
  /// For `given_or_random_inputs`. Random values must not decide a rank or an axis, so without --input such
  /// a model fails here.
  std::shared_ptr<const compiler::Executable> executable_for(std::span<const Tensor> inputs);

 private:
  Arguments arguments_;
  Reporter reporter_;
  std::optional<onnx::Source> source_;
  onnx::Signature signature_;
  std::shared_ptr<const compiler::Engine> engine_;
};

}  // namespace ferrule::cli
