// Reads tables from strings.
#pragma once

#include <Eigen/Core>
#include <bit>
#include <costate/io.hpp>
#include <cstdint>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace tables {

inline constexpr double missing = std::numeric_limits<double>::quiet_NaN();

inline Eigen::MatrixXd parsed(const std::string& content, const std::vector<std::string>& names = {"t", "x"},
                              const costate::TableOptions& options = {}) {
  std::istringstream in(content);
  return costate::read_table(in, names, options);
}

inline std::string refusal(const std::string& content, const std::vector<std::string>& names = {"t", "x"},
                           const costate::TableOptions& options = {}) {
  try {
    (void)parsed(content, names, options);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "accepted";
}

inline bool same_bits(const Eigen::MatrixXd& a, const Eigen::MatrixXd& b) {
  const auto bits = [](double x) { return std::bit_cast<std::uint64_t>(x); };
  return a.rows() == b.rows() && a.cols() == b.cols() && a.unaryExpr(bits) == b.unaryExpr(bits);
}

}  // namespace tables
