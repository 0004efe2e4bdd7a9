// How the time of a crossing moves. Where g(x, p, t) = 0,  d(tau) = -(g_x dx + g_p dp) / (g_t + g_x xdot).
#pragma once

#include <cmath>
#include <cstddef>

#include "costate/core/compact_code.hpp"
#include "costate/sensitivity/parts.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class CrossingTime {
 public:
  explicit CrossingTime(Parts<Scalar>& parts) : parts_(parts) {}

  // Writes d(tau)/d(x, p) at the end of `arc`, where g is the argument of switch k of `mode`, or for Firing::none its
  // value. Returns false if the solution only grazes g = 0, so that the error of the steps would decide the time.
  bool differentiate(std::size_t arc, const Mode<Scalar>& mode, std::size_t k, Cotangents<Scalar>& delay) {
    const std::size_t n = parts_.model.states();
    const bool of_value = k == Firing<Scalar>::none;
    Path<Scalar>& path = *mode.path;
    delay.reset(padded(n), parts_.model.definition().parameters);
    if (!of_value && !path.switches()[k].moves_with_p()) {
      return true;
    }
    const Indices& parameters = of_value ? path.parameters() : path.switch_parameters();
    seed_.assign(of_value ? 1 : path.switches().size(), 0);
    seed_[of_value ? 0 : k] = 1;
    compact_.resize(parameters.size());
    Scalar rate = 0;
    parts_.model.move_to(parts_.history.extent(arc).end, parts_.history.last_state(arc));
    parts_.model.frame().bind(Slot::regions, mode.regions);
    parts_.model.frame().bind(Slot::seed, seed_.data());
    parts_.model.run(path.pullback(of_value ? Derivative::state_parameters_time : Derivative::switches),
                     delay.state.data(), compact_.data(), &rate);
    for (std::size_t i = 0; i < compact_.size(); ++i) {
      delay.parameters[parameters[i]] = compact_[i];
    }
    rate += static_cast<Scalar>(parts_.pull_back_into(arc, true, 0, delay));
    for (Buffer<Scalar>* part : {&delay.state, &delay.parameters}) {
      for (Scalar& entry : *part) {
        entry /= -rate;
      }
    }
    const Settings<Scalar>& settings = parts_.settings;
    const double length = std::abs(parts_.history.end_time() - parts_.span().start);
    double spread = 0;
    for (std::size_t i = 0; i < n; ++i) {
      spread += std::abs(delay.state[i]) * settings.rtol * std::abs(parts_.history.last_state(arc)[i]);
    }
    return spread <= std::cbrt(settings.rtol) * length && all_finite(delay.parameters.data(), delay.parameters.size());
  }

 private:
  Parts<Scalar>& parts_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> compact_;
};

}  // namespace costate::detail::inline COSTATE_ABI
COSTATE_COMPACT_END
