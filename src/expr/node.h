// The inside of an expression. Only this folder includes it.
#pragma once

#include "expr/expr.h"

namespace ferrule {

struct ExprNode {
  Op op = Op::Constant;
  DType dtype = DType::I64;
  std::vector<Expr> operands;
  int id = 0;
  Scalar value = {};
  Expr extent;

  // Derived by `make_node`, apart from the bounds of a Symbol.
  Bounds bounds;
  Digest identity;
  int depth = 0;
  bool has_indices = false;
  bool has_symbols = false;
  bool has_data = false;
};

/// Completes a node as it is, except that one with a single possible value becomes that constant.
Expr make_node(ExprNode node);

/// From the bounds of its operands.
Bounds bounds_of(const ExprNode& node);
Bounds bounds_of(DType dtype);

}  // namespace ferrule
