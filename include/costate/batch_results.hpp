// What the calls on a batch take and return, and what they throw.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <ostream>
#include <span>
#include <string>

#include "costate/error.hpp"
#include "costate/results.hpp"

namespace costate {

// An argument that numbers members or samples: a braced list, or a view of a container of std::size_t.
struct Subset {
  Subset(std::initializer_list<std::size_t> list) : indices(list) {}

  template <class Range>
    requires std::convertible_to<const Range&, std::span<const std::size_t>>
  Subset(const Range& range) : indices(range) {}

  std::span<const std::size_t> indices;
};

// The work for the members that this process solved.
struct BatchStats {
  std::size_t together = 0;  // members solved side by side, in SIMD lanes or by matrix products
  std::size_t alone = 0;     // members solved one at a time
  Work forward{};            // a step that members share counts once
  Work reverse{};
  std::size_t bytes = 0;        // the most that one thread stored of a solution
  std::size_t corrections = 0;  // the most that a layer-parallel pass needed

  BatchStats& operator+=(const BatchStats& other) {
    together += other.together;
    alone += other.alone;
    forward += other.forward;
    reverse += other.reverse;
    bytes = std::max(bytes, other.bytes);
    corrections = std::max(corrections, other.corrections);
    return *this;
  }
};

inline std::ostream& operator<<(std::ostream& out, const BatchStats& stats) {
  return out << stats.together << " solved together, " << stats.alone << " alone\nforward: " << stats.forward
             << "\nreverse: " << stats.reverse << '\n';
}

// Sums over a batch are in double, whatever the scalar of its problem.
struct BatchGradient {
  double value = 0;
  Eigen::VectorXd gradient{};
  Eigen::VectorXd values{};  // of each member
  BatchStats stats{};
};

// F and its gradient, with one row for each row of the parameters.
struct Gradients {
  Eigen::VectorXd values{};
  Eigen::MatrixXd gradients{};
  BatchStats stats{};
};

// The numerical failure of one member of a batch, or of one row of parameters.
class MemberError : public Error {
 public:
  MemberError(ErrorKind kind, const std::string& message, std::size_t member) : Error(kind, message), member_(member) {}
  [[nodiscard]] std::size_t member() const { return member_; }

 private:
  std::size_t member_;
};

}  // namespace costate
