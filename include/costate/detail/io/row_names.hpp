// Decides what it means that rows have one cell more than the header. R's write.table starts each row with a name that
// has no heading. But the extra cell may also be the last: a delimiter at the end of the row, a remark, or the decimals
// of a number that was split at its comma. The wrong choice would shift every column, so a doubt is refused.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/layout.hpp"
#include "costate/detail/io/number.hpp"
#include "costate/detail/io/rows.hpp"

namespace costate::detail::io {

// Between single spaces, an empty cell shows only as one space too many.
inline bool has_extra_cell(const Row& row, const Layout& layout) {
  return row.cells.size() == layout.width + 1 || (row.slots == layout.width + 1 && layout.header.slots == layout.width);
}

// Returns the first rows of data, or none if the very first has no extra cell.
inline std::vector<Row> sample_longer_rows(const Layout& layout) {
  constexpr std::size_t most_cells = 100'000;  // bounds the memory that the sample takes
  std::vector<Row> rows;
  std::size_t cells = 0;
  for (Position at = layout.header.next; !at.rest.empty() && cells < most_cells;) {
    const Row row = Splitter(layout.delimiter).row_at(at);
    at = row.next;
    if (layout.skips(row)) continue;
    if (!row.flaw.empty() || (rows.empty() && !has_extra_cell(row, layout))) break;
    cells += row.cells.size();
    rows.push_back(row);
  }
  return rows;
}

// Whether the rows start with 1, 2, 3, ..., which begins anew where a table was appended.
inline bool are_numbered(const std::vector<Row>& rows) {
  std::size_t count = 0;
  return std::ranges::all_of(rows, [&](const Row& row) {
    count = count > 1 && row.cells[0].content == "1" ? 1 : count + 1;
    return row.cells[0].content == std::to_string(count);
  });
}

// Whether the extra cell cannot be a part of the one before it. Commas and spaces also occur inside text, and commas
// inside numbers.
inline bool extra_is_whole(const Row& row, const Layout& layout) {
  if (filled_width(row) != layout.width + 1) return false;
  const Cell& extra = row.cells[layout.width];
  if (layout.delimiter == ',') return extra.is_value() && !all_digits(extra.content);
  return layout.delimiter != spaces || extra.is_value();
}

// Throws if the rows may have names but do not prove it. docs/tables.md has these rules as a table.
inline bool has_row_names(const Layout& layout, const std::string& source) {
  using std::ranges::all_of;
  using std::ranges::any_of;
  const std::vector<Row> rows = sample_longer_rows(layout);
  if (rows.empty()) return false;
  const auto starts_with_word = [](const Row& row) { return is_text(row.cells[0].content); };
  const auto starts_with_index = [](const Row& row) {
    return all_digits(row.cells[0].content) && !row.cells[0].content.starts_with('0');
  };
  const auto fills_extra = [&](const Row& row) { return filled_width(row) == layout.width + 1; };
  const auto has_bare_value = [](const Row& row) {
    return any_of(row.cells, [](const Cell& cell) { return !cell.quoted && cell.is_value(); });
  };
  std::set<std::string> labels;
  const bool numbered = are_numbered(rows);
  const bool like_names =
      numbered || all_of(rows, [&](const Row& row) {
        return (starts_with_word(row) || starts_with_index(row)) && labels.insert(row.cells[0].content).second;
      });

  bool possible = like_names;
  bool certain = false;
  if (layout.header.cells.size() > layout.width) {
    // A header that ends in a delimiter has room for the extra cell, unless a spreadsheet has padded a file of R.
    possible = numbered && all_of(rows, fills_extra);
  } else if (layout.header.cells[0].quoted && all_of(rows, [](const Row& row) { return row.cells[0].quoted; })) {
    // R quotes row names even when they are numbers, and leaves other numbers bare.
    const bool quoted_indices = all_of(rows, starts_with_index) && any_of(rows, has_bare_value);
    possible = like_names || quoted_indices;
    certain = any_of(rows, fills_extra) || (like_names && quoted_indices);
  } else if (like_names && !layout.commented) {
    certain = (numbered || all_of(rows, starts_with_word)) &&
              any_of(rows, [&](const Row& row) { return extra_is_whole(row, layout); }) &&
              all_of(rows, [&](const Row& row) { return has_extra_cell(row, layout); });
  }
  if (possible && !certain) {
    misuse(place(source, rows[0].cells[0].line, 0), "the row has one cell more than the header has names, which is ",
           "ambiguous. Set TableOptions::row_names to true if each row starts with a row name, as R writes it, ",
           "or to false if each ends in a spare delimiter. If the last column lacks a name, add it");
  }
  return certain;
}

}  // namespace costate::detail::io
