// One line on the standard error stream that tells how a long run is going. Every program that includes costate.hpp
// parses this header, so it uses the C library rather than <chrono> and <iostream>.
#pragma once

#include <concepts>
#include <cstdio>
#include <ctime>
#include <string>
#include <unistd.h>

#include "costate/progress.hpp"

namespace costate::detail {

class ProgressLine {
 public:
  explicit ProgressLine(Progress when)
      : terminal_(isatty(STDERR_FILENO) != 0),
        shown_(when == Progress::always || (when == Progress::on_terminal && terminal_)),
        next_(now() + (when == Progress::always ? 0 : quiet_seconds)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // Erases the line from a terminal.
  ~ProgressLine() {
    if (written_ && terminal_) {
      std::fputs("\r\033[K", stderr);
    }
  }

  // `text` is called only when a report is due.
  template <std::invocable Text>
  void update(Text text) {
    if (shown_ && now() >= next_) {
      std::fprintf(stderr, terminal_ ? "\r%s\033[K" : "%s\n", std::string(text()).c_str());
      next_ = now() + (terminal_ ? seconds_between_redraws : seconds_between_lines);
      written_ = true;
    }
  }

 private:
  // A run that ends sooner than this prints nothing unless it was asked to.
  static constexpr double quiet_seconds = 2;
  // A terminal overwrites its line, so it can be updated often. In a log every line stays.
  static constexpr double seconds_between_redraws = 0.1;
  static constexpr double seconds_between_lines = 2;

  static double now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  }

  bool terminal_;
  bool shown_;
  bool written_ = false;
  double next_;  // the time of the next report
};

}  // namespace costate::detail
