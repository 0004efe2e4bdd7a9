#pragma once

#include <IpIpoptApplication.hpp>

namespace costate::detail {

// Silent, and deaf to any file of options.
inline Ipopt::SmartPtr<Ipopt::IpoptApplication> make_ipopt(double tolerance, double acceptable, int iterations) {
  const Ipopt::SmartPtr<Ipopt::IpoptApplication> ipopt = new Ipopt::IpoptApplication(false);
  const Ipopt::SmartPtr<Ipopt::OptionsList> settings = ipopt->Options();
  settings->SetNumericValue("tol", tolerance);
  settings->SetNumericValue("acceptable_tol", acceptable);
  settings->SetIntegerValue("acceptable_iter", 5);
  settings->SetIntegerValue("max_iter", iterations);
  // A model may be undefined beyond its bounds.
  settings->SetNumericValue("bound_relax_factor", 0);
  // Its callers scale their problems themselves.
  settings->SetStringValue("nlp_scaling_method", "none");
  ipopt->Initialize("");
  return ipopt;
}

}  // namespace costate::detail
