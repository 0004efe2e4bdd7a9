// How names are compared, kept from running as formulas, and shown in messages. Nothing here depends on the locale.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace costate::detail::io {

// Also the no-break and narrow no-break spaces, which come with text pasted from a page.
inline std::string_view trimmed(std::string_view cell) {
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : {" ", "\t", "\xC2\xA0", "\xE2\x80\xAF"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

// In lower case, with one plain space for each run of spaces and line breaks.
inline std::string folded(std::string_view name) {
  std::string result;
  for (name = trimmed(name); !name.empty();) {
    const bool no_break = name.starts_with("\xC2\xA0");
    const char c = name.front();
    name.remove_prefix(no_break ? 2 : 1);
    if (!no_break && c != ' ' && c != '\t' && c != '\r' && c != '\n') {
      result += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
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

// For a message: short, and without control characters.
inline std::string shown(std::string_view cell) {
  std::string result = "\"";
  for (const char c : cell) {
    const auto byte = static_cast<unsigned char>(c);
    const bool inside_character = (byte & 0xC0) == 0x80;
    if (result.size() > (inside_character ? 64U : 60U)) return result + "...\"";
    result += byte < 0x20 || byte == 0x7F ? ' ' : c;
  }
  return result + '"';
}

}  // namespace costate::detail::io
