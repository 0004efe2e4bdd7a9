// Splits text into rows of cells, with the quoting of RFC 4180.
#pragma once

#include <algorithm>
#include <boost/token_functions.hpp>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "costate/core/error.hpp"
#include "costate/io/number.hpp"
#include "costate/io/spelling.hpp"

namespace costate::detail::io {

inline constexpr std::size_t max_columns = 100'000;

// The text that is still to be read, which ends in a line break, and the line on which it starts.
struct Position {
  std::string_view rest;
  std::size_t line = 1;

  // A CRLF is passed whole.
  void advance(std::size_t count) {
    if (rest.substr(count - 1).starts_with("\r\n")) ++count;
    for (std::size_t i = 0; i < count; ++i) {
      if (rest[i] == '\n' || (rest[i] == '\r' && !rest.substr(i).starts_with("\r\n"))) ++line;
    }
    rest.remove_prefix(count);
  }

  void skip_line() { advance(rest.find_first_of("\r\n") + 1); }
};

struct Cell {
  std::string content;
  std::size_t line = 0;
  bool quoted = false;
};

struct Row {
  std::vector<Cell> cells;
  std::string flaw;  // why the last cell is malformed, if it is
  Position next;

  [[nodiscard]] bool blank() const {
    return std::ranges::all_of(cells, [](const Cell& cell) { return cell.content.empty(); });
  }

  [[nodiscard]] bool like_comment() const {
    const std::string& first = cells[0].content;
    return !cells[0].quoted && first.starts_with('#') && !means_missing(first) && !is_error_value(first);
  }
};

class Splitter {
 public:
  explicit Splitter(char delimiter)
      : delimiter_(delimiter), plain_("", {delimiter, '\r', '\n'}, ""), quoted_("", {delimiter, '\r', '\n'}, "\"") {}

  // A malformed row ends with the line of its flaw, so that a stray quote in a title hides nothing below it.
  Row row_at(Position at) {
    Row row;
    for (bool more = true; more;) {
      Cell& cell = row.cells.emplace_back(Cell{.content = {}, .line = at.line});
      // A quote inside a cell, as in 5" pipe, is an ordinary character.
      std::string_view raw = next_cell(plain_, at.rest);
      cell.quoted = trimmed(raw).starts_with('"');
      if (cell.quoted) {
        raw = next_cell(quoted_, at.rest);
        row.flaw = unquote(trimmed(raw), cell.content);
      } else {
        cell.content = trimmed(raw);
      }
      if (row.cells.size() > max_columns) {
        row.flaw = text("the row has more cells than the limit of ", max_columns, ". Keep fewer columns");
      }
      if (!row.flaw.empty()) {
        at.skip_line();
        break;
      }
      more = at.rest[raw.size()] == delimiter_;
      at.advance(raw.size() + 1);
    }
    row.next = at;
    return row;
  }

 private:
  using Separator = boost::escaped_list_separator<char>;

  // Boost finds the end of the cell. Its own copy is no use, since it drops doubled quotes.
  std::string_view next_cell(Separator& separator, std::string_view rest) {
    const char* next = rest.data();
    separator(next, rest.data() + rest.size(), token_);
    return rest.substr(0, static_cast<std::size_t>(next - 1 - rest.data()));
  }

  // Returns the flaw, if there is one.
  static std::string_view unquote(std::string_view raw, std::string& content) {
    for (std::size_t i = 1; i < raw.size(); ++i) {
      if (raw[i] == '"') {
        if (++i == raw.size()) return {};
        if (raw[i] != '"') return "text follows the closing quote. Close the quote at the end, and double those inside";
      }
      content += raw[i];
    }
    return "the quote is never closed. Close it, or remove it";
  }

  char delimiter_;
  Separator plain_;
  Separator quoted_;
  std::string token_;
};

// Columns count from 0 here, and from 1 in the message.
inline std::string place(const std::string& source, std::size_t line, std::size_t column, std::string_view name = {}) {
  return text(source, ", line ", line, ", column ", column + 1, name.empty() ? "" : " (" + shown(name) + ")", ": ");
}

}  // namespace costate::detail::io
