// What reading and writing share: the limit on size, and the cause of a failure.
#pragma once

#include <cerrno>
#include <cstddef>
#include <string>
#include <system_error>

#include "costate/detail/base/messages.hpp"

namespace costate::detail::io {

// A file is held in memory whole, so its size is limited. The defaults are those for a table.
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

// Returns the cause of the system call that has just failed.
inline std::error_code last_error() { return {errno != 0 ? errno : EIO, std::generic_category()}; }

}  // namespace costate::detail::io
