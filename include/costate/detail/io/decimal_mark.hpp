// Checks that the points or commas in a table's numbers are decimal marks. A cell such as 1,234 cannot tell by itself.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <string>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/number.hpp"

namespace costate::detail::io {

class DecimalMarks {
 public:
  // `usual` is the mark to assume when no number settles it, or 0.
  explicit DecimalMarks(char usual) : usual_(usual) {}

  // Notes a number from a column that is read. `describe` returns the place and content of its cell.
  template <std::invocable Describe>
  void note(const Number& number, Describe describe) {
    if (number.mark == 0) return;
    Use& use = uses_[number.mark == ',' ? 1 : 0];
    if (use.count++ == 0) use.first = describe();
    use.certain = use.certain || !number.doubtful;
  }

  [[nodiscard]] bool settled() const { return uses_[0].certain || uses_[1].certain; }

  // A column that is not read may settle a doubt, but is never at fault.
  void note_elsewhere(const Number& number) {
    if (number.mark != 0 && !number.doubtful) uses_[number.mark == ',' ? 1 : 0].elsewhere = true;
  }

  void check() const {
    const auto& [point, comma] = uses_;
    if (point.count > 0 && comma.count > 0) {
      const bool blame_point = point.certain == comma.certain ? point.count < comma.count : comma.certain;
      misuse((blame_point ? point : comma).first, " has a ", blame_point ? "point" : "comma",
             ", but other numbers have a ", blame_point ? "comma" : "point",
             ". Use one decimal mark. If the other separates thousands, set TableOptions::decimal_mark");
    }
    check_alone(point, comma, '.');
    check_alone(comma, point, ',');
  }

 private:
  struct Use {
    std::size_t count = 0;
    std::string first;       // the place and content of the first cell with this mark
    bool certain = false;    // some number that is read shows that the mark is a decimal one
    bool elsewhere = false;  // some number in any column shows that
  };

  void check_alone(const Use& use, const Use& other, char mark) const {
    if (use.count == 0 || use.certain) return;
    // The other columns decide if they show just one of the marks. If they show both or neither, the usual one holds.
    const bool is_decimal = use.elsewhere == other.elsewhere ? mark == usual_ : use.elsewhere;
    if (is_decimal) return;
    misuse(use.first, " is ambiguous, since the ", mark == ',' ? "comma" : "point",
           " may mark decimals or thousands. Set TableOptions::decimal_mark to '", mark == ',' ? "," : ".",
           "' for decimals, or to '", mark == ',' ? "." : ",", "' for thousands");
  }

  char usual_;
  std::array<Use, 2> uses_;  // the point, then the comma
};

}  // namespace costate::detail::io
