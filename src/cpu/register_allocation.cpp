#include "cpu/register_allocation.h"

#include <limits>
#include <vector>

namespace ferrule::cpu {
namespace {

constexpr int kNeverFreed = std::numeric_limits<int>::max();

/// For each register, the last instruction of its own section that reads it.
std::vector<int> last_uses(const TileProgram& program, std::span<const Level> levels) {
  std::vector<int> last_use(levels.size(), 0);
  for (int level = 0; level < kLevels; ++level) {
    const std::vector<TileInstruction>& section = program.sections[level];
    for (int position = 0; position < std::ssize(section); ++position) {
      for (const Register operand : section[position].operands) {
        if (operand == kNoRegister || last_use[operand] == kNeverFreed) continue;
        last_use[operand] = static_cast<int>(levels[operand]) == level ? position : kNeverFreed;
      }
    }
  }
  for (const Register result : program.results) last_use[result] = kNeverFreed;
  if (program.accumulator != kNoRegister) last_use[program.accumulator] = kNeverFreed;
  return last_use;
}

}  // namespace

void allocate_registers(TileProgram& program, std::span<const Level> levels) {
  std::vector<int> last_use = last_uses(program, levels);
  std::vector<Register> assigned(levels.size(), kNoRegister);

  for (int level = 0; level < kLevels; ++level) {
    // Sections run at different times, so they share no registers.
    std::vector<Register> free;
    std::vector<TileInstruction>& section = program.sections[level];
    for (int position = 0; position < std::ssize(section); ++position) {
      TileInstruction& instruction = section[position];
      if (instruction.result != kNoRegister) {
        if (free.empty()) free.push_back(program.registers++);
        instruction.result = assigned[instruction.result] = free.back();
        free.pop_back();
      }
      for (Register& operand : instruction.operands) {
        if (operand == kNoRegister) continue;
        if (last_use[operand] == position) {
          free.push_back(assigned[operand]);
          last_use[operand] = kNeverFreed;
        }
        operand = assigned[operand];
      }
    }
    if (static_cast<Level>(level) != Level::Uniform) continue;
    program.uniform_registers = program.registers;
    if (program.accumulator != kNoRegister) {
      program.accumulator = assigned[program.accumulator] = program.registers++;
    }
  }
  for (Register& result : program.results) result = assigned[result];
}

}  // namespace ferrule::cpu
