// Finds the header and the delimiter together: the row, and the way to split it, that give the names asked for.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/layout.hpp"
#include "costate/detail/io/number.hpp"
#include "costate/detail/io/rows.hpp"
#include "costate/detail/io/spelling.hpp"

namespace costate::detail::io {

// The search ends at this line, so that a large file without the names is refused quickly.
inline constexpr std::size_t max_header_line = 10'000;

class HeaderSearch {
 public:
  HeaderSearch(std::vector<std::string> names, std::string source)
      : names_(std::move(names)), source_(std::move(source)) {
    if (names_.empty()) misuse(source_, ": no column was asked for. Name at least one");
    for (const std::string& name : names_) {
      if (folded(name).empty()) misuse(source_, ": a column with a blank name was asked for. Give its name");
      keys_.emplace(folded(name), keys_.size());
    }
  }

  // Spaces are the last resort, since they also split names and sentences.
  [[nodiscard]] Layout find(Position at) const {
    const std::vector<Candidate> delimited = scan(at, delimiters_of(at.rest));
    if (delimited.empty()) {
      misuse(source_, ": no header, since the text is empty or blank. Put the column names above the numbers");
    }
    if (complete(delimited.back())) return resolve(delimited.back());
    const std::vector<Candidate> spaced = scan(at, {spaces});
    if (const Candidate* header = as_wide_as_data(spaced)) return resolve(*header);
    // No row is a clear header. The fault is reported for the way of splitting that gave several cells.
    const bool was_split = delimited.back().layout.header.cells.size() > 1;
    return resolve(was_split || spaced.empty() ? delimited.back() : spaced.back());
  }

 private:
  // A row that may be the header, split at one delimiter.
  struct Candidate {
    Layout layout;
    std::vector<std::pair<std::size_t, std::size_t>> matches;  // (key, column), sorted
    std::size_t found = 0;                                     // how many of the names it holds
    std::size_t words = 0;                                     // cells of text, outside comments
    bool below_text = false;                                   // some row above it is not blank

    [[nodiscard]] std::pair<std::size_t, std::size_t> rank() const { return {found, words}; }
  };

  // Returns the rows that hold all the names, down to where the numbers begin. A title may be among them, so the header
  // is the last. If there is none, the result is the one row that comes nearest.
  [[nodiscard]] std::vector<Candidate> scan(Position at, const std::string& delimiters) const {
    std::vector<Candidate> rows;
    while (!at.rest.empty() && at.line <= max_header_line) {
      const bool have_all = !rows.empty() && complete(rows.back());
      if (have_all && holds_data(rows.back(), at)) break;
      Candidate candidate = best_split(at, delimiters);
      if (candidate.layout.header.blank() && candidate.layout.header.flaw.empty()) continue;
      candidate.below_text = !rows.empty();
      if (!have_all && !rows.empty() && candidate.rank() > rows.back().rank()) rows.clear();
      if (rows.empty() || complete(candidate)) rows.push_back(std::move(candidate));
    }
    return rows;
  }

  // A sentence that is split at spaces may hold all the names too. The header is told from it by its width, which is
  // that of the data, or one less if the rows have names. Returns null if no row fits.
  [[nodiscard]] const Candidate* as_wide_as_data(const std::vector<Candidate>& rows) const {
    if (rows.empty() || !complete(rows.back())) return nullptr;
    const Layout& last = rows.back().layout;
    const std::optional<Position> data = first_data(last.header.next);
    if (!data) return nullptr;
    const std::size_t width = filled_width(Splitter(delimiter_of_data(last, *data)).row_at(*data));
    const Candidate* header = nullptr;
    for (const Candidate& row : rows) {
      if (row.layout.width != width) continue;
      if (header != nullptr && row.layout.commented && row.matches != header->matches) {
        misuse(where(row.layout, 0), "both this line and line ", header->layout.header.cells[0].line,
               " could be the header. Delete or reword the one that is not");
      }
      header = &row;
    }
    const auto short_by_one = [&](const Candidate& row) { return row.layout.width + 1 == width; };
    const auto other = std::ranges::find_if(rows.rbegin(), rows.rend(), short_by_one);
    return header != nullptr || other == rows.rend() ? header : &*other;
  }

  // Excel's first line "sep=;" names the delimiter. Otherwise the semicolon comes first, so that a single column is not
  // split at its decimal commas.
  static std::string delimiters_of(std::string_view content) {
    std::string_view line = content.substr(0, content.find_first_of("\r\n"));
    if (line.size() == std::string_view(R"("sep=;")").size() && line.starts_with('"') && line.ends_with('"')) {
      line = line.substr(1, line.size() - 2);
    }
    const bool named = line.size() >= 5 && folded(line.substr(0, 4)) == "sep=" &&
                       std::string_view(",;\t|").find(line[4]) != std::string_view::npos;
    return named ? std::string(1, line[4]) : ";\t,";
  }

  [[nodiscard]] bool complete(const Candidate& candidate) const { return candidate.found == keys_.size(); }

  [[nodiscard]] Candidate split(Position at, char delimiter) const {
    Candidate candidate{.layout = Layout(Splitter(delimiter).row_at(at), delimiter), .matches = {}};
    const Layout& layout = candidate.layout;
    // Where tabs stand between the names, a space is part of a name.
    if (delimiter == spaces && trimmed(layout.header.written).find('\t') != std::string_view::npos) return candidate;
    for (std::size_t column = 0; column < layout.header.cells.size() - (layout.header.flaw.empty() ? 0 : 1); ++column) {
      const std::string_view name = layout.name(column);
      auto key = keys_.find(folded(name));
      // NumPy writes its header as a comment.
      if (key == keys_.end() && column == 0 && name.starts_with(delimiter == spaces ? "#" : "# ")) {
        key = keys_.find(folded(name.substr(1)));
      }
      if (key != keys_.end()) candidate.matches.emplace_back(key->second, column);
      if (!layout.commented && is_text(name)) ++candidate.words;
    }
    std::ranges::sort(candidate.matches);
    for (std::size_t i = 0; i < candidate.matches.size(); ++i) {
      if (i == 0 || candidate.matches[i].first != candidate.matches[i - 1].first) ++candidate.found;
    }
    return candidate;
  }

  // A quote may make a row span more lines under one delimiter than under another. `at` moves past the longest reading,
  // so that the time stays linear in the size of the file.
  Candidate best_split(Position& at, const std::string& delimiters) const {
    const auto merit = [](const Candidate& c) {
      return std::tuple(c.found, c.layout.header.flaw.empty(), c.layout.header.cells.size());
    };
    const Position start = at;
    std::optional<Candidate> best;
    for (const char delimiter : delimiters) {
      Candidate candidate = split(start, delimiter);
      if (candidate.layout.header.next.line > at.line) at = candidate.layout.header.next;
      if (!best || merit(candidate) > merit(*best)) best = std::move(candidate);
    }
    return std::move(*best);
  }

  // Whether the row at `at` has a value below one of the names that the candidate holds.
  static bool holds_data(const Candidate& candidate, Position at) {
    const Layout& layout = candidate.layout;
    const Row row = Splitter(delimiter_of_data(layout, at)).row_at(at);
    if (row.like_comment() || row.is_nonmem_title()) return false;
    const auto has_value = [&](std::size_t column) {
      return column < row.cells.size() && row.cells[column].is_value();
    };
    const bool may_be_shifted = row.cells.size() == layout.width + 1;  // by row names
    return std::ranges::any_of(candidate.matches, [&](const auto& match) {
      return has_value(match.second) || (may_be_shifted && has_value(match.second + 1));
    });
  }

  // Takes the candidate as the header and finds the column of each name, or throws.
  [[nodiscard]] Layout resolve(const Candidate& candidate) const {
    Layout layout = candidate.layout;
    const Row& header = layout.header;
    if (!header.flaw.empty()) misuse(place(source_, header.cells.back().line, header.cells.size() - 1), header.flaw);
    std::map<std::size_t, std::string_view> taken;
    for (const std::string& name : names_) {
      const std::size_t column = column_of(name, candidate);
      const std::string_view other = taken.emplace(column, name).first->second;
      if (other != name) {
        misuse(where(layout, column), "this one column answers to both ", shown(other), " and ", shown(name),
               ". Give each a column of its own");
      }
      layout.columns.push_back(column);
    }
    // Without this check, a name that is only a label in the last row would give an empty table.
    if (candidate.below_text && header.next.rest.find_first_not_of("\r\n") == std::string_view::npos) {
      misuse(where(layout, layout.columns[0]), "no numbers follow this name. Ask for the names in the header");
    }
    if (const std::optional<Position> data = first_data(header.next)) {
      layout.delimiter = delimiter_of_data(layout, *data);
    }
    return layout;
  }

  // The exact spelling comes first, so that t and T can be two columns.
  [[nodiscard]] std::size_t column_of(const std::string& name, const Candidate& candidate) const {
    const Layout& layout = candidate.layout;
    const std::size_t key = keys_.at(folded(name));
    std::vector<std::size_t> alike;
    std::vector<std::size_t> exact;
    for (auto match = std::ranges::lower_bound(candidate.matches, std::pair(key, std::size_t{0}));
         match != candidate.matches.end() && match->first == key; ++match) {
      (layout.name(match->second) == name ? exact : alike).push_back(match->second);
    }
    const std::vector<std::size_t>& columns = exact.empty() ? alike : exact;
    if (columns.empty()) refuse_missing(name, layout);
    if (columns.size() > 1) {
      misuse(where(layout, columns[1]), "the name ", shown(name), " also fits column ", columns[0] + 1,
             ". Rename one of them");
    }
    return columns[0];
  }

  [[noreturn]] void refuse_missing(const std::string& name, const Layout& layout) const {
    constexpr std::size_t most_listed = 50;  // keeps the message readable for a very wide table
    const std::size_t count = layout.header.cells.size();
    std::string names;
    for (std::size_t column = 0; column < std::min(count, most_listed); ++column) {
      names += (column == 0 ? "" : ", ") + shown(layout.name(column));
    }
    misuse(source_, ", line ", layout.header.cells[0].line, ": no column is named ", shown(name), "; found ", names,
           count > most_listed ? text(" and ", count - most_listed, " more") : "",
           ". Ask for one of these, or put the name in the header: UTF-8 text within the first ", max_header_line,
           " lines, split by commas, semicolons, tabs or spaces. If there is no header, set TableOptions::header to "
           "false");
  }

  [[nodiscard]] std::string where(const Layout& layout, std::size_t column) const {
    return place(source_, layout.header.cells[column].line, column, layout.name(column));
  }

  std::vector<std::string> names_;
  std::string source_;
  std::map<std::string, std::size_t> keys_;  // the folded names, numbered
};

}  // namespace costate::detail::io
