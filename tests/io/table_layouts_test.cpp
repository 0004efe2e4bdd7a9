// Tables as R, NumPy, MATLAB and NONMEM lay them out.
#include <Eigen/Core>
#include <string>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/tables.hpp"

namespace {

using Eigen::MatrixXd;
using tables::missing;
using tables::parsed;
using tables::refusal;
using tables::same_bits;

// Each column is also read alone, since a shifted column can pass where both together would be refused.
void check_read(const std::string& content, const costate::TableOptions& options = {}) {
  CAPTURE(content);
  const MatrixXd expected{{0, 1.5}, {2, -0.25}};
  CHECK(same_bits(parsed(content, {"t", "x"}, options), expected));
  CHECK(same_bits(parsed(content, {"t"}, options), expected.col(0)));
  CHECK(same_bits(parsed(content, {"x"}, options), expected.col(1)));
}

}  // namespace

TEST_CASE("columns may be set apart by spaces", "[io]") {
  for (const char* content : {
           "t x\n0 1.5\n2 -0.25\n",
           "   t      x  \r\n   0    1.5  \r\n\r\n   2  -0.25  \r\n",
           "t x\n0 1,5\n2 -0,25\n",
           "t x\n0\t1.5\n2 \t -0.25\n",
           "A plot of x against t\nt x\n# x against t\n0 1.5\n# 1 7 is \"wrong\n2 -0.25\n### 2 rows\"\n",
           "\"the site\" t x\n\"a b\" 0 1.5\n\"5\\\" pipe\" 2 -0.25\n",
           "#t x\n0 1.5\n2 -0.25\n",
           "# Run 3 of 4\n# t x\n# t is in s, and x is in mg\n0.0e+00 1.5e+00\n2.0e+00 -2.5e-01\n# end of run 3\n",
           "# t, x\n0.0e+00 1.5e+00\n# t, x\n2.0e+00 -2.5e-01\n",
           "# t x\n0.0e+00,1.5e+00\n# t x\n2.0e+00,-2.5e-01\n",
           "TABLE NO.  1\n T     X\n  0.0000E+00  1.5000E+00\nTABLE NO.  1\n T     X\n  2.0000E+00 -2.5000E-01\n",
           "TABLE NO.  1\n T,X\n 0.0000E+00, 1.5000E+00\nTABLE NO.  2\n T,X\n 2.0000E+00,-2.5000E-01\n",
           "TABLE NO.     1: First Order\n T   SIGMA(1,1)   X\n 0   1.0E+00   1.5\n 2   1.0E+00   -0.25\n",
       }) {
    check_read(content);
  }
  CHECK(same_bits(parsed("t x\n. 1.525\n"), MatrixXd{{missing, 1.525}}));
  CHECK(same_bits(parsed("t x\n. .\nt x\n1 2\n"), MatrixXd{{missing, missing}, {1, 2}}));
}

TEST_CASE("spaces split neither names nor titles of other tables, and hide no empty cell", "[io]") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"x against t\ntime,y\n0,1.5\n", R"(no column is named "t"; found "time", "y")"},
      {"t max\tx\n1\t0\t1.5\n", R"(no column is named "t"; found "t max", "x")"},
      {"time x\n0 1.5\n", R"(no column is named "t"; found "time", "x")"},
      {"t y x\n0 1 2\n3   4\n", "line 3, column 3 (\"x\"): the row has only 2"},
      {"t (s) x\n0 1.5\n", "the row has only 2"},
      {"t x\n0 1 500\n", R"("500" lies beyond)"},
      {"# t x y\n# x against t\n0 1 2\n", "both this line and line 1 could be the header"},
      {"TABLE NO.  1\n T X\n 0 1\nTABLE NO.  2\n X T\n 2 3\n", R"(line 5, column 1 ("T"): "X" is not a number)"},
      {"\"t\" \"x\" \"y\"\n\"1\" 0  1.5\n\"2\" 2  3\n", "the row has only 3"},
  };
  for (const auto& test : cases) CHECK_THAT(refusal(test.first), contains(test.second));
}

TEST_CASE("row names do not shift the columns", "[io]") {
  for (const char* content : {
           "\"t\" \"x\"\n\"1\" 0 1.5\n\"2\" 2 -0.25\n",
           "\"t\" \"x\"\n\"Mazda RX4\" 0 1.5\n\"Fiat 128\" 2 -0.25\n",
           "\"t\" \"x\"\n\"1\" 0 1.5\n\"t\" \"x\"\n\"1\" 2 -0.25\n",
           "\"\" \"t\" \"x\"\n\"1\" 0 1.5\n\"2\" 2 -0.25\n",
           "\"t\",\"x\",\"n\"\n\"7\",0,1.5,3\n\"4\",2,-0.25,4\n",
           "\"t\"\t\"x\"\t\"note\"\n\"1\"\t0\t1.5\t\n\"2\"\t2\t-0.25\t\n",
           "\"t\"\t\"x\"\t\"note\"\n\"3\"\t0\t1.5\t\n\"9\"\t2\t-0.25\t\n",
           "\"t\"\t\"x\"\t\"note\"\n\"1\"\t0\t1.5\t\"\"\n\"2\"\t2\t-0.25\t\"\"\n",
           "\"t\"\t\"x\"\t\"note\"\n\"1\"\t0\t1.5\t\"5\\\"\"\n\"2\"\t2\t-0.25\t\"a\\\"b\"\n",
           "t\tx\tnote\n1\t0\t1.5\t\n2\t2\t-0.25\tlate\n",
           "t\tx\nfirst\t0\t1.5\nsecond\t2\t-0.25\n",
           "t,x\n1,0,1.5\n2,2,-0.25\n",
           "  t     x\n1 0  1.50\n2 2 -0.25\n",
       }) {
    check_read(content);
  }
  for (const char* content : {"\"x\"\n\"1\" 5\n\"2\" 7\n", "\"x\"\n\"1\",5\n\"2\",7\n", "x\n1\t5\n2\t7\n"}) {
    CHECK(same_bits(parsed(content, {"x"}), MatrixXd{{5}, {7}}));
  }
}

TEST_CASE("an extra cell that may be the first or the last is refused until an option says which", "[io]") {
  for (const char* content : {
           "t\tx\tnote\n1\t0\t1.5\t\n2\t2\t-0.25\t\n",
           "t\tx\tnote\na\t0\t1.5\t\nb\t2\t-0.25\t\n",
           "t\tx\n7\t0\t1.5\n4\t2\t-0.25\n",
           "t,x,n\n1,0,1.5,3\n2,2,-0.25,4\n",
           "t,x,\n1,0,1.5\n2,2,-0.25\n",
           "# t x\n1 0 1.5\n2 2 -0.25\n",
       }) {
    CHECK_THAT(refusal(content), contains("line 2") && contains("TableOptions::row_names"));
    check_read(content, {.row_names = true});
  }
  CHECK_THAT(refusal("t x y\n1 0  1.5\n2 2  3\n"), contains("TableOptions::row_names"));
  CHECK(same_bits(parsed("t,x\n1,5,\n2,7,\n", {"t", "x"}, {.row_names = false}), MatrixXd{{1, 5}, {2, 7}}));
  // These first cells are not row names.
  check_read("t,x\n0,1.5,\n2,-0.25,\n");
  check_read("t x\n0 1.5 \n2 -0.25 \n");
  check_read("id,t,x\n1,0,1.5,\n1,2,-0.25,\n");
}

TEST_CASE("a file without a header is read when the options say so", "[io]") {
  const MatrixXd expected{{0, 1.5}, {2, -0.25}};
  for (const char* content : {
           "0.0e+00 1.5e+00\n2.0e+00 -2.5e-01\n",
           "   0.0000000e+00   1.5000000e+00\r\n   2.0000000e+00  -2.5000000e-01\r\n",
           "   0.0000000e+00\t   1.5000000e+00\t\n   2.0000000e+00\t  -2.5000000e-01\t\n",
           "0,1.5\n2,-0.25",
           "0, 1.5,\n2, -0.25,\n",
           "0;1,5\n2;-0,25\n",
           "0 1,5\n2 -0,25\n",
           "# rows: 2\n\n0 1.5\n2 -0.25\n",
           "TABLE NO.  1\n  0.0000E+00  1.5000E+00\n  2.0000E+00 -2.5000E-01\n",
       }) {
    CAPTURE(content);
    CHECK(same_bits(parsed(content, {"t", "x"}, {.header = false}), expected));
    CHECK_THAT(refusal(content), contains("set TableOptions::header to false"));
    CHECK_THAT(refusal(content, {"t", "x", "y", "z"}, {.header = false}), contains("the row has only"));
    CHECK_THAT(refusal(content, {"t"}, {.header = false}), contains("lies beyond"));
  }
  CHECK(same_bits(parsed("a b,0,1.5,c\nd,2,-0.25,\n", {"", "t", "x", ""}, {.header = false}), expected));
  CHECK_THAT(refusal("t,x\n0,1.5\n", {"t", "x"}, {.header = false}), contains("line 1") && contains("not a number"));
  CHECK_THAT(refusal("#1,2\n", {"t", "x"}, {.header = false}), contains("no numbers"));
}
