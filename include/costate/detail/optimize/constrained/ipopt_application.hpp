// Sets Ipopt up for one search.
#pragma once

#include <IpIpoptApplication.hpp>
#include <functional>

#include "costate/detail/model/settings.hpp"
#include "costate/detail/optimize/constrained/mumps_communicator.hpp"

namespace costate::detail {

struct IpoptSettings {
  double tolerance;
  double acceptable;  // a looser tolerance, for a search that cannot reach the first
  int iterations;
  std::function<void(Ipopt::OptionsList&)> set_others;
};

// The application prints nothing, and ignores any file of options in the working directory.
inline Ipopt::SmartPtr<Ipopt::IpoptApplication> make_ipopt(const IpoptSettings& settings) {
  // The error of the solves may keep a search from its tolerance. It then ends after this many acceptable iterations.
  constexpr int acceptable_iterations = 5;
  const Ipopt::SmartPtr<Ipopt::IpoptApplication> ipopt = new Ipopt::IpoptApplication(false);
  const Ipopt::SmartPtr<Ipopt::OptionsList> options = ipopt->Options();
  options->SetNumericValue("tol", settings.tolerance);
  options->SetNumericValue("acceptable_tol", settings.acceptable);
  options->SetIntegerValue("acceptable_iter", acceptable_iterations);
  options->SetIntegerValue("max_iter", settings.iterations);
  // A model may be undefined beyond its bounds.
  options->SetNumericValue("bound_relax_factor", 0);
  // The callers scale their problems themselves.
  options->SetStringValue("nlp_scaling_method", "none");
  settings.set_others(*options);
  keep_mumps_in_this_process(*ipopt);
  ipopt->Initialize("");
  return ipopt;
}

}  // namespace costate::detail
