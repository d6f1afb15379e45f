// The operators that ONNX Runtime's transformer optimiser and model builder write.
#include "onnx/ops/attention.h"
#include "onnx/ops/normalization.h"

namespace ferrule::onnx {
namespace {

void refuse_flag(const Call& call, std::string_view name) {
  if (call.integer(name, 0) > 0) fail("its attribute '{}' is not supported unless it is 0", name);
}

void refuse_inputs_from(const Call& call, size_t first) {
  for (size_t i = first; i < call.inputs.size(); ++i) {
    if (call.has_input(i)) fail("its input {}, '{}', is not supported", i, call.node.inputs[i]);
  }
}

/// `x` plus the part of a bias that begins at `start`, stored as `dtype`.
Operand with_bias(const Operand& x, const Operand& bias, const Expr& start, DType dtype) {
  if (!bias.defined()) return convert(x, dtype);
  x.builder().require(less_equal(start + x.dim(-1), bias.dim(0)), "its bias {} is too short", {bias.shape()});
  return x.builder().map(dtype, x.shape(),
                         [&](const Indices& i) { return x.at(i) + bias.at({start + i.back()}); });
}

/// Whether a padding mask shows the key of a score. A list holds each item's end, and then perhaps its start.
Expr is_shown(const Operand& mask, const Shape& scores, const Indices& i) {
  Builder& b = mask.builder();
  if (mask.rank() == 2) return less(0, to_index(mask.broadcast_at({i[0], i[3]}, {scores[0], scores[3]})));
  if (mask.rank() == 3) return less(0, to_index(mask.broadcast_at(removed(i, 1), removed(scores, 1))));
  if (mask.rank() != 1) fail("a mask of rank {} is not supported", mask.rank());
  const Expr has_starts = equal(mask.dim(0), scores[0] * 2);
  b.require(equal(mask.dim(0), scores[0]) || has_starts, "a mask of {} for a batch of {} is not supported",
            {mask.shape(), scores[0]});
  return less(i[3], to_index(mask.at({i[0]}))) &&
         less_equal(to_index(mask.at({i[0] + scores[0]}, has_starts)), i[3]);
}

/// What Attention and MultiHeadAttention do once they have their heads.
Operand attend(const Call& call, const Operand& queries, const Operand& keys, const Operand& values,
               const Operand& mask, const Operand& bias, const Expr& past_length) {
  const Operand scores = attention_scores(call, queries, keys);
  const Operand masked = queries.builder().map(scores.shape(), [&](const Indices& i) {
    Expr score = scores.at(i);
    if (bias.defined()) score = score + bias.broadcast_at(i, scores.shape());
    if (mask.defined()) {
      score = score + select(is_shown(mask, scores.shape(), i), like(score, 0),
                             like(score, call.real("mask_filter_value", -10000)));
    }
    // A single query sees every key.
    const Expr visible = less_equal(i[3], i[2] + past_length) || equal(scores.dim(2), 1);
    return call.flag("unidirectional") ? select(visible, score, -infinity_like(score)) : score;
  });
  return merge_heads(convert(multiply_heads(softmax(masked, {3}, values.dtype()), values), queries.dtype()));
}

Operands lower_packed_attention(Builder& b, const Call& call) {
  refuse_flag(call, "do_rotary");
  refuse_flag(call, "past_present_share_buffer");
  refuse_inputs_from(call, 6);
  const Operand& x = call.input(0, 3);
  const Operand packed = with_bias(matmul(x, call.input(1, 2)), call.optional_input(2), 0, x.dtype());
  Shape widths;
  for (const int64_t width : call.integers("qkv_hidden_sizes", {})) widths.push_back(b.size(width));
  if (widths.empty()) widths.assign(3, exact_quotient(b, packed.dim(2), 3));
  if (widths.size() != 3) fail("its qkv_hidden_sizes must have 3 entries");
  b.require(equal(widths[0] + widths[1] + widths[2], packed.dim(2)),
            "its qkv_hidden_sizes do not add up to {}", {packed.dim(2)});
  const auto heads = [&](const Expr& start, const Expr& width) {
    return split_heads(narrow(packed, 2, start, width), call.count("num_heads"));
  };
  const Operand queries = heads(0, widths[0]);
  Operand keys = heads(widths[0], widths[1]);
  Operand values = heads(widths[0] + widths[1], widths[2]);
  Expr past_length = 0;
  if (call.has_input(4)) {
    const Operand past = conform(call.input(4), replaced(call.input(4, 5).shape(), 0, 2), "the past");
    past_length = past.dim(3);
    keys = concat({take(past, 0, 0), keys}, 2);
    values = concat({take(past, 0, 1), values}, 2);
  }
  return {attend(call, queries, keys, values, call.optional_input(3), call.optional_input(5), past_length),
          call.wants_output(1) ? stack({keys, values}, 0) : Operand()};
}

Operands lower_multi_head_attention(Builder& /*b*/, const Call& call) {
  refuse_inputs_from(call, 8);
  const Operand bias = call.optional_input(3);
  const Operand& query = call.input(0, 3);
  const auto heads = [&](size_t i) {
    if (call.input(i).rank() == 4) return call.input(i);
    const Expr start = query.dim(2) * static_cast<int64_t>(i);
    return split_heads(with_bias(call.input(i, 3), bias, start, query.dtype()), call.count("num_heads"));
  };
  const Operand queries = heads(0);
  const Operand keys = call.has_input(6) ? concat({call.input(6, 4), heads(1)}, 2) : heads(1);
  const Operand values = call.has_input(6) ? concat({call.input(7, 4), heads(2)}, 2) : heads(2);
  const Expr past_length = call.has_input(6) ? call.input(6).dim(2) : Expr(0);
  return {attend(call, queries, keys, values, call.optional_input(4), call.optional_input(5), past_length),
          keys, values};
}

/// The queries, keys and values of GroupQueryAttention, which may come packed in one tensor.
Operands grouped_heads(const Call& call) {
  const int64_t heads = call.count("num_heads");
  const int64_t shared = call.count("kv_num_heads");
  if (!call.has_input(1)) {
    const Operand all = split_heads(call.input(0, 3), heads + 2 * shared);
    return {narrow(all, 1, 0, heads), narrow(all, 1, heads, shared), narrow(all, 1, heads + shared, shared)};
  }
  const Operand queries = split_heads(call.input(0, 3), heads);
  const Shape shape = replaced(queries.shape(), 1, shared);
  return {queries, conform(split_heads(call.input(1, 3), shared), shape, "the keys' heads"),
          conform(split_heads(call.input(2, 3), shared), shape, "the values' heads")};
}

Operands lower_group_query_attention(Builder& b, const Call& call) {
  refuse_flag(call, "smooth_softmax");
  refuse_inputs_from(call, 9);
  Operands heads = grouped_heads(call);
  const Expr batch = heads[0].dim(0);
  const Expr length = heads[0].dim(2);
  b.require(equal(call.input(5).size(), batch), "its seqlens_k, {}, do not fit a batch of {}",
            {call.input(5).shape(), batch});
  const Operand last_keys = reshape(call.input(5), {batch});
  const Expr total = b.size(call.input(6).scalar());
  const Expr stored = call.has_input(3) ? call.input(3, 4).dim(2) : Expr(0);
  // The cache may be longer than what it holds. A first prompt starts it anew, and may be padded on the
  // right.
  const auto past_length = [&](const Expr& item) {
    const Expr held = select(equal(length, total), 0, to_index(last_keys.at({item})) + 1 - length);
    return check(held, in_range(held, stored + 1) && less_equal(held + length, maximum(total, stored)));
  };

  if (call.flag("do_rotary")) {
    const Expr pairs = call.input(7, 2).dim(1);
    const Angles angles = angles_from_tables(
        call.input(7), call.input(8), pairs,
        [&](const Expr& item, const Expr& position) { return past_length(item) + position; });
    for (const int k : {0, 1})
      heads[k] = rotate_heads(heads[k], pairs, call.flag("rotary_interleaved"), angles);
  }
  const auto present = [&](const Operand& fresh, size_t input) {
    const Operand past = call.has_input(3)
                             ? conform(call.input(input), replaced(fresh.shape(), 2, stored), "the past")
                             : Operand();
    return b.map(fresh.dtype(), replaced(fresh.shape(), 2, maximum(total, stored)), [&](const Indices& i) {
      const Expr position = i[2] - past_length(i[0]);
      const Expr value = fresh.at(replaced(i, 2, position), in_range(position, length));
      return past.defined() ? select(less(position, 0), past.at(i, less(i[2], stored)), value) : value;
    });
  };
  const Operand keys = present(heads[1], 3);
  const Operand values = present(heads[2], 4);

  const Operand scores = soft_capped(call, attention_scores(call, heads[0], keys));
  const int64_t window = call.integer("local_window_size", -1);
  const Operand masked = b.map(scores.shape(), [&](const Indices& i) {
    const Expr age = past_length(i[0]) + i[2] - i[3];
    return select(window > 0 ? in_range(age, window) : less_equal(0, age), scores.at(i),
                  -infinity_like(scores.at(i)));
  });
  return {merge_heads(convert(multiply_heads(softmax(masked, {3}, values.dtype()), values), values.dtype())),
          keys, values};
}

Operands lower_fused_rotary_embedding(Builder& b, const Call& call) {
  refuse_flag(call, "is_packed_batching");
  if (call.real("scale", 1) != 1) fail("its attribute 'scale' is not supported unless it is 1");
  const Operand& given = call.input(0);
  const Operand& positions = call.input(1);
  const Expr columns = call.input(2, 2).dim(1);
  const int64_t rotated = call.integer("rotary_embedding_dim", 0);
  int64_t count = call.integer("num_heads", 0);
  if (count <= 0 && given.rank() == 3)
    count = b.value_of(floor_div(given.dim(2), columns * 2), "its number of heads");
  const Operand x = given.rank() == 3 ? split_heads(given, count) : call.input(0, 4);
  const Expr pairs = exact_quotient(b, rotated != 0 ? b.size(rotated) : x.dim(3), 2);
  const Angles angles =
      angles_from_tables(call.input(2), call.input(3), pairs, [&](const Expr& item, const Expr& position) {
        // A single number is the position of the first token.
        if (positions.rank() < 2) return to_index(positions.scalar()) + position;
        return conform(positions, {x.dim(0), x.dim(2)}, "the position ids").at({item, position});
      });
  const Operand y = rotate_heads(x, pairs, call.flag("interleaved"), angles);
  return {given.rank() == 3 ? merge_heads(y) : y};
}

Operands lower_embed_layer_normalization(Builder& b, const Call& call) {
  const Shape tokens = call.input(0, 2).shape();
  const Operand& words = call.input(2, 2);
  const Shape shape = joined(tokens, {words.dim(1)});
  const Operand sum = b.map(shape, [&](const Indices& i) {
    const auto id = [&](size_t input) {
      return to_index(call.input(input).broadcast_at(part(i, 0, 2), tokens));
    };
    const auto look_up = [&](size_t input, const Expr& row) {
      const Operand table =
          conform(call.input(input), {call.input(input, 2).dim(0), words.dim(1)}, "an embedding");
      const Expr valid = in_range(row, table.dim(0));
      return check(table.at({row, i[2]}, valid), valid);
    };
    const Expr placed = look_up(2, id(0)) + look_up(3, call.has_input(8) ? id(8) : i[1]);
    return call.has_input(1) ? placed + look_up(4, id(1)) : placed;
  });
  const Moments moments(sum, {2}, call.real("epsilon", 1e-12F));
  const Operand mask = call.optional_input(7);
  const Operand lengths =
      b.reduce(Combine::Sum, {tokens[0]}, {tokens[1]}, [&](const Indices& i, const Indices& k) {
        return cast(mask.defined() ? equal(mask.broadcast_at(joined(i, k), tokens), 1) : boolean(false),
                    DType::I32);
      });
  return {scale_and_shift(sum, moments, call.input(5), call.optional_input(6), words.dtype()), lengths,
          convert(sum, words.dtype())};
}

template <bool kCentred>
Operands lower_skip_layer_normalization(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Operand bias = call.optional_input(kCentred ? 4 : 3);
  const Operand sum = b.map(x.shape(), [&](const Indices& i) {
    const Expr skipped = x.at(i) + call.input(1).broadcast_at(i, x.shape());
    return bias.defined() ? skipped + bias.broadcast_at(i, x.shape()) : skipped;
  });
  const Moments moments(sum, {x.axis(-1)}, call.real("epsilon", 1e-12F), kCentred);
  return {
      scale_and_shift(sum, moments, call.input(2), kCentred ? call.optional_input(3) : Operand(), x.dtype()),
      moments.mean, moments.inverse_deviation, convert(sum, x.dtype())};
}

}  // namespace

Operators fused_transformer_operators() {
  return {
      {"com.microsoft.Attention", lower_packed_attention,
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
       "rotary_embedding_dim scale "
       "unidirectional",
       "Refuses `do_rotary`, a shared cache buffer and masks of rank 4."},
      {"com.microsoft.MultiHeadAttention", lower_multi_head_attention,
       "mask_filter_value num_heads scale unidirectional",
       "Refuses packed inputs and a shared cache buffer."},
      {"com.microsoft.GroupQueryAttention", lower_group_query_attention,
       "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap",
       "Refuses `smooth_softmax` and the inputs after `sin_cache`."},
      {"com.microsoft.RotaryEmbedding", lower_fused_rotary_embedding,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
       "Refuses packed batches and a scale."},
      {"com.microsoft.EmbedLayerNormalization", lower_embed_layer_normalization, "epsilon mask_index_type"},
      {"com.microsoft.SkipLayerNormalization", lower_skip_layer_normalization<true>, "epsilon"},
      {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_layer_normalization<false>, "epsilon"},
  };
}

}  // namespace ferrule::onnx
