// Sets Ipopt up for one search.
#pragma once

#include <IpIpoptApplication.hpp>
#include <functional>

#include "costate/detail/optimize/constrained/mumps_communicator.hpp"

namespace costate::detail {

struct IpoptSettings {
  double tolerance;
  double acceptable;
  int iterations;
  std::function<void(Ipopt::OptionsList&)> set_others;
};

// Silent, and deaf to any file of options.
inline Ipopt::SmartPtr<Ipopt::IpoptApplication> make_ipopt(const IpoptSettings& settings) {
  const Ipopt::SmartPtr<Ipopt::IpoptApplication> ipopt = new Ipopt::IpoptApplication(false);
  const Ipopt::SmartPtr<Ipopt::OptionsList> options = ipopt->Options();
  options->SetNumericValue("tol", settings.tolerance);
  options->SetNumericValue("acceptable_tol", settings.acceptable);
  options->SetIntegerValue("acceptable_iter", 5);
  options->SetIntegerValue("max_iter", settings.iterations);
  // A model may be undefined beyond its bounds.
  options->SetNumericValue("bound_relax_factor", 0);
  // Its callers scale their problems themselves.
  options->SetStringValue("nlp_scaling_method", "none");
  settings.set_others(*options);
  keep_mumps_in_this_process(*ipopt);
  ipopt->Initialize("");
  return ipopt;
}

}  // namespace costate::detail
