// One line on the standard error stream that tells how a long run is going.
#pragma once

#include <concepts>
#include <cstdio>
#include <ctime>
#include <string>
#include <unistd.h>

namespace costate {

enum class Progress {
  on_terminal,  // once a run has taken two seconds, if the standard error stream is a terminal
  never,
  always,  // from the start, as plain lines where it is no terminal
};

namespace detail {

class ProgressLine {
 public:
  explicit ProgressLine(Progress when)
      : terminal_(isatty(STDERR_FILENO) != 0),
        shown_(when == Progress::always || (when == Progress::on_terminal && terminal_)),
        next_(now() + (when == Progress::always ? 0 : 2)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  ~ProgressLine() {
    if (written_ && terminal_) {
      std::fputs("\r\033[K", stderr);
    }
  }

  template <std::invocable Text>
  void update(Text text) {
    if (shown_ && now() >= next_) {
      std::fprintf(stderr, terminal_ ? "\r%s\033[K" : "%s\n", std::string(text()).c_str());
      next_ = now() + (terminal_ ? 0.1 : 2);
      written_ = true;
    }
  }

 private:
  static double now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  }

  bool terminal_;
  bool shown_;
  bool written_ = false;
  double next_;
};

}  // namespace detail
}  // namespace costate
