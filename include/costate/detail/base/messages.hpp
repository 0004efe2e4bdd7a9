// Puts messages together, and throws them.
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

#include "costate/error.hpp"

namespace costate::detail {

// A part of a message: text or a number.
class MessagePart {
 public:
  MessagePart(std::string_view text) : text_(text) {}
  MessagePart(const char* text) : text_(text) {}
  MessagePart(const std::string& text) : text_(text) {}

  template <class T>
    requires std::is_arithmetic_v<T>
  MessagePart(T number)
      : number_(static_cast<double>(number)), digits_(std::is_integral_v<T> ? integer_digits : real_digits) {}

  MessagePart(double number, int digits) : number_(number), digits_(digits) {}

  [[gnu::cold, gnu::noinline]] static std::string join(std::initializer_list<MessagePart> parts) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    for (const MessagePart& part : parts) {
      out.precision(part.digits_);
      if (part.digits_ == 0) {
        out << part.text_;
      } else {
        out << (std::isnan(part.number_) ? NAN : part.number_);  // a NaN is never written as -nan
      }
    }
    return out.str();
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void raise(std::optional<ErrorKind> kind,
                                                           std::initializer_list<MessagePart> parts) {
    if (kind) {
      throw Error(*kind, join(parts));
    }
    throw std::invalid_argument(std::string(message_prefix) + join(parts));
  }

 private:
  // A count is written in full. A real number gets enough digits to tell nearby times apart, and hides its rounding.
  static constexpr int integer_digits = 15;
  static constexpr int real_digits = 9;

  std::string_view text_;
  double number_ = 0;
  int digits_ = 0;  // zero for text
};

template <class T>
concept Printable = std::convertible_to<const T&, MessagePart>;

template <Printable... Parts>
std::string text(const Parts&... parts) {
  return MessagePart::join({parts...});
}

// Throws std::invalid_argument.
template <Printable... Parts>
[[noreturn, gnu::cold]] void misuse(const Parts&... parts) {
  MessagePart::raise(std::nullopt, {parts...});
}

// Throws costate::Error.
template <Printable... Parts>
[[noreturn, gnu::cold]] void fail(ErrorKind kind, const Parts&... parts) {
  MessagePart::raise(kind, {parts...});
}

template <Printable... Parts>
[[noreturn, gnu::cold]] void unsupported(const Parts&... parts) {
  throw Unsupported(text(message_prefix, parts...));
}

// Runs a trial at a p that the library has chosen, and returns whether it threw nothing. Misuse counts as failure too,
// since p may have overflowed or moved an end of the span past an observation.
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

}  // namespace costate::detail
