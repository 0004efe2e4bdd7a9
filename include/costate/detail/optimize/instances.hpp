// The part of the compiled form that minimises and checks the KKT conditions. It needs no Ipopt. Only one translation
// unit of a program may include it.
#pragma once

#include <ostream>

#include "costate/detail/optimize/bands/bands_definitions.hpp"
#include "costate/detail/optimize/constrained/kkt_definitions.hpp"
#include "costate/detail/optimize/constrained/kkt_report_definitions.hpp"
#include "costate/detail/optimize/minimize_definitions.hpp"
#include "costate/detail/optimize/minimum_definitions.hpp"
#include "costate/detail/optimize/objective/objective_definitions.hpp"
#include "costate/detail/optimize/objective/objective_solver_definitions.hpp"
#include "costate/detail/optimize/profile/profile_definitions.hpp"

namespace costate {

template class Objective<double>;
template class Objective<float>;
template class ObjectiveSolver<double>;
template class ObjectiveSolver<float>;

template Minimum<double> minimize(const Objective<double>&, const Values&, const MinimizeOptions&);
template Minimum<float> minimize(const Objective<float>&, const Values&, const MinimizeOptions&);
template std::ostream& operator<<(std::ostream&, const Minimum<double>&);
template std::ostream& operator<<(std::ostream&, const Minimum<float>&);
template Profiles profile(const Objective<double>&, const Minimum<double>&, const MinimizeOptions&,
                          const ProfileOptions&);
template Profiles profile(const Objective<float>&, const Minimum<float>&, const MinimizeOptions&,
                          const ProfileOptions&);
template KktReport check_kkt(const ConstrainedProblem<double>&, const Values&, const KktOptions&);
template KktReport check_kkt(const ConstrainedProblem<float>&, const Values&, const KktOptions&);

template Bands detail::compute_bands(const Definition&, const Minimum<double>&, const Values&, const BandOutputs&,
                                     const BandOptions&);
template Bands detail::compute_bands(const Definition&, const Minimum<float>&, const Values&, const BandOutputs&,
                                     const BandOptions&);

template void detail::add_uncertainty(Curvature<double>&, const ProblemScalar&, const MinimizeOptions&,
                                      const Eigen::VectorXd&, const Eigen::MatrixXd&, Minimum<double>&);

}  // namespace costate
