// Shards a batch, or the slabs of a network, over MPI ranks. Link MPI. See docs/batches.md. The compiled library knows
// nothing of MPI, so the little that calls it is compiled into the program in both forms.
#pragma once

#include <memory>

#include "costate/costate.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/detail/batch/mpi_ranks.hpp"
#include "costate/neural_ode.hpp"

namespace costate {

// From now on each rank solves its share of the members, and all get the whole result. Every call on the batch is then
// collective, and the communicator must outlive it.
template <Precision Scalar>
void shard(Batch<Scalar>& batch, MPI_Comm communicator) {
  detail::Access::inside(batch).ranks = std::make_shared<const detail::MpiRanks>(communicator);
}

// From now on each rank solves its share of the slabs. Each gradient of the network is then collective.
template <Precision Scalar>
void shard(NeuralOde<Scalar>& network, MPI_Comm communicator) {
  detail::share_slabs(network, std::make_shared<const detail::MpiRanks>(communicator));
}

}  // namespace costate
