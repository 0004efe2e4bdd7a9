// error: costate: dynamics takes
#include <costate/problem.hpp>

int main() {
  costate::Problem<1, 1> problem;
  problem.dynamics([](const auto& x, auto& dxdt, auto t) { dxdt = x; });
}
