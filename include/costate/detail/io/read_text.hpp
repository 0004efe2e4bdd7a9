// Reads a whole file or stream as UTF-8.
#pragma once

#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <istream>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "costate/detail/io/descriptor.hpp"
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

// Returns UTF-8 without a byte-order mark. `source` names the file in messages.
inline std::string decode(std::string bytes, const std::string& source) {
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (big_endian || bytes.starts_with("\xFF\xFE")) {
    if (bytes.size() % 2 != 0) misuse(source, ": the UTF-16 text ends in the middle of a character. Save it again");
    bytes = from_utf16(bytes, big_endian);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (bytes.find('\0') != std::string::npos) {
    misuse(source, ": this is not text, since it holds zero bytes. Save it as plain text in UTF-8, such as CSV");
  }
  return as_utf8(bytes);
}

// `read` fills the start of a block and returns the number of bytes, which is 0 at the end. The size is checked on the
// way, since a stream or a pipe does not tell it in advance.
template <std::invocable<std::span<char>> Read>
std::string read_blocks(Read read, const std::string& source, const SizeLimit& limit) {
  constexpr std::size_t block_size = 8192;  // large enough that the calls cost little beside the parsing
  std::string bytes;
  std::array<char, block_size> block{};
  try {
    while (const std::size_t count = read(block)) {
      check_size(bytes.size() + count, source, limit);
      bytes.append(block.data(), count);
    }
  } catch (const std::system_error& error) {
    misuse(source, ": cannot read: ", error.code().message());
  }
  return decode(std::move(bytes), source);
}

// The stream's buffer is read directly, so that reaching the end does not trip a stream that is set to throw.
inline std::string read_text(std::istream& in, const std::string& source, const SizeLimit& limit = {}) {
  if (!in) misuse(source, ": cannot read, since it is not open or has already failed");
  const auto read = [&](std::span<char> block) {
    return static_cast<std::size_t>(in.rdbuf()->sgetn(block.data(), std::ssize(block)));
  };
  return read_blocks(read, source, limit);
}

// This uses no std::ifstream, because that of libc++ takes an error for the end of the file.
inline std::string read_text(const std::filesystem::path& file, const SizeLimit& limit = {}) {
  std::error_code error;
  if (std::filesystem::is_directory(file, error)) misuse(file.string(), ": this is a directory. Name a file in it");
  const auto size = std::filesystem::file_size(file, error);
  if (!error) check_size(size, file.string(), limit);
  const Descriptor in(file, O_RDONLY);
  if (!in.is_open()) misuse(file.string(), ": cannot open: ", last_error().message(), ". Check the path");
  return read_blocks([&](std::span<char> block) { return in.read(block); }, file.string(), limit);
}

}  // namespace costate::detail::io
