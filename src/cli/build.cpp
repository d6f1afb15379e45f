#include "cli/commands.h"
#include "cli/console.h"
#include "cli/subject.h"
#include "compiler/options.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace ferrule::cli {

void build_command(const Arguments& arguments) {
  const Stopwatch watch;
  Subject subject(arguments);
  const runtime::EngineFile file = subject.engine()->file();
  runtime::write_engine_file(arguments.output, file);
  print_formatted("Built {} for {} in {}: {:.1f} s", in_quotes(arguments.output), file.options.target,
                  compiler::precision_of(file.options), watch.seconds());
}

}  // namespace ferrule::cli
