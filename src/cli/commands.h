// Each command throws on failure.
#pragma once

#include "cli/arguments.h"

namespace ferrule::cli {

void devices_command(const Arguments& arguments);
void build_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);

}  // namespace ferrule::cli
