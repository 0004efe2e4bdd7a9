// Writes a CSV file and, if gnuplot is installed, a picture of it.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "costate/io/write_table.hpp"

namespace plot {

// A gnuplot string that starts no `command` or @macro. Single quotes would not do: gnuplot misreads an apostrophe at
// their start.
inline std::string literal(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '`' || c == '@') {
      result += c == '`' ? "\\140" : "\\100";
    } else {
      result += c == '"' || c == '\\' ? "\\" : "";
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result + '"';
}

// Rows (t, f(t)) at evenly spaced times.
inline Eigen::MatrixXd sample(double from, double to, const std::function<Eigen::VectorXd(double)>& f) {
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(201, from, to);
  Eigen::MatrixXd rows(times.size(), 1 + f(from).size());
  for (Eigen::Index i = 0; i < times.size(); ++i) {
    rows.row(i) << times[i], f(times[i]).transpose();
  }
  return rows;
}

// Rows (a, b, f(a, b)) on a grid.
inline Eigen::MatrixXd sample(const Eigen::VectorXd& a, const Eigen::VectorXd& b,
                              const std::function<Eigen::VectorXd(double, double)>& f) {
  Eigen::MatrixXd rows(a.size() * b.size(), 2 + f(a[0], b[0]).size());
  for (Eigen::Index k = 0; k < rows.rows(); ++k) {
    rows.row(k) << a[k / b.size()], b[k % b.size()], f(a[k / b.size()], b[k % b.size()]).transpose();
  }
  return rows;
}

// Rows (k, log10 of value k), counted from 1.
inline Eigen::MatrixXd decades(const std::vector<double>& values) {
  Eigen::MatrixXd rows(values.size(), 2);
  for (Eigen::Index k = 0; k < rows.rows(); ++k) {
    rows.row(k) << static_cast<double>(k + 1), std::log10(values[static_cast<std::size_t>(k)]);
  }
  return rows;
}

// Panels in <name>.png, up to four side by side. Each table whose part is not empty goes to <name>_<part>.csv, with
// its axes in the first columns.
class Figure {
 public:
  using Names = std::vector<std::string>;

  explicit Figure(std::string name) : name_(std::move(name)) {}

  // A curve that has the name of the vertical axis gets no entry in the legend.
  Figure& panel(const std::string& title, const std::string& vertical) {
    ++panels_;
    vertical_ = vertical;
    script_ << "\nset title " << literal(title) << "\nset ylabel " << literal(vertical) << '\n';
    first_in_panel_ = true;
    return *this;
  }

  Figure& lines(const std::string& part, const Names& names, const Eigen::MatrixXd& rows) {
    return curves(part, names, rows, "lines linewidth 2");
  }

  Figure& points(const std::string& part, const Names& names, const Eigen::MatrixXd& rows) {
    return curves(part, names, rows, "points pointsize 0.9");
  }

  // The area between the second and the third column, or a bar if there is only one row. Infinite ends leave a gap.
  Figure& band(const std::string& axis, const std::string& title, const Eigen::MatrixXd& rows) {
    const std::string block = add_block(rows.array().isFinite().select(rows, NAN), false);
    start_curve(axis) << block
                      << (rows.rows() > 1 ? " using 1:2:3 with filledcurves fillstyle transparent solid 0.25 noborder"
                                          : " using 1:($2 / 2 + $3 / 2):2:3 with yerrorbars pointtype 0")
                      << " title " << literal(title);
    return *this;
  }

  // A panel for each column after the first two, from rows in the order of sample().
  Figure& surfaces(const std::string& part, const Names& names, const Eigen::MatrixXd& rows) {
    write(part, names, rows);
    const std::string block = add_block(rows, true);
    for (std::size_t column = 2; column < names.size(); ++column) {
      panel(names[column], names[1]);
      script_ << "set xlabel " << literal(names[0])
              << "\nset xtics 1\nset view 60, 320\nset xyplane 0\nunset colorbox\nsplot " << block
              << " using 1:2:" << column + 1 << " with pm3d notitle";
    }
    return *this;
  }

  // A panel that shows the third column as colours, from rows in the order of sample().
  Figure& map(const std::string& part, const Names& names, const Eigen::MatrixXd& rows) {
    write(part, names, rows);
    const std::string block = add_block(rows, true);
    panel(names[2], names[1]);
    script_ << "set autoscale fix\n";
    start_curve(names[0]) << block << " using 1:2:3 with image notitle\nset autoscale";
    return *this;
  }

  void save() const {
    if (std::system("command -v gnuplot >/dev/null") != 0) {
      std::cout << "install gnuplot to get " << name_ << ".png\n";
      return;
    }
    const int columns = std::clamp(panels_, 1, 4);
    const int rows = (panels_ + columns - 1) / columns;
    std::ostringstream all;
    all << "set terminal pngcairo noenhanced size " << 480 * columns << ", " << 450 * rows << "\nset output "
        << literal("./" + name_ + ".png") << style << blocks_.str() << "set multiplot layout " << rows << ", "
        << columns << script_.str() << "\nunset multiplot\n";
    std::FILE* const gnuplot = popen("gnuplot", "w");
    if (gnuplot == nullptr || std::fputs(all.str().c_str(), gnuplot) < 0 || pclose(gnuplot) != 0) {
      throw std::runtime_error("gnuplot could not draw " + name_ + ".png");
    }
    std::cout << "wrote " << name_ << ".png\n";
  }

 private:
  // The colours are Okabe and Ito's, and the palette runs through those of viridis. Colour-blind readers can tell both
  // apart, and each kind of point has a shape of its own too.
  static constexpr const char* style = R"(
set linetype 1 linecolor "#0072B2" pointtype 7
set linetype 2 linecolor "#D55E00" pointtype 9
set linetype 3 linecolor "#009E73" pointtype 5
set linetype 4 linecolor "#E69F00" pointtype 13
set linetype 5 linecolor "#CC79A7" pointtype 11
set linetype 6 linecolor "#56B4E9" pointtype 6
set linetype 7 linecolor "#000000" pointtype 4
set linetype cycle 7
set palette defined (0 "#440154", 1 "#3B528B", 2 "#21918C", 3 "#5EC962", 4 "#FDE725")
set grid
set key below horizontal Left reverse samplen 2
set bmargin 8
set pm3d border linewidth 0.3
)";

  Figure& curves(const std::string& part, const Names& names, const Eigen::MatrixXd& rows, const char* kind) {
    write(part, names, rows);
    const std::string block = add_block(rows, false);
    for (std::size_t column = 1; column < names.size(); ++column) {
      start_curve(names[0]) << block << " using 1:" << column + 1 << " with " << kind << " title "
                            << literal(names[column] == vertical_ ? "" : names[column]);
    }
    return *this;
  }

  std::ostream& start_curve(const std::string& axis) {
    return script_ << (std::exchange(first_in_panel_, false) ? "set xlabel " + literal(axis) + "\nplot " : ", ");
  }

  // In a grid, gnuplot wants a blank line wherever the first column changes.
  std::string add_block(const Eigen::MatrixXd& rows, bool grid) {
    std::string block = "$table" + std::to_string(++tables_);
    blocks_ << block << " << END\n";
    for (Eigen::Index i = 0; i < rows.rows(); ++i) {
      blocks_ << (grid && i > 0 && rows(i, 0) != rows(i - 1, 0) ? "\n" : "") << rows.row(i) << '\n';
    }
    blocks_ << "END\n";
    return block;
  }

  void write(const std::string& part, const Names& names, const Eigen::MatrixXd& rows) const {
    if (!part.empty()) costate::write_table(name_ + "_" + part + ".csv", names, rows);
  }

  std::string name_;
  std::string vertical_;  // the axis of the latest panel
  std::ostringstream blocks_;
  std::ostringstream script_;
  int panels_ = 0;
  int tables_ = 0;
  bool first_in_panel_ = true;
};

}  // namespace plot
