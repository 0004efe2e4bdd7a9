// Runs independent tasks on several threads, which wait between calls.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <unistd.h>
#include <vector>

#include "costate/detail/base/messages.hpp"

namespace costate::detail {

// The number of threads that Options::threads asks for, where zero means one for each processor.
inline std::size_t thread_count(int requested) {
  return requested > 0 ? static_cast<std::size_t>(requested) : std::max(1U, std::thread::hardware_concurrency());
}

// Threads that are started when they are first needed, and end with this object.
class Helpers {
 public:
  Helpers() = default;
  Helpers(const Helpers&) = delete;
  Helpers& operator=(const Helpers&) = delete;

  ~Helpers() {
    {
      const std::lock_guard lock(mutex_);
      ends_ = true;
    }
    has_work_.notify_all();
    for (std::thread& thread : helpers_) {
      thread.join();
    }
  }

  using Loop = std::function<void(std::size_t thread)>;

  // The caller waits only for the helpers that have joined in, so a short job never waits for one to wake.
  void share(std::size_t threads, const Loop& loop) {
    while (helpers_.size() + 1 < threads) {
      start_helper(threads);
    }
    std::unique_lock lock(mutex_);
    std::fegetenv(&environment_);
    loop_ = &loop;
    threads_ = threads;
    ++round_;
    lock.unlock();
    has_work_.notify_all();
    loop(0);
    lock.lock();
    threads_ = 0;
    is_idle_.wait(lock, [&] { return busy_ == 0; });
  }

 private:
  void start_helper(std::size_t threads) {
    const std::size_t thread = helpers_.size() + 1;
    try {
      helpers_.emplace_back([this, thread] { help(thread); });
    } catch (const std::system_error& error) {
      fail(ErrorKind::limit, "the system refused to start thread ", thread + 1, " of ", threads, " (", error.what(),
           "); lower Options::threads, or raise the limits on processes and memory");
    }
  }

  void help(std::size_t thread) {
    std::unique_lock lock(mutex_);
    for (std::uint64_t latest = 0;;) {
      has_work_.wait(lock, [&] { return ends_ || (round_ != latest && thread < threads_); });
      if (ends_) {
        return;
      }
      latest = round_;
      ++busy_;
      std::fesetenv(&environment_);
      lock.unlock();
      (*loop_)(thread);
      lock.lock();
      --busy_;
      is_idle_.notify_one();
    }
  }

  std::vector<std::thread> helpers_;
  std::condition_variable has_work_;
  std::condition_variable is_idle_;
  std::mutex mutex_;  // protects all below
  const Loop* loop_ = nullptr;
  std::fenv_t environment_{};  // of the caller, so that all threads round alike
  std::size_t threads_ = 0;    // that may take part in this round
  std::size_t busy_ = 0;
  std::uint64_t round_ = 0;
  bool ends_ = false;
};

// Each solver has its own pool.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { forget_threads_of_parent(); }

  // Calls work(thread, index) for each index below `count`; the caller is thread 0. If any throw, so does this, with
  // the exception of the least index, whatever the number of threads.
  template <std::invocable<std::size_t, std::size_t> Task>
  void run(std::size_t count, std::size_t threads, const Task& work) {
    std::atomic<std::size_t> next = 0;
    std::mutex mutex;
    std::size_t failed = count;
    std::exception_ptr failure;
    share(std::min(threads, count), [&](std::size_t thread) {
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
    });
    if (failure) {
      std::rethrow_exception(failure);
    }
  }

 private:
  void share(std::size_t threads, const Helpers::Loop& loop) {
    if (threads <= 1) {
      loop(0);
      return;
    }
    forget_threads_of_parent();
    if (!helpers_) {
      helpers_ = std::make_unique<Helpers>();
      process_ = getpid();
    }
    helpers_->share(threads, loop);
  }

  // After fork() the child has none of the threads, and would wait for them for ever.
  void forget_threads_of_parent() {
    if (helpers_ && process_ != getpid()) {
      [[maybe_unused]] const Helpers* const abandoned = helpers_.release();
    }
  }  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)

  std::unique_ptr<Helpers> helpers_;
  pid_t process_ = 0;  // that has started them
};

}  // namespace costate::detail
