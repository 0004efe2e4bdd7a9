// A program for Ipopt whose callbacks may throw. An exception must not pass through Ipopt, so it ends the search and
// waits until Ipopt has returned.
#pragma once

#include <IpIpoptApplication.hpp>
#include <IpTNLP.hpp>
#include <concepts>
#include <exception>

namespace costate::detail {

// It must be owned by an Ipopt::SmartPtr.
class GuardedProgram : public Ipopt::TNLP {
 public:
  Ipopt::ApplicationReturnStatus solve_with(Ipopt::IpoptApplication& ipopt) {
    const Ipopt::ApplicationReturnStatus status = ipopt.OptimizeTNLP(this);
    if (exception_) {
      std::rethrow_exception(exception_);
    }
    return status;
  }

  [[nodiscard]] int iterations() const { return iterations_; }

  bool intermediate_callback(Ipopt::AlgorithmMode /*mode*/, Ipopt::Index iteration, double /*value*/, double /*inf_pr*/,
                             double /*inf_du*/, double /*mu*/, double /*d_norm*/, double /*regularization*/,
                             double /*alpha_du*/, double /*alpha_pr*/, Ipopt::Index /*trials*/,
                             const Ipopt::IpoptData* /*data*/, Ipopt::IpoptCalculatedQuantities* /*quantities*/) final {
    iterations_ = iteration;
    return guarded([&] { return goes_on(); });
  }

 protected:
  // What `work` returns, or false once anything has thrown.
  template <std::predicate Work>
  bool guarded(Work work) {
    try {
      return !exception_ && work();
    } catch (...) {
      exception_ = std::current_exception();
      return false;
    }
  }

 private:
  // Is asked after each iteration.
  virtual bool goes_on() { return true; }

  int iterations_ = 0;
  std::exception_ptr exception_;
};

}  // namespace costate::detail
