// Replaces a whole file in one step.
#pragma once

#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <random>
#include <string_view>
#include <system_error>
#include <unistd.h>

#include "costate/io/files.hpp"

namespace costate::detail::io {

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
