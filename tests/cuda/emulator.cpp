#include "cuda/emulator.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <utility>

#include "cuda/weights.h"
#include "expr/traverse.h"
#include "kernels/embedded.h"
#include "support/error.h"
#include "support/files.h"

namespace ferrule::testing {
namespace {

using Entry = void (*)(void** arguments, unsigned block, unsigned thread);

/// The threads of one block, which take turns from barrier to barrier.
struct Fibers {
  static constexpr size_t kStackBytes = 64 << 10;

  static Fibers& current() {
    static Fibers fibers;
    return fibers;
  }
  static void yield() { swapcontext(&current().contexts[current().running], &current().scheduler); }
  static void start() {
    current().body(current().running);
    ++current().finished;
  }

  void run(int threads, std::function<void(int)> thread_body) {
    body = std::move(thread_body);
    contexts.resize(threads);
    stacks.resize(std::max(stacks.size(), threads * kStackBytes));
    for (int thread = 0; thread < threads; ++thread) {
      getcontext(&contexts[thread]);
      contexts[thread].uc_stack = {.ss_sp = &stacks[thread * kStackBytes], .ss_size = kStackBytes};
      contexts[thread].uc_link = &scheduler;
      makecontext(&contexts[thread], start, 0);
    }
    for (finished = 0; finished == 0;) {
      for (running = 0; running < threads; ++running) swapcontext(&scheduler, &contexts[running]);
    }
    if (finished != threads) fail("a barrier was not reached by every thread");
  }

  std::function<void(int)> body;
  ucontext_t scheduler = {};
  std::vector<ucontext_t> contexts;
  std::vector<char> stacks;
  int running = 0;
  int finished = 0;
};

class EmulatedExecutor final : public Executor {
 public:
  EmulatedExecutor(const Program& program, std::vector<std::vector<int>> kernels,
                   const std::vector<cuda::Candidate>& candidates, void* library)
      : program_(program), kernels_(std::move(kernels)), candidates_(candidates), library_(library) {}

  bool shares_host_memory() const override { return false; }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t usable = (bytes / page + 1) * page;
    char* base = static_cast<char*>(
        mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::memset(base, 0xFF, usable);
    mprotect(base + usable, page, PROT_NONE);
    return {base + (usable - bytes) / 16 * 16, [=](void* /*data*/) { munmap(base, usable + page); }};
  }
  void upload(void* to, const void* from, int64_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override {
    finish();
    copy(to, from, bytes);
  }
  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void finish() override {
    if (std::exchange(failure_, 0) != 0) fail("index out of range");
  }

  void run_segment(int number, std::span<const int64_t> symbols, std::span<void* const> inputs,
                   std::span<void* const> outputs) override {
    const Segment& segment = program_.segments[number];
    std::vector<std::shared_ptr<void>> owned;
    const auto on_device = [&](const Bytes& bytes) {
      upload(owned.emplace_back(allocate(std::ssize(bytes.view()))).get(), bytes.data.get(),
             std::ssize(bytes.view()));
      return owned.back().get();
    };
    std::vector<void*> addresses;
    for (const Buffer& buffer : segment.memory.buffers) {
      if (buffer.place == Place::Input) addresses.push_back(inputs[buffer.position]);
      if (buffer.place == Place::Output) addresses.push_back(outputs[buffer.position]);
      if (buffer.place == Place::Constant)
        addresses.push_back(on_device(program_.constants[buffer.position].bytes()));
      if (buffer.place == Place::Arena)
        addresses.push_back(owned.emplace_back(allocate(evaluate(buffer.byte_size(), symbols))).get());
    }
    for (size_t step = 0; step < segment.steps.size();) {
      const int kernel = kernels_[number][step];
      std::vector<cuda::Member> members = candidates_[kernel].members;
      if (members.empty()) members = {{candidates_[kernel].packing, ""}};
      std::vector<void*> slots;
      for (const cuda::Member& member : members) {
        const cuda::StepView view{program_, segment, segment.steps[step++]};
        for (const int buffer : view.step.buffers) slots.push_back(addresses[buffer]);
        slots.push_back(member.packing == cuda::Packing::None
                            ? nullptr
                            : on_device(cuda::pack_weights(view, member.packing)));
      }
      launch(kernel, symbols, slots);
    }
  }

 private:
  void launch(int kernel, std::span<const int64_t> symbols, std::span<void* const> slots) {
    const runtime::Launch& launch = candidates_[kernel].launch;
    std::vector<int64_t> values;
    for (const runtime::Argument& argument : launch.arguments) {
      if (const auto* address = std::get_if<runtime::Address>(&argument))
        values.push_back(reinterpret_cast<intptr_t>(slots[address->buffer]) +
                         evaluate(address->byte_offset, symbols));
      if (const auto* integer = std::get_if<runtime::Integer>(&argument))
        values.push_back(evaluate(integer->value, symbols));
      if (std::holds_alternative<runtime::MemberTicks>(argument)) values.push_back(0);
      if (std::holds_alternative<runtime::FailureFlag>(argument))
        values.insert(values.end(), {reinterpret_cast<intptr_t>(&failure_), 1});
    }
    std::vector<void*> arguments;
    arguments.reserve(values.size());
    for (int64_t& value : values) arguments.push_back(&value);
    const auto entry = reinterpret_cast<Entry>(dlsym(library_, fmt::format("entry{}", kernel).c_str()));
    const std::string& source = candidates_[kernel].source;
    const std::shared_ptr<void> shared = allocate(launch.shared_bytes);
    *static_cast<void**>(dlsym(library_, "dynamic_shared_memory")) = shared.get();
    const bool has_barriers = launch.shared_bytes > 0 || source.find("combine_parts<") != std::string::npos ||
                              source.find("_row<") != std::string::npos ||
                              source.find("share_total<") != std::string::npos;
    for (int64_t block = evaluate(launch.blocks, symbols); block-- > 0;) {
      std::memset(shared.get(), 0xFF, launch.shared_bytes);
      const auto body = [&](int thread) { entry(arguments.data(), block, thread); };
      if (has_barriers) Fibers::current().run(launch.threads, body);
      for (int thread = 0; thread < launch.threads && !has_barriers; ++thread) body(thread);
    }
  }

  const Program& program_;
  std::vector<std::vector<int>> kernels_;
  const std::vector<cuda::Candidate>& candidates_;
  void* library_;
  int32_t failure_ = 0;
};

}  // namespace

int Emulator::add(const cuda::Candidate& candidate) {
  candidates_.push_back(candidate);
  return static_cast<int>(candidates_.size()) - 1;
}

void Emulator::compile() {
  // dlopen knows a library by its path, and dlclose need not unload one, so no path is used twice.
  static int libraries = 0;
  const std::string folder =
      std::filesystem::temp_directory_path() / fmt::format("ferrule_emulator_{}_{}", getpid(), libraries++);
  make_folders(folder);
  for (const driver::Header& header : kernels::headers()) {
    if (!std::filesystem::exists(std::filesystem::path(FERRULE_EMULATION_FOLDER) / header.name))
      write_file(folder + "/" + header.name, {header.text});
  }
  std::string text;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    // Sources use the same names for their structs, so all that follows the includes gets a namespace.
    const std::string_view source = candidates_[i].source;
    const size_t body = source.find("using namespace");
    text += fmt::format(
        "{2}namespace source{1} {{\n#define {0} kernel{1}\n{3}#undef {0}\n"
        "extern \"C\" void entry{1}(void** a, unsigned b, unsigned t) {{ call(kernel{1}, a, b, t); }}\n}}\n",
        candidates_[i].kernel_name, i, source.substr(0, body), source.substr(body));
  }
  write_file(folder + "/kernels.cpp", {text});
  // Unique symbols would make libraries share the statics of their templates.
  const std::string command = fmt::format(
      "{0} -std=c++20 -shared -fPIC -fno-gnu-unique -w -Wno-narrowing -fsanitize=undefined "
      "-fno-sanitize-recover=all -I{1} -I{2} {2}/kernels.cpp -o {2}/kernels.so",
      FERRULE_HOST_COMPILER, FERRULE_EMULATION_FOLDER, folder);
  if (std::system(command.c_str()) != 0) fail("the kernels in {} do not compile for the host", folder);
  void* library = dlopen((folder + "/kernels.so").c_str(), RTLD_NOW);
  if (library == nullptr) fail("{}", dlerror());
  library_ = {library, dlclose};
  std::filesystem::remove_all(folder);
  struct Host {
    void (*yield)();
    float (*from_half)(uint16_t);
    uint16_t (*to_half)(float);
    uint16_t (*to_bfloat)(float);
  };
  *static_cast<Host*>(dlsym(library, "host")) = {Fibers::yield, from_half, to_half, to_bfloat};
}

std::unique_ptr<Executor> Emulator::executor(const Program& program,
                                             std::vector<std::vector<int>> kernels) const {
  return std::make_unique<EmulatedExecutor>(program, std::move(kernels), candidates_, library_.get());
}

}  // namespace ferrule::testing
