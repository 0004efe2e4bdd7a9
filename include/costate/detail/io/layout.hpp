// How the rows of a table are laid out: their delimiter and width, the columns to read, and the rows that are no data.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/number.hpp"
#include "costate/detail/io/rows.hpp"
#include "costate/detail/io/spelling.hpp"

namespace costate::detail::io {

// The number of cells, without the empty ones at the end.
inline std::size_t filled_width(const Row& row) {
  std::size_t width = row.cells.size();
  while (width > 1 && row.cells[width - 1].content.empty() && !row.cells[width - 1].quoted) --width;
  return width;
}

// Whether the row, split at spaces, starts with a word that consists of # alone.
inline bool starts_with_hashes(const Row& row) {
  const Cell& first = row.cells[0];
  return !first.quoted && !first.content.empty() && first.content.find_first_not_of('#') == std::string::npos;
}

struct Layout {
  Layout(Row names, char split_at) : header(std::move(names)), delimiter(split_at), commented(header.like_comment()) {
    if (delimiter == spaces && header.cells.size() > 1 && starts_with_hashes(header)) {
      header.cells.erase(header.cells.begin());
      commented = true;
    }
    width = header.cells.size();
    while (width > 1 && name(width - 1).empty()) --width;
  }

  [[nodiscard]] std::string_view name(std::size_t column) const {
    return column < header.cells.size() ? unguarded(header.cells[column].content) : std::string_view();
  }

  [[nodiscard]] bool skips(const Row& row) const {
    if (row.is_nonmem_title() || (delimiter == spaces && starts_with_hashes(row))) return true;
    if (!row.flaw.empty()) return false;
    // In a single column, "" is how pandas tells a missing value from a blank row.
    if (row.blank()) return width > 1 || !row.cells[0].quoted;
    // NONMEM repeats the header in a long table, and so do files that were joined.
    if (row.written == header.written && is_text(name(columns[0]))) return true;
    // A row that starts with # but holds values is not skipped, since it may be data with a label such as #3.
    return row.like_comment() && !is_number(row.cells[0].content.substr(1)) &&
           std::ranges::none_of(row.cells, &Cell::is_value);
  }

  // Moves the names one column to the right.
  void add_row_names() {
    header.cells.insert(header.cells.begin(), Cell());
    for (std::size_t& column : columns) ++column;
    ++width;
  }

  Row header;  // the data start at header.next
  char delimiter;
  bool commented;                    // the header starts with #
  std::size_t width = 0;             // without the blank names at the end
  std::vector<std::size_t> columns;  // the column of each name that was asked for
};

// Finds the first line that is not blank, a comment or NONMEM's title.
inline std::optional<Position> first_data(Position at) {
  for (; !at.rest.empty(); at.skip_line()) {
    const Row row = Splitter(spaces).row_at(at);
    if (!row.blank() && !row.is_nonmem_title() && !trimmed(row.written).starts_with('#')) return at;
  }
  return std::nullopt;
}

// Returns the delimiter that splits a row of data best, or the first of equals. The best split has no flaw, gives only
// numbers, and gives the expected number of cells, in that order of importance.
inline char best_delimiter(Position data, std::size_t width, const std::string& delimiters) {
  return std::ranges::max(delimiters, {}, [&](char delimiter) {
    const Row row = Splitter(delimiter).row_at(data);
    const bool has_text = std::ranges::any_of(row.cells, is_text, &Cell::content);
    return std::tuple(row.flaw.empty(), !has_text, row.cells.size() >= width && filled_width(row) <= width,
                      row.cells.size() > 1);
  });
}

// The data have the delimiter of the header, except below two kinds of header that do not show it.
inline char delimiter_of_data(const Layout& layout, Position data) {
  // NumPy's header is free text, so that "# t, x" may stand above columns that are set apart by spaces.
  if (layout.commented && layout.width > 1) {
    return best_delimiter(data, layout.width,
                          (layout.delimiter == spaces ? ";" : std::string{layout.delimiter}) + ";\t, ");
  }
  // A single name has no delimiter, but R writes one after each row name. A bare 1,5 or 1 500 is a single number.
  if (layout.header.cells.size() == 1) {
    for (const char delimiter : {'\t', ',', spaces}) {
      const Row row = Splitter(delimiter).row_at(data);
      const bool is_pair =
          row.flaw.empty() && row.cells.size() == 2 && !row.cells[0].content.empty() && row.cells[1].is_value();
      if (is_pair && (delimiter == '\t' || row.cells[0].quoted)) return delimiter;
    }
  }
  return layout.delimiter;
}

// The names stand for all the columns in order, and a column with a blank name is not read.
inline Layout layout_without_header(const std::vector<std::string>& names, Position start, const std::string& source) {
  Row header;
  header.next = start;
  std::vector<std::size_t> columns;
  for (const std::string& name : names) {
    if (!folded(name).empty()) columns.push_back(header.cells.size());
    header.cells.push_back({.content = name, .quoted = true});
  }
  if (columns.empty()) misuse(source, ": no column was asked for. Name at least one");
  const std::optional<Position> data = first_data(start);
  if (!data) misuse(source, ": no numbers, since every line is blank or starts with #");
  Layout layout(std::move(header), best_delimiter(*data, names.size(), ";\t, "));
  layout.width = names.size();
  layout.columns = std::move(columns);
  return layout;
}

}  // namespace costate::detail::io
