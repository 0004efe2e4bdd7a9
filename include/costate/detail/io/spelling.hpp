// How names are compared, kept from running as formulas, and shown in messages. Nothing here depends on the locale.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace costate::detail::io {

// Removes spaces and tabs from both ends, and also the no-break spaces that come with text pasted from a web page.
inline std::string_view trimmed(std::string_view cell) {
  static constexpr std::array<std::string_view, 4> blanks = {" ", "\t", "\xC2\xA0", "\xE2\x80\xAF"};
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : blanks) {
      // One byte is compared first, which spares nearly every cell a call of memcmp.
      if (cell.starts_with(space.front()) && cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space.back()) && cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

inline char lower_case(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// Returns the form in which names are compared: in lower case, with one plain space for each run of spaces and line
// breaks.
inline std::string folded(std::string_view name) {
  std::string result;
  for (name = trimmed(name); !name.empty();) {
    const bool no_break = name.starts_with("\xC2\xA0");
    const char c = name.front();
    name.remove_prefix(no_break ? 2 : 1);
    if (!no_break && c != ' ' && c != '\t' && c != '\r' && c != '\n') {
      result += lower_case(c);
    } else if (!result.empty() && result.back() != ' ') {
      result += ' ';
    }
  }
  if (result.ends_with(' ')) result.pop_back();
  return result;
}

// Looks past apostrophes, so that guarding a name that already starts with one can be undone too.
inline bool looks_like_formula(std::string_view name) {
  const std::size_t first = name.find_first_not_of("' \t\r\n");
  return first != std::string_view::npos && std::string_view("=+-@").find(name[first]) != std::string_view::npos;
}

// Quotes do not stop a spreadsheet from running a cell; a leading apostrophe does.
inline std::string guarded(const std::string& name) { return looks_like_formula(name) ? '\'' + name : name; }

inline std::string_view unguarded(std::string_view name) {
  return name.starts_with('\'') && looks_like_formula(name) ? name.substr(1) : name;
}

// Quotes a cell for a message, without its control characters.
inline std::string shown(std::string_view cell) {
  // A long cell is cut short, so that the message stays readable. A UTF-8 character that has begun may still end.
  constexpr std::size_t most_bytes = 60;
  constexpr std::size_t longest_character = 4;
  std::string result = "\"";
  for (const char c : cell) {
    const auto byte = static_cast<unsigned char>(c);
    const bool inside_character = (byte & 0xC0) == 0x80;
    if (result.size() > most_bytes + (inside_character ? longest_character : 0)) return result + "...\"";
    result += byte < 0x20 || byte == 0x7F ? ' ' : c;
  }
  return result + '"';
}

}  // namespace costate::detail::io
