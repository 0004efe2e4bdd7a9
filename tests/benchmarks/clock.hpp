#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <sys/resource.h>

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

// The least over at least three calls, and as many more as fit into the budget.
inline double least_seconds(const std::function<void()>& call, double budget = 0.3) {
  double fastest = std::numeric_limits<double>::infinity();
  const double deadline = now() + budget;
  for (int calls = 0; calls < 3 || now() < deadline; ++calls) {
    const double before = now();
    call();
    fastest = std::min(fastest, now() - before);
  }
  return fastest;
}
