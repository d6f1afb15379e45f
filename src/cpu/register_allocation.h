#pragma once

#include <span>

#include "cpu/tile_program.h"

namespace ferrule::cpu {

/// Renumbers a program in which each result has a register of its own, so that it touches little memory.
/// `levels` gives the section that writes each register.
void allocate_registers(TileProgram& program, std::span<const Level> levels);

}  // namespace ferrule::cpu
