// The ways in which a call can fail. Misuse throws std::invalid_argument, and numerical failure throws costate::Error.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace costate {

enum class ErrorKind {
  not_finite,          // the model or its derivative gave NaN or infinity
  blow_up,             // the solution grows without bound
  step_too_small,      // no step meets the tolerance
  too_many_steps,      // Options::max_steps
  singular,            // a Jacobian that must be inverted is singular
  no_convergence,      // Newton's method found no root
  not_differentiable,  // F has no derivative at this p
  chattering,          // a branch flips back and forth without end
  limit,               // a stated limit on size was passed
  not_reproducible,    // a pass that was repeated, or run backwards, did not recover the state
  ill_conditioned,     // the errors of the steps or of rounding are amplified beyond what any tolerance can mend
};

namespace detail {
inline constexpr std::string_view message_prefix = "costate: ";
}

// A numerical failure. The message names the time, the cause and a remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message)
      : std::runtime_error(std::string(detail::message_prefix) + message), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const { return kind_; }

  // The message without the name of the library.
  [[nodiscard]] const char* cause() const { return what() + detail::message_prefix.size(); }

 private:
  ErrorKind kind_;
};

// The problem is valid, but the library lacks a derivative that the call needs, such as a Hessian across an event.
class Unsupported : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

}  // namespace costate
