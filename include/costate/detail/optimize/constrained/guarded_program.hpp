// A program for Ipopt whose callbacks may throw, and that any thread may solve. An exception must not pass through
// Ipopt, so it ends the search and waits until Ipopt has returned.
#pragma once

#include <IpIpoptApplication.hpp>
#include <IpTNLP.hpp>
#include <IpoptConfig.h>
#include <concepts>
#include <exception>
#include <mutex>
#include <utility>

#include "costate/detail/model/settings.hpp"
#include "costate/detail/optimize/constrained/ipopt_application.hpp"

namespace costate::detail {

// MUMPS keeps global state, which Ipopt guards only from version 3.14 on.
inline constexpr bool ipopt_guards_mumps = std::pair(IPOPT_VERSION_MAJOR, IPOPT_VERSION_MINOR) >= std::pair(3, 14);

// A thread holds this lock while it sets Ipopt up, and with an older Ipopt until the application is destroyed. It lets
// go in each callback, so that the models of several searches run at once, and a callback may start a search of its
// own. The attribute makes all shared libraries of a process agree on one lock.
[[gnu::visibility("default")]] inline std::mutex& ipopt_mutex() {
  static std::mutex mutex;
  return mutex;
}

// An object of this class must be owned by an Ipopt::SmartPtr.
class GuardedProgram : public Ipopt::TNLP {
 public:
  Ipopt::ApplicationReturnStatus solve_with(const IpoptSettings& settings) {
    std::unique_lock lock(ipopt_mutex());
    const Ipopt::SmartPtr<Ipopt::IpoptApplication> ipopt = make_ipopt(settings);
    if constexpr (ipopt_guards_mumps) {
      lock.unlock();
    }
    const Ipopt::ApplicationReturnStatus status = ipopt->OptimizeTNLP(this);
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
  // Only Ipopt's callbacks may call this. It returns what `work` returns, or false once anything has thrown.
  template <std::predicate Work>
  bool guarded(Work work) {
    bool result = false;
    if constexpr (!ipopt_guards_mumps) {
      ipopt_mutex().unlock();
    }
    try {
      result = !exception_ && work();
    } catch (...) {
      exception_ = std::current_exception();
    }
    if constexpr (!ipopt_guards_mumps) {
      ipopt_mutex().lock();
    }
    return result;
  }

 private:
  // This is asked after each iteration, and false ends the search.
  virtual bool goes_on() { return true; }

  int iterations_ = 0;
  std::exception_ptr exception_;
};

}  // namespace costate::detail
