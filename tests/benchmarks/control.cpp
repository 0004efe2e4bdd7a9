// Whole calls of optimal_control under default options, as CSV.
#include <cmath>
#include <costate/control.hpp>
#include <cstdio>
#include <tuple>

#include "../support/published_controls.hpp"
#include "clock.hpp"

int main() {
  std::puts("problem,solver,seconds,iterations,relative_error");
  using namespace controls;
  for (const auto& [name, problem, exact] : {std::tuple{"lunar_lander", lunar_lander(), 4.884574007024288},
                                             {"double_integrator", double_integrator(), 3.449489742783178},
                                             {"lqr_scalar", lqr_scalar(), 2.8644235264337254},
                                             {"lqr_two_state", lqr_two_state(), 1.2531941461869085},
                                             {"brachistochrone", brachistochrone(), 1.8016031224530813},
                                             {"bryson_denham", bryson_denham(), 4.0},
                                             {"goddard", goddard(), -1.0128369183174968},
                                             {"shuttle", shuttle(false), shuttle_optimum},
                                             {"shuttle_heat", shuttle(true), shuttle_heat_optimum},
                                             {"glider", glider(), glider_optimum},
                                             {"hyper", hyper(false), hyper_optimum},
                                             {"orbit_ball", orbit(Steering::ball), orbit_optimum},
                                             {"orbit_unit", orbit(Steering::unit), orbit_optimum},
                                             {"flyer", flyer(Thrusters::summed), flyer_optimum},
                                             {"delta3", delta3(), delta3_optimum},
                                             {"savings", savings(), savings_optimum}}) {
    costate::ControlSolution best;
    const double seconds = least_seconds([&, &chosen = problem] { best = costate::optimal_control(chosen); });
    std::printf("%s,costate,%.2e,%d,%.0e\n", name, seconds, best.iterations,
                best.converged ? std::abs(best.value / exact - 1) : NAN);
  }
  return 0;
}
