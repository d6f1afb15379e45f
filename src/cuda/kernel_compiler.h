#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/candidate.h"
#include "support/bytes.h"
#include "support/disk_cache.h"
#include "support/reporter.h"

namespace ferrule::cuda {

struct CompiledKernel {
  /// Empty if the source does not compile, which `flaw` then explains.
  Bytes cubin;
  /// Why it is slower than it was meant to be, such as a spill; empty if the compiler found nothing.
  std::string flaw;
  bool was_cached = false;
};

/// Compiles each distinct source once, with the embedded headers, through the disk cache.
class KernelCompiler {
 public:
  /// Throws if NVRTC is missing or does not know the architecture.
  KernelCompiler(const Target& target, DiskCache cache, Reporter reporter = {});

  /// Compiles side by side those that are new.
  void compile(const std::vector<const std::string*>& sources);
  const CompiledKernel& get(const std::string& source);

  /// Stands for everything besides a source that decides its binary.
  const std::string& identity() const { return identity_; }

 private:
  CompiledKernel compile_one(const std::string& source) const;

  DiskCache cache_;
  Reporter reporter_;
  std::vector<std::string> options_;
  std::string settings_;
  std::string identity_;
  std::map<std::string, CompiledKernel> kernels_;
};

}  // namespace ferrule::cuda
