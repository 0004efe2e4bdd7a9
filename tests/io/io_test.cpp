#include "costate/io.hpp"

#include <Eigen/Core>
#include <bit>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <limits>
#include <locale>
#include <random>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/tables.hpp"

namespace {

using costate::read_table;
using costate::write_table;
using Eigen::MatrixXd;
using tables::missing;
using tables::parsed;
using tables::refusal;
using tables::same_bits;
using Names = std::vector<std::string>;

constexpr double infinite = std::numeric_limits<double>::infinity();

std::string written(const Names& names, const MatrixXd& rows) {
  std::ostringstream out;
  write_table(out, names, rows);
  return out.str();
}

}  // namespace

TEST_CASE("tables give the same numbers however they were saved", "[io]") {
  for (const char* content : {
           "t,x\n0,1.5\n2,-0.25\n",
           "x,note,t\n1.5,a,0\n-0.25,b,2",
           "t;x\n0;1,5\n2;-0,25\n",
           "t;x\n0;1.5\n2;-0.25\n",
           "t\tx\n0\t1,5\n2\t-0,25\n",
           "t,x\n0,\"1,5\"\n2,\"-0,25\"\n",
           "\xEF\xBB\xBFt,x\r\n0,1.5\r\n2,-0.25\r\n",
           "t,x\r0,1.5\r2,-0.25\r",
           " \"T\" , X \n \"0\" ,\t1.5\n2,\" -0.25 \"\n",
           "t\u00A0,x\n+0,\u00A01.5\n2.,\u221225E\u22122\n",
           "\n,\nt,x\n\n0,1.5\n , \n2,-0.25\n,,,\n\n",
           "t,x,\n0,1.5,\n2,-0.25,a remark\n",
           "t,x\n0,1.5,,\n2,-0.25,\n",
           "sep=;\nt;x\n0;1,5\n2;-0,25\n",
           "\"sep=|\"\nt|x\n0|1.5\n2|-0.25\n",
           "# made by a logger; 5\" probe\nRun 3, x against t\nRate,25\nt,x\n0,1.5\n# paused, then on\n2,-0.25\n",
           "\"Unclosed title\nt,x\n0,1.5\n2,-0.25\n",
           "T, X, and more\nx;t\n1,5;0\n-0,25;2\n",
           "# t,x\n0,1.5\n2,-0.25\n",
           "\"\",\"t\",\"x\"\n\"1\",0,1.5\n\"2\",2,-0.25\n",
           "#,t,x\n#1,0,1.5\n#2,2,-0.25\n",
           "t,note,x\n0,\"a, \"\"b\"\"\nc\",1.5\n2,5\" caf\xE9 C:\\,-0.25\n",
           "t;a, b, c, d;x\n0;e, f;1,5\n2;;-0,25\n",
       }) {
    CAPTURE(content);
    CHECK(same_bits(parsed(content), MatrixXd{{0, 1.5}, {2, -0.25}}));
  }
}

TEST_CASE("names in Latin-1 are found under either spelling", "[io]") {
  const std::string content =
      "\xB5g;T (\xB0"
      "C)\r\n1,5;\xA0"
      "20\r\n";
  CHECK(same_bits(parsed(content, {"\u00B5g", "T (\u00B0C)"}), MatrixXd{{1.5, 20}}));
  CHECK(same_bits(parsed(content, {"\xB5g"}), MatrixXd{{1.5}}));
}

TEST_CASE("UTF-16 tables are read in both byte orders", "[io]") {
  std::string little;
  std::string big;
  for (const char16_t unit : std::u16string(u"\uFEFFt\t\u00B5g\r\n1\t\u22122,5\r\n")) {
    little += {static_cast<char>(unit & 0xFF), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit & 0xFF)};
  }
  CHECK(same_bits(parsed(little, {"t", "\u00B5g"}), MatrixXd{{1, -2.5}}));
  CHECK(same_bits(parsed(big, {"t", "\u00B5g"}), MatrixXd{{1, -2.5}}));
  CHECK_THAT(refusal(little + 'a'), contains("middle of a character"));
}

TEST_CASE("missing cells are NaN", "[io]") {
  for (const std::string cell : {"", " ", "\"\"", ".", "NA", "n/a", "NaN", "#N/A", "NULL"}) {
    CAPTURE(cell);
    CHECK(same_bits(parsed("t,x\n" + cell + ",1\n"), MatrixXd{{missing, 1}}));
  }
  CHECK(same_bits(parsed("x\n#N/A\n\n\"\"\n1,5\n", {"x"}), MatrixXd{{missing}, {missing}, {1.5}}));
}

TEST_CASE("a column is found by its exact name first, and not in a title", "[io]") {
  CHECK(same_bits(parsed("t,T\n1,2\n", {"T", "t", "T"}), MatrixXd{{2, 1, 2}}));
  CHECK(same_bits(parsed("Hare\nHare, by year\nyear,hare\n1900,30\n", {"hare"}), MatrixXd{{30}}));
  CHECK(same_bits(parsed("\"Body\r\nmass\",a,a\n7,8,9\n", {"body mass"}), MatrixXd{{7}}));
  CHECK_THAT(refusal("t,x\n1,2\n", {"t", "T"}), contains("answers to both"));
  CHECK_THAT(refusal("year,species\n1900,hare\n", {"hare"}), contains("no numbers follow"));
  CHECK_THAT(refusal("t\n1\n", {}), contains("no column was asked for"));
  CHECK_THAT(refusal(",t\n1,2\n", {""}), contains("blank name"));
}

TEST_CASE("a possible thousands separator is settled by the delimiter or by other numbers", "[io]") {
  for (const char* content : {"t,x\n1,1.234\n", "x\n1.234\n", "t;x\n1;1,234\n", "t\tx\n0,5\t1,234\n",
                              "t;x\n0.5;1.234\n", "t\tx\n1\t1.234\n2\t0.125\n"}) {
    CAPTURE(content);
    CHECK(parsed(content, {"x"})(0, 0) == 1.234);
  }
  for (const char* content : {"t,x\n1,\"1,234\"\n", "x\n1,234\n", "t;x\n1;1.234\n", "t\tx\n1\t1,234\n",
                              "t\tx\n1\t1.234\n", "t;x\n0.5;1,234\n"}) {
    CAPTURE(content);
    CHECK_THAT(refusal(content, {"x"}), contains("line 2") && contains("is ambiguous"));
  }
}

TEST_CASE("a stated decimal mark settles the doubt, and the other mark separates thousands", "[io]") {
  const std::string content = "t\tx\n1\t1.525\n2\t-12.250\n";
  CHECK_THAT(refusal(content), contains("decimal_mark to '.' for decimals, or to ',' for thousands"));
  CHECK(same_bits(parsed(content, {"x"}, {.decimal_mark = '.'}), MatrixXd{{1.525}, {-12.25}}));
  CHECK(same_bits(parsed(content, {"x"}, {.decimal_mark = ','}), MatrixXd{{1525}, {-12250}}));
  CHECK(same_bits(parsed("t;x\n1.234.567,5;,125\n", {"t", "x"}, {.decimal_mark = ','}), MatrixXd{{1234567.5, 0.125}}));
  for (const std::string cell : {"0.525", "1.52", "1.5250", "1234.567", ".525", "1.525.1", "1,234.567", "1.525e3"}) {
    CAPTURE(cell);
    CHECK_THAT(refusal("t;x\n1;" + cell, {"x"}, {.decimal_mark = ','}), contains("line 2") && contains("decimal_mark"));
  }
  CHECK_THAT(refusal(content, {"x"}, {.decimal_mark = ';'}), contains("must be '.' or ','"));
}

TEST_CASE("a malformed table is refused with the line and the column", "[io]") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"t,x\ns,mg\n1,2\n", R"(line 2, column 1 ("t"): "s" is not a number)"},
      {"t,x\r\n1,2\r\n\r\n3,4 kg\r\n", R"(line 4, column 2 ("x"): "4 kg" is not a number)"},
      {"t,n,x\n1,\"a\nb\",+-2\n", R"(line 3, column 3 ("x"): "+-2" is not a number)"},
      {"t,x\n#DIV/0!,\n", R"(line 2, column 1 ("t"): "#DIV/0!" is not a number)"},
      {"t;x\n1;1.234,5\n", R"(line 2, column 2 ("x"): "1.234,5" is not a number)"},
      {"t,x\n1,0x10\n", R"(line 2, column 2 ("x"): "0x10" is not a number)"},
      {"t,x\n1,1e999\n", R"(line 2, column 2 ("x"): "1e999" is outside the range)"},
      {"t;x\n1;2,5\n2;1.234\n", R"(line 3, column 2 ("x"): "1.234" has a point)"},
      {"t,x\n1,2\n3\n", R"(line 3, column 2 ("x"): the row has only 1 of the table's 2 cells)"},
      {"t,x\n0,2,5\n", R"(line 2, column 3: "5" lies beyond)"},
      {"t,x,\n0,2,5\n", R"(line 2, column 3: "5" lies beyond)"},
      {"t,x,n\n1,2,\"a\n3,4,b\n", R"(line 2, column 3 ("n"): the quote is never closed)"},
      {"t,x\n1,\"2\"3\n", R"(line 2, column 2 ("x"): text follows the closing quote)"},
      {"t,\"x\n1,2\n", "line 1, column 2: the quote is never closed"},
      {"t,x,x\n1,2,3\n", R"(line 1, column 3 ("x"): the name "x" also fits column 2)"},
      {"id,t,x\na,1,2\nTotal,,2\n", R"(line 3, column 1 ("id"): "Total" seems to start a summary)"},
      {"id,t,x\na,1,2\n#b,3,4\n", R"(line 3, column 1 ("id"): "#b" may be a label or start a comment)"},
      {"Title\ntime;y\n1;2\n", R"(line 2: no column is named "t"; found "time", "y")"},
      {"t,x\n1,2" + std::string(100'000, ','), "more cells than the limit of 100000"},
      {"", "no header"},
      {std::string("PK\3\4\0\0", 6), "not text"},
  };
  for (const auto& test : cases) CHECK_THAT(refusal(test.first), contains(test.second));
}

TEST_CASE("a written table reads back bit for bit", "[io]") {
  using Limits = std::numeric_limits<double>;
  std::vector<double> values = {missing,         -missing, infinite, -infinite, -0.0, 1.234, Limits::denorm_min(),
                                Limits::lowest()};
  std::mt19937_64 random(1);
  while (values.size() < 2000) {
    if (const auto value = std::bit_cast<double>(random()); !std::isnan(value)) values.push_back(value);
  }
  for (const MatrixXd& rows : {MatrixXd(MatrixXd::Map(values.data(), 1000, 2)), MatrixXd(0, 2)}) {
    CHECK(same_bits(parsed(written({"t", "x"}, rows)), rows));
  }
  for (const MatrixXd& rows : {MatrixXd{{missing}, {missing}}, MatrixXd{{1.234}}, MatrixXd{{1}, {1}}}) {
    CHECK(same_bits(parsed(written({"1"}, rows), {"1"}), rows));
  }
}

TEST_CASE("a written name stays text and is read back", "[io]") {
  CHECK(written({"=1+1", "-x", " @a", "a\"b"}, MatrixXd{{1, 0.1, missing, 1e100}}) ==
        "\"'=1+1\",\"'-x\",\"' @a\",\"a\"\"b\"\n1,0.1,nan,1e+100\n");

  const Names names = {"x",   "X",  " x",  "# x", "a,b", "a;x;b", "a\tb",  "a\nx\n", "a\r\nb", "\"",
                       "a\\", "=x", "'=x", "'x",  "+1",  "NA",    "sep=;", "total",  "\uFEFFx"};
  for (const std::string& first : names) {
    CAPTURE(first);
    CHECK(same_bits(parsed(written({first}, MatrixXd{{1}}), {first}), MatrixXd{{1}}));
    for (const std::string& second : names) {
      if (first == second) continue;
      CAPTURE(second);
      const std::string content = written({first, second}, MatrixXd{{1, 2}});
      CHECK(same_bits(parsed(content, {second, first}), MatrixXd{{2, 1}}));
      CHECK(same_bits(parsed(content, {second}), MatrixXd{{2}}));
    }
  }
}

TEST_CASE("a table that could not be read back is not written", "[io]") {
  CHECK_THROWS_WITH(written({"a", "a"}, MatrixXd{{1, 2}}), contains("column 2") && contains("repeated"));
  CHECK_THROWS_WITH(written({" "}, MatrixXd{{1}}), contains("blank"));
  CHECK_THROWS_WITH(written({"a"}, MatrixXd{{1, 2}}), contains("1 names for 2 columns"));
  CHECK_THROWS_WITH(written({}, MatrixXd()), contains("but got 0"));
}

TEST_CASE("tables ignore a stream's locale and exceptions, but not its failure", "[io]") {
  struct DecimalComma : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
  };
  std::stringstream stream;
  stream.imbue(std::locale(std::locale::classic(), new DecimalComma));
  stream.exceptions(std::ios::failbit);
  write_table(stream, {"x"}, MatrixXd{{1234.5}});
  CHECK(stream.str() == "\"x\"\n1234.5\n");
  CHECK(same_bits(read_table(stream, {"x"}), MatrixXd{{1234.5}}));

  std::fstream closed;
  CHECK_THROWS_WITH(write_table(closed, {"x"}, MatrixXd{{1}}), contains("cannot write"));
  CHECK_THROWS_WITH(read_table(closed, {"x"}), contains("cannot read"));
}
