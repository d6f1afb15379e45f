// The program: a model after fusion, as steps over flat buffers. Both backends start from it.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "schedule/memory.h"
#include "schedule/step_info.h"

namespace ferrule {

/// A strided window on a buffer, in elements. A broadcast axis has stride 0, and windows may overlap.
struct View {
  int slot = 0;
  Expr offset;
  Shape shape;
  std::vector<Expr> strides;

  Expr offset_of(std::span<const Expr> indices) const;
};

/// The stores are all there is.
struct NoAnchor {};

struct ConvAnchor {
  Conv conv;
  View input;
  View weights;
};

/// A float buffer of [spans, rows, 2]. Its totals over the spans are a row's stage results 0 and 1.
struct RowTotals {
  int slot = 0;
  int64_t spans = 0;
};

/// Both views have the batch dimensions of the domain. With row totals, a store whose offset does not use the
/// last axis is made for a row, once or with the same value each time.
struct MatMulAnchor {
  MatMul matmul;
  View a;
  View b;
  std::optional<RowTotals> row_totals = std::nullopt;
};

/// The step has one store, made only where `guard` holds, into a buffer that the step before it filled.
struct ScatterAnchor {
  Expr guard;
  std::optional<Combine> combine;
};

/// Sort and Prefix steps have one store: the Accumulator, row-major. Their input is row-major too.
struct SortAnchor {
  Sort sort;
  int slot = 0;
};

struct PrefixAnchor {
  Prefix prefix;
  int slot = 0;
};

/// Reductions over the same rows, each of which may use the results before it, as in a norm or a softmax.
/// The domain is [rows, length]. A store whose offset does not use axis 1 is made once for a row.
struct NormAnchor {
  struct Stage {
    Combine combine = Combine::Sum;
    Expr body;
  };
  std::vector<Stage> stages;
};

/// What stands for the result of a Norm's stage in later stages and in the stores.
Expr stage_result(int stage, DType dtype);

/// softmax(score) times `values`. The domain is [batch..., queries, value size], and the views, of one 16-bit
/// type with dense and aligned heads, have its batch dimensions.
struct AttentionAnchor {
  /// [batch..., queries, head size], [batch..., keys, head size] and [batch..., keys, value size].
  View queries;
  View keys;
  View values;
  /// Over [batch..., queries, keys], with the product of the query and the key as the Accumulator.
  Expr score;
  /// Whether a row of weights that is NaN, as a fully masked one is, counts as zeros.
  bool zero_if_nan = false;
};

using Anchor = std::variant<NoAnchor, Reduce, ConvAnchor, MatMulAnchor, ScatterAnchor, SortAnchor,
                            PrefixAnchor, NormAnchor, AttentionAnchor>;

/// buffer[offset] = value, rounded to the buffer's type.
struct Store {
  int slot = 0;
  Expr offset;
  Expr value;
  /// If not 0, stores the sum of the values over each so many points of the last axis, which share an offset.
  /// It is a multiple of 32. Only a product has such stores, and then two, to neighbouring elements.
  int summed_span = 0;
};

/// One launch. For each point of `indices_over(domain)` it computes the anchor's result, the Accumulator, and
/// then makes the stores: the epilogue. Every Load has one index, a flat offset in elements.
/// Apart from a scatter, a step writes no element twice, and reads none that it writes.
struct Step {
  StepInfo info;
  /// The segment's buffer for each slot.
  std::vector<int> buffers;
  Shape domain;
  /// The domain's axes in the order that walks memory best, outermost first. Never left empty for row-major.
  Layout order;
  Anchor anchor;
  std::vector<Store> stores;
  /// The bytes of all its buffers, though it may use only parts of them.
  Expr footprint = 0;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&anchor);
  }
};

/// How several steps become one launch.
enum class SuperForm : uint8_t { Any, Chain, BackToBack, Persistent };

struct ScopeOptions {
  /// Whether a split is an error.
  bool strict = false;
  SuperForm form = SuperForm::Any;
  /// The blocks of a chain's cluster, or of a persistent kernel. 0 leaves the choice to the tuner.
  int blocks = 0;
  /// Whether a member loads its constants before it waits for its inputs.
  bool early_start = true;

  bool operator==(const ScopeOptions&) const = default;
};

/// Neighbouring steps that the user wants in one launch. A scope that had to split has several of these.
struct Scope {
  std::string name;
  ScopeOptions options;
  int first_step = 0;
  int steps = 0;
  /// Why it is apart from an earlier piece of the same scope; empty for the first.
  std::string split_reason = {};
};

struct Segment {
  SegmentMemory memory;
  std::vector<Step> steps;
  /// In the order of their steps, which no two share.
  std::vector<Scope> scopes = {};

  const Buffer& buffer_of(const Step& step, int slot) const { return memory.buffers[step.buffers[slot]]; }
};

struct Program {
  Schedule schedule;
  std::vector<Segment> segments;
  /// Row-major.
  std::vector<Tensor> constants;
};

/// A Conv or MatMul step's anchor spelled out as a sum, for backends that have no better kernel for it.
/// A convolution's extents are its window's axes, then its channels.
Reduce as_reduction(const Segment& segment, const Step& step);

std::optional<RowTotals> row_totals_of(const Step& step);
/// Whether it is the store of a product with row totals that is made for a whole row.
bool is_row_store(const Step& step, const Store& store);
/// 0 if no store has one.
int summed_span(const Step& step);

/// The elements of a view on a constant buffer, row-major; nothing for other buffers or symbolic views.
std::optional<Tensor> constant_view(const Program& program, const Segment& segment, const Step& step,
                                    const View& view);

/// The expressions in which a step loads, and its stores' offsets.
std::vector<Expr> expressions_of(const Step& step);

/// Applies `transform` to those expressions, and `renumber` to the slots that the step names outside them.
void transform_step(Step& step, const std::function<Expr(const Expr&)>& transform,
                    const std::function<int(int)>& renumber);

/// Says all that decides what a step computes, and no names: equal steps give equal text.
std::string structure_of(const Segment& segment, const Step& step);

std::string to_string(const Program& program);

}  // namespace ferrule
