// Operators that sort, or whose output's size depends on their input's values.
#include "onnx/ops/common.h"

namespace ferrule::onnx {
namespace {

/// The positions in [0, length) where a condition holds, in order.
struct Selection {
  Operand positions;
  /// For each position: how many up to and including it are selected.
  Operand running_count;

  Selection(Builder& b, const Expr& length, const std::function<Expr(const Expr&)>& holds) {
    const Operand flags = b.map(DType::I64, {length}, [&](const Indices& i) { return holds(i[0]); });
    running_count = b.node(Prefix{Combine::Sum}, {flags}, DType::I64, {length});
    const Expr count = b.size(running_count.at({length - 1}, less(0, length)), b.typical_value(length));
    positions = b.scatter(filled(b, DType::I64, {count}, 0), {length}, std::nullopt,
                          [&](const Indices& i) -> Builder::Update {
                            return {{running_count.at(i) - 1}, i[0], equal(flags.at(i), 1)};
                          });
  }
  const Expr& count() const { return positions.dim(0); }
  Expr at(const Expr& i) const { return positions.at({i}); }
};

Operand sorted_positions(const Operand& rows, bool descending) {
  return rows.builder().node(Sort{descending}, {rows}, DType::I64, rows.shape());
}

Operands lower_top_k(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const int axis = x.axis(call.integer("axis", -1));
  const Expr k = b.size(call.has("k") ? Expr(call.integer("k")) : call.input(1).scalar());
  b.require(less_equal(k, x.dim(axis)), "k is {}, but axis {} has only {} elements", {k, axis, x.dim(axis)});
  const Operand order = sorted_positions(move_axis(x, axis, -1), call.flag("largest", true));
  const Shape shape = replaced(x.shape(), axis, k);
  const auto position = [&](const Indices& i) { return order.at(joined(removed(i, axis), {i[axis]})); };
  return {b.map(x.dtype(), shape, [&](const Indices& i) { return x.at(replaced(i, axis, position(i))); }),
          b.map(shape, position)};
}

Operands lower_non_zero(Builder& b, const Call& call) {
  const Operand& x = call.input(0);
  const Selection found(
      b, x.size(), [&](const Expr& i) { return cast(x.at(unflatten_offset(i, x.shape())), DType::Bool); });
  if (x.rank() == 0) return {filled(b, DType::I64, {0, found.count()}, 0)};
  return {b.map({x.rank(), found.count()},
                [&](const Indices& i) { return pick(unflatten_offset(found.at(i[1]), x.shape()), i[0]); })};
}

/// The input and its axis; without that attribute, the input flattened.
std::pair<Operand, int> input_along_axis(const Call& call) {
  const Operand& x = call.input(0);
  if (call.has("axis")) return {x, x.axis(call.integer("axis"))};
  return {reshape(x, {x.size()}), 0};
}

Operand gather_along(const Operand& x, int axis, const Operand& positions) {
  return x.builder().map(x.dtype(), replaced(x.shape(), axis, positions.dim(0)),
                         [&](const Indices& i) { return x.at(replaced(i, axis, positions.at({i[axis]}))); });
}

Operands lower_compress(Builder& b, const Call& call) {
  const auto [x, axis] = input_along_axis(call);
  const Operand& condition = call.input(1, 1);
  const Selection kept(b, minimum(condition.dim(0), x.dim(axis)),
                       [&](const Expr& i) { return cast(condition.at({i}), DType::Bool); });
  return {gather_along(x, axis, kept.positions)};
}

/// The stable order that sorts the rows of a matrix: by their last column, then by each one before it.
Operand lexicographic_order(const Operand& rows) {
  Builder& b = rows.builder();
  const Shape list = {rows.dim(0)};
  const Operand unsorted = b.map(list, [](const Indices& i) { return i[0]; });
  return repeat(b, rows.dim(1), {unsorted}, [&](const Expr& step, const Operands& order) -> Operands {
    const Operand keys = b.map(rows.dtype(), list, [&](const Indices& i) {
      return rows.at({order[0].at(i), rows.dim(1) - 1 - step});
    });
    return {gather_along(order[0], 0, sorted_positions(keys, false))};
  })[0];
}

/// The positions of the values in a permutation.
Operand inverse_of(const Operand& permutation) {
  Builder& b = permutation.builder();
  return b.scatter(filled(b, DType::I64, permutation.shape(), 0), permutation.shape(), std::nullopt,
                   [&](const Indices& i) -> Builder::Update {
                     return {{permutation.at(i)}, i[0]};
                   });
}

Operands lower_unique(Builder& b, const Call& call) {
  const auto [x, axis] = input_along_axis(call);
  const Expr length = x.dim(axis);
  const Operand rows = reshape(move_axis(x, axis, 0), {length, product(removed(x.shape(), axis))});
  const Operand order = lexicographic_order(rows);
  const Operand differs =
      b.reduce(Combine::Max, {length}, {rows.dim(1)}, [&](const Indices& i, const Indices& k) {
        return !equal(rows.at({order.at(i), k[0]}), rows.at({order.at({maximum(i[0] - 1, 0)}), k[0]}));
      });
  const Selection runs(b, length, [&](const Expr& i) { return equal(i, 0) || differs.at({i}); });

  Operand firsts = gather_along(order, 0, runs.positions);
  Operand counts = b.map({runs.count()}, [&](const Indices& i) {
    const Expr has_next = less(i[0] + 1, runs.count());
    return select(has_next, runs.positions.at({i[0] + 1}, has_next), length) - runs.at(i[0]);
  });
  const Operand ranks = inverse_of(order);
  Operand inverse =
      b.map({length}, [&](const Indices& i) { return runs.running_count.at({ranks.at(i)}) - 1; });
  if (!call.flag("sorted", true)) {
    const Operand by_appearance = sorted_positions(firsts, false);
    firsts = gather_along(firsts, 0, by_appearance);
    counts = gather_along(counts, 0, by_appearance);
    inverse = gather_along(inverse_of(by_appearance), 0, inverse);
  }
  return {gather_along(x, axis, firsts), firsts, inverse, counts};
}

/// The intersection of two boxes of one image over their union; 0 if either is empty.
Expr overlap(const Operand& boxes, bool centred, const Expr& image, const Expr& first, const Expr& second) {
  const auto side = [&](const Expr& box, int axis) -> std::pair<Expr, Expr> {
    const Expr a = boxes.at({image, box, axis});
    const Expr c = boxes.at({image, box, axis + 2});
    if (centred) return {a - c * like(c, 0.5), a + c * like(c, 0.5)};
    return {minimum(a, c), maximum(a, c)};
  };
  Expr common = constant(boxes.dtype(), 1.0);
  Expr first_area = common;
  Expr second_area = common;
  for (const int axis : {0, 1}) {
    const auto [low, high] = side(first, axis);
    const auto [other_low, other_high] = side(second, axis);
    common = common * maximum(minimum(high, other_high) - maximum(low, other_low), 0);
    first_area = first_area * (high - low);
    second_area = second_area * (other_high - other_low);
  }
  return select(less(0, common), common / (first_area + second_area - common), like(common, 0));
}

// Each iteration picks the best box left for every image and class at once, and drops those that it overlaps.
Operands lower_non_max_suppression(Builder& b, const Call& call) {
  const Operand& scores = call.input(1, 3);
  expect_float(scores);
  expect_float(call.input(0));
  const Shape groups = part(scores.shape(), 0, 2);
  const Expr& count = scores.dim(2);
  const Operand boxes = conform(call.input(0), {groups[0], count, 4}, "the boxes");
  const auto parameter = [&](size_t i, DType dtype) {
    return call.has_input(i) ? cast(call.input(i).scalar(), compute_type(dtype)) : constant(dtype, 0.0);
  };
  const auto any = [&](const Operand& flags) {
    return b.reduce(Combine::Max, {}, flags.shape(),
                    [&](const Indices&, const Indices& i) { return flags.at(i); });
  };

  const Operand candidates = map_elements(scores, DType::Bool, [&](const Expr& score) {
    return call.has_input(4) ? less(parameter(4, scores.dtype()), score) : !is_nan(score);
  });
  const Expr trips = b.size(minimum(maximum(parameter(2, DType::I64), 0), count));
  const Operand picks =
      b.loop(trips, {any(candidates), candidates}, true, [&](const Expr&, const Operands& state) -> Operands {
        const Operand& alive = state[1];
        const Operand best = b.reduce(Combine::Max, groups, {count}, [&](const Indices& g, const Indices& k) {
          const Expr score = scores.at(joined(g, k));
          return select(alive.at(joined(g, k)), score, -infinity_like(score));
        });
        // `count` where no box is left.
        const Operand picked =
            b.reduce(Combine::Min, groups, {count}, [&](const Indices& g, const Indices& k) {
              return select(alive.at(joined(g, k)) && equal(scores.at(joined(g, k)), best.at(g)), k[0],
                            count);
            });
        const Operand left = b.map(scores.shape(), [&](const Indices& i) {
          const Expr box = minimum(picked.at(part(i, 0, 2)), count - 1);
          const Expr shared = overlap(boxes, call.flag("center_point_box"), i[0], box, i[2]);
          return alive.at(i) && !equal(box, i[2]) && !less(parameter(3, boxes.dtype()), shared);
        });
        return {any(left), left, picked};
      })[2];

  const Operand by_group = move_axis(picks, 0, 2);
  const auto place = [&](const Expr& flat) { return unflatten_offset(flat, by_group.shape()); };
  const Selection chosen(b, by_group.size(),
                         [&](const Expr& i) { return less(by_group.at(place(i)), count); });
  return {b.map({chosen.count(), 3}, [&](const Indices& i) {
    const Indices at = place(chosen.at(i[0]));
    return pick(Indices{at[0], at[1], by_group.at(at)}, i[1]);
  })};
}

/// For each row of `tokens` and each n-gram of `pool`, how often it occurs with up to `skips` tokens skipped.
Operand count_ngrams(const Operand& tokens, const Operand& pool, int64_t length, int64_t skips) {
  const Shape extents = {tokens.dim(1), length == 1 ? Expr(1) : minimum(tokens.dim(1), skips + 1)};
  return tokens.builder().reduce(
      Combine::Sum, {tokens.dim(0), pool.dim(0)}, extents, [&](const Indices& i, const Indices& k) {
        const Expr fits = less(k[0] + (length - 1) * (k[1] + 1), tokens.dim(1));
        Expr matches = fits;
        for (int64_t j = 0; j < length; ++j) {
          matches =
              matches && equal(to_index(tokens.at({i[0], k[0] + j * (k[1] + 1)}, fits)), pool.at({i[1], j}));
        }
        return cast(matches, DType::F32);
      });
}

Operands lower_tf_idf_vectorizer(Builder& b, const Call& call) {
  constexpr int64_t kLongestNgram = 32;
  const Operand& x = call.input(0);
  const Operand tokens = x.rank() == 1 ? reshape(x, {1, x.dim(0)}) : call.input(0, 2);
  const auto list = [&](const auto& values, DType dtype) {
    return b.constant(Tensor::from(dtype, {std::ssize(values)}, values));
  };
  const Dims& slots = call.integers("ngram_indexes");
  Dims starts = call.integers("ngram_counts");
  starts.push_back(std::ssize(call.integers("pool_int64s")));
  if (slots.empty() || *std::min_element(slots.begin(), slots.end()) < 0 || starts[0] != 0 ||
      !std::is_sorted(starts.begin(), starts.end()) || starts.size() > kLongestNgram) {
    fail("its ngram_counts or ngram_indexes are invalid");
  }
  const Expr width = Expr(std::min(*std::max_element(slots.begin(), slots.end()), kLargestSize)) + 1;
  const int64_t skips = std::clamp<int64_t>(call.integer("max_skip_count"), 0, kLargestSize);
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  const Operand pool = list(call.integers("pool_int64s"), DType::I64);
  const Operand targets = list(slots, DType::I64);

  Operand totals = filled(b, DType::F32, {tokens.dim(0), width}, 0);
  int64_t first = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t ngrams = (starts[length] - starts[length - 1]) / length;
    if (first + ngrams > std::ssize(slots)) fail("it has fewer ngram_indexes than n-grams");
    if (length >= call.integer("min_gram_length") && length <= call.integer("max_gram_length")) {
      const Operand own = reshape(narrow(pool, 0, starts[length - 1], ngrams * length), {ngrams, length});
      const Operand counts = count_ngrams(tokens, own, length, skips);
      totals = b.scatter(totals, counts.shape(), Combine::Sum, [&](const Indices& i) -> Builder::Update {
        return {{i[0], targets.at({i[1] + first})}, counts.at(i)};
      });
    }
    first += ngrams;
  }
  const std::vector<float> given = call.reals("weights");
  const Operand weights =
      given.empty() || mode == "TF" ? filled(b, DType::F32, {}, 1) : list(given, DType::F32);
  const Operand result = b.map(totals.shape(), [&](const Indices& i) {
    return (mode == "IDF" ? minimum(totals.at(i), 1) : totals.at(i)) *
           weights.broadcast_at(i, totals.shape());
  });
  return {x.rank() == 1 ? take(result, 0, 0) : result};
}

}  // namespace

Operators selection_operators() {
  return {
      {"TopK", lower_top_k, "axis k largest sorted", "The result is always sorted."},
      {"NonZero", lower_non_zero},
      {"Compress", lower_compress, "axis"},
      {"Unique", lower_unique, "axis sorted"},
      {"NonMaxSuppression", lower_non_max_suppression, "center_point_box"},
      {"TfIdfVectorizer", lower_tf_idf_vectorizer,
       "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights",
       "Integer tokens only."},
  };
}

}  // namespace ferrule::onnx
