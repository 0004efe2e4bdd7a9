// The processes that share a batch, and how a failure in one reaches all. mpi.hpp implements this.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>

#include "costate/batch_results.hpp"
#include "costate/detail/base/messages.hpp"

namespace costate::detail {

// Every call but rank() and size() is collective.
class Ranks {
 public:
  virtual ~Ranks() = default;
  [[nodiscard]] virtual std::size_t rank() const = 0;
  [[nodiscard]] virtual std::size_t size() const = 0;
  virtual void sum(std::span<double> values) const = 0;
  virtual void least(std::span<std::int64_t> values) const = 0;
  virtual void broadcast(std::string& bytes, std::size_t from) const = 0;

  // Runs `work`, which returns a digest of what it was asked. If it throws on any rank, all throw the failure of the
  // least member.
  void together(const std::function<std::size_t()>& work) const {
    constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();
    const auto ranks = static_cast<std::int64_t>(size());
    std::int64_t digest = 0;
    std::int64_t member = -1;
    std::string report;
    std::exception_ptr failure;
    try {
      digest = static_cast<std::int64_t>(work() >> 1U);
    } catch (...) {
      failure = std::current_exception();
      report = describe(failure, member);
    }
    std::array outcome{failure ? (member + 1) * ranks + static_cast<std::int64_t>(rank()) : none, digest, -digest};
    least(outcome);
    if (outcome[0] != none) {
      const auto origin = static_cast<std::size_t>(outcome[0] % ranks);
      broadcast(report, origin);
      origin == rank() ? std::rethrow_exception(failure) : raise(report, outcome[0] / ranks - 1, origin);
    }
    if (outcome[1] != -outcome[2]) {
      misuse("the ranks differ in the batch, the call or p; all must make the same calls with the same arguments");
    }
  }

 private:
  static constexpr char misused = 'm';
  static constexpr char lacking = 'u';
  static constexpr char foreign = 'f';

  // The kind in the first byte, and then the message.
  static std::string describe(const std::exception_ptr& failure, std::int64_t& member) {
    try {
      std::rethrow_exception(failure);
    } catch (const Error& error) {
      const auto* const named = dynamic_cast<const MemberError*>(&error);
      member = named == nullptr ? -1 : static_cast<std::int64_t>(named->member());
      return static_cast<char>(error.kind()) + std::string(error.cause());
    } catch (const Unsupported& error) {
      return lacking + std::string(error.what());
    } catch (const std::invalid_argument& error) {
      return misused + std::string(error.what());
    } catch (const std::exception& error) {
      return foreign + std::string(error.what());
    } catch (...) {
      return foreign + std::string("an exception of unknown type");
    }
  }

  [[noreturn]] static void raise(const std::string& report, std::int64_t member, std::size_t origin) {
    const std::string message = text(report.substr(1), " (on rank ", origin, ")");
    if (report[0] == lacking) {
      throw Unsupported(message);
    }
    if (report[0] == misused) {
      throw std::invalid_argument(message);
    }
    if (report[0] == foreign) {
      throw std::runtime_error(message);
    }
    if (member >= 0) {
      throw MemberError(static_cast<ErrorKind>(report[0]), message, static_cast<std::size_t>(member));
    }
    throw Error(static_cast<ErrorKind>(report[0]), message);
  }
};

}  // namespace costate::detail
