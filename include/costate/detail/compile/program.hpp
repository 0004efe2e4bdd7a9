// A program is a graph laid out for execution: its operations in order, with a place in memory for each value. The
// interpreter and every back end take this one form.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/arguments.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

// An entry of one of the vectors that an AddressTable points to.
struct Place {
  std::uint32_t base = workspace_base;
  std::uint32_t index = 0;

  bool operator==(const Place&) const = default;
  Place operator+(std::size_t offset) const { return {base, index + static_cast<std::uint32_t>(offset)}; }
};

inline constexpr Place nowhere{~std::uint32_t{0}, 0};

// Keeps a number for each place.
class PerPlace {
 public:
  explicit PerPlace(std::uint32_t initial) : initial_(initial) {}

  [[gnu::noinline]] std::uint32_t& operator[](Place place) {
    numbers_.resize(std::max<std::size_t>(numbers_.size(), place.base + 1));
    Indices& of_base = numbers_[place.base];
    if (place.index >= of_base.size()) {
      of_base.resize(place.index + 1, initial_);
    }
    return of_base[place.index];
  }

 private:
  std::uint32_t initial_;
  List<Indices> numbers_;
};

// A product that is merged into a sum, and rounded only with it.
enum class Fusion : std::uint32_t {
  none,
  product_plus,   // a b + c
  product_minus,  // a b - c
  minus_product,  // c - a b
};

// Four doubles fill the narrowest vector register that a back end has; see packed_divisions.hpp.
inline constexpr std::size_t divisions_per_pack = 4;

// No two instructions write to the same place. A copy must reach memory, whereas other results may stay in registers.
// For a call, out.index is its position in Program::calls.
struct Instruction {
  Op op;
  Place out;
  std::array<Place, 3> in;
  Fusion fusion = Fusion::none;
  bool is_packed_division = false;  // The members of a pack are neighbours, and so are their results.

  [[nodiscard]] std::size_t operands() const { return fusion == Fusion::none ? operand_count(op) : 3; }
};

// Whether a kernel may round otherwise than the interpreter, to be faster.
enum class Arithmetics { as_written, fastest };

// A kernel may work on several points at once. Entry i of point k is then at i * stride + k, except in the `shared`
// slots, which hold one vector for all.
struct Lanes {
  std::size_t count = 1;
  SlotSet shared = 0;
  std::size_t stride = count;
  std::uint32_t first_shared_base = nowhere.base;  // The bases of a Placement are shared from this one on.

  // How many lanes have entries of their own in this slot, or 1 if they share it.
  [[nodiscard]] std::size_t count_in(Slot slot) const { return (shared & set_of(slot)) != 0 ? 1 : count; }

  [[nodiscard]] bool shares(Place place) const {
    return place.base < slot_count ? (shared >> place.base & 1U) != 0 : place.base >= first_shared_base;
  }
};

// Says where the body of a loop finds each entry of Slot::streams, and where it puts each entry of its first output.
// The bases of these places follow those of an AddressTable. Both lists are empty for any other graph.
struct Placement {
  List<Place> inputs{};
  List<Place> outputs{};
};

// A call of a Rule. Each argument is a run of places that starts at the given one, and so are the results.
struct CallSite {
  std::shared_ptr<const Rule> rule;
  List<Place> arguments;
  Place results;
};

struct Program {
  // Every workspace starts with these four places.
  static constexpr Place zero{workspace_base, 0};
  static constexpr Place negative_zero{workspace_base, 1};
  static constexpr Place one{workspace_base, 2};
  static constexpr Place scratch{workspace_base, 3};

  List<Instruction> instructions;
  List<CallSite> calls;
  Buffer<double> workspace{0.0, -0.0, 1.0, 0.0};
};

}  // namespace costate::detail
