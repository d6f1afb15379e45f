// Walks over expressions. Each visits a shared subexpression once.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "expr/expr.h"

namespace ferrule {

/// The distinct subexpressions of `roots`, operands before their users.
std::vector<Expr> post_order(std::span<const Expr> roots);
inline std::vector<Expr> post_order(const Expr& root) { return post_order({&root, 1}); }

/// The distinct subexpressions with this operation.
std::vector<Expr> find_all(const Expr& root, Op op);

/// Rebuilds bottom-up. `replace` sees each node with its operands already rebuilt, and returns what stands
/// for it: the node itself to keep it.
Expr rewrite(const Expr& root, const std::function<Expr(const Expr&)>& replace);

/// Replaces the Index of each axis by `indices[axis]`, all at once. Axes past the end are kept.
Expr substitute_indices(const Expr& root, std::span<const Expr> indices);

/// Makes every Load and Check in `root` harmless where `guard` is false.
Expr guarded(const Expr& root, const Expr& guard);

/// The value of an integer or bool expression without data, given the symbols' and indices' values by id.
int64_t evaluate(const Expr& expr, std::span<const int64_t> symbols, std::span<const int64_t> indices = {});

}  // namespace ferrule
