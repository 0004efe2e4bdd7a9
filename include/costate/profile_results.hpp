// What profile() returns.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <string>
#include <vector>

#include "costate/minimum.hpp"

namespace costate {

// One end of a confidence interval.
struct IntervalEnd {
  enum class Kind {
    closed,   // the profile reaches the threshold
    bound,    // it is still below the threshold at a bound
    flat,     // it stays below the threshold as far as it was followed
    unknown,  // it could not be followed, or stop_if ended the run
  };

  Kind kind = Kind::unknown;
  double value = 0;      // at an open end, the bound of the parameter, which may be infinite
  std::string reason{};  // why the end is open, in words

  [[nodiscard]] bool is_open() const { return kind != Kind::closed; }
};

// The least F for each value of one parameter.
struct Profile {
  std::string name{};
  int place = 0;  // in p
  double estimate = 0;
  IntervalEnd lower{};
  IntervalEnd upper{};
  Eigen::VectorXd values{};  // of the parameter, ascending
  Eigen::VectorXd rises{};   // 2 (F - F of the fit), over the square of residual_sd if the data have no sigma
  Eigen::MatrixXd points{};  // a row of p for each value
};

struct Profiles {
  std::vector<Profile> parameters{};
  double level = 0;
  double threshold = 0;  // the rise at which an interval ends
  // The lowest point that was met, if it is lower than the fit. Fit again from there.
  std::optional<LocalMinimum<>> better{};
};

}  // namespace costate
