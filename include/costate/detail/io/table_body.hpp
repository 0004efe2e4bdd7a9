// Reads the numbers from the rows below a table's header, and refuses rows that may not be what they seem.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/decimal_mark.hpp"
#include "costate/detail/io/layout.hpp"
#include "costate/detail/io/number.hpp"
#include "costate/detail/io/rows.hpp"
#include "costate/detail/io/spelling.hpp"

namespace costate::detail::io {

class BodyReader {
 public:
  BodyReader(Layout layout, std::optional<char> decimal_mark, std::string source)
      : layout_(std::move(layout)),
        stated_mark_(decimal_mark),
        source_(std::move(source)),
        marks_(usual_mark(layout_)) {}

  Eigen::MatrixXd read() {
    const Splitter splitter(layout_.delimiter);
    for (Position at = layout_.header.next; !at.rest.empty();) {
      const Row row = splitter.row_at(at);
      at = row.next;
      if (layout_.skips(row)) continue;
      if (!row.flaw.empty()) misuse(where(row, row.cells.size() - 1), row.flaw);
      check_width(row);
      add(row);
      note_label(row);
    }
    marks_.check();
    check_labels();
    using ByRows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<const ByRows>(values_.data(), rows_, static_cast<Eigen::Index>(layout_.columns.size()));
  }

 private:
  // Rows whose first cell suggests that they are not data.
  struct Suspects {
    Eigen::Index count = 0;
    Eigen::Index first_row = 0;
    std::string first;  // the place and content of the first such cell
  };

  // A spreadsheet splits by semicolons where the comma is the decimal mark. Tabs go with either mark, so they suggest
  // none.
  static char usual_mark(const Layout& layout) {
    if (layout.header.cells.size() == 1 || layout.delimiter == ',' || layout.delimiter == spaces) return '.';
    return layout.delimiter == ';' ? ',' : '\0';
  }

  void check_width(const Row& row) const {
    if (row.cells.size() < layout_.width) {
      misuse(where(row, row.cells.size()), "the row has only ", row.cells.size(), " of the table's ", layout_.width,
             " cells. Write NA for a missing value, and start a note with #");
    }
    for (std::size_t column = layout_.width; column < row.cells.size(); ++column) {
      // Remarks may stand in a last column without a name, but digits there may be the decimals of a split number.
      const std::string& content = row.cells[column].content;
      if (column < layout_.header.cells.size() ? layout_.delimiter == ',' && all_digits(content) : !content.empty()) {
        misuse(describe(row, column), " lies beyond the table's ", layout_.width,
               " columns. Name the column, put quotes around a cell that holds the delimiter, ",
               "or set TableOptions::row_names if it is the first column that has no name");
      }
    }
  }

  void add(const Row& row) {
    for (const std::size_t column : layout_.columns) values_.push_back(value_at(row, column));
    if (!stated_mark_ && !marks_.settled()) {
      for (const Cell& cell : row.cells) marks_.note_elsewhere(parse_number(cell.content));
    }
    ++rows_;
  }

  double value_at(const Row& row, std::size_t column) {
    const std::string& cell = row.cells[column].content;
    const Number number =
        stated_mark_ ? parse_number(without_thousands(cell, stated_mark_ == '.' ? ',' : '.')) : parse_number(cell);
    if (number.kind == Number::Kind::out_of_range) {
      misuse(describe(row, column), " is outside the range of a double. Rescale the column");
    }
    if (number.kind == Number::Kind::text) {
      misuse(describe(row, column), " is not a number. Write it without units, write NA if it is missing, ",
             "or delete the line if it is not data. For thousands separators, set TableOptions::decimal_mark");
    }
    if (!stated_mark_) {
      marks_.note(number, [&] { return describe(row, column); });
    } else if (number.mark != 0 && number.mark != stated_mark_) {
      misuse(describe(row, column), " does not have the mark in TableOptions::decimal_mark. Correct one of the two");
    }
    return number.value;
  }

  // Notes a label that suggests a row of totals, or a row that is commented out. Such a row would pass as data if its
  // first column is not read.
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
    return place(source_, row.cells[std::min(column, row.cells.size() - 1)].line, column, layout_.name(column));
  }

  [[nodiscard]] std::string describe(const Row& row, std::size_t column) const {
    return where(row, column) + shown(row.cells[column].content);
  }

  Layout layout_;
  std::optional<char> stated_mark_;
  std::string source_;
  DecimalMarks marks_;
  Suspects summaries_;
  Suspects hashes_;
  std::vector<double> values_;
  Eigen::Index rows_ = 0;
};

}  // namespace costate::detail::io
