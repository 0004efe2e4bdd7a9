// Whole text files: read as UTF-8, and replaced in one step.
#pragma once

#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <cerrno>
#include <cstddef>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <istream>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <unistd.h>
#include <utility>

#include "costate/core/error.hpp"

namespace costate::detail::io {

struct SizeLimit {
  std::size_t mebibytes = 128;
  const char* content = "table";
  const char* remedy = "Split it, or keep fewer columns";
};

inline void check_size(std::size_t bytes, const std::string& source, const SizeLimit& limit = {}) {
  if (bytes > limit.mebibytes << 20) {
    misuse(source, ": the ", limit.content, " is larger than the limit of ", limit.mebibytes, " MiB. ", limit.remedy);
  }
}

// Streams keep no cause of their own.
inline std::error_code last_error() { return {errno != 0 ? errno : EIO, std::generic_category()}; }

inline std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units(bytes.size() / 2, u'\0');
  for (std::size_t i = 0; i < units.size(); ++i) {
    const auto first = static_cast<unsigned char>(bytes[2 * i]);
    const auto second = static_cast<unsigned char>(bytes[2 * i + 1]);
    units[i] = static_cast<char16_t>(big_endian ? first << 8 | second : second << 8 | first);
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

// Bytes that are not UTF-8 pass through, since they do no harm in a column that is not read.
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
  return bytes;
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

inline std::error_code put_text(const std::filesystem::path& file, std::string_view content, std::ios::openmode mode) {
  errno = 0;
  std::ofstream out(file, std::ios::binary | mode);
  out << content;
  out.close();
  return out ? std::error_code() : last_error();
}

// Without this, a loss of power after the rename could leave the file empty.
inline std::error_code flush_to_disk(const std::filesystem::path& file) {
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CLOEXEC);
  const std::error_code error = descriptor < 0 || ::fsync(descriptor) != 0 ? last_error() : std::error_code();
  if (descriptor >= 0) ::close(descriptor);
  return error;
}

// Writes beside the file and renames, so that a reader sees all of the old content or all of the new.
inline std::error_code replace_file(const std::filesystem::path& file, std::string_view content) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status old = fs::status(file, ignored);
  // A pipe or a device is written to, never replaced.
  if (fs::exists(old) && !fs::is_regular_file(old)) return put_text(file, content, std::ios::out);

  // Appending nothing finds a read-only file, which renaming would override.
  std::error_code error = fs::exists(old) ? put_text(file, "", std::ios::app) : std::error_code();
  if (error) return error;
  const fs::path target = fs::weakly_canonical(file, error);  // so that a symbolic link stays one
  if (error) return error;

  std::random_device random;
  const fs::path draft = target.parent_path() / text(".costate-", random(), "-", random(), ".tmp");
  error = put_text(draft, "", std::ios::out);
  if (!error && fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
  if (!error) error = put_text(draft, content, std::ios::out);
  if (!error) error = flush_to_disk(draft);
  if (!error) fs::rename(draft, target, error);
  if (error) fs::remove(draft, ignored);
  return error;
}

inline void write_text(const std::filesystem::path& file, std::string_view content) {
  if (const std::error_code error = replace_file(file, content)) {
    misuse(file.string(), ": cannot write: ", error.message(), ". Check the path, permissions and free space");
  }
}

}  // namespace costate::detail::io
