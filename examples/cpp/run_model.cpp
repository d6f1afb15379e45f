// Builds an ONNX model and saves its engine, or loads an engine. Then runs it on ones, with 1 for each open
// size.
#include <ferrule/engine.h>

#include <algorithm>
#include <iostream>
#include <list>
#include <numeric>

int main(int argc, char** argv) try {
  if (argc < 2) throw ferrule::Error("usage: run_model MODEL.onnx [SAVED.engine] | MODEL.engine");
  const std::string path = argv[1];
  const ferrule::DeviceOptions where = {
      .on_notice = [](const std::string& text) { std::cerr << text << '\n'; }};
  const ferrule::Engine engine = path.ends_with(".onnx") ? ferrule::Engine::build(path, {.effort = 1}, where)
                                                         : ferrule::Engine::load(path, where);
  if (argc > 2) engine.save(argv[2]);

  std::list<std::vector<float>> memory;
  ferrule::Inputs inputs;
  for (ferrule::InputInfo input : engine.inputs()) {
    std::ranges::replace(input.shape, -1, 1);
    const int64_t count =
        std::accumulate(input.shape.begin(), input.shape.end(), int64_t{1}, std::multiplies());
    inputs[input.name] = {ferrule::DType::F32, input.shape, memory.emplace_back(count, 1.0F).data()};
  }

  ferrule::Context context(engine);  // One for each thread.
  const std::vector<ferrule::Array> outputs = context.run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::cout << engine.output_names()[i] << " on " << engine.device() << " has shape";
    for (const int64_t size : outputs[i].shape) std::cout << ' ' << size;
    if (outputs[i].dtype == ferrule::DType::F32 && std::ranges::count(outputs[i].shape, 0) == 0)
      std::cout << " and starts with " << *static_cast<const float*>(outputs[i].data.get());
    std::cout << '\n';
  }
} catch (const ferrule::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
