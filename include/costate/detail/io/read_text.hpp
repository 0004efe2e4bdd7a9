// Reads a whole file or stream as UTF-8.
#pragma once

#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <istream>
#include <iterator>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "costate/detail/io/files.hpp"

namespace costate::detail::io {

inline std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units(bytes.size() / 2, u'\0');
  for (std::size_t i = 0; i < units.size(); ++i) {
    const auto first = static_cast<unsigned char>(bytes[2 * i]);
    const auto second = static_cast<unsigned char>(bytes[2 * i + 1]);
    units[i] = static_cast<char16_t>(big_endian ? first << 8 | second : second << 8 | first);
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

// Bytes that are not UTF-8 count as Latin-1, in which Excel on Windows writes ° and µ.
inline std::string as_utf8(std::string_view bytes) {
  using Utf8 = boost::locale::utf::utf_traits<char>;
  std::string text;
  text.reserve(bytes.size());
  for (const char* first = bytes.data(); first != bytes.data() + bytes.size();) {
    const char* next = first;
    const auto code = Utf8::decode(next, bytes.data() + bytes.size());
    const bool is_valid = boost::locale::utf::is_valid_codepoint(code);
    Utf8::encode(is_valid ? code : static_cast<unsigned char>(*first), std::back_inserter(text));
    first = is_valid ? next : first + 1;
  }
  return text;
}

inline std::string decode(std::string bytes, const std::string& source) {
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (big_endian || bytes.starts_with("\xFF\xFE")) {
    if (bytes.size() % 2 != 0) misuse(source, ": the UTF-16 text ends in the middle of a character. Save it again");
    bytes = from_utf16(bytes, big_endian);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (bytes.find('\0') != std::string::npos) {
    misuse(source, ": this is not text, since it holds zero bytes. Save the table as CSV in UTF-8");
  }
  return as_utf8(bytes);
}

inline std::string read_text(std::istream& in, const std::string& source, const SizeLimit& limit = {}) {
  if (!in) misuse(source, ": cannot read, since it is not open or has already failed");
  std::string bytes;
  std::array<char, 4096> block{};
  try {
    // Through the buffer, so that reaching the end does not trip a stream that is set to throw.
    while (const std::streamsize count = in.rdbuf()->sgetn(block.data(), block.size())) {
      check_size(bytes.size() + static_cast<std::size_t>(count), source, limit);
      bytes.append(block.data(), static_cast<std::size_t>(count));
    }
  } catch (const std::ios_base::failure& error) {
    misuse(source, ": cannot read: ", error.code().message());
  }
  return decode(std::move(bytes), source);
}

inline std::string read_text(const std::filesystem::path& file, const SizeLimit& limit = {}) {
  std::error_code error;
  if (std::filesystem::is_directory(file, error)) misuse(file.string(), ": this is a directory. Name a file in it");
  const auto size = std::filesystem::file_size(file, error);
  if (!error) check_size(size, file.string(), limit);
  std::ifstream in(file, std::ios::binary);
  if (!in) misuse(file.string(), ": cannot open: ", last_error().message(), ". Check the path");
  return read_text(in, file.string(), limit);
}

}  // namespace costate::detail::io
