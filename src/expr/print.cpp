#include <fmt/format.h>

#include <unordered_map>

#include "expr/traverse.h"

namespace ferrule {
namespace {

/// Longer text is named rather than repeated.
constexpr size_t kLongestRepeated = 60;

std::string_view infix_of(Op op) {
  switch (op) {
    case Op::Add: return "+";
    case Op::Sub: return "-";
    case Op::Mul: return "*";
    case Op::Div: return "/";
    case Op::FloorDiv: return "//";
    case Op::FloorMod: return "%";
    case Op::And: return "&";
    case Op::Or: return "|";
    case Op::Equal: return "==";
    case Op::Less: return "<";
    case Op::LessEqual: return "<=";
    default: return {};
  }
}

std::string constant_text(const Expr& expr) {
  const Scalar value = expr.value();
  switch (expr.dtype()) {
    case DType::I64: return std::to_string(value.i);
    case DType::Bool: return value.i != 0 ? "true" : "false";
    case DType::F32: return fmt::format("{}f", static_cast<float>(value.f));
    case DType::F64: return fmt::format("{}d", value.f);
    default: return fmt::format("{}({})", name_of(expr.dtype()), value.i);
  }
}

std::string node_text(const Expr& expr, const std::vector<std::string>& operands,
                      std::span<const std::string> symbol_names) {
  switch (expr.op()) {
    case Op::Constant: return constant_text(expr);
    case Op::Symbol:
      return static_cast<size_t>(expr.id()) < symbol_names.size() ? symbol_names[expr.id()]
                                                                  : fmt::format("s{}", expr.id());
    case Op::Index: return fmt::format("i{}", expr.id());
    case Op::Accumulator: return "accumulator";
    case Op::Load:
      return fmt::format("in{}[{}{}]", expr.id(), fmt::join(operands.begin() + 1, operands.end(), ", "),
                         load_guard(expr).is_true() ? "" : " if " + operands[0]);
    case Op::Cast: return fmt::format("{}({})", name_of(expr.dtype()), operands[0]);
    case Op::Bitcast: return fmt::format("bits_as_{}({})", name_of(expr.dtype()), operands[0]);
    default: break;
  }
  const std::string_view infix = infix_of(expr.op());
  if (infix.empty()) return fmt::format("{}({})", name_of(expr.op()), fmt::join(operands, ", "));
  return fmt::format("({} {} {})", operands[0], infix, operands[1]);
}

}  // namespace

std::string to_string(const Expr& expr, std::span<const std::string> symbol_names) {
  const std::vector<Expr> order = post_order(expr);
  std::unordered_map<Expr, int, ExprHash> uses;
  for (const Expr& part : order) {
    for (const Expr& operand : part.operands()) ++uses[operand];
  }
  std::unordered_map<Expr, std::string, ExprHash> texts;
  std::vector<std::string> definitions;
  for (const Expr& part : order) {
    std::vector<std::string> operands;
    for (const Expr& operand : part.operands()) {
      std::string& text = texts.at(operand);
      operands.push_back(uses[operand] == 1 ? std::move(text) : text);
    }
    std::string text = node_text(part, operands, symbol_names);
    if (uses[part] > 1 && part.depth() > 0 && text.size() > kLongestRepeated) {
      const std::string name = fmt::format("t{}", definitions.size());
      definitions.push_back(fmt::format("{} = {}", name, text));
      text = name;
    }
    texts.emplace(part, std::move(text));
  }
  if (definitions.empty()) return texts.at(expr);
  return fmt::format("{} where {}", texts.at(expr), fmt::join(definitions, "; "));
}

}  // namespace ferrule
