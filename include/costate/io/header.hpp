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

#include "costate/core/error.hpp"
#include "costate/io/number.hpp"
#include "costate/io/rows.hpp"
#include "costate/io/spelling.hpp"

namespace costate::detail::io {

inline constexpr std::size_t max_header_line = 10'000;

struct Header {
  Row row;
  char delimiter = ',';
  std::vector<std::size_t> columns;  // of each name asked for

  [[nodiscard]] std::string_view name(std::size_t column) const {
    return column < row.cells.size() ? unguarded(row.cells[column].content) : std::string_view();
  }
};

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

  // A title may hold the names too, so the header is the last row that does before the numbers begin.
  [[nodiscard]] Header find(Position at) const {
    const std::string delimiters = delimiters_of(at.rest);
    std::optional<Candidate> best;
    bool titled = false;
    while (!at.rest.empty() && at.line <= max_header_line) {
      if (best && complete(*best) && holds_data(*best, at)) break;
      Candidate candidate = best_split(at, delimiters);
      if (candidate.header.row.blank() && candidate.header.row.flaw.empty()) continue;
      titled = best.has_value();
      if (!best || complete(candidate) || (!complete(*best) && candidate.rank() > best->rank())) {
        best = std::move(candidate);
      }
    }
    if (!best) misuse(source_, ": no header, since the text is empty or blank. Put the column names above the numbers");
    Header header = resolve(*best);
    // Otherwise a name that is only a label in some last row would give an empty table.
    if (titled && at.rest.empty() && best->header.row.next.rest.find_first_not_of("\r\n") == std::string_view::npos) {
      misuse(where(header, header.columns[0]), "no numbers follow this name. Ask for the names in the header");
    }
    return header;
  }

 private:
  struct Candidate {
    Header header;
    std::vector<std::pair<std::size_t, std::size_t>> matches;  // (key, column), sorted
    std::size_t found = 0;                                     // distinct keys
    std::size_t words = 0;                                     // cells of text, outside comments

    [[nodiscard]] std::pair<std::size_t, std::size_t> rank() const { return {found, words}; }
  };

  // Excel's first line "sep=;" names the delimiter. Otherwise the semicolon comes first, so that a single column is not
  // split at its decimal commas.
  static std::string delimiters_of(std::string_view content) {
    std::string_view line = content.substr(0, content.find_first_of("\r\n"));
    if (line.size() == 7 && line.starts_with('"') && line.ends_with('"')) line = line.substr(1, 5);
    const bool named = line.size() >= 5 && folded(line.substr(0, 4)) == "sep=" &&
                       std::string_view(",;\t|").find(line[4]) != std::string_view::npos;
    return named ? std::string(1, line[4]) : ";\t,";
  }

  [[nodiscard]] bool complete(const Candidate& candidate) const { return candidate.found == keys_.size(); }

  [[nodiscard]] Candidate split(Position at, char delimiter) const {
    Candidate candidate;
    Header& header = candidate.header;
    header.row = Splitter(delimiter).row_at(at);
    header.delimiter = delimiter;
    const bool comment = header.row.like_comment();
    for (std::size_t column = 0; column < header.row.cells.size() - (header.row.flaw.empty() ? 0 : 1); ++column) {
      const std::string_view name = header.name(column);
      auto key = keys_.find(folded(name));
      // NumPy writes its header as a comment.
      if (key == keys_.end() && column == 0 && name.starts_with("# ")) key = keys_.find(folded(name.substr(1)));
      if (key != keys_.end()) candidate.matches.emplace_back(key->second, column);
      if (!comment && is_text(name)) ++candidate.words;
    }
    std::ranges::sort(candidate.matches);
    for (std::size_t i = 0; i < candidate.matches.size(); ++i) {
      if (i == 0 || candidate.matches[i].first != candidate.matches[i - 1].first) ++candidate.found;
    }
    return candidate;
  }

  // Moves past the longest reading of the row, so that no line is split again and again.
  Candidate best_split(Position& at, const std::string& delimiters) const {
    const auto merit = [](const Candidate& c) {
      return std::tuple(c.found, c.header.row.flaw.empty(), c.header.row.cells.size());
    };
    const Position start = at;
    std::optional<Candidate> best;
    for (const char delimiter : delimiters) {
      Candidate candidate = split(start, delimiter);
      if (candidate.header.row.next.line > at.line) at = candidate.header.row.next;
      if (!best || merit(candidate) > merit(*best)) best = std::move(candidate);
    }
    return std::move(*best);
  }

  static bool holds_data(const Candidate& candidate, Position at) {
    const Row row = Splitter(candidate.header.delimiter).row_at(at);
    if (row.like_comment()) return false;
    return std::ranges::any_of(candidate.matches, [&](const auto& match) {
      return match.second < row.cells.size() && is_number(row.cells[match.second].content);
    });
  }

  [[nodiscard]] Header resolve(const Candidate& candidate) const {
    Header header = candidate.header;
    if (!header.row.flaw.empty()) {
      misuse(place(source_, header.row.cells.back().line, header.row.cells.size() - 1), header.row.flaw);
    }
    std::map<std::size_t, std::string_view> taken;
    for (const std::string& name : names_) {
      const std::size_t column = column_of(name, candidate);
      const std::string_view other = taken.emplace(column, name).first->second;
      if (other != name) {
        misuse(where(header, column), "this one column answers to both ", shown(other), " and ", shown(name),
               ". Give each a column of its own");
      }
      header.columns.push_back(column);
    }
    return header;
  }

  // The exact spelling comes first, so that t and T can be two columns.
  [[nodiscard]] std::size_t column_of(const std::string& name, const Candidate& candidate) const {
    const Header& header = candidate.header;
    const std::size_t key = keys_.at(folded(name));
    std::vector<std::size_t> alike;
    std::vector<std::size_t> exact;
    for (auto match = std::ranges::lower_bound(candidate.matches, std::pair(key, std::size_t{0}));
         match != candidate.matches.end() && match->first == key; ++match) {
      (header.name(match->second) == name ? exact : alike).push_back(match->second);
    }
    const std::vector<std::size_t>& columns = exact.empty() ? alike : exact;
    if (columns.empty()) refuse_missing(name, header);
    if (columns.size() > 1) {
      misuse(where(header, columns[1]), "the name ", shown(name), " also fits column ", columns[0] + 1,
             ". Rename one of them");
    }
    return columns[0];
  }

  [[noreturn]] void refuse_missing(const std::string& name, const Header& header) const {
    constexpr std::size_t most = 50;
    const std::size_t count = header.row.cells.size();
    std::string names;
    for (std::size_t column = 0; column < std::min(count, most); ++column) {
      names += (column == 0 ? "" : ", ") + shown(header.name(column));
    }
    misuse(source_, ", line ", header.row.cells[0].line, ": no column is named ", shown(name), "; found ", names,
           count > most ? text(" and ", count - most, " more") : "",
           ". Ask for one of these, or put the name in the header: UTF-8 text within the first ", max_header_line,
           " lines, split by commas, semicolons or tabs");
  }

  [[nodiscard]] std::string where(const Header& header, std::size_t column) const {
    return place(source_, header.row.cells[column].line, column, header.name(column));
  }

  std::vector<std::string> names_;
  std::string source_;
  std::map<std::string, std::size_t> keys_;  // the folded names, numbered
};

}  // namespace costate::detail::io
