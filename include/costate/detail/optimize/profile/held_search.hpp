// Local searches in which one more parameter is held. The model is traced once for all of them.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/optimize/local_search.hpp"

namespace costate::detail {

template <Precision Working>
class HeldSearch {
  using VectorX = Eigen::VectorX<Working>;

 public:
  // `objective` and `free` must outlive this object.
  HeldSearch(const ObjectiveDefinition& objective, const ProblemScalar& scalar, MinimizeOptions options,
             const Coordinates<Working>& free)
      : options_(std::move(options)),
        free_(free),
        held_(free),
        starts_(held_, options_),
        search_(objective, scalar, options_, options_.solver, held_, starts_) {}
  HeldSearch(const HeldSearch&) = delete;
  HeldSearch& operator=(const HeldSearch&) = delete;
  ~HeldSearch() = default;

  [[nodiscard]] bool has_stopped() const { return starts_.has_stopped(); }
  // The message of the last search that could not begin.
  [[nodiscard]] const std::string& failure() const { return failure_; }

  // Holds p[i]. Returns nothing if the solve fails at p. A positive tolerance asks for a rough search.
  std::optional<LocalMinimum<Working>> from(const VectorX& p, Eigen::Index i, double tolerance) {
    held_ = free_.holding(i, p[i]);
    std::optional<LocalMinimum<Working>> end;
    const VectorX z = held_.to_z(p);
    succeeds([&] { end = tolerance > 0 ? search_.roughly_from(z, tolerance) : search_.from(z); }, &failure_);
    return end;
  }

  std::optional<LocalMinimum<Working>> from_lower_of(const VectorX& first, const VectorX& second, Eigen::Index i,
                                                     double tolerance) {
    search_.forget();
    const auto value = [&](const VectorX& p) { return search_.try_value(p).value_or(infinity); };
    return from(first != second && free_.admits(first) && value(first) < value(second) ? first : second, i, tolerance);
  }

 private:
  MinimizeOptions options_;
  const Coordinates<Working>& free_;
  Coordinates<Working> held_;
  MultiStart<Working> starts_;
  LocalSearch<Working> search_;
  std::string failure_;
};

}  // namespace costate::detail
