#include <filesystem>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/subject.h"
#include "io/inputs.h"
#include "io/npy.h"
#include "schedule/bind.h"
#include "support/files.h"

namespace ferrule::cli {

void run_command(const Arguments& arguments) {
  Subject subject(arguments);
  const onnx::Signature& signature = subject.signature();
  const std::vector<Tensor> inputs = subject.given_inputs();
  io::require_all_inputs(signature, inputs);
  bind_inputs(signature.symbols, signature.inputs, inputs);

  make_folders(arguments.output);
  std::vector<std::string> paths;
  for (size_t i = 0; i < signature.output_names.size(); ++i) {
    paths.push_back((std::filesystem::path(arguments.output) / fmt::format("output_{}.npy", i)).string());
    check_writable(paths.back());
  }

  const std::vector<Tensor> outputs = compiler::Context(subject.engine()).run(inputs);
  std::vector<std::vector<std::string>> rows;
  for (size_t i = 0; i < outputs.size(); ++i) {
    io::write_npy(paths.at(i), outputs[i]);
    const std::string type(outputs[i].dtype() == DType::BF16 ? "bfloat16, as float32"
                                                             : name_of(outputs[i].dtype()));
    rows.push_back({paths[i], signature.output_names[i], type, to_string(outputs[i].dims())});
  }
  print_table("<<<<", rows);
}

}  // namespace ferrule::cli
