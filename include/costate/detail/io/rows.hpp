// Splits text into rows of cells, with the quoting of RFC 4180 or of R's write.table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/number.hpp"
#include "costate/detail/io/spelling.hpp"

namespace costate::detail::io {

// A cell takes far more memory than its delimiter, so this limit bounds what one long line can claim.
inline constexpr std::size_t max_columns = 100'000;

// As a delimiter, this stands for any run of spaces and tabs.
inline constexpr char spaces = ' ';

// The text that is still to be read, which ends in a line break, and the line on which it starts.
struct Position {
  std::string_view rest;
  std::size_t line = 1;

  // Moves on by `count` characters, or by one more if that would split a CRLF.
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

  // Whether the cell holds a number, or a mark for a missing one such as NA.
  [[nodiscard]] bool is_value() const { return !content.empty() && !is_text(content); }
};

struct Row {
  std::vector<Cell> cells;
  std::string flaw;          // why the last cell is malformed, if it is
  std::string_view written;  // the row as it stands in the text, without its line break
  std::size_t slots = 0;     // how many cells there would be if each space of a run were a delimiter
  Position next;

  [[nodiscard]] bool blank() const {
    return std::ranges::all_of(cells, [](const Cell& cell) { return cell.content.empty(); });
  }

  [[nodiscard]] bool like_comment() const {
    const std::string& first = cells[0].content;
    return !cells[0].quoted && first.starts_with('#') && !means_missing(first) && !is_error_value(first);
  }

  [[nodiscard]] bool is_nonmem_title() const { return written.starts_with("TABLE NO."); }
};

inline bool is_line_break(char c) { return c == '\r' || c == '\n'; }

class Splitter {
 public:
  explicit Splitter(char delimiter) : delimiter_(delimiter), spaced_(delimiter == spaces) {}

  // A malformed row ends with the line of its flaw, so that a stray quote in a title hides nothing below it.
  [[nodiscard]] Row row_at(Position at) const {
    const char* const start = at.rest.data();
    Row row;
    for (bool more = true; more;) {
      Cell cell{.content = {}, .line = at.line};
      std::size_t end = read_cell(at.rest, cell, row.flaw);
      if (row.cells.size() == max_columns && !is_gap(cell)) {
        row.flaw = text("the row has more cells than the limit of ", max_columns, ". Keep fewer columns");
      }
      if (!row.flaw.empty()) end = at.rest.find_first_of("\r\n");
      more = !is_line_break(at.rest[end]);
      if (!is_gap(cell) || (!more && row.cells.empty())) row.cells.push_back(std::move(cell));
      if (!row.cells.empty()) ++row.slots;
      row.written = {start, at.rest.data() + end};
      at.advance(end + 1);
    }
    row.next = at;
    return row;
  }

 private:
  // Whether the cell is empty only because two spaces follow each other.
  [[nodiscard]] bool is_gap(const Cell& cell) const { return spaced_ && !cell.quoted && cell.content.empty(); }

  // Returns the index of the next delimiter or line break. find_first_of would call memchr for every character.
  [[nodiscard]] std::size_t find_stop(std::string_view rest, std::size_t from) const {
    const auto is_stop = [&](char c) { return c == delimiter_ || is_line_break(c) || (spaced_ && c == '\t'); };
    return static_cast<std::size_t>(std::find_if(rest.begin() + from, rest.end(), is_stop) - rest.begin());
  }

  // Returns the index of the delimiter or line break after the cell, unless the cell has a flaw.
  std::size_t read_cell(std::string_view rest, Cell& cell, std::string& flaw) const {
    const std::size_t plain_end = find_stop(rest, 0);
    cell.content = trimmed(rest.substr(0, plain_end));
    // A quote inside a cell, as in 5" pipe, is an ordinary character.
    cell.quoted = cell.content.starts_with('"');
    if (!cell.quoted) return plain_end;

    // Spreadsheets write a quote inside quotes as "", and R writes it as \". The likelier form is tried first.
    bool closed = false;
    for (const char escape : std::string_view(spaced_ ? R"(\")" : R"("\)")) {
      const std::size_t after = unquote(rest, escape, cell.content);
      if (after == std::string_view::npos) continue;
      closed = true;
      const std::size_t end = find_stop(rest, after);
      if (trimmed(rest.substr(after, end - after)).empty()) return end;
    }
    flaw = closed ? "text follows the closing quote. Close the quote at the end, and double those inside"
                  : "the quote is never closed. Close it, or remove it";
    return plain_end;
  }

  // Returns the index after the closing quote, or npos. Between spaces any word may start with a quote, so there a cell
  // must close on its own line, or it could swallow rows.
  std::size_t unquote(std::string_view rest, char escape, std::string& content) const {
    content.clear();
    for (std::size_t i = rest.find('"') + 1; i < rest.size() && !(spaced_ && is_line_break(rest[i])); ++i) {
      if (rest[i] == escape && rest[i + 1] == '"') {
        ++i;
      } else if (rest[i] == '"') {
        return i + 1;
      }
      content += rest[i];
    }
    return std::string_view::npos;
  }

  char delimiter_;
  bool spaced_;
};

// Returns the start of a message about a cell. Columns count from 0 here, and from 1 in the message.
inline std::string place(const std::string& source, std::size_t line, std::size_t column, std::string_view name = {}) {
  return text(source, ", line ", line, ", column ", column + 1, name.empty() ? "" : " (" + shown(name) + ")", ": ");
}

}  // namespace costate::detail::io
