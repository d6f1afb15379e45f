#include "cuda/kernel_compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "driver/nvrtc.h"
#include "kernels/embedded.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace ferrule::cuda {
namespace {

/// The line of the assembler's report that tells of spilled registers or serialised tensor-core work.
std::string flaw_in(const std::string& log) {
  for (size_t begin = 0, end = 0; begin < log.size(); begin = end + 1) {
    end = std::min(log.find('\n', begin), log.size());
    const std::string_view line = std::string_view(log).substr(begin, end - begin);
    const auto has = [&](std::string_view text) { return line.find(text) != std::string_view::npos; };
    if (has("Potential Performance Loss") || (has("spill stores") && !has(" 0 bytes spill stores")))
      return std::string(line);
  }
  return {};
}

/// Adds the embedded headers that a text includes, directly or through others.
void find_headers(std::string_view text, std::map<std::string_view, std::string_view>& found) {
  constexpr std::string_view kInclude = "#include \"";
  for (size_t at = text.find(kInclude); at != std::string_view::npos; at = text.find(kInclude, at)) {
    at += kInclude.size();
    const std::string_view name = text.substr(at, text.find('"', at) - at);
    for (const driver::Header& header : kernels::headers()) {
      if (header.name == name && found.try_emplace(name, header.text).second)
        find_headers(header.text, found);
    }
  }
}

}  // namespace

KernelCompiler::KernelCompiler(const Target& target, DiskCache cache, Reporter reporter)
    : cache_(std::move(cache)), reporter_(std::move(reporter)) {
  const int architecture = target.binary_architecture();
  const std::vector<int> known = driver::nvrtc_architectures();
  const int version = driver::nvrtc_version();
  if (std::ranges::find(known, architecture) == known.end()) {
    fail("NVRTC {}.{} cannot compile for sm_{}; it knows sm_{}", version / 1000, version % 1000 / 10,
         architecture, fmt::join(known, ", sm_"));
  }
  // Contraction would round differently from the reference, which can move a tie in a Floor or a Round.
  options_ = {fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : ""),
              fmt::format("-DFERRULE_TARGET={}", target.architecture),
              "--std=c++20",
              "--device-as-default-execution-space",
              "--fmad=false",
              "--ptxas-options=--verbose"};
  settings_ = fmt::format("{} {}", version, fmt::join(options_, " "));
  std::string everything = settings_;
  for (const driver::Header& header : kernels::headers())
    everything += fmt::format("\n{}\n{}", header.name, header.text);
  identity_ = digest(everything).hex();
}

CompiledKernel KernelCompiler::compile_one(const std::string& source) const {
  // An entry is the flaw, a newline and the binary.
  std::map<std::string_view, std::string_view> included;
  find_headers(source, included);
  std::string key = fmt::format("kernel {}\n{}", settings_, source);
  for (const auto& [name, text] : included) key += fmt::format("\n{} {}", name, digest(text).hex());
  std::optional<std::string> entry = cache_.find(key);
  const bool was_cached = entry.has_value();
  if (!entry) {
    const driver::Compilation compiled = driver::compile(source, kernels::headers(), options_);
    if (compiled.cubin.empty()) return {{}, "it does not compile: " + compiled.log};
    entry = cache_.insert(key, flaw_in(compiled.log) + '\n' + compiled.cubin);
  }
  const size_t newline = entry->find('\n');
  return {Bytes::own(entry->substr(newline + 1)), entry->substr(0, newline), was_cached};
}

void KernelCompiler::compile(const std::vector<const std::string*>& sources) {
  std::vector<const std::string*> missing;
  for (const std::string* source : sources) {
    if (!kernels_.contains(*source)) missing.push_back(source);
  }
  std::ranges::sort(missing, [](const std::string* a, const std::string* b) { return *a < *b; });
  missing.erase(std::unique(missing.begin(), missing.end(),
                            [](const std::string* a, const std::string* b) { return *a == *b; }),
                missing.end());
  const auto total = static_cast<int64_t>(missing.size());
  std::mutex mutex;
  int64_t done = 0;
  parallel_for(total, [&](int64_t i) {
    CompiledKernel kernel = compile_one(*missing[i]);
    const std::lock_guard lock(mutex);
    kernels_[*missing[i]] = std::move(kernel);
    reporter_.progress("compiling kernels", ++done, total);
  });
}

const CompiledKernel& KernelCompiler::get(const std::string& source) {
  const auto found = kernels_.find(source);
  return found != kernels_.end() ? found->second : kernels_[source] = compile_one(source);
}

}  // namespace ferrule::cuda
