// costate computes with NaN and infinity on purpose: they mark a trial step that has left the model's domain, a missing
// datum, or a bound that is absent. A host program that has enabled floating-point traps would be killed by them.
#pragma once

#include <cfenv>

namespace costate::detail {

// Each public call that computes holds one. It turns the traps off on this thread, and on the threads started
// meanwhile, and at its end gives the caller back its traps and its flags.
class MaskedTraps {
 public:
  MaskedTraps() { std::feholdexcept(&saved_); }
  MaskedTraps(const MaskedTraps&) = delete;
  MaskedTraps& operator=(const MaskedTraps&) = delete;
  ~MaskedTraps() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace costate::detail
