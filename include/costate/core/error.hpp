// The two ways in which a call can fail: misuse (std::invalid_argument) and numerical failure (costate::Error).
#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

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
};

// A numerical failure. The message names the time, the cause and a remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error("costate: " + message), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

namespace detail {

template <class T>
concept Printable = requires(std::ostream& out, const T& part) { out << part; };

template <Printable... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out.precision(9);
  (out << ... << parts);
  return out.str();
}

template <Printable... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void misuse(const Parts&... parts) {
  throw std::invalid_argument(text("costate: ", parts...));
}

template <Printable... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

}  // namespace detail
}  // namespace costate
