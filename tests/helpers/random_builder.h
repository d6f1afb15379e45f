// The state of a random model while it grows, for the operations that add to it.
#pragma once

#include <functional>
#include <initializer_list>
#include <random>
#include <vector>

#include "helpers/random_graph.h"

namespace ferrule::testing {

/// A value of the graph being built, and what is known of its elements.
struct Operand {
  ValueId id = 0;
  DType dtype = DType::F32;
  Shape shape;
  /// Whether its elements are the same in every precision.
  bool exact = false;
  /// About the size of its larger elements.
  double magnitude = 2;

  int rank() const { return static_cast<int>(shape.size()); }
  Expr at(int slot, std::vector<Expr> indices, const Expr& guard = boolean(true)) const {
    return load(slot, dtype, std::move(indices), guard);
  }
  /// Reads it as if it were broadcast to `target`.
  Expr broadcast(int slot, const Shape& target) const;
  /// The same kind of elements in another shape, to describe a result.
  Operand with_shape(Shape other) const { return {0, dtype, std::move(other), exact, magnitude}; }
  Operand rounded(double new_magnitude) const { return {0, dtype, shape, !is_float(dtype), new_magnitude}; }
};

class RandomBuilder {
 public:
  RandomBuilder(uint64_t seed, const RandomGraphOptions& options);

  const RandomGraphOptions& options() const { return options_; }

  /// Both ends included. The standard distributions differ between libraries, so they are not used.
  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool chance(int percent) { return between(0, 99) < percent; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

  /// A small constant, or at times a symbol that is at least 1.
  Expr dimension();
  /// The first dimension of inputs: a constant or a symbol, which may be 0.
  const Expr& batch() const { return batch_; }
  Expr channels() { return one_of({1, 2, 3, 3, 4, 5, 8, 8, 16, 17, 24, 32, 64}); }
  DType float_type();
  Shape shape(int rank);
  /// The most elements that a shape has in any set of inputs.
  int64_t largest_size(const Shape& shape) const;
  bool fits(const Shape& shape) const { return largest_size(shape) <= options_.most_elements; }
  /// A symbol that a node binds to a value of at most `largest`.
  int inner_symbol(Bounds bounds, int64_t largest);

  /// An earlier value, most often the last one that is wanted.
  std::optional<Operand> pick(const std::function<bool(const Operand&)>& wanted);
  /// `pick`, or else a new input of at least this rank.
  Operand pick_any(int least_rank = 0);
  Operand pick_float(int least_rank = 0);

  /// Floats are multiples of 1/32 within 2 of zero. Each dimension must be a constant or a lone symbol.
  Operand input(DType dtype, const Shape& shape);
  /// An int64 input or constant with values in [-limit, limit).
  Operand positions(const Shape& shape, int limit);
  Operand weights(DType dtype, const Dims& dims, double magnitude);
  /// An earlier value, a constant or an input that broadcasts to `shape`.
  Operand partner(DType dtype, const Shape& shape);

  /// Adds a node whose one output is as `result` describes.
  Operand add(Operation operation, const std::vector<Operand>& inputs, const Operand& result);
  std::vector<Operand> add_control(Operation operation, const std::vector<Operand>& inputs,
                                   std::vector<Operand> results);
  Operand map(const std::vector<Operand>& inputs, const Operand& result, const Expr& body) {
    return add(Map{body}, inputs, result);
  }

  /// Builds a graph of its own, whose inputs are like `inputs`.
  using BodyBuilder = std::function<std::vector<Operand>(const std::vector<Operand>&)>;
  std::shared_ptr<const Graph> body(std::vector<Operand> inputs, const BodyBuilder& build);

  RandomGraph finish();

 private:
  static constexpr int kInputSets = 2;

  Expr input_symbol(const std::string& name, int least, int most);
  bool can_be_input(const Shape& shape) const;
  Operand declare(Operand operand);
  Operand add_input(const Operand& operand, const std::function<Tensor(Dims)>& make);
  Operand add_constant(Tensor tensor, bool exact, double magnitude);
  Tensor random_tensor(DType dtype, Dims dims, double magnitude);

  std::mt19937_64 engine_;
  RandomGraphOptions options_;
  RandomGraph result_;
  /// The graph that grows now, and its values that later operations may use.
  Graph graph_;
  std::vector<Operand> operands_;
  bool in_body_ = false;
  std::vector<Dims> symbol_values_{kInputSets};
  std::vector<Expr> input_symbols_;
  Expr batch_;
  Expr length_;
};

// The operations. Each adds some nodes, or none if it finds nothing suitable to work on.
Operand random_elementwise(RandomBuilder& builder, const Operand& x);
Operand random_normalization(RandomBuilder& builder, const Operand& x);
void add_elementwise(RandomBuilder& builder);
void add_conversion(RandomBuilder& builder);
void add_selection(RandomBuilder& builder);

Operand transposed(RandomBuilder& builder, const Operand& x, const std::vector<int>& order);
void add_transpose(RandomBuilder& builder);
void add_reshape(RandomBuilder& builder);
void add_slice(RandomBuilder& builder);
void add_padding(RandomBuilder& builder);
void add_concatenation(RandomBuilder& builder);
void add_repetition(RandomBuilder& builder);
void add_gather(RandomBuilder& builder);
void add_lookup(RandomBuilder& builder);
void add_scatter(RandomBuilder& builder);

void add_reduction(RandomBuilder& builder);
void add_normalization(RandomBuilder& builder);
void add_pooling(RandomBuilder& builder);
void add_convolution(RandomBuilder& builder);
void add_matmul(RandomBuilder& builder);
void add_sort(RandomBuilder& builder);
void add_prefix(RandomBuilder& builder);

void add_counted_slice(RandomBuilder& builder);
void add_branch(RandomBuilder& builder);
void add_loop(RandomBuilder& builder);

}  // namespace ferrule::testing
