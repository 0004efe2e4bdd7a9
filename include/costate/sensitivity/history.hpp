// What a forward pass leaves for the reverse one: the solution, cut into arcs on each of which the mode is fixed.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "costate/integrate/trajectory.hpp"
#include "costate/sensitivity/model.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class History {
 public:
  struct Arc {
    Path<Scalar>* path;
    std::size_t regions;      // where they start in regions_
    std::size_t flipped;      // where the switches that began the arc start in flipped_
    std::size_t first_piece;  // of the solution
    std::size_t last_piece;   // a single point, the end of the arc
  };

  // Only implicit dynamics need the rates at the ends of each arc.
  void start(const Span& span, std::size_t states, bool with_rates) {
    rate_width_ = with_rates ? padded(states) : 0;
    rates_.clear();
    solution_.start(span, states);
    arcs_.clear();
    regions_.clear();
    flipped_.clear();
  }

  // Returns the mode with regions that last until the next call.
  Mode<Scalar> begin_arc(const Mode<Scalar>& mode, std::span<const std::uint32_t> flipped, const Scalar* rate) {
    rates_.insert(rates_.end(), rate, rate + rate_width_);
    arcs_.push_back({mode.path, regions_.size(), flipped_.size(), solution_.pieces().size(), 0});
    regions_.insert(regions_.end(), mode.regions, mode.regions + mode.path->switches().size());
    flipped_.insert(flipped_.end(), flipped.begin(), flipped.end());
    return this->mode(arcs_.size() - 1);
  }

  void end_arc(double t, const Scalar* x, const Scalar* rate) {
    rates_.insert(rates_.end(), rate, rate + rate_width_);
    arcs_.back().last_piece = solution_.pieces().size();
    solution_.append_point(t, x);
  }

  [[nodiscard]] DenseOutput<Scalar>& solution() { return solution_; }
  [[nodiscard]] const DenseOutput<Scalar>& solution() const { return solution_; }
  [[nodiscard]] const std::vector<Arc>& arcs() const { return arcs_; }
  [[nodiscard]] double time(std::size_t piece) const { return solution_.pieces()[piece].begin; }
  [[nodiscard]] Span extent(std::size_t arc) const {
    return {time(arcs_[arc].first_piece), time(arcs_[arc].last_piece)};
  }
  [[nodiscard]] Mode<Scalar> mode(std::size_t arc) const {
    return {arcs_[arc].path, regions_.data() + arcs_[arc].regions};
  }
  [[nodiscard]] const Scalar* first_state(std::size_t arc) const { return solution_.start_of(arcs_[arc].first_piece); }
  [[nodiscard]] const Scalar* last_state(std::size_t arc) const { return solution_.start_of(arcs_[arc].last_piece); }

  [[nodiscard]] const Scalar* first_rate(std::size_t arc) const { return rates_.data() + 2 * arc * rate_width_; }
  [[nodiscard]] const Scalar* last_rate(std::size_t arc) const { return first_rate(arc) + rate_width_; }

  // The switches of the arc before whose flip began this one.
  [[nodiscard]] std::span<const std::uint32_t> flipped(std::size_t arc) const {
    const std::size_t end = arc + 1 < arcs_.size() ? arcs_[arc + 1].flipped : flipped_.size();
    return std::span(flipped_).subspan(arcs_[arc].flipped, end - arcs_[arc].flipped);
  }

  [[nodiscard]] std::size_t bytes() const {
    return solution_.bytes() + arcs_.size() * sizeof(Arc) + (regions_.size() + rates_.size()) * sizeof(Scalar);
  }

 private:
  DenseOutput<Scalar> solution_;
  std::vector<Arc> arcs_;
  std::vector<Scalar> regions_;
  std::vector<Scalar> rates_;
  std::size_t rate_width_ = 0;
  Indices flipped_;
};

}  // namespace costate::detail::inline COSTATE_ABI
