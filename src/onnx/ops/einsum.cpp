// Einsum, as matrix products of one operand after another.
#include <cctype>
#include <map>

#include "onnx/ops/common.h"
#include "support/text.h"

namespace ferrule::onnx {
namespace {

/// A letter, or a negative number for an axis under the ellipsis, counted from its end.
using Labels = std::vector<int>;

struct Factor {
  Operand operand;
  /// One for each axis.
  Labels labels;
};

bool has_label(const Labels& labels, int label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}

Labels parse_labels(std::string_view term, int ellipsis_axes) {
  Labels labels;
  for (size_t at = 0; at < term.size(); ++at) {
    if (term.substr(at, 3) == "..." && term.find("...") == at) {
      for (int label = -ellipsis_axes; label < 0; ++label) labels.push_back(label);
      at += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[at])) != 0) {
      labels.push_back(term[at]);
    } else {
      fail("its equation has the invalid term {}", in_quotes(term));
    }
  }
  return labels;
}

class Contraction {
 public:
  Contraction(Builder& b, const Call& call) : b_(b) {
    std::string equation(call.text("equation"));
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    std::string_view terms = std::string_view(equation).substr(0, arrow);
    if (std::count(terms.begin(), terms.end(), ',') + 1 != call.inputs.size()) {
      fail("its equation {} does not have a term for each of its {} inputs", in_quotes(equation),
           call.inputs.size());
    }
    std::map<int, int> uses;
    for (const Operand& x : call.variadic_inputs()) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(terms.size(), term.size() + 1));
      const Labels labels = parse_labels(term, x.rank() + 3 - static_cast<int>(term.size()));
      if (labels.size() != x.rank())
        fail("the term {} does not fit the shape {}", in_quotes(term), b.describe(x.shape()));
      for (int axis = 0; axis < x.rank(); ++axis) {
        Expr& size = sizes_.emplace(labels[axis], 1).first->second;
        size = b.broadcast({size}, {x.dim(axis)})[0];
        ++uses[labels[axis]];
      }
      factors_.push_back({x, labels});
    }

    if (arrow == std::string::npos) {
      for (const auto& entry : uses) {
        if (entry.first < 0 || entry.second == 1) output_.push_back(entry.first);
      }
      return;
    }
    output_ = parse_labels(equation.substr(arrow + 2), uses.empty() ? 0 : std::max(0, -uses.begin()->first));
    for (const int label : output_) {
      if (uses.erase(label) == 0)
        fail("the output of {} repeats a letter or has a new one", in_quotes(equation));
    }
  }

  Operand evaluate() const {
    Factor total = factors_[0];
    for (size_t next = 1; next < factors_.size(); ++next) {
      Labels needed = output_;
      for (size_t later = next + 1; later < factors_.size(); ++later) {
        needed.insert(needed.end(), factors_[later].labels.begin(), factors_[later].labels.end());
      }
      total = multiply(total, factors_[next], needed);
    }
    return arranged(total, output_, factors_[0].operand.dtype());
  }

 private:
  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  static Labels chained(Labels a, const Labels& c, const Labels& d = {}) {
    a.insert(a.end(), c.begin(), c.end());
    a.insert(a.end(), d.begin(), d.end());
    return a;
  }

  /// The factor with the axes `order`, summed over its other labels. A repeated label takes a diagonal.
  Operand arranged(const Factor& factor, const Labels& order, DType dtype) const {
    Labels all = order;
    for (const int label : factor.labels) {
      if (!has_label(all, label)) all.push_back(label);
    }
    const auto element = [&](const Indices& i) {
      Indices own;
      for (const int label : factor.labels)
        own.push_back(i[std::find(all.begin(), all.end(), label) - all.begin()]);
      return factor.operand.broadcast_at(own, shape_of(factor.labels));
    };
    if (all.size() == order.size()) return b_.map(dtype, shape_of(order), element);
    return convert(
        b_.reduce(Combine::Sum, shape_of(order), part(shape_of(all), static_cast<int>(order.size())),
                  [&](const Indices& i, const Indices& k) { return element(joined(i, k)); }),
        dtype);
  }

  Factor multiply(const Factor& left, const Factor& right, const Labels& needed) const {
    Labels batch;
    Labels rows;
    Labels depth;
    Labels columns;
    Labels seen;
    for (const int label : chained(left.labels, right.labels)) {
      if (has_label(seen, label)) continue;
      seen.push_back(label);
      if (has_label(left.labels, label) && has_label(right.labels, label)) {
        (has_label(needed, label) ? batch : depth).push_back(label);
      } else if (has_label(needed, label)) {
        (has_label(left.labels, label) ? rows : columns).push_back(label);
      }
    }
    // Only untouched inputs stay in a 16-bit type: a partial sum could overflow it.
    const bool untouched = left.operand.dtype() == right.operand.dtype() &&
                           seen.size() == batch.size() + rows.size() + depth.size() + columns.size();
    const DType dtype = untouched ? right.operand.dtype() : compute_type(right.operand.dtype());
    const auto matrices = [&](const Factor& factor, const Labels& first, const Labels& second) {
      return reshape(arranged(factor, chained(batch, first, second), dtype),
                     joined(shape_of(batch), {product(shape_of(first)), product(shape_of(second))}));
    };
    const Operand a = matrices(left, rows, depth);
    const Labels labels = chained(batch, rows, columns);
    return {reshape(matmul(a, matrices(right, depth, columns)), shape_of(labels)), labels};
  }

  Builder& b_;
  std::vector<Factor> factors_;
  std::map<int, Expr> sizes_;
  Labels output_;
};

}  // namespace

Operands lower_einsum(Builder& b, const Call& call) { return {Contraction(b, call).evaluate()}; }

}  // namespace ferrule::onnx
