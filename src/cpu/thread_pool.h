#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace ferrule::cpu {

/// A thread's working memory. It is kept from task to task, so a warm run allocates none.
class Scratch {
 public:
  /// Aligned memory with arbitrary content, valid until the task ends. A vector may be read past its end.
  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count * static_cast<int64_t>(sizeof(T))));
  }
  void release_all() { taken_ = 0; }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t bytes = 0;
  };

  void* take_bytes(int64_t bytes);

  std::vector<Block> blocks_;
  size_t taken_ = 0;
};

/// Threads that stay alive between steps, and start only when there is work to share.
/// The caller works too and waits only for tasks that were begun, so a helper that the system does not
/// schedule delays nobody.
class ThreadPool {
 public:
  using Task = std::function<void(int64_t index, Scratch&)>;

  /// `threads` includes the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }
  /// Runs `task` for each index in [0, count), and rethrows the first exception.
  void run(int64_t count, const Task& task);

 private:
  class Team;

  int threads_;
  Scratch scratch_;
  std::unique_ptr<Team> team_;
};

}  // namespace ferrule::cpu
