#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "costate/detail/base/messages.hpp"

namespace costate::detail {

// For Options::threads.
inline std::size_t thread_count(int requested) {
  return requested > 0 ? static_cast<std::size_t>(requested) : std::max(1U, std::thread::hardware_concurrency());
}

// Calls work(thread, index) for each index below `count`; the caller is thread 0. If any throw, so does this, with the
// exception of the least index, whatever the number of threads.
inline void in_parallel(std::size_t count, std::size_t threads,
                        const std::function<void(std::size_t thread, std::size_t index)>& work) {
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
    std::vector<std::jthread> others;
    for (std::size_t thread = 1; thread < std::min(threads, count); ++thread) {
      try {
        others.push_back(std::jthread(loop, thread));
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
