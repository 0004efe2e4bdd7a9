// The two ways in which a call can fail: misuse (std::invalid_argument) and numerical failure (costate::Error).
#pragma once

#include <cmath>
#include <concepts>
#include <initializer_list>
#include <locale>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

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

namespace detail {

// A part of a message: text or a number. Not a template, so that each message costs little to compile.
class Word {
 public:
  Word(std::string_view text) : text_(text) {}
  Word(const char* text) : text_(text) {}
  Word(const std::string& text) : text_(text) {}

  template <class T>
    requires std::is_arithmetic_v<T>
  Word(T number) : number_(static_cast<double>(number)), digits_(std::is_integral_v<T> ? 15 : 9) {}

  Word(double number, int digits) : number_(number), digits_(digits) {}

  [[gnu::cold, gnu::noinline]] static std::string join(std::initializer_list<Word> words) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    for (const Word& word : words) {
      out.precision(word.digits_);
      word.digits_ == 0 ? out << word.text_ : out << (std::isnan(word.number_) ? NAN : word.number_);  // not -nan
    }
    return out.str();
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void raise(std::optional<ErrorKind> kind,
                                                           std::initializer_list<Word> words) {
    if (kind) {
      throw Error(*kind, join(words));
    }
    throw std::invalid_argument(std::string(message_prefix) + join(words));
  }

 private:
  std::string_view text_;
  double number_ = 0;
  int digits_ = 0;
};

template <class T>
concept Printable = std::convertible_to<const T&, Word>;

template <Printable... Parts>
std::string text(const Parts&... parts) {
  return Word::join({parts...});
}

template <Printable... Parts>
[[noreturn, gnu::cold]] void misuse(const Parts&... parts) {
  Word::raise(std::nullopt, {parts...});
}

template <Printable... Parts>
[[noreturn, gnu::cold]] void fail(ErrorKind kind, const Parts&... parts) {
  Word::raise(kind, {parts...});
}

template <Printable... Parts>
[[noreturn, gnu::cold]] void unsupported(const Parts&... parts) {
  throw Unsupported(text(message_prefix, parts...));
}

// For a trial at a p that the library has chosen. Misuse counts as failure too, since p may have overflowed or moved an
// end of the span past an observation.
template <std::invocable Trial>
bool succeeds(Trial trial, std::string* message = nullptr) {
  const auto failed = [&](const std::exception& error) {
    if (message != nullptr) {
      *message = error.what();
    }
    return false;
  };
  try {
    trial();
    return true;
  } catch (const Error& error) {
    return failed(error);
  } catch (const std::invalid_argument& error) {
    return failed(error);
  }
}

}  // namespace detail
}  // namespace costate
