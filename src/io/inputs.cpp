#include "io/inputs.h"

#include <cctype>
#include <filesystem>

#include "io/convert.h"
#include "io/npy.h"
#include "io/npz.h"
#include "schedule/bind.h"
#include "schedule/names.h"
#include "support/files.h"
#include "support/text.h"

namespace ferrule::io {
namespace {

std::string lower_case_extension(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

/// A raw file has no shape of its own, so its length may decide one size at most.
Dims dims_of_raw_file(const TensorInfo& input, const std::string& path, size_t bytes) {
  Dims dims;
  std::vector<size_t> open_axes;
  for (const Expr& size : input.shape) {
    if (!size.as_integer()) open_axes.push_back(dims.size());
    dims.push_back(size.as_integer().value_or(1));
  }
  const int64_t known = element_count(dims);
  if (open_axes.size() > 1 || (known == 0 && !open_axes.empty())) {
    fail("the raw file {} does not say the shape of input {}: give it with --shape", in_quotes(path),
         in_quotes(input.name));
  }
  if (!open_axes.empty()) {
    dims[open_axes[0]] = (static_cast<int64_t>(bytes) / size_of(input.dtype) + known - 1) / known;
  }
  return dims;
}

class InputReader {
 public:
  InputReader(const onnx::Signature& signature, const InputShapes& shapes, const Reporter& reporter)
      : signature_(signature), shapes_(shapes), reporter_(reporter), tensors_(signature.inputs.size()) {}

  void read(const std::string& request) {
    // Names and paths may both hold "=", so the model's names decide where to split.
    const TensorInfo* named = nullptr;
    for (const TensorInfo& input : signature_.inputs) {
      const bool longer = named == nullptr || input.name.size() > named->name.size();
      if (longer && request.starts_with(input.name + "=")) named = &input;
    }
    std::error_code ignored;
    if (named == nullptr && request.find('=') != std::string::npos &&
        !std::filesystem::exists(request, ignored)) {
      input_position(signature_, request.substr(0, request.find('=')));  // Fails, and lists the real names.
    }
    read_file_for(named, named == nullptr ? request : request.substr(named->name.size() + 1));
  }

  std::vector<Tensor> take_tensors() { return std::move(tensors_); }

 private:
  void read_file_for(const TensorInfo* named, const std::string& path) {
    const Bytes file = read_file(path);
    const std::string extension = lower_case_extension(path);
    const bool raw = is_raw_file_name(path);
    if (extension == ".npy" || is_npy(file)) {
      store(input_for(named, "", path), decode_npy(file, path));
    } else if (extension == ".npz" || (is_npz(file) && !raw)) {
      store_archive(named, decode_npz(file, path), path);
    } else if (extension == ".pb") {
      const onnx::NamedTensor decoded = onnx::decode_tensor_file(file, path);
      store(input_for(named, decoded.name, path), decoded.tensor);
    } else if (raw) {
      store_raw(input_for(named, "", path), file, path);
    } else {
      fail(
          "cannot tell what {} holds: give a .npy, .npz or ONNX .pb file, or raw bytes as .bin, .raw or .dat",
          in_quotes(path));
    }
  }

  const TensorInfo& input_for(const TensorInfo* named, const std::string& name_in_file,
                              const std::string& path) const {
    if (named != nullptr) return *named;
    if (signature_.inputs.size() == 1) return signature_.inputs[0];
    if (name_in_file.empty()) {
      fail("the model has {}, so say which one {} is for: NAME=FILE",
           counted(std::ssize(signature_.inputs), "input"), in_quotes(path));
    }
    return signature_.inputs[input_position(signature_, name_in_file)];
  }

  void store_archive(const TensorInfo* named, const std::map<std::string, Tensor>& arrays,
                     const std::string& path) {
    if (arrays.empty()) fail("{} holds no array", in_quotes(path));
    if (arrays.size() == 1) {
      store(input_for(named, arrays.begin()->first, path), arrays.begin()->second);
    } else if (named == nullptr) {
      for (const auto& [name, array] : arrays)
        store(signature_.inputs[input_position(signature_, name)], array);
    } else if (arrays.contains(named->name)) {
      store(*named, arrays.at(named->name));
    } else {
      fail("{} holds {} arrays, but none called {}", in_quotes(path), arrays.size(), in_quotes(named->name));
    }
  }

  void store_raw(const TensorInfo& input, const Bytes& file, const std::string& path) {
    const Dims dims =
        shapes_.contains(input.name) ? shapes_.at(input.name) : dims_of_raw_file(input, path, file.size);
    const auto width = static_cast<size_t>(size_of(input.dtype));
    if (file.size % width != 0 || file.size / width != static_cast<size_t>(element_count(dims))) {
      fail("the raw file {} has {} bytes, but input {} of shape {} needs {} of {}", in_quotes(path),
           file.size, in_quotes(input.name), to_string(dims), counted(element_count(dims), "element"),
           name_of(input.dtype));
    }
    store(input, Tensor(input.dtype, dims, file));
  }

  void store(const TensorInfo& input, const Tensor& tensor) {
    Tensor& slot = tensors_[&input - signature_.inputs.data()];
    if (slot.defined()) fail("input {} is given twice", in_quotes(input.name));
    if (shapes_.contains(input.name) && shapes_.at(input.name) != tensor.dims()) {
      fail("input {} has shape {}, but --shape gives {}", in_quotes(input.name), to_string(tensor.dims()),
           to_string(shapes_.at(input.name)));
    }
    slot = convert_for_input(tensor, input, reporter_);
  }

  const onnx::Signature& signature_;
  const InputShapes& shapes_;
  const Reporter& reporter_;
  std::vector<Tensor> tensors_;
};

}  // namespace

bool is_raw_file_name(const std::string& path) {
  const std::string extension = lower_case_extension(path);
  return extension == ".bin" || extension == ".raw" || extension == ".dat";
}

bool is_tensor_file_name(const std::string& path) {
  const std::string extension = lower_case_extension(path);
  return extension == ".npy" || extension == ".npz" || extension == ".pb" || is_raw_file_name(path);
}

size_t input_position(const onnx::Signature& signature, const std::string& name) {
  return position_among(names_of(signature.inputs), name, "input");
}

void require_all_inputs(const onnx::Signature& signature, std::span<const Tensor> inputs) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) missing.push_back(signature.inputs[i].name);
  }
  refuse_missing_inputs(missing);
}

std::vector<Tensor> read_inputs(const onnx::Signature& signature, std::span<const std::string> requests,
                                const InputShapes& shapes, const Reporter& reporter) {
  for (const auto& shape : shapes) input_position(signature, shape.first);
  InputReader reader(signature, shapes, reporter);
  for (const std::string& request : requests) reader.read(request);
  return reader.take_tensors();
}

}  // namespace ferrule::io
