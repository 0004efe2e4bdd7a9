// Times of stages that keep their rounding error. On Unix time a double tells times apart only to 2e-7 s. The reverse
// pass reads x at the true time of each stage, so a model that does not read t loses nothing there.
#pragma once

namespace costate::detail {

// The time of a stage, with what rounding took from it. Far from t = 0, as in Unix time, that is no longer small beside
// a fast transient, and a solution must be read at the true time.
struct Instant {
  double rounded;
  double rest;

  Instant() = default;
  Instant(double t, double lost = 0) : rounded(t), rest(lost) {}

  operator double() const { return rounded; }
  Instant operator-() const { return {-rounded, -rest}; }

  [[nodiscard]] double since(double start) const { return (rounded - start) + rest; }
};

// The time at the fraction c of a step. It is never past the end of the step, where the model may be undefined.
inline Instant stage_time(double c, double t, double t_next) {
  const double offset = c * (t_next - t);
  const double rounded = t + offset;
  return c >= 1 ? Instant(t_next) : Instant(rounded, offset - (rounded - t));
}

}  // namespace costate::detail
