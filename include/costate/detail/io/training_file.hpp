// Turns a Training into text and back, in the format that docs/networks.md gives. Every number comes back with the same
// bits.
#pragma once

#include <algorithm>
#include <boost/crc.hpp>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/detail/io/digits.hpp"
#include "costate/detail/io/files.hpp"
#include "costate/training.hpp"

namespace costate::detail::io {

// Version 2 adds the record of a validation. A run without one is still written as version 1.
inline constexpr int latest_training_version = 2;
inline constexpr SizeLimit training_limit{2048, "training state", "Keep only the parameters"};
inline constexpr std::string_view no_optimizer = "none";

// Returns the text of the file up to its checksum.
inline std::string format_training(const Training& training) {
  const bool is_validated = !training.validation_losses.empty() || training.best_parameters.size() > 0;
  std::string content = text("costate training ", is_validated ? 2 : 1, "\noptimizer ",
                             training.optimizer.empty() ? no_optimizer : training.optimizer, "\nconverged ",
                             training.converged ? 1 : 0, "\n");
  const auto append = [&](const char* name, std::span<const double> numbers) {
    content += text(name, " ", numbers.size(), "\n");
    for (const double number : numbers) {
      append_number(content, number);
      content += '\n';
    }
  };
  append("parameters", {training.parameters.data(), static_cast<std::size_t>(training.parameters.size())});
  append("losses", training.losses);
  append("optimizer_state", training.optimizer_state);
  if (is_validated) {
    append("validation_losses", training.validation_losses);
    append("best_parameters",
           {training.best_parameters.data(), static_cast<std::size_t>(training.best_parameters.size())});
  }
  return content;
}

inline std::uint32_t checksum(std::string_view content) {
  boost::crc_32_type crc;
  crc.process_bytes(content.data(), content.size());
  return crc.checksum();
}

class TrainingReader {
 public:
  TrainingReader(std::string_view content, std::string source) : rest_(content), source_(std::move(source)) {}

  Training read() && {
    const MaskedTraps traps;
    if (rest_.empty() || word() != "costate" || word() != "training") {
      misuse(source_, ": this is not a training state. Name a file that save_training wrote");
    }
    const int version = integer<int>();
    if (version < 1 || version > latest_training_version) {
      misuse(source_, ": the format has version ", version, ", and this costate reads versions 1 to ",
             latest_training_version, ". Use the costate that saved it, or a later one");
    }
    Training training;
    expect("optimizer");
    const std::string_view optimizer = word();
    training.optimizer = optimizer == no_optimizer ? "" : optimizer;
    expect("converged");
    training.converged = integer<int>() != 0;
    const std::vector<double> parameters = numbers("parameters");
    training.parameters = to_eigen(parameters.data(), parameters.size());
    training.losses = numbers("losses");
    training.optimizer_state = numbers("optimizer_state");
    if (version > 1) {
      training.validation_losses = numbers("validation_losses");
      const std::vector<double> best = numbers("best_parameters");
      training.best_parameters = to_eigen(best.data(), best.size());
    }
    expect("checksum");
    // The checksum is compared with that of the text as it would be written, so a change of line endings does no harm.
    if (integer<std::uint32_t>() != checksum(format_training(training))) {
      refuse("its numbers do not match its checksum");
    }
    if (rest_.find_first_not_of(blanks) != std::string_view::npos) {
      refuse("there is more after its checksum");
    }
    return training;
  }

 private:
  static constexpr std::string_view blanks = " \t\r\n";
  static constexpr std::string_view not_numeric = "it has text where a number should be";

  [[noreturn]] void refuse(std::string_view cause) const {
    misuse(source_, ": the training state is damaged or was edited: ", cause, ". Use another copy");
  }

  std::string_view word() {
    const std::size_t first = rest_.find_first_not_of(blanks);
    if (first == std::string_view::npos) {
      refuse("it ends too early");
    }
    const std::size_t last = std::min(rest_.find_first_of(blanks, first), rest_.size());
    return std::exchange(rest_, rest_.substr(last)).substr(first, last - first);
  }

  void expect(std::string_view name) {
    if (word() != name) {
      refuse(text("the line \"", name, "\" is not where it should be"));
    }
  }

  double number() {
    std::string_view digits = word();
    const bool negative = digits.starts_with('-');
    if (negative) {
      digits.remove_prefix(1);
    }
    const Magnitude magnitude = read_magnitude(digits);
    if (magnitude.error != std::errc()) {
      refuse(not_numeric);
    }
    return negative ? -magnitude.value : magnitude.value;
  }

  template <std::integral T>
  T integer() {
    const std::string_view digits = word();
    T value{};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size()) {
      refuse(not_numeric);
    }
    return value;
  }

  std::vector<double> numbers(std::string_view name) {
    expect(name);
    std::vector<double> values;
    for (auto count = integer<std::size_t>(); count > 0; --count) {
      values.push_back(number());
    }
    return values;
  }

  std::string_view rest_;
  std::string source_;
};

}  // namespace costate::detail::io
