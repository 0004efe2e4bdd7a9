// Whole calls of optimal_control under default options, as CSV.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <costate/control.hpp>
#include <cstdio>
#include <limits>
#include <tuple>

#include "../support/controls.hpp"

int main() {
  std::puts("problem,seconds,iterations,relative_error");
  for (const auto& [name, problem, exact] : {std::tuple{"lunar_lander", controls::lunar_lander(), 4.884574007024288},
                                             {"double_integrator", controls::double_integrator(), 3.449489742783178},
                                             {"lqr_scalar", controls::lqr_scalar(), 2.8644235264337254},
                                             {"lqr_two_state", controls::lqr_two_state(), 1.2531941461869085},
                                             {"brachistochrone", controls::brachistochrone(), 1.8016031224530813},
                                             {"bryson_denham", controls::bryson_denham(), 4.0},
                                             {"goddard", controls::goddard(), -1.0128369183174968}}) {
    costate::ControlSolution best;
    double fastest = std::numeric_limits<double>::infinity();
    for (int call = 0; call < 3; ++call) {
      const auto start = std::chrono::steady_clock::now();
      best = costate::optimal_control(problem);
      fastest = std::min(fastest, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::printf("%s,%.2e,%d,%.0e\n", name, fastest, best.iterations, std::abs(best.value / exact - 1));
  }
  return 0;
}
