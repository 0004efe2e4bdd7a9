// Tables of numbers in text files, read by column name, and saved training runs. See docs/tables.md.
#pragma once

#include <Eigen/Core>
#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/io/write_table.hpp"
#include "costate/training.hpp"

namespace costate {

// What read_table can be told about a file that does not say it itself.
struct TableOptions {
  // If false, the file has no header. The names then stand for all its columns in order, and "" skips one.
  bool header = true;
  // Whether each row starts with a label that has no name in the header, as R writes it. By default the rows decide.
  std::optional<bool> row_names{};
  // '.' or ','. The other of the two may then separate thousands. By default the numbers decide.
  std::optional<char> decimal_mark{};
};

// Returns the named columns in the order given, with NaN for a missing cell. Other columns may hold text. A table that
// is ambiguous or malformed throws std::invalid_argument, whose message names the line and the column.
[[nodiscard]] COSTATE_INLINE Eigen::MatrixXd read_table(const std::filesystem::path& file,
                                                        const std::vector<std::string>& columns,
                                                        const TableOptions& options = {});
[[nodiscard]] COSTATE_INLINE Eigen::MatrixXd read_table(std::istream& in, const std::vector<std::string>& columns,
                                                        const TableOptions& options = {});

// Saves a run as text, which is on the disk when this returns. An existing file keeps its owner, permissions and links.
COSTATE_INLINE void save_training(const std::filesystem::path& file, const Training& training);

// Every number comes back with the bits that were saved. A damaged file throws std::invalid_argument.
COSTATE_INLINE Training load_training(const std::filesystem::path& file);

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/io/io_definitions.hpp"
#endif
