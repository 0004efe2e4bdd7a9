// Reads a table of PEtab: cells between tabs, under a row of column names.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/io/read_text.hpp"
#include "costate/detail/io/rows.hpp"

namespace costate::detail::petab {

// One cell. That of a column which the table lacks is empty.
struct Entry {
  std::string_view content;
  const std::string* source;
  std::size_t line;
  std::size_t column;
  std::string_view name;  // of the column

  static constexpr std::size_t no_column = std::string::npos;

  // The start of a message.
  [[nodiscard]] std::string place() const {
    return column == no_column ? text(*source, ", line ", line, ", without the column ", name, ": ")
                               : io::place(*source, line, column, name);
  }

  // Programs write an empty cell also as NaN or NA.
  [[nodiscard]] bool is_empty() const {
    return content.empty() || content == "NA" || content == "#N/A" || io::folded(content) == "nan";
  }

  [[nodiscard]] std::optional<double> as_number() const {
    const io::Number found = io::parse_number(content);
    if (found.kind == io::Number::Kind::out_of_range) {
      misuse(place(), io::shown(content), " is beyond the range of double");
    }
    if (found.kind != io::Number::Kind::number) return std::nullopt;
    if (found.mark == ',') {
      misuse(place(), io::shown(content),
             " has a comma. Write numbers with a decimal point, and lists with semicolons");
    }
    return found.value;
  }

  [[nodiscard]] double number() const {
    const std::optional<double> found = is_empty() ? std::nullopt : as_number();
    if (!found) misuse(place(), "this is ", shown(), ", expected a number");
    return *found;
  }

  [[nodiscard]] double finite_number() const {
    if (const double found = number(); std::isfinite(found)) return found;
    misuse(place(), "this is ", shown(), ", expected a finite number");
  }

  [[nodiscard]] std::string identifier() const {
    const auto is_plain = [](char c) {
      return c == '_' || (c >= '0' && c <= '9') || (io::lower_case(c) >= 'a' && io::lower_case(c) <= 'z');
    };
    if (content.empty() || !std::ranges::all_of(content, is_plain)) {
      misuse(place(), "this is ", shown(), ", expected an identifier of letters, digits and underscores");
    }
    return std::string(content);
  }

  // Returns the place of the cell among these words. An empty cell means the first.
  [[nodiscard]] std::size_t choice(std::initializer_list<std::string_view> words) const {
    if (is_empty()) return 0;
    std::string all;
    for (std::size_t k = 0; k < words.size(); ++k) {
      if (io::folded(content) == io::folded(words.begin()[k])) return k;
      all += text(k == 0 ? "" : ", ", words.begin()[k]);
    }
    unsupported(place(), shown(), " is not supported. Use one of ", all);
  }

  // The items between its semicolons.
  [[nodiscard]] std::vector<Entry> items() const {
    std::vector<Entry> found;
    for (std::size_t from = 0; from <= content.size() && !is_empty();) {
      const std::size_t end = std::min(content.find(';', from), content.size());
      found.emplace_back(*this).content = io::trimmed(content.substr(from, end - from));
      from = end + 1;
    }
    return found;
  }

  [[nodiscard]] std::string shown() const { return content.empty() ? "empty" : io::shown(content); }
};

class Tsv {
 public:
  Tsv(const std::filesystem::path& file, std::initializer_list<std::string_view> required) : source_(file.string()) {
    const std::string all = io::read_text(file) + '\n';
    for (io::Position at{all}; !at.rest.empty();) {
      io::Row row = io::Splitter('\t').row_at(at);
      at = row.next;
      if (!row.flaw.empty()) misuse(io::place(source_, row.cells.back().line, row.cells.size() - 1), row.flaw);
      if (row.blank()) continue;
      if (header_.empty()) {
        read_header(std::move(row.cells), required);
      } else {
        add_row(std::move(row.cells));
      }
    }
    if (header_.empty()) misuse(source_, ": the file is empty, expected a table with the column ", *required.begin());
  }

  [[nodiscard]] std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] std::size_t columns() const { return header_.size(); }

  [[nodiscard]] Entry heading(std::size_t column) const {
    return {header_[column].content, &source_, header_[column].line, column, {}};
  }

  [[nodiscard]] Entry at(std::size_t row, std::size_t column) const {
    const std::vector<io::Cell>& cells = rows_[row];
    const std::string_view content = column < cells.size() ? cells[column].content : std::string_view();
    return {content, &source_, cells[0].line, column, header_[column].content};
  }

  // PEtab allows further columns. So that one is not passed over for a slip in its case, the case does not matter.
  [[nodiscard]] std::size_t column_named(std::string_view name) const {
    const auto found = columns_.find(io::folded(name));
    return found == columns_.end() ? Entry::no_column : found->second;
  }

  [[nodiscard]] Entry at(std::size_t row, std::string_view name) const {
    const std::size_t column = column_named(name);
    return column == Entry::no_column ? Entry{{}, &source_, rows_[row][0].line, column, name} : at(row, column);
  }

 private:
  void read_header(std::vector<io::Cell> cells, std::initializer_list<std::string_view> required) {
    header_ = std::move(cells);
    std::set<std::string_view> seen;
    for (std::size_t k = 0; k < header_.size(); ++k) {
      if (header_[k].content.empty()) continue;
      if (!seen.insert(header_[k].content).second) {
        misuse(heading(k).place(), "the column ", heading(k).shown(), " comes twice. Remove one");
      }
      columns_.try_emplace(io::folded(header_[k].content), k);
    }
    for (const std::string_view name : required) {
      if (column_named(name) == Entry::no_column) {
        misuse(source_, ", line ", header_[0].line, ": the table has no column ", name,
               ". Its first row, which starts with ", heading(0).shown(),
               ", must name the columns, with tabs between them");
      }
    }
  }

  void add_row(std::vector<io::Cell> cells) {
    while (cells.back().content.empty()) cells.pop_back();
    if (cells.size() > header_.size()) {
      misuse(io::place(source_, cells[0].line, cells.size() - 1), "the row has ", cells.size(),
             " cells, expected at most ", header_.size(), ", one for each column");
    }
    rows_.push_back(std::move(cells));
  }

  std::string source_;
  std::vector<io::Cell> header_;
  std::map<std::string, std::size_t> columns_;
  std::vector<std::vector<io::Cell>> rows_;
};

}  // namespace costate::detail::petab
