// Eigen's vectors and matrices of Real, which are what the callables of a problem take and give. They mix with
// Eigen's types of plain numbers, and their sizes and indices are checked in release builds too.
#pragma once

#include <Eigen/Dense>

#include "costate/detail/trace/eigen_algebra.hpp"
#include "costate/functions.hpp"

namespace costate {

template <int Size = Eigen::Dynamic>
using Vector = Eigen::Matrix<Real, Size, 1>;

template <int Rows = Eigen::Dynamic, int Columns = Eigen::Dynamic>
using Matrix = Eigen::Matrix<Real, Rows, Columns>;

}  // namespace costate
