// The collective operations of ranks.hpp, carried out by MPI.
#pragma once

// The old C++ bindings of MPI are not used, and would need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <cstddef>
#include <cstdint>
#include <mpi.h>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/batch/ranks.hpp"

namespace costate::detail {

class MpiRanks final : public Ranks {
 public:
  explicit MpiRanks(MPI_Comm communicator) : communicator_(communicator) {
    int initialized = 0;
    MPI_Initialized(&initialized);
    if (initialized == 0 || communicator == MPI_COMM_NULL) {
      misuse(
          "shard needs a communicator that this process belongs to; call MPI_Init first. If you did, it was the "
          "dummy of a sequential MUMPS: link MPI before it, or link Ipopt through costate::ipopt or as -lipopt alone");
    }
    check(MPI_Comm_rank(communicator, &rank_));
    check(MPI_Comm_size(communicator, &size_));
  }

  [[nodiscard]] std::size_t rank() const override { return static_cast<std::size_t>(rank_); }
  [[nodiscard]] std::size_t size() const override { return static_cast<std::size_t>(size_); }

  void sum(std::span<double> values) const override {
    check(MPI_Allreduce(MPI_IN_PLACE, values.data(), count(values.size()), MPI_DOUBLE, MPI_SUM, communicator_));
  }

  void least(std::span<std::int64_t> values) const override {
    check(MPI_Allreduce(MPI_IN_PLACE, values.data(), count(values.size()), MPI_INT64_T, MPI_MIN, communicator_));
  }

  void broadcast(std::string& bytes, std::size_t from) const override {
    std::uint64_t length = bytes.size();
    check(MPI_Bcast(&length, 1, MPI_UINT64_T, count(from), communicator_));
    bytes.resize(length);
    check(MPI_Bcast(bytes.data(), count(length), MPI_CHAR, count(from), communicator_));
  }

 private:
  static int count(std::size_t size) {
    if (!std::in_range<int>(size)) {
      fail(ErrorKind::limit, "the ranks would exchange ", size,
           " numbers at once, more than MPI can count; use fewer parameters");
    }
    return static_cast<int>(size);
  }

  // By default MPI aborts on an error, but a user may have told the communicator to return a code instead.
  static void check(int status) {
    if (status != MPI_SUCCESS) {
      throw std::runtime_error(text("costate: an MPI call failed with the code ", status));
    }
  }

  MPI_Comm communicator_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace costate::detail
