// The surfaces on which the state lies at one instant, and the least move of the state that keeps it on them.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "costate/detail/forward/sliding/surfaces.hpp"

namespace costate::detail {

// How a solution stands to a surface.
struct Stance {
  bool is_above = false;  // It takes the field of the side to which the normal points.
  bool slides = false;    // It blends that with the field of the other side.
  bool rests = false;     // It takes neither, but the case that the model has for the surface itself.

  [[nodiscard]] bool stays() const { return slides || rests; }
};

// Why the state is on a surface.
enum class Origin : std::uint8_t {
  held,     // The arc before has slid on it, or has just let go.
  flipped,  // It has just come from one side.
  placed,   // The start or a jump has put it there.
};

// What is known of a surface at one instant. Its function g is the argument of one of its comparisons.
struct Contact {
  Origin origin = Origin::held;
  Stance before{};
  Stance stance{};
  bool arrives = false;       // see Flag
  bool is_at_rest = false;    // The model as it is written would keep the state on the surface.
  bool is_tentative = false;  // Only an == has shown the surface, so it may have no sides.
  Normal normal{};
  double value = 0;                // of g
  double rounding = 0;             // of that
  double change = 0;               // that g is to have; see shift()
  std::uint32_t source = missing;  // the switch of the arc before whose argument is g
  // As in Labels, for the latest mode that was made; or 0 if its path has no comparison on this surface.
  int label = 0;
  std::uint32_t leader = missing;  // the first such comparison
  std::size_t comparisons = 0;     // how many there are, on the side that has more
};

using Contacts = List<Contact>;

// A comparison is at its level if its argument is within this many of its roundings.
inline constexpr double roundings_on_surface = 64;

// Finds the contact that has a given normal.
class ContactFinder {
 public:
  // Normals that are written differently agree to within the square root of the `precision`.
  explicit ContactFinder(double precision) : tolerance_(std::sqrt(precision)) {}

  [[gnu::cold]] void take(const Contacts& contacts) {
    firsts_.clear();
    for (std::size_t c = 0; c < contacts.size(); ++c) {
      add(contacts, c);
    }
  }

  void add(const Contacts& contacts, std::size_t c) {
    firsts_.add(contacts[c].normal.bearing.states, static_cast<std::uint32_t>(c));
  }

  // Returns a label, as in Labels.
  [[nodiscard, gnu::cold]] int find(const Contacts& contacts, const Bearing& bearing) const {
    for (std::size_t c = firsts_.find(bearing.states); bearing.states != 0 && c < contacts.size(); ++c) {
      if (const int sign = bearing.relative_to(contacts[c].normal.bearing, tolerance_); sign != 0) {
        return sign * static_cast<int>(c + 1);
      }
    }
    return 0;
  }

 private:
  double tolerance_;
  NameTable firsts_;  // the first contact with each set of states
};

// Adds to `moves` what one contact still lacks. Returns whether that has moved states which others read.
template <Precision Scalar>
[[gnu::cold]] bool meet(const Contact& contact, std::uint32_t place, const Indices& readers, Buffer<double>& moves) {
  const auto& [bearing, states, partials, by_time] = contact.normal;
  double missing_change = contact.change;
  double own_squares = 0;
  double squares = 0;
  for (std::size_t k = 0; k < states.size(); ++k) {
    missing_change -= partials[k] * moves[states[k]];
    own_squares += readers[states[k]] == place ? partials[k] * partials[k] : 0;
    squares += partials[k] * partials[k];
  }
  const bool moves_all = !(own_squares > epsilon<Scalar> * squares);
  const double factor = missing_change / (moves_all ? squares : own_squares);
  for (std::size_t k = 0; k < states.size() && std::isfinite(factor); ++k) {
    moves[states[k]] += moves_all || readers[states[k]] == place ? factor * partials[k] : 0;
  }
  return moves_all;
}

// Moves the n states so that each g has its `change`, to first order. Each surface in turn moves those of its states
// that no earlier one reads, which meets them all in one sweep. One that has no such state moves all that it reads, and
// then the sweeps are repeated (Kaczmarz's method).
template <Precision Scalar>
[[gnu::cold]] void shift(const Contacts& contacts, Scalar* x, std::size_t n) {
  constexpr int most_sweeps = 200;
  // What remains of a state after a move of its own size is rounding, and a stuck velocity should be exactly zero.
  constexpr double cancelled = 4 * epsilon<Scalar>;
  List<Indices> rows;
  for (const Contact& contact : contacts) {
    rows.push_back(contact.normal.states);
  }
  Indices readers;
  const Indices order = triangular_order(rows, n, readers);
  Buffer<double> moves(n);
  for (int sweep = 0, sweeps = 1; sweep < sweeps; ++sweep) {
    for (const std::uint32_t c : order) {
      sweeps = meet<Scalar>(contacts[c], c, readers, moves) ? most_sweeps : sweeps;
    }
  }
  for (std::size_t i = 0; i < n; ++i) {
    const double moved = x[i] + moves[i];
    x[i] = std::abs(moved) <= cancelled * std::abs(x[i]) ? 0 : static_cast<Scalar>(moved);
  }
}

}  // namespace costate::detail
