#include "cpu/tile_program.h"

#include <map>
#include <unordered_map>

#include "cpu/register_allocation.h"
#include "expr/traverse.h"

namespace ferrule::cpu {
namespace {

constexpr Level operator|(Level a, Level b) {
  return static_cast<Level>(static_cast<int>(a) | static_cast<int>(b));
}

bool varies_by_column(Level level) { return (level | Level::Column) == level; }

/// An offset or a guard, as a part that ignores the column and a part that ignores the row.
struct Separated {
  Expr by_row;
  Expr by_column;
};

class TileCompiler {
 public:
  TileCompiler(const Segment& segment, const Step& step, int column_axis)
      : segment_(segment),
        step_(step),
        column_axis_(column_axis),
        element_level_(column_axis == kNoAxis ? Level::Row : Level::Element) {}

  void add_store(const Store& store) {
    TileInstruction instruction =
        access(Kind::Store, store.slot, store.offset, boolean(true), element_level_);
    instruction.operands[TileInstruction::kValue] = lanes_of(store.value, element_level_);
    section(element_level_).push_back(instruction);
  }

  void add_result(const Expr& value) { program_.results.push_back(lanes_of(value, element_level_)); }

  TileProgram finish() {
    program_.has_columns = column_axis_ != kNoAxis;
    allocate_registers(program_, register_levels_);
    return std::move(program_);
  }

 private:
  using Kind = TileInstruction::Kind;

  std::vector<TileInstruction>& section(Level level) { return program_.sections[static_cast<int>(level)]; }

  Register new_register(Level level) {
    register_levels_.push_back(level);
    return static_cast<Register>(register_levels_.size()) - 1;
  }

  Register emit(Level level, TileInstruction instruction) {
    instruction.result = new_register(level);
    section(level).push_back(instruction);
    return instruction.result;
  }

  Level level_of(const Expr& expr) {
    if (expr.op() == Op::Index) return expr.id() == column_axis_ ? Level::Column : Level::Row;
    if (expr.op() == Op::Accumulator) return element_level_;
    if (const auto known = levels_.find(expr); known != levels_.end()) return known->second;
    Level level = Level::Uniform;
    for (const Expr& operand : expr.operands()) level = level | level_of(operand);
    return levels_[expr] = level;
  }

  /// The register of `expr` at its own level.
  Register value_of(const Expr& expr) {
    if (const auto known = values_.find(expr); known != values_.end()) return known->second;
    const Register result = compile(expr, level_of(expr));
    return values_[expr] = result;
  }

  /// A register with a lane for each point of `level`.
  Register lanes_of(const Expr& expr, Level level) {
    const Register value = value_of(expr);
    const Level own = level_of(expr);
    if (own == level) return value;
    const auto [entry, is_new] = spreads_.try_emplace({value, level});
    if (is_new) {
      TileInstruction spread{.kind = own == Level::Uniform ? Kind::Repeat
                                     : own == Level::Row   ? Kind::SpreadRows
                                                           : Kind::SpreadColumns,
                             .dtype = expr.dtype()};
      spread.operands[0] = value;
      // Spread columns stay valid for as long as the columns do.
      entry->second = emit(own == Level::Column ? Level::Column : level, spread);
    }
    return entry->second;
  }

  /// Like `lanes_of`, for instructions that take a uniform operand as it is.
  Register operand_of(const Expr& expr, Level level) {
    return level_of(expr) == Level::Uniform ? value_of(expr) : lanes_of(expr, level);
  }

  Register guard_of(const Expr& guard, Level level) {
    return guard.is_true() ? kNoRegister : lanes_of(guard, level);
  }

  Register compile(const Expr& expr, Level level) {
    switch (expr.op()) {
      case Op::Constant:
        return emit(level, {.kind = Kind::Constant, .dtype = expr.dtype(), .constant = expr.value()});
      case Op::Symbol: return emit(level, {.kind = Kind::Symbol, .id = expr.id()});
      case Op::Index:
        return emit(level,
                    {.kind = level == Level::Row ? Kind::RowIndex : Kind::ColumnIndex, .id = expr.id()});
      case Op::Accumulator:
        program_.accumulator_type = expr.dtype();
        return program_.accumulator = new_register(level);
      case Op::Load:
        return emit(level, access(Kind::Load, expr.id(), load_indices(expr)[0], load_guard(expr), level));
      case Op::Check: {
        TileInstruction check{.kind = Kind::Check};
        check.operands[0] = value_of(expr.operand(1));
        section(level_of(expr.operand(1))).push_back(check);
        return lanes_of(expr.operand(0), level);
      }
      default: return compile_operation(expr, level);
    }
  }

  Register compile_operation(const Expr& expr, Level level) {
    TileInstruction instruction{.kind = Kind::Compute, .dtype = expr.dtype()};
    instruction.operation = {expr.op(), expr.operands().back().dtype(), expr.dtype()};
    instruction.function = lane_function(instruction.operation);
    for (size_t i = 0; i < expr.operands().size(); ++i) {
      instruction.operands[i] = operand_of(expr.operand(i), level);
    }
    return emit(level, instruction);
  }

  /// Sorts the terms of a sum or a conjunction into `parts`. False if one varies with both row and column.
  bool separate(const Expr& expr, Op joint, Separated& parts) {
    const Level level = level_of(expr);
    if (level != Level::Element && !(level == Level::Column && expr.op() == joint)) {
      Expr& part = level == Level::Column ? parts.by_column : parts.by_row;
      part = binary(joint, part, expr);
      return true;
    }
    if (expr.op() != joint) return false;
    return separate(expr.operand(0), joint, parts) && separate(expr.operand(1), joint, parts);
  }

  /// The cheapest way to reach `offset` from each point of `level`.
  TileInstruction access(Kind kind, int slot, const Expr& offset, const Expr& guard, Level level) {
    TileInstruction instruction{.kind = kind, .dtype = segment_.buffer_of(step_, slot).dtype, .id = slot};
    auto& operands = instruction.operands;
    const Level row_level = level == Level::Element ? Level::Row : Level::Uniform;

    Separated guards{boolean(true), boolean(true)};
    if (varies_by_column(level) && separate(guard, Op::And, guards)) {
      const std::optional<Linear> linear = as_linear(offset, column_axis_);
      // An accumulator in the rest varies by column without naming that axis.
      if (linear && level_of(linear->coefficient) == Level::Uniform &&
          !varies_by_column(level_of(linear->rest)) && guards.by_column.is_true()) {
        operands[TileInstruction::kGuard] = guard_of(guards.by_row, row_level);
        operands[TileInstruction::kOffset] = lanes_of(linear->rest, row_level);
        operands[TileInstruction::kStride] = value_of(linear->coefficient);
        return instruction;
      }
      if (Separated offsets{0, 0}; separate(offset, Op::Add, offsets)) {
        operands[TileInstruction::kColumnGuard] = guard_of(guards.by_column, Level::Column);
        operands[TileInstruction::kColumnOffset] = lanes_of(offsets.by_column, Level::Column);
        instruction.runs = program_.run_tables++;
        section(Level::Column)
            .push_back({.kind = Kind::FindRuns, .operands = operands, .runs = instruction.runs});
        operands[TileInstruction::kGuard] = guard_of(guards.by_row, row_level);
        operands[TileInstruction::kOffset] = lanes_of(offsets.by_row, row_level);
        return instruction;
      }
    }
    operands[TileInstruction::kGuard] = guard_of(guard, level);
    operands[TileInstruction::kOffset] = lanes_of(offset, level);
    return instruction;
  }

  const Segment& segment_;
  const Step& step_;
  int column_axis_;
  Level element_level_;
  TileProgram program_;
  /// Until `finish`, each result has a register of its own. This is the section that writes it.
  std::vector<Level> register_levels_;
  std::unordered_map<Expr, Level, ExprHash> levels_;
  std::unordered_map<Expr, Register, ExprHash> values_;
  std::map<std::pair<Register, Level>, Register> spreads_;
};

}  // namespace

TileProgram compile_stores(const Segment& segment, const Step& step, int column_axis) {
  TileCompiler compiler(segment, step, column_axis);
  for (const Store& store : step.stores) compiler.add_store(store);
  return compiler.finish();
}

TileProgram compile_values(const Segment& segment, const Step& step, int column_axis,
                           std::span<const Expr> values) {
  TileCompiler compiler(segment, step, column_axis);
  for (const Expr& value : values) compiler.add_result(value);
  return compiler.finish();
}

}  // namespace ferrule::cpu
