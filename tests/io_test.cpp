#include "costate/io.hpp"

#include <Eigen/Core>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <locale>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <sys/resource.h>
#include <utility>
#include <vector>

#include "support/catch.hpp"

namespace {

namespace fs = std::filesystem;
using costate::read_table;
using costate::write_table;
using Eigen::MatrixXd;
using Names = std::vector<std::string>;

constexpr double missing = std::numeric_limits<double>::quiet_NaN();
constexpr double infinite = std::numeric_limits<double>::infinity();

MatrixXd parsed(const std::string& content, const Names& names = {"t", "x"}) {
  std::istringstream in(content);
  return read_table(in, names);
}

std::string written(const Names& names, const MatrixXd& rows) {
  std::ostringstream out;
  write_table(out, names, rows);
  return out.str();
}

std::string refusal(const std::string& content, const Names& names = {"t", "x"}) {
  try {
    (void)parsed(content, names);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "accepted";
}

bool same_bits(const MatrixXd& a, const MatrixXd& b) {
  const auto bits = [](double x) { return std::bit_cast<std::uint64_t>(x); };
  return a.rows() == b.rows() && a.cols() == b.cols() && a.unaryExpr(bits) == b.unaryExpr(bits);
}

std::string content_of(const fs::path& file) {
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  return content.str();
}

struct Folder {
  Folder() { fs::create_directory(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path); }

  fs::path path = fs::temp_directory_path() / ("costate_io_" + std::to_string(std::random_device()()));
};

// Makes writes fail as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &old_);
    const rlimit limit = {bytes, old_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &old_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit old_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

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
  for (const std::string cell : {"", " ", "\"\"", "NA", "n/a", "NaN", "#N/A", "NULL"}) {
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
      {"t,x\n1,2\n3\n", R"(line 3, column 2 ("x"): the row has only 1 of the header's 2 cells)"},
      {"t,x\n1,2,5\n", R"(line 2, column 3: "5" lies beyond)"},
      {"t,x,\n1,2,5\n", R"(line 2, column 3: "5" lies beyond)"},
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

TEST_CASE("a table file that cannot be read or written is named", "[io]") {
  const Folder folder;
  const fs::path file = folder.path / "data.csv";
  CHECK_THROWS_WITH(read_table(file, {"x"}), contains("data.csv: cannot open"));
  CHECK_THROWS_WITH(read_table(folder.path, {"x"}), contains("is a directory"));
  CHECK_THROWS_WITH(write_table(folder.path, {"x"}, MatrixXd{{1}}), contains("cannot write"));
  CHECK_THROWS_WITH(write_table(folder.path / "no" / "a.csv", {"x"}, MatrixXd{{1}}), contains("a.csv: cannot write"));
  std::ofstream(file) << "x\none\n";
  CHECK_THROWS_WITH(read_table(file, {"x"}), contains("data.csv, line 2, column 1"));
  fs::resize_file(file, (std::uintmax_t{128} << 20) + 1);
  CHECK_THROWS_WITH(read_table(file, {"x"}), contains("limit of 128 MiB"));
}

TEST_CASE("a table file is replaced whole or not at all", "[io]") {
  const Folder folder;
  const fs::path file = folder.path / "data.csv";
  const fs::path link = folder.path / "link.csv";
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  write_table(file, {"x"}, MatrixXd{{1}});
  fs::permissions(file, owner_only);
  fs::create_symlink(file, link);

  write_table(link, {"x"}, MatrixXd{{2}});
  CHECK(fs::is_symlink(link));
  CHECK(fs::status(file).permissions() == owner_only);

  const auto write_too_much = [&] {
    const FileSizeLimit limit(100);
    write_table(file, {"x"}, MatrixXd::Ones(1000, 1));
  };
  CHECK_THROWS_WITH(write_too_much(), contains("cannot write"));
  CHECK(content_of(file) == "\"x\"\n2\n");
  CHECK(std::distance(fs::directory_iterator(folder.path), {}) == 2);
}
