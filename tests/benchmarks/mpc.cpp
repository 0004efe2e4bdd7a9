// The steps of Mpc in closed loops under default options, as CSV. Each step counts with its least processor time over
// several rounds, and each round starts with a new controller.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <functional>
#include <limits>
#include <vector>

#include "../support/closed_loops.hpp"

namespace {

double processor_seconds() {
  timespec now{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

struct Loop {
  std::function<void(const Eigen::VectorXd&, const Eigen::VectorXd&, Eigen::VectorXd&)> slope;
  std::function<double(const Eigen::VectorXd&, double)> squared_miss;
  Eigen::VectorXd start;
  Eigen::Index intervals;
  double sample;
  std::size_t steps;
};

template <int N, int U>
void run(const char* name, const costate::ControlProblem<N, U>& problem, const Loop& loop) {
  constexpr int rounds = 5;
  std::vector<double> seconds(loop.steps, std::numeric_limits<double>::infinity());
  double set_up = std::numeric_limits<double>::infinity();
  double error = 0;
  int failed = 0;
  for (int round = 0; round < rounds; ++round) {
    double begin = processor_seconds();
    costate::Mpc mpc(problem, {.intervals = loop.intervals});
    set_up = std::min(set_up, processor_seconds() - begin);
    Eigen::VectorXd x = loop.start;
    error = failed = 0;
    for (std::size_t step = 0; step < loop.steps; ++step) {
      const double t = loop.sample * static_cast<double>(step);
      begin = processor_seconds();
      const costate::Move move = mpc.step(x, t);
      seconds[step] = std::min(seconds[step], processor_seconds() - begin);
      failed += move.converged ? 0 : 1;
      error += loop.sample * loop.squared_miss(x, t);
      x = closed_loops::advance(loop.slope, x, Eigen::VectorXd(move.control), loop.sample);
    }
  }
  std::ranges::sort(seconds);
  const double median = (seconds[(loop.steps - 1) / 2] + seconds[loop.steps / 2]) / 2;
  std::printf("%s,costate,%.3g,%.3g,%d,%.5f,%.3g\n", name, median, seconds.back(), failed, error, set_up);
}

}  // namespace

int main() {
  std::puts("case,solver,median_seconds,worst_seconds,failed_steps,tracking_error,setup_seconds");
  const Loop cart{closed_loops::cart_pole_slope,
                  [](const Eigen::VectorXd& x, double t) { return std::pow(x[0] - std::sin(0.8 * t), 2); },
                  Eigen::Vector4d(0, 0.2, 0, 0),
                  20,
                  0.05,
                  100};
  run("free", closed_loops::cart_pole(), cart);
  run("soft", closed_loops::soft_cart_pole(), cart);
  run("soft_by_slack", closed_loops::slack_cart_pole(), cart);
  const Loop flight{closed_loops::quadrotor_slope,
                    [](const Eigen::VectorXd& x, double t) {
                      return (x.head<3>() - Eigen::Vector3d(2 * std::sin(t), std::sin(2 * t), 1)).squaredNorm();
                    },
                    Eigen::VectorXd::Unit(13, 6),
                    50,
                    0.03,
                    200};
  run("quadrotor", closed_loops::quadrotor(), flight);
  return 0;
}
