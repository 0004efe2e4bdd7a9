// Saves text so that nothing but the content of the file changes, and a failure leaves the old content.
//
// The text goes into a draft beside the file. The draft takes the file's place in one step if nobody could tell the two
// apart: the file has no other name, and the draft can be given its owner and attributes. Otherwise the file itself is
// overwritten. What has no content to replace, such as a pipe, a device or /dev/stdout, is simply written to.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/descriptor.hpp"

namespace costate::detail::io {

// Whether this is a name like /dev/fd/1 or /proc/self/fd/1. It stands for a stream that some process has opened.
inline bool names_descriptor(const std::filesystem::path& file) {
  std::error_code missing;
  const std::filesystem::path folder = std::filesystem::canonical(file.parent_path(), missing);
  return folder == "/dev/fd" || (folder.string().starts_with("/proc/") && folder.filename() == "fd");
}

// Follows symbolic links to the name that is to be written, which need not exist yet.
inline std::filesystem::path follow_links(std::filesystem::path file) {
  constexpr int most_links = 40;  // the limit of Linux, so that a longer chain fails to open
  file = std::filesystem::absolute(file);
  for (int links = 0; links < most_links && std::filesystem::is_symlink(file) && !names_descriptor(file); ++links) {
    file = file.parent_path() / std::filesystem::read_symlink(file);
  }
  return file;
}

// A descriptor of our own is shared rather than opened again, so that later output follows the text.
inline void write_to_descriptor(const std::filesystem::path& file, std::string_view content) {
  const bool is_ours = std::filesystem::exists(file) && std::filesystem::equivalent(file.parent_path(), "/dev/fd");
  const Descriptor stream = is_ours ? Descriptor(::fcntl(std::stoi(file.filename().string()), F_DUPFD_CLOEXEC, 0))
                                    : Descriptor(file, O_WRONLY | O_APPEND);
  check_call(stream.is_open());
  std::fflush(stdout);  // what was printed earlier comes first
  stream.write(content);
}

// A hidden file beside the target. It is removed again unless it replaces the target or is left on the disk.
class Draft {
 public:
  // A draft for an existing file starts out private, since that file may be private too.
  Draft(const std::filesystem::path& target, bool target_exists)
      : path_(target.parent_path() / text(".costate-", std::random_device()(), "-", std::random_device()(), ".tmp")),
        file_(path_, O_WRONLY | O_CREAT | O_EXCL, target_exists ? private_mode : usual_mode) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (file_.is_open() && removes_) ::unlink(path_.c_str());
  }

  [[nodiscard]] const Descriptor& file() const { return file_; }

  // If it returns false, errno holds the cause. Without the flushes, a loss of power could empty the file or bring the
  // old one back.
  [[nodiscard]] bool replace(const std::filesystem::path& target) {
    file_.flush_to_disk();
    if (::rename(path_.c_str(), target.c_str()) != 0) return false;
    removes_ = false;
    if (const Descriptor folder(target.parent_path(), O_RDONLY); folder.is_open()) folder.flush_to_disk();
    return true;
  }

  // Returns the path of the draft, which then outlasts this object.
  std::string leave_on_disk() {
    removes_ = false;
    return path_.string();
  }

 private:
  static constexpr mode_t private_mode = 0600;
  static constexpr mode_t usual_mode = 0666;  // the umask narrows it

  std::filesystem::path path_;
  Descriptor file_;
  bool removes_ = true;  // whether the destructor removes the draft
};

// Writes the end of the content, which lies beyond the old content unless the file shrinks. A full disk or a limit on
// size is then met before anything is lost. Returns how much of the start remains to be written.
inline std::size_t write_end_first(const Descriptor& file, std::string_view content) {
  const auto old_size = static_cast<std::size_t>(file.status().st_size);
  const std::size_t start = std::min(old_size, std::max<std::size_t>(content.size(), 1) - 1);
  try {
    file.seek(start);
    file.write(content.substr(start));
    file.flush_to_disk();
  } catch (const std::system_error&) {
    file.resize(old_size);
    throw;
  }
  return start;
}

// Writes into the file itself. If the folder allowed a draft, that holds the whole new content until the file does.
inline void overwrite(const Descriptor& file, std::string_view content, Draft& draft, const std::string& name) {
  if (draft.file().is_open()) draft.file().flush_to_disk();
  const std::size_t remaining = write_end_first(file, content);
  try {
    file.seek(0);
    file.write(content.substr(0, remaining));
    file.resize(content.size());
    file.flush_to_disk();
  } catch (const std::system_error& error) {
    misuse(name, ": the file is only partly written: ", error.code().message(), ". ",
           draft.file().is_open() ? "The whole new content is in " + draft.leave_on_disk() : "Save it elsewhere");
  }
}

inline void save(const std::filesystem::path& file, std::string_view content) {
  const std::filesystem::path target = follow_links(file);
  if (names_descriptor(target)) return write_to_descriptor(target, content);

  // Opening the file leaves it to the system to say whether it may be written. Renaming would not ask.
  const Descriptor old(file, O_WRONLY);
  check_call(old.is_open() || errno == ENOENT);
  if (old.is_open() && !S_ISREG(old.status().st_mode)) return old.write(content);

  Draft draft(target, old.is_open());
  if (draft.file().is_open()) {
    draft.file().write(content);
    const bool alike = !old.is_open() || (old.status().st_nlink <= 1 && draft.file().imitate(old));
    if (alike && draft.replace(target)) return;
  }
  check_call(old.is_open());
  overwrite(old, content, draft, file.string());
}

inline void write_text(const std::filesystem::path& file, std::string_view content) {
  try {
    save(file, content);
  } catch (const std::system_error& error) {
    misuse(file.string(), ": cannot write: ", error.code().message(), ". Check the path, permissions and free space");
  }
}

}  // namespace costate::detail::io
