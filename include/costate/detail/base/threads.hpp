// Runs independent tasks on several threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "costate/detail/base/messages.hpp"

namespace costate::detail {

// The number of threads that Options::threads asks for, where zero means one for each processor.
inline std::size_t thread_count(int requested) {
  return requested > 0 ? static_cast<std::size_t>(requested) : std::max(1U, std::thread::hardware_concurrency());
}

// Threads that are joined when this object ends, also if an exception ends it. libc++ 16 has no std::jthread.
struct JoinedThreads {
  std::vector<std::thread> threads;

  JoinedThreads() = default;
  JoinedThreads(const JoinedThreads&) = delete;
  JoinedThreads& operator=(const JoinedThreads&) = delete;
  ~JoinedThreads() {
    for (std::thread& thread : threads) {
      thread.join();
    }
  }
};

// Calls work(thread, index) for each index below `count`; the caller is thread 0. If any throw, so does this, with the
// exception of the least index, whatever the number of threads.
template <std::invocable<std::size_t, std::size_t> Task>
void in_parallel(std::size_t count, std::size_t threads, const Task& work) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::size_t failed = count;
  std::exception_ptr failure;
  const auto loop = [&](std::size_t thread) {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        work(thread, index);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        failure = index < failed ? std::current_exception() : failure;
        failed = std::min(failed, index);
      }
    }
  };
  {
    JoinedThreads others;
    for (std::size_t thread = 1; thread < std::min(threads, count); ++thread) {
      try {
        others.threads.emplace_back(loop, thread);
      } catch (const std::system_error& error) {
        next = count;
        fail(ErrorKind::limit, "the system refused to start thread ", thread + 1, " of ", std::min(threads, count),
             " (", error.what(), "); lower Options::threads, or raise the limits on processes and memory");
      }
    }
    loop(0);
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace costate::detail
