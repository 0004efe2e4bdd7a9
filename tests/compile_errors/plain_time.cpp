// error: costate: terminal_cost takes
#include <costate/problem.hpp>

int main() {
  costate::Problem<1, 1> problem;
  problem.terminal_cost([](const auto& x, const auto& p, double t) { return x[0]; });
}
