#include "cpu/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <stdexcept>

namespace ferrule::cpu {
namespace {

int64_t sum_of_indices(ThreadPool& pool, int64_t count) {
  std::atomic<int64_t> sum = 0;
  pool.run(count, [&](int64_t index, Scratch& /*scratch*/) { sum += index; });
  return sum;
}

TEST(ThreadPool, RunsEachTaskOnceInJobAfterJob) {
  ThreadPool pool(9);
  for (int job = 0; job < 3000; ++job) {
    const int64_t count = job % 23;
    ASSERT_EQ(sum_of_indices(pool, count), count * (count - 1) / 2);
  }
}

TEST(ThreadPool, RunsTasksAtTheSameTimeWithScratchOfTheirOwn) {
  ThreadPool pool(4);
  std::latch all_written(4);
  pool.run(4, [&](int64_t index, Scratch& scratch) {
    auto* own = scratch.take<int64_t>(1);
    *own = index;
    all_written.arrive_and_wait();
    EXPECT_EQ(*own, index);
  });
}

TEST(ThreadPool, PassesOnAnExceptionAndStaysUsable) {
  ThreadPool pool(3);
  const auto failing = [](int64_t index, Scratch& /*scratch*/) {
    if (index % 7 == 6) throw std::range_error("a task failed");
  };
  EXPECT_THROW(pool.run(100, failing), std::range_error);
  EXPECT_EQ(sum_of_indices(pool, 100), 4950);
}

TEST(ThreadPool, WorksInAForkedChild) {
  auto pool = std::make_unique<ThreadPool>(3);
  ASSERT_EQ(sum_of_indices(*pool, 100), 4950);
  const pid_t child = fork();
  if (child == 0) {
    const bool is_right = sum_of_indices(*pool, 100) == 4950;
    pool = nullptr;
    _exit(is_right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ferrule::cpu
