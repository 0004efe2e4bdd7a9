// Keeps Ipopt's linear solver, MUMPS, within this process. A sequential MUMPS brings a dummy of MPI and needs nothing.
// One that is built on real MPI, as on Debian 13, needs MPI to be running, and by default shares each factorisation
// among all ranks, which hangs when each rank has a problem of its own.
//
// A program that uses Ipopt need have neither the headers nor the library of MPI on its command line. So this file
// looks up, at run time, the Fortran interface of MPI that MUMPS itself has loaded.
#pragma once

#include <IpIpoptApplication.hpp>
#include <concepts>
#include <cstdlib>
#include <dlfcn.h>
#include <string>

#include "costate/detail/base/messages.hpp"

namespace costate::detail {

inline bool is_loaded(const char* symbol) { return dlsym(RTLD_DEFAULT, symbol) != nullptr; }

// Fortran takes each argument by its address, and gives the status through a last one.
template <std::same_as<int>... Arguments>
void call_fortran_mpi(const char* routine, Arguments&... arguments) {
  int status = 0;
  reinterpret_cast<void (*)(Arguments*..., int*)>(dlsym(RTLD_DEFAULT, routine))(&arguments..., &status);
}

inline bool ask_mpi(const char* routine) {
  int answer = 0;
  call_fortran_mpi(routine, answer);
  return answer != 0;
}

// Starts MPI, unless the program or Ipopt has done so.
inline void start_mpi() {
  if (ask_mpi("mpi_finalized_")) {
    misuse("the MUMPS of this Ipopt runs on MPI, which has been finalized; call MPI_Finalize after the last search");
  }
  if (!ask_mpi("mpi_initialized_")) {
    int serialized = 2;  // MPI_THREAD_SERIALIZED: any thread may call, one at a time
    int provided = 0;
    call_fortran_mpi("mpi_init_thread_", serialized, provided);
    std::atexit([] {
      if (!ask_mpi("mpi_finalized_")) {
        call_fortran_mpi("mpi_finalize_");
      }
    });
  }
}

// Only one thread at a time may call this.
inline void keep_mumps_in_this_process(Ipopt::IpoptApplication& ipopt) {
  // Real MPI has a profiling interface, and the dummy has a common block of its own.
  if (!is_loaded("pmpi_init_") || is_loaded("mpif_libseq_")) {
    return;
  }
  std::string solver;
  ipopt.Options()->GetStringValue("linear_solver", solver, "");
  if (solver != "mumps") {
    return;
  }
  start_mpi();
  // The handles of MPI_COMM_WORLD and MPI_COMM_SELF in the mpif.h of Open MPI, and in that of MPICH and its kin.
  int world = is_loaded("ompi_mpi_comm_world") ? 0 : 0x44000000;
  const int self = world + 1;
  if (IsValid(ipopt.RegOptions()->GetOption("mumps_mpi_communicator"))) {
    ipopt.Options()->SetIntegerValue("mumps_mpi_communicator", self);
    return;
  }
  int ranks = 1;
  call_fortran_mpi("mpi_comm_size_", world, ranks);
  if (ranks > 1) {
    misuse("this Ipopt would share its MUMPS among all ", ranks,
           " MPI ranks, and hang; use Ipopt 3.14.17 or later, or one with a sequential MUMPS");
  }
}

}  // namespace costate::detail
