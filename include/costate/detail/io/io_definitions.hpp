// Defines the functions of io.hpp. A table is read in three steps: decode the text, find the layout of its rows, and
// read the numbers below the header.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <filesystem>
#include <istream>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/header.hpp"
#include "costate/detail/io/read_text.hpp"
#include "costate/detail/io/row_names.hpp"
#include "costate/detail/io/table_body.hpp"
#include "costate/detail/io/training_file.hpp"
#include "costate/detail/io/write_text.hpp"
#include "costate/io.hpp"

namespace costate {
namespace detail::io {

// `source` names the file in messages.
inline Eigen::MatrixXd parse_table(std::string content, std::vector<std::string> columns, const TableOptions& options,
                                   const std::string& source) {
  const MaskedTraps traps;
  if (options.decimal_mark && options.decimal_mark != '.' && options.decimal_mark != ',') {
    misuse(source, ": TableOptions::decimal_mark must be '.' or ','");
  }
  if (!content.ends_with('\n')) content += '\n';
  std::ranges::transform(columns, columns.begin(), as_utf8);
  const Position start{.rest = content};
  Layout layout = options.header ? HeaderSearch(std::move(columns), source).find(start)
                                 : layout_without_header(columns, start, source);
  if (options.row_names ? *options.row_names : options.header && has_row_names(layout, source)) layout.add_row_names();
  return BodyReader(std::move(layout), options.decimal_mark, source).read();
}

}  // namespace detail::io

COSTATE_INLINE Eigen::MatrixXd read_table(const std::filesystem::path& file, const std::vector<std::string>& columns,
                                          const TableOptions& options) {
  return detail::io::parse_table(detail::io::read_text(file), columns, options, file.string());
}

COSTATE_INLINE Eigen::MatrixXd read_table(std::istream& in, const std::vector<std::string>& columns,
                                          const TableOptions& options) {
  const std::string source = "the stream";
  return detail::io::parse_table(detail::io::read_text(in, source), columns, options, source);
}

COSTATE_INLINE void save_training(const std::filesystem::path& file, const Training& training) {
  if (training.optimizer.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") != std::string::npos) {
    detail::misuse(file.string(), ": the name of the optimizer is not one that train() gives");
  }
  std::string content = detail::io::format_training(training);
  content += detail::text("checksum ", detail::io::checksum(content), "\n");
  detail::io::check_size(content.size(), file.string(), detail::io::training_limit);
  detail::io::write_text(file, content);
}

COSTATE_INLINE Training load_training(const std::filesystem::path& file) {
  const std::string content = detail::io::read_text(file, detail::io::training_limit);
  return detail::io::TrainingReader(content, file.string()).read();
}

}  // namespace costate
