#include "cpu/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include "expr/tensor.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kScratchPadding = 128;

/// Longer than the gap between two steps, and short enough not to burn a core between runs.
constexpr auto kPollingTime = std::chrono::microseconds(300);

/// Lets threads wait for a condition on atomics: first by polling, then asleep.
class Signal {
 public:
  template <class Condition>
  void wait(const Condition& holds) {
    const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
    while (!holds()) {
      if (std::chrono::steady_clock::now() > deadline) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        changed_.wait(lock, holds);
        --sleepers_;
        return;
      }
      // With more threads than cores, the thread that we wait for may need this core.
      std::this_thread::yield();
    }
  }

  void notify() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace

void* Scratch::take_bytes(int64_t bytes) {
  if (taken_ == blocks_.size()) blocks_.emplace_back();
  Block& block = blocks_[taken_++];
  const int64_t padded = bytes + kScratchPadding;
  if (block.bytes < padded) {
    block = {allocate_host(padded), padded};
    std::memset(block.memory.get(), 0, padded);
  }
  return block.memory.get();
}

class ThreadPool::Team {
 public:
  explicit Team(int helpers) {
    try {
      for (int i = 0; i < helpers; ++i) helpers_.emplace_back([this] { help(); });
    } catch (const std::system_error&) {
      // The system gives no more threads, so those that started share the work.
      helpers_.shrink_to_fit();
    }
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    stopping_ = true;
    work_arrived_.notify();
    for (std::thread& helper : helpers_) helper.join();
  }

  bool is_in_this_process() const { return process_ == getpid(); }

  void run(int64_t count, const Task& task, Scratch& scratch) {
    task_ = &task;
    count_ = count;
    failed_ = false;
    unfinished_ = count;
    unclaimed_ = count;
    work_arrived_.notify();
    work(scratch);
    work_done_.wait([this] { return unfinished_ == 0; });
    if (failed_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void help() {
    Scratch scratch;
    while (!stopping_) {
      work(scratch);
      work_arrived_.wait([this] { return unclaimed_ > 0 || stopping_; });
    }
  }

  void work(Scratch& scratch) {
    for (int64_t left = unclaimed_; left > 0; left = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      // Only a claim makes the job's fields safe to read: `run` cannot return before this task ends.
      try {
        scratch.release_all();
        if (!failed_) (*task_)(count_ - left, scratch);
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
      if (--unfinished_ == 0) work_done_.notify();
    }
  }

  const Task* task_ = nullptr;
  int64_t count_ = 0;
  std::exception_ptr failure_;
  std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  Signal work_arrived_;
  Signal work_done_;
  pid_t process_ = getpid();
  std::vector<std::thread> helpers_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() {
  if (team_ && !team_->is_in_this_process()) std::ignore = team_.release();
}

void ThreadPool::run(int64_t count, const Task& task) {
  if (threads_ == 1 || count <= 1) {
    for (int64_t index = 0; index < count; ++index) {
      scratch_.release_all();
      task(index, scratch_);
    }
    return;
  }
  // A forked child has its parent's team without the threads. Joining them would hang, so it is left behind.
  if (team_ && !team_->is_in_this_process()) std::ignore = team_.release();
  if (!team_) team_ = std::make_unique<Team>(threads_ - 1);
  team_->run(count, task, scratch_);
}

}  // namespace ferrule::cpu
