// What an observation cost keeps of the likelihood that it came from. A fit reaches the code for likelihoods only
// through this, so a program without one does not compile that code.
#pragma once

#include <Eigen/Core>
#include <functional>

#include "costate/detail/model/definition.hpp"
#include "costate/detail/model/likelihood/law.hpp"

namespace costate::detail {

// See information.hpp.
enum class Information { of_search, fisher };

struct Likelihood {
  // Traces the noise of each column of the data. The row of the table is in Slot::data.
  using Noises = std::function<List<NoiseModel>(const Arguments&)>;

  Eigen::Index columns;  // of data; in the table of the cost, the covariates follow them
  Noises noises;
  ObservationCost (*as_rows)(const ObservationCost& cost, Information kind);  // see lowering.hpp
};

}  // namespace costate::detail
