// Writes comma-separated text that read_table reads back exactly. See docs/tables.md.
#pragma once

#include <Eigen/Core>
#include <filesystem>
#include <iosfwd>
#include <string>
#include <vector>

#include "costate/detail/base/linkage.hpp"

namespace costate {

// `columns` has a name for each column of `rows`. The text is on the disk when this returns, and an existing file keeps
// its owner, permissions and links. A failure throws std::invalid_argument.
COSTATE_INLINE void write_table(const std::filesystem::path& file, const std::vector<std::string>& columns,
                                const Eigen::MatrixXd& rows);
COSTATE_INLINE void write_table(std::ostream& out, const std::vector<std::string>& columns,
                                const Eigen::MatrixXd& rows);

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/io/write_table_definitions.hpp"
#endif
