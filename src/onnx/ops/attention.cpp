#include "onnx/ops/attention.h"

#include "onnx/tensors.h"

namespace ferrule::onnx {
namespace {

/// An input of rank 4, or of rank 3 with the number of its heads in an attribute.
Operand heads_of(const Call& call, size_t input, std::string_view count) {
  return call.input(input).rank() == 3 ? split_heads(call.input(input), call.count(count))
                                       : call.input(input, 4);
}

Expr score_scale(const Call& call, const Expr& features, DType dtype) {
  const double given = call.real("scale", 0);
  return given != 0 ? constant(dtype, given) : constant(dtype, 1.0) / sqrt(cast(features, dtype));
}

Operand mask_scores(const Call& call, const Operand& scores, const Expr& past_length) {
  Builder& b = scores.builder();
  const Operand mask = call.optional_input(3);
  const Operand lengths =
      call.has_input(6) ? conform(call.input(6), {scores.dim(0)}, "nonpad_kv_seqlen") : Operand();
  Operand full_mask;
  if (mask.defined()) {
    // A mask may stop short of the last keys, which it then hides.
    b.require(less_equal(mask.dim(-1), scores.dim(3)), "its mask {} is longer than its scores {}",
              {mask.shape(), scores.shape()});
    full_mask =
        b.map(scores.dtype(), joined(part(mask.shape(), 0, -1), {scores.dim(3)}), [&](const Indices& i) {
          const Expr covered = b.simplified(less(i.back(), mask.dim(-1)));
          const Expr hidden = -infinity_like(constant(scores.dtype(), 0.0));
          if (mask.dtype() == DType::Bool) return select(mask.at(i, covered), like(hidden, 0), hidden);
          return select(covered, cast(mask.at(i, covered), scores.dtype()), hidden);
        });
  }
  return b.map(scores.shape(), [&](const Indices& i) {
    const Expr score =
        mask.defined() ? scores.at(i) + full_mask.broadcast_at(i, scores.shape()) : scores.at(i);
    Expr visible = call.flag("is_causal") ? less_equal(i[3], i[2] + past_length) : boolean(true);
    if (lengths.defined()) visible = visible && less(i[3], to_index(lengths.at({i[0]})));
    return select(visible, score, -infinity_like(score));
  });
}

Operands lower_attention(Builder& /*b*/, const Call& call) {
  const Operand queries = heads_of(call, 0, "q_num_heads");
  Operand keys = heads_of(call, 1, "kv_num_heads");
  Operand values = heads_of(call, 2, "kv_num_heads");
  if (call.has_input(4) || call.has_input(5)) {
    keys = concat({call.input(4, 4), keys}, 2);
    values = concat({call.input(5, 4), values}, 2);
  }
  // The stages that qk_matmul_output_mode numbers.
  Operands stages = {attention_scores(call, queries, keys)};
  stages.push_back(soft_capped(call, stages[0]));
  stages.push_back(mask_scores(call, stages[1], call.has_input(4) ? call.input(4).dim(2) : Expr(0)));
  const bool in_double =
      call.has("softmax_precision") && element_type(call.integer("softmax_precision")) == DType::F64;
  stages.push_back(softmax(in_double ? convert(stages[2], DType::F64) : stages[2], {3}, values.dtype()));

  const Operand y = convert(multiply_heads(stages[3], values), queries.dtype());
  Operands outputs = {call.input(0).rank() == 3 ? merge_heads(y) : y, keys, values};
  if (call.wants_output(3)) {
    const int64_t stage = call.integer("qk_matmul_output_mode", 0);
    if (stage < 0 || stage > 3) fail("its qk_matmul_output_mode is {}, but must be from 0 to 3", stage);
    outputs.push_back(convert(stages[stage == 0 ? 1 : stage], queries.dtype()));
  }
  return outputs;
}

Operands lower_rotary_embedding(Builder& b, const Call& call) {
  const Operand x = heads_of(call, 0, "num_heads");
  const int64_t rotated = call.integer("rotary_embedding_dim", 0);
  const Expr pairs = exact_quotient(b, rotated != 0 ? b.size(rotated) : x.dim(3), 2);
  const Shape tokens = {x.dim(0), x.dim(2)};
  const Operand& cosines = call.input(1);
  const Operand sines = conform(call.input(2), cosines.shape(), "the sines");
  b.same_size(cosines.dim(-1), pairs, "its tables {} must have {} columns", {cosines.shape(), pairs});

  Angles angles = [&](const Expr& item, const Expr& position, const Expr& pair) {
    const Shape table = joined(tokens, {cosines.dim(-1)});
    return std::pair(cosines.broadcast_at({item, position, pair}, table),
                     sines.broadcast_at({item, position, pair}, table));
  };
  if (call.has_input(3)) {
    angles = angles_from_tables(cosines, sines, pairs, [&](const Expr& item, const Expr& position) {
      return call.input(3).broadcast_at({item, position}, tokens);
    });
  }
  const Operand y = rotate_heads(x, pairs, call.flag("interleaved"), angles);
  return {call.input(0).rank() == 3 ? merge_heads(y) : y};
}

Operands lower_linear_attention(Builder& b, const Call& call) {
  const DType dtype = call.input(0).dtype();
  const DType type = compute_type(dtype);
  expect_float(call.input(0));
  const int64_t heads = call.count("kv_num_heads");
  const std::string_view rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const auto unpacked = [&](size_t i, int64_t count) {
    return split_heads(convert(call.input(i, 3), type), count);
  };
  const Operand queries = unpacked(0, call.count("q_num_heads"));
  const Operand keys = conform(unpacked(1, heads), replaced(queries.shape(), 1, heads), "the keys' heads");
  Operand values = unpacked(2, heads);
  values = conform(values, replaced(keys.shape(), 3, values.dim(3)), "the values' heads");
  const Operand decay = rule.starts_with("gated") ? unpacked(4, heads) : Operand();
  const Operand rate = rule.ends_with("delta") ? convert(call.input(5, 3), type) : Operand();
  const Shape shape = {keys.dim(0), heads, keys.dim(3), values.dim(3)};
  const Operand initial = call.has_input(3) ? convert(conform(call.input(3), shape, "the past state"), type)
                                            : filled(b, type, shape, 0);

  const Operands results =
      repeat(b, keys.dim(2), {initial}, [&](const Expr& t, const Operands& carried) -> Operands {
        Operand state = carried[0];
        if (decay.defined()) {
          state = b.map(shape, [&](const Indices& i) {
            return state.at(i) * exp(decay.broadcast_at({i[0], i[1], t, i[2]}, keys.shape()));
          });
        }
        const Operand recalled = rate.defined() ? matmul(narrow(keys, 2, t, 1), state) : Operand();
        state = b.map(shape, [&](const Indices& i) {
          Expr value = values.at({i[0], i[1], t, i[3]});
          if (rate.defined()) {
            value = rate.broadcast_at({i[0], t, i[1]}, {shape[0], keys.dim(2), heads}) *
                    (value - recalled.at({i[0], i[1], 0, i[3]}));
          }
          return state.at(i) + keys.at({i[0], i[1], t, i[2]}) * value;
        });
        return {state, take(multiply_heads(narrow(queries, 2, t, 1), state), 2, 0)};
      });
  const Operand y = map_elements(move_axis(results[1], 0, 2), dtype,
                                 [&](const Expr& x) { return x * score_scale(call, keys.dim(3), type); });
  return {merge_heads(y), convert(results[0], call.has_input(3) ? call.input(3).dtype() : dtype)};
}

Operands lower_causal_conv(Builder& b, const Call& call) {
  const Operand& given = call.input(0, 3);
  expect_float(given);
  expect_same_type(given, call.input(1));
  const int64_t channels = b.value_of(call.input(1, 3).dim(0), "its number of channels");
  const Expr memory = b.size(call.input(1).dim(2) - 1);
  const Operand weights = conform(call.input(1), {channels, 1, memory + 1}, "the weights");
  const Operand x = conform(given, replaced(given.shape(), 1, channels), "the input");
  const Shape state_shape = replaced(x.shape(), 2, memory);
  const Operand past = call.has_input(3) ? conform(call.input(3), state_shape, "the past state")
                                         : filled(b, x.dtype(), state_shape, 0);
  const Operand whole = concat({past, x}, 2);
  const Operand sums =
      b.node(Conv{{1}, {1}, {0}, channels}, {whole, weights}, compute_type(x.dtype()), x.shape());
  const Operand bias = call.has_input(2) ? conform(call.input(2), {channels}, "the bias") : Operand();
  const Operand y = b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Expr sum = bias.defined() ? sums.at(i) + bias.at({i[1]}) : sums.at(i);
    return call.choice("activation", {"none", "silu", "swish"}) == "none" ? sum : sum * sigmoid(sum);
  });
  return {y, narrow(whole, 2, x.dim(2), memory)};
}

}  // namespace

Operand split_heads(const Operand& x, int64_t heads) {
  const Expr features = exact_quotient(x.builder(), x.dim(2), heads);
  return x.builder().map(x.dtype(), {x.dim(0), heads, x.dim(1), features}, [&](const Indices& i) {
    return x.at({i[0], i[2], i[1] * features + i[3]});
  });
}

Operand merge_heads(const Operand& x) {
  return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Operand multiply_heads(const Operand& left, const Operand& right) {
  Builder& b = left.builder();
  const Expr batch =
      b.same_size(left.dim(0), right.dim(0), "the batch sizes {} and {} differ", {left.dim(0), right.dim(0)});
  const Expr sharing = exact_quotient(b, left.dim(1), right.dim(1));
  const auto grouped = [&](const Operand& x, const Expr& members) {
    const Operand fitted = conform(x, replaced(x.shape(), 0, batch), "an input");
    return sharing.is(1) ? fitted : reshape(fitted, {batch, right.dim(1), members, x.dim(2), x.dim(3)});
  };
  const Operand first = grouped(left, sharing);
  return reshape(matmul(first, grouped(right, 1)), {batch, left.dim(1), left.dim(2), right.dim(3)});
}

Operand attention_scores(const Call& call, const Operand& queries, const Operand& keys) {
  expect_float(queries);
  const Operand products = multiply_heads(queries, move_axis(keys, 2, 3));
  return map_elements(products, products.dtype(),
                      [&](const Expr& x) { return x * score_scale(call, queries.dim(3), x.dtype()); });
}

Operand soft_capped(const Call& call, const Operand& scores) {
  const double cap = call.real("softcap", 0);
  if (cap <= 0) return scores;
  return map_elements(scores, scores.dtype(),
                      [&](const Expr& x) { return unary(Op::Tanh, x / like(x, cap)) * like(x, cap); });
}

Operand rotate_heads(const Operand& x, const Expr& pairs, bool interleaved, const Angles& angles) {
  Builder& b = x.builder();
  expect_float(x);
  b.require(less(0, pairs) && less_equal(pairs * 2, x.dim(3)), "it rotates {} of {} features",
            {pairs * 2, x.dim(3)});
  return b.map(x.dtype(), x.shape(), [&](const Indices& i) {
    const Expr feature = minimum(i[3], pairs * 2 - 1);
    const Expr pair = interleaved ? floor_div(feature, 2) : floor_mod(feature, pairs);
    const Expr second = interleaved ? floor_mod(feature, 2) : floor_div(feature, pairs);
    const Expr partner = x.at(replaced(i, 3, feature + (1 - 2 * second) * (interleaved ? Expr(1) : pairs)));
    const auto [cosine, sine] = angles(i[0], i[2], pair);
    const Expr turned = x.at(i) * cosine + select(equal(second, 0), -partner, partner) * sine;
    return select(less(i[3], pairs * 2), turned, x.at(i));
  });
}

Angles angles_from_tables(const Operand& cosines, const Operand& sines, const Expr& pairs,
                          const std::function<Expr(const Expr&, const Expr&)>& row) {
  const Shape table = {cosines.dim(0), cosines.dim(1)};
  cosines.builder().require(less_equal(pairs, table[1]), "its tables {} need {} columns", {table, pairs});
  return [row, cosines = conform(cosines, table, "the cosines"), sines = conform(sines, table, "the sines")](
             const Expr& item, const Expr& position, const Expr& pair) {
    const Expr at = to_index(row(item, position));
    const Expr valid = in_range(at, cosines.dim(0));
    return std::pair(check(cosines.at({at, pair}, valid), valid), sines.at({at, pair}, valid));
  };
}

Operators attention_operators() {
  return {
      {"Attention", lower_attention,
       "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"},
      {"RotaryEmbedding", lower_rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
      {"LinearAttention", lower_linear_attention, "chunk_size kv_num_heads q_num_heads scale update_rule",
       "Runs token by token."},
      {"CausalConvWithState", lower_causal_conv, "activation"},
  };
}

}  // namespace ferrule::onnx
