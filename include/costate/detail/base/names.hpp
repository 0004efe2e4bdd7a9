// The names that a user has given to states, parameters and controls.
//
// The library writes its messages with x[i] and p[i], wherever they arise. They are put into the user's names once, as
// they leave the engine, so no other code needs to know of names.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"

namespace costate::detail {

// The names of the entries of one vector. An entry without a name is called by the symbol of the vector and its index.
class EntryNames {
 public:
  // Gives an empty string for an entry without a name.
  using Lookup = std::function<std::string(std::size_t)>;

  explicit EntryNames(const char* symbol, Lookup lookup = {}) : symbol_(symbol), lookup_(std::move(lookup)) {}

  explicit EntryNames(std::vector<std::string> names)
      : lookup_([shared = std::make_shared<const std::vector<std::string>>(std::move(names))](std::size_t i) {
          return i < shared->size() ? (*shared)[i] : "";
        }) {}

  // `call` is the function that the user gave the names to.
  void assign(std::vector<std::string> names, std::size_t count, const char* call) {
    if (names.size() != count) {
      misuse(call, " was given ", names.size(), " names, expected ", count);
    }
    std::vector<std::string_view> sorted(names.begin(), names.end());
    std::sort(sorted.begin(), sorted.end());
    if (!sorted.empty() && sorted[0].empty()) {
      misuse(call, " was given an empty name");
    }
    if (const auto twice = std::adjacent_find(sorted.begin(), sorted.end()); twice != sorted.end()) {
      misuse(call, " was given the name \"", *twice, "\" twice, expected a different one for each entry");
    }
    lookup_ = EntryNames(std::move(names)).lookup_;
  }

  // Returns an empty string if the entry has no name.
  [[nodiscard]] std::string given(std::size_t i) const { return lookup_ ? lookup_(i) : ""; }

  std::string operator[](std::size_t i) const {
    const std::string name = given(i);
    return name.empty() ? text(symbol_, "[", i, "]") : name;
  }

  [[nodiscard]] std::vector<std::string> list(std::size_t count) const {
    std::vector<std::string> names;
    while (names.size() < count) {
      names.push_back((*this)[names.size()]);
    }
    return names;
  }

 private:
  const char* symbol_ = "";
  Lookup lookup_;
};

struct Names {
  EntryNames states{"x"};
  EntryNames parameters{"p"};

  // Runs `work`. If it throws a message of the library, throws the same in these names.
  template <std::invocable Work>
  [[nodiscard]] decltype(auto) use_in_errors(Work work) const {
    try {
      return work();
    } catch (const std::exception& error) {
      rethrow(error);
    }
  }

 private:
  // Returns an empty string unless the user has a name for symbol[index].
  [[nodiscard]] std::string name_for(std::string_view symbol, std::size_t index) const {
    if (symbol == "p") {
      return parameters.given(index);
    }
    const bool is_rate = symbol == "dxdt" || symbol == "xdot";
    const bool is_state = symbol == "x" || symbol == "x0" || symbol == "after";
    const std::string name = is_rate || is_state ? states.given(index) : "";
    return is_rate && !name.empty() ? text("d(", name, ")/dt") : name;
  }

  [[nodiscard]] std::string rewrite(std::string_view message) const {
    std::string result;
    for (std::size_t open = message.find('['); open != std::string_view::npos; open = message.find('[')) {
      std::size_t start = open;
      while (start > 0 && std::isalnum(static_cast<unsigned char>(message[start - 1])) != 0) {
        --start;
      }
      std::size_t index = 0;
      const auto [close, error] = std::from_chars(&message[open] + 1, std::to_address(message.end()), index);
      const auto end = static_cast<std::size_t>(close - message.data());
      const bool is_entry = error == std::errc() && message.substr(end).starts_with(']');
      const std::string name = is_entry ? name_for(message.substr(start, open - start), index) : "";
      result.append(message.substr(0, name.empty() ? open + 1 : start)).append(name);
      message.remove_prefix(name.empty() ? open + 1 : end + 1);
    }
    return result.append(message);
  }

  // Is called while `error` is being handled. What a user's callable has thrown passes unchanged.
  [[noreturn, gnu::cold, gnu::noinline]] void rethrow(const std::exception& error) const {
    const std::string_view message = error.what();
    if (const std::string named = rewrite(message); named != message && message.starts_with(message_prefix)) {
      if (const auto* const numerical = dynamic_cast<const Error*>(&error)) {
        throw Error(numerical->kind(), named.substr(message_prefix.size()));
      }
      if (dynamic_cast<const Unsupported*>(&error) != nullptr) {
        throw Unsupported(named);
      }
      if (dynamic_cast<const std::invalid_argument*>(&error) != nullptr) {
        throw std::invalid_argument(named);
      }
    }
    throw;
  }
};

}  // namespace costate::detail
