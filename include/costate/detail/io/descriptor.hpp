// An open file, and the calls of POSIX that reading and saving need. Failures throw std::system_error.
#pragma once

#include <cerrno>
#include <cstddef>
#include <fcntl.h>
#include <filesystem>
#include <map>
#include <optional>
#include <poll.h>
#include <span>
#include <string>
#include <string_view>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>
#ifdef __linux__
#include <linux/limits.h>
#include <sys/xattr.h>
#endif

#include "costate/detail/io/files.hpp"

namespace costate::detail::io {

inline void check_call(bool succeeded) {
  if (!succeeded) throw std::system_error(last_error());
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}

  // If the file does not open, errno holds the cause.
  Descriptor(const std::filesystem::path& file, int flags, mode_t mode = 0)
      : number_(::open(file.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode)) {}

  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }

  [[nodiscard]] struct stat status() const {
    struct stat result {};
    check_call(::fstat(number_, &result) == 0);
    return result;
  }

  // Returns the number of bytes read, which is 0 at the end of the file.
  [[nodiscard]] std::size_t read(std::span<char> block) const {
    for (;;) {
      const ssize_t count = ::read(number_, block.data(), block.size());
      if (count >= 0) return static_cast<std::size_t>(count);
      check_call(errno == EINTR);
    }
  }

  void write(std::string_view content) const {
    while (!content.empty()) {
      const ssize_t count = ::write(number_, content.data(), content.size());
      if (count >= 0) {
        content.remove_prefix(static_cast<std::size_t>(count));
      } else if (errno == EAGAIN) {  // an inherited pipe may be set not to block
        pollfd room{.fd = number_, .events = POLLOUT, .revents = 0};
        ::poll(&room, 1, -1);
      } else {
        check_call(errno == EINTR);
      }
    }
  }

  void seek(std::size_t offset) const { check_call(::lseek(number_, static_cast<off_t>(offset), SEEK_SET) >= 0); }

  void resize(std::size_t size) const { check_call(::ftruncate(number_, static_cast<off_t>(size)) == 0); }

  // EINVAL means that the file system has nothing of this kind to flush.
  void flush_to_disk() const { check_call(::fsync(number_) == 0 || errno == EINVAL); }

  // Gives this file the owner, group, extended attributes and permissions of `other`, and tells whether that worked.
  // The permissions come last, so that they never apply to the wrong people.
  [[nodiscard]] bool imitate(const Descriptor& other) const {
    const struct stat wanted = other.status();
    return ::fchown(number_, wanted.st_uid, wanted.st_gid) == 0 && copy_attributes(other) &&
           ::fchmod(number_, wanted.st_mode & ~S_IFMT) == 0;
  }

 private:
#ifdef __linux__
  using Attributes = std::map<std::string, std::string>;

  // Returns the extended attributes, which include the access control list, or nothing if one of them cannot be read.
  [[nodiscard]] std::optional<Attributes> attributes() const {
    std::string names(XATTR_LIST_MAX, '\0');
    std::string value(XATTR_SIZE_MAX, '\0');
    const ssize_t length = ::flistxattr(number_, names.data(), names.size());
    if (length < 0 && errno != ENOTSUP) return std::nullopt;
    Attributes result;
    for (ssize_t at = 0; at < length;) {
      const std::string name = names.c_str() + at;
      const ssize_t size = ::fgetxattr(number_, name.c_str(), value.data(), value.size());
      if (size < 0) return std::nullopt;
      result[name] = value.substr(0, static_cast<std::size_t>(size));
      at += static_cast<ssize_t>(name.size()) + 1;
    }
    return result;
  }

  [[nodiscard]] bool copy_attributes(const Descriptor& other) const {
    const std::optional<Attributes> wanted = other.attributes();
    if (!wanted) return false;
    for (const auto& inherited : attributes().value_or(Attributes())) ::fremovexattr(number_, inherited.first.c_str());
    for (const auto& [name, value] : *wanted) ::fsetxattr(number_, name.c_str(), value.data(), value.size(), 0);
    return attributes() == wanted;
  }
#else
  // Other systems have other calls for this, so there an existing file keeps its attributes by being overwritten.
  [[nodiscard]] bool copy_attributes(const Descriptor& /*other*/) const { return false; }
#endif

  int number_;
};

}  // namespace costate::detail::io
