#pragma once

#include <string>
#include <vector>

namespace ferrule::driver {

/// Another folder in which to look for NVIDIA's libraries, such as that of a Python wheel.
void add_library_folder(const std::string& folder);

/// The loader's own search (an empty string), $CUDA_HOME, /usr/local/cuda, the added folders, then the one
/// beside the CUDA headers that Ferrule was built with.
std::vector<std::string> library_folders();

/// A shared library that stays loaded for good.
class Library {
 public:
  explicit Library(const std::string& path);

  bool is_loaded() const { return handle_ != nullptr; }
  const std::string& load_error() const { return load_error_; }

  /// Returns whether the library has the function.
  template <class Function>
  bool find(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(address_of(name));
    return function != nullptr;
  }

 private:
  void* address_of(const char* name) const;

  void* handle_;
  std::string load_error_;
};

}  // namespace ferrule::driver
