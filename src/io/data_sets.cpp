#include "io/data_sets.h"

#include <algorithm>
#include <filesystem>

#include "schedule/bind.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::io {
namespace {

/// Files are numbered in the model's order, but where they all carry the model's names, those decide.
std::vector<Tensor> read_numbered_tensors(const std::filesystem::path& folder, std::string_view prefix,
                                          const std::vector<std::string>& names) {
  std::vector<Tensor> tensors;
  std::map<std::string, Tensor> by_name;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string path = (folder / fmt::format("{}_{}.pb", prefix, i)).string();
    const onnx::NamedTensor decoded = onnx::decode_tensor_file(read_file(path), path);
    tensors.push_back(decoded.tensor);
    by_name[decoded.name] = decoded.tensor;
  }
  std::error_code ignored;
  if (const auto extra = folder / fmt::format("{}_{}.pb", prefix, names.size()); exists(extra, ignored)) {
    fail("{} is not for this model, which has {}", in_quotes(extra.string()),
         counted(std::ssize(names), prefix));
  }
  if (std::all_of(names.begin(), names.end(),
                  [&](const std::string& name) { return by_name.contains(name); })) {
    for (size_t i = 0; i < names.size(); ++i) tensors[i] = by_name.at(names[i]);
  }
  return tensors;
}

std::vector<std::string> data_set_folders(const std::string& folder) {
  std::vector<std::string> sets;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name == "output_0.pb") return {folder};
    if (name.starts_with("test_data_set_") && !entry->path().has_extension())
      sets.push_back(entry->path().string());
  }
  if (error) fail("cannot read the folder {}: {}", in_quotes(folder), error.message());
  if (sets.empty()) fail("{} holds neither test_data_set_N folders nor an output_0.pb", in_quotes(folder));
  std::sort(sets.begin(), sets.end(), [](const std::string& a, const std::string& b) {
    return a.size() != b.size() ? a.size() < b.size() : a < b;  // 9 comes before 10.
  });
  return sets;
}

}  // namespace

std::vector<DataSet> read_data_sets(const onnx::Signature& signature, const std::string& folder) {
  std::vector<DataSet> sets;
  for (const std::string& path : data_set_folders(folder)) {
    sets.push_back({path, read_numbered_tensors(path, "input", names_of(signature.inputs)),
                    read_numbered_tensors(path, "output", signature.output_names)});
    try {
      bind_inputs(signature.symbols, signature.inputs, sets.back().inputs);
    } catch (const Error& error) {
      fail("{}: {}", in_quotes(path), error.what());
    }
  }
  return sets;
}

}  // namespace ferrule::io
