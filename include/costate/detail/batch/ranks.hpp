// The processes that share a batch, and how a failure in one of them reaches all. mpi_ranks.hpp implements the
// collective operations with MPI.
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
  // These two replace each entry by its sum, or its minimum, over all ranks.
  virtual void sum(std::span<double> values) const = 0;
  virtual void least(std::span<std::int64_t> values) const = 0;
  virtual void broadcast(std::string& bytes, std::size_t from) const = 0;

  // Runs `work`, which returns a hash of its arguments, so that ranks which were called differently can be refused. If
  // it throws on any rank, it throws on all. Of several failures, that of the first member is thrown.
  void together(const std::function<std::size_t()>& work) const {
    constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();
    const auto ranks = static_cast<std::int64_t>(size());
    std::int64_t digest = 0;
    std::int64_t member = -1;
    std::string report;
    std::exception_ptr failure;
    try {
      digest = static_cast<std::int64_t>(work() >> 1U);  // not negative, so that it can be negated below
    } catch (...) {
      failure = std::current_exception();
      report = describe(failure, member);
    }
    // One reduction finds the first failure with its rank, the least hash and the greatest.
    std::array outcome{failure ? (member + 1) * ranks + static_cast<std::int64_t>(rank()) : none, digest, -digest};
    least({outcome.data(), outcome.size()});
    if (outcome[0] != none) {
      const auto origin = static_cast<std::size_t>(outcome[0] % ranks);
      broadcast(report, origin);
      if (origin == rank()) {
        std::rethrow_exception(failure);
      }
      raise(report, outcome[0] / ranks - 1, origin);
    }
    if (outcome[1] != -outcome[2]) {
      misuse("the ranks differ in the batch, the call or p; all must make the same calls with the same arguments");
    }
  }

 private:
  // A report starts with an ErrorKind, or with one of these for an exception that is no Error.
  static constexpr char misuse_tag = 'm';
  static constexpr char unsupported_tag = 'u';
  static constexpr char foreign_tag = 'f';

  // Turns an exception into a report for the other ranks: one byte for its kind, and then its message.
  static std::string describe(const std::exception_ptr& failure, std::int64_t& member) {
    try {
      std::rethrow_exception(failure);
    } catch (const Error& error) {
      const auto* const named = dynamic_cast<const MemberError*>(&error);
      member = named == nullptr ? -1 : static_cast<std::int64_t>(named->member());
      return static_cast<char>(error.kind()) + std::string(error.cause());
    } catch (const Unsupported& error) {
      return unsupported_tag + std::string(error.what());
    } catch (const std::invalid_argument& error) {
      return misuse_tag + std::string(error.what());
    } catch (const std::exception& error) {
      return foreign_tag + std::string(error.what());
    } catch (...) {
      return foreign_tag + std::string("an exception of unknown type");
    }
  }

  [[noreturn]] static void raise(const std::string& report, std::int64_t member, std::size_t origin) {
    const std::string message = text(report.substr(1), " (on rank ", origin, ")");
    if (report[0] == unsupported_tag) {
      throw Unsupported(message);
    }
    if (report[0] == misuse_tag) {
      throw std::invalid_argument(message);
    }
    if (report[0] == foreign_tag) {
      throw std::runtime_error(message);
    }
    if (member >= 0) {
      throw MemberError(static_cast<ErrorKind>(report[0]), message, static_cast<std::size_t>(member));
    }
    throw Error(static_cast<ErrorKind>(report[0]), message);
  }
};

// Calls Ranks::together, or just `work` for a batch that is not sharded.
inline void on_all_ranks(const Ranks* ranks, const std::function<std::size_t()>& work) {
  if (ranks != nullptr) {
    ranks->together(work);
  } else {
    work();
  }
}

}  // namespace costate::detail
