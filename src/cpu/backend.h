#pragma once

#include <memory>
#include <string>

#include "ir/program.h"
#include "schedule/executor.h"

namespace ferrule::cpu {

/// A program with its kernels chosen and its weights packed. Immutable, and shared by its executors.
class PreparedProgram;

std::shared_ptr<const PreparedProgram> prepare(std::shared_ptr<const Program> program);

/// The kernel chosen for a step, for `inspect`.
std::string tactic_of(const PreparedProgram& prepared, int segment, int step);

/// `threads` of 0 takes every available core.
std::unique_ptr<Executor> make_executor(std::shared_ptr<const PreparedProgram> prepared, int threads = 0);

/// The processor's name and the instruction set in use.
std::string describe_processor();

}  // namespace ferrule::cpu
