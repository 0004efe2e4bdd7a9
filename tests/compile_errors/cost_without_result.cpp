// error: costate: running_cost takes
#include <costate/problem.hpp>

int main() {
  costate::Problem<1, 1> problem;
  problem.running_cost([](const auto& x, const auto& p, auto t) {});
}
