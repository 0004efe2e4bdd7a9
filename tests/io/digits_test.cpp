// A cell is rounded to the nearest double however it is spelled, and anything but a decimal number is refused.
#include <Eigen/Core>
#include <cstddef>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/tables.hpp"
#include "support/traps.hpp"

namespace {

using Limits = std::numeric_limits<double>;

std::string table_with(const std::string& cell) { return "t,x\n0.5," + cell + "\n"; }

bool is_read_as(const std::string& cell, double expected) {
  return tables::same_bits(tables::parsed(table_with(cell), {"x"}), Eigen::MatrixXd{{expected}});
}

}  // namespace

TEST_CASE("a number is rounded to the nearest double", "[io]") {
  // 2^53 + 1 lies halfway between two doubles, so the last of a thousand digits decides.
  const std::string halfway = "9007199254740993." + std::string(1000, '0');
  const std::vector<std::pair<std::string, double>> cases = {{halfway, 0x1p53},
                                                             {halfway + "1", 0x1p53 + 2},
                                                             {"9007199254740995", 0x1p53 + 4},
                                                             {"1e23", 1e23},
                                                             {".5", 0.5},
                                                             {"5.", 5},
                                                             {"5.E+1", 50},
                                                             {"-0.0e99999999999999999999", -0.0},
                                                             {"1e-000000000000000000000001", 0.1},
                                                             {"1.7976931348623158e308", Limits::max()},
                                                             {"2.5e-324", Limits::denorm_min()},
                                                             {"-Infinity", -Limits::infinity()},
                                                             {"-nan(ind)", -tables::missing}};
  for (const auto& [cell, expected] : cases) {
    INFO(cell);
    CHECK(is_read_as(cell, expected));
  }
}

TEST_CASE("the decimal mark may stand anywhere that the exponent makes up for", "[io]") {
  for (const std::size_t zeros : {0U, 1U, 20U, 400U, 100'000U}) {
    CAPTURE(zeros);
    CHECK(is_read_as("0." + std::string(zeros, '0') + "37e" + std::to_string(zeros + 1), 3.7));
    CHECK(is_read_as("37" + std::string(zeros, '0') + ".0e-" + std::to_string(zeros + 1), 3.7));
  }
}

TEST_CASE("what is not a decimal number is refused", "[io]") {
  for (const std::string cell : {"1e", "1e+", "1e+-1", "e5", ".e5", "1e1.5", "1.2.3", "--1", "+-1", "- 1", "1e 5",
                                 "0x1p3", "1f", "infinit", "nan(", "nan(a)b)", "1e999x"}) {
    INFO(cell);
    CHECK_THAT(tables::refusal(table_with(cell)), contains("is not a number"));
  }
}

TEST_CASE("a number beyond the range of a double is refused, even under traps", "[io]") {
  const EnabledTraps traps;
  for (const std::string cell :
       {"1.7976931348623159e308", "2.4e-324", "-1e-400", "1e99999999999999999999", "0.01e-99999999999999999999"}) {
    INFO(cell);
    CHECK_THAT(tables::refusal(table_with(cell)), contains("outside the range"));
  }
  CHECK(traps.are_intact());
}
