// Reads named columns of numbers from comma-, semicolon- or tab-separated text.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <istream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/core/error.hpp"
#include "costate/io/decimal_mark.hpp"
#include "costate/io/header.hpp"
#include "costate/io/number.hpp"
#include "costate/io/read_text.hpp"
#include "costate/io/rows.hpp"
#include "costate/io/spelling.hpp"

namespace costate {
namespace detail::io {

// The rows below a header.
class BodyReader {
 public:
  BodyReader(Header header, std::string source)
      : header_(std::move(header)), source_(std::move(source)), marks_(usual_mark(header_)) {
    while (header_.name(width_ - 1).empty()) --width_;
  }

  Eigen::MatrixXd read() {
    Splitter splitter(header_.delimiter);
    for (Position at = header_.row.next; !at.rest.empty();) {
      const Row row = splitter.row_at(at);
      at = row.next;
      if (!row.flaw.empty()) misuse(where(row, row.cells.size() - 1), row.flaw);
      if (skipped(row)) continue;
      check_width(row);
      add(row);
      note_label(row);
    }
    marks_.check();
    check_labels();
    using ByRows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<const ByRows>(values_.data(), rows_, static_cast<Eigen::Index>(header_.columns.size()));
  }

 private:
  // Rows whose first cell suggests that they are not data.
  struct Suspects {
    Eigen::Index count = 0;
    Eigen::Index first_row = 0;
    std::string first;
  };

  // Semicolons are what a spreadsheet uses where the comma is the decimal mark. Tabs are used everywhere.
  static char usual_mark(const Header& header) {
    if (header.row.cells.size() == 1 || header.delimiter == ',') return '.';
    return header.delimiter == ';' ? ',' : '\0';
  }

  [[nodiscard]] bool skipped(const Row& row) const {
    // In a single column, "" is how pandas tells a missing value from a blank row.
    if (row.blank()) return width_ > 1 || !row.cells[0].quoted;
    // With values, what looks like a comment may be a row with a label such as #3.
    return row.like_comment() && !is_number(row.cells[0].content.substr(1)) &&
           std::ranges::none_of(row.cells,
                                [](const Cell& cell) { return !cell.content.empty() && !is_text(cell.content); });
  }

  void check_width(const Row& row) const {
    if (row.cells.size() < width_) {
      misuse(where(row, row.cells.size()), "the row has only ", row.cells.size(), " of the header's ", width_,
             " cells. Write NA for a missing value, and start a note with #");
    }
    for (std::size_t column = width_; column < row.cells.size(); ++column) {
      // Remarks may stand in a last column without a name, but digits there may be the decimals of a split number.
      const std::string& content = row.cells[column].content;
      if (column < header_.row.cells.size() ? header_.delimiter == ',' && all_digits(content) : !content.empty()) {
        misuse(describe(row, column), " lies beyond the header's ", width_,
               " names. Name the column, or put quotes around a cell that holds the delimiter");
      }
    }
  }

  void add(const Row& row) {
    for (const std::size_t column : header_.columns) {
      const Number number = parse_number(row.cells[column].content);
      if (number.kind == Number::Kind::out_of_range) {
        misuse(describe(row, column), " is outside the range of a double. Rescale the column");
      }
      if (number.kind == Number::Kind::text) {
        misuse(describe(row, column), " is not a number. Write it without units or thousands separators, ",
               "write NA if it is missing, or delete the line if it is not data");
      }
      marks_.note(number, [&] { return describe(row, column); });
      values_.push_back(number.value);
    }
    if (!marks_.settled()) {
      for (const Cell& cell : row.cells) marks_.note_elsewhere(parse_number(cell.content));
    }
    ++rows_;
  }

  // A first column that is not read would otherwise let a row of totals, or one that is commented out, pass as data.
  void note_label(const Row& row) {
    constexpr std::array<std::string_view, 11> summaries = {"total",  "totals", "grand total", "sum", "mean", "average",
                                                            "median", "sd",     "stdev",       "min", "max"};
    const auto note = [&](Suspects& suspects) {
      if (suspects.count++ == 0) suspects = {.count = 1, .first_row = rows_ - 1, .first = describe(row, 0)};
    };
    std::string label = folded(row.cells[0].content);
    if (label.ends_with(':')) label.pop_back();
    if (std::ranges::find(summaries, label) != summaries.end()) note(summaries_);
    if (row.like_comment()) note(hashes_);
  }

  void check_labels() const {
    if (summaries_.first_row > 0 && summaries_.first_row + summaries_.count == rows_) {
      misuse(summaries_.first, " seems to start a summary of the rows above. Delete it, or change the label");
    }
    if (hashes_.count > 0 && hashes_.count < rows_) {
      misuse(hashes_.first, " may be a label or start a comment. Put it in quotes, or delete the line");
    }
  }

  [[nodiscard]] std::string where(const Row& row, std::size_t column) const {
    return place(source_, row.cells[std::min(column, row.cells.size() - 1)].line, column, header_.name(column));
  }

  [[nodiscard]] std::string describe(const Row& row, std::size_t column) const {
    return where(row, column) + shown(row.cells[column].content);
  }

  Header header_;
  std::string source_;
  std::size_t width_ = header_.row.cells.size();  // without the blank names at the end
  DecimalMarks marks_;
  Suspects summaries_;
  Suspects hashes_;
  std::vector<double> values_;
  Eigen::Index rows_ = 0;
};

inline Eigen::MatrixXd parse_table(std::string content, std::vector<std::string> columns, const std::string& source) {
  if (!content.ends_with('\n')) content += '\n';
  std::ranges::transform(columns, columns.begin(), as_utf8);
  return BodyReader(HeaderSearch(std::move(columns), source).find({.rest = content}), source).read();
}

}  // namespace detail::io

// The named columns in the order given, with NaN for a missing cell. Other columns may hold text. What is ambiguous or
// malformed throws std::invalid_argument with the line and the column.
[[nodiscard]] inline Eigen::MatrixXd read_table(const std::filesystem::path& file,
                                                const std::vector<std::string>& columns) {
  return detail::io::parse_table(detail::io::read_text(file), columns, file.string());
}

[[nodiscard]] inline Eigen::MatrixXd read_table(std::istream& in, const std::vector<std::string>& columns) {
  const std::string source = "the stream";
  return detail::io::parse_table(detail::io::read_text(in, source), columns, source);
}

}  // namespace costate
