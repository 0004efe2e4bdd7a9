// Defines write_table, which formats and checks the whole text before it writes any of it.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <filesystem>
#include <ostream>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/digits.hpp"
#include "costate/detail/io/rows.hpp"
#include "costate/detail/io/spelling.hpp"
#include "costate/detail/io/write_text.hpp"
#include "costate/io/write_table.hpp"

namespace costate {
namespace detail::io {

// `target` names the file in messages.
inline std::string format_header(const std::vector<std::string>& columns, const std::string& target) {
  if (columns.empty() || columns.size() > max_columns) {
    misuse(target, ": a table needs 1 to ", max_columns, " columns, but got ", columns.size());
  }
  std::string line;
  std::set<std::string_view> seen;
  for (std::size_t column = 0; column < columns.size(); ++column) {
    const std::string& name = columns[column];
    if (folded(name).empty() || name.find('\0') != std::string::npos || !seen.insert(name).second) {
      misuse(place(target, 1, column, name),
             "the name is blank, repeated or holds a zero byte, so it could not be read back. Choose another");
    }
    line += '"';
    for (const char c : guarded(name)) line.append(c == '"' ? 2 : 1, c);
    line += "\",";
  }
  line.back() = '\n';
  return line;
}

inline std::string format_table(const std::vector<std::string>& columns, const Eigen::MatrixXd& rows,
                                const std::string& target) {
  std::string content = format_header(columns, target);
  if (static_cast<std::size_t>(rows.cols()) != columns.size()) {
    misuse(target, ": got ", columns.size(), " names for ", rows.cols(), " columns. Give one name for each column");
  }
  for (Eigen::Index i = 0; i < rows.rows(); ++i) {
    for (Eigen::Index j = 0; j < rows.cols(); ++j) {
      // NaN is spelled out, since a blank row would be skipped.
      append_number(content, rows(i, j));
      content += j + 1 < rows.cols() ? ',' : '\n';
    }
    check_size(content.size(), target);
  }
  return content;
}

}  // namespace detail::io

COSTATE_INLINE void write_table(const std::filesystem::path& file, const std::vector<std::string>& columns,
                                const Eigen::MatrixXd& rows) {
  detail::io::write_text(file, detail::io::format_table(columns, rows, file.string()));
}

COSTATE_INLINE void write_table(std::ostream& out, const std::vector<std::string>& columns,
                                const Eigen::MatrixXd& rows) {
  const std::string content = detail::io::format_table(columns, rows, "the stream");
  if (!out.write(content.data(), static_cast<std::streamsize>(content.size())).flush()) {
    detail::misuse("the stream: cannot write. Check that it is open and has room");
  }
}

}  // namespace costate
