#include <costate/ipopt.hpp>
#include <costate/mpi.hpp>
#include <stdexcept>

#include "support/checks.hpp"
#include "support/networks.hpp"

namespace {

void check_slabs_on_two_ranks(int rank) {
  const costate::Dataset data = networks::regression(20, 3, 1);
  costate::NeuralOde network(costate::Network({2, 5, 2}, costate::Activation::tanh),
                             {.inputs = 3, .outputs = 1, .weights = costate::WeightProfile::piecewise_constant},
                             {.stepper = costate::Stepper::euler(), .steps = 20, .threads = 1 + rank},
                             {.slabs = 5, .iterations = 2});
  const Eigen::VectorXd p = network.initial_parameters();
  const costate::BatchGradient alone = network.gradient(p, data);
  costate::shard(network, MPI_COMM_WORLD);
  const costate::BatchGradient shared = network.gradient(p, data);
  CHECK(shared.values == alone.values);
  CHECK(shared.gradient == alone.gradient);
  CHECK(shared.stats.forward.steps < alone.stats.forward.steps);
  CHECK_THAT(misuse_of([&] { network.gradient(p * (1 + rank), data); }), contains("the ranks differ"));
}

}  // namespace

// Hidden, since it runs under mpiexec. Without sections, since MPI starts only once.
TEST_CASE("a batch, a network and Ipopt on two ranks", "[.mpi]") {
  int rank = 0;
  int size = 0;
  // An Ipopt whose MUMPS runs on MPI may have started it already.
  int started = 0;
  if (MPI_Initialized(&started); started == 0) {
    MPI_Init(nullptr, nullptr);
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  REQUIRE(size == 2);

  // Each rank solves its own number of problems of its own size: the shortest p whose sum is 1.
  for (int count = 2; count <= 2 + rank; ++count) {
    costate::ConstrainedProblem shortest(count + rank, [](In p) { return p.squaredNorm(); });
    shortest.equality([](In p) { return p.sum(); }, 1);
    check_close(costate::minimize(shortest, Eigen::VectorXd::Zero(count + rank)).value, 1.0 / (count + rank));
  }

  // x' = p x^2, so x(2) = x0 / (1 - 2 p x0).
  bool throws = false;
  const auto problem = scalar_problem(1, 0.1, 2, [&](Real x, In p, Real t) {
    return throws ? throw std::logic_error("a broken model") : p[0] * x * x;
  });
  costate::Batch batch(problem);
  for (int k = 0; k < 40; ++k) {
    batch.add().initial_state(k == 13 ? 1 : 0.001 * k);
  }
  const costate::BatchGradient alone = costate::gradient(batch, 0.25);
  const auto fit = [&] { return costate::minimize(batch, 0.2, {.lower = -1, .upper = 0.25, .starts = 2}).value; };
  const double least = fit();

  costate::shard(batch, MPI_COMM_WORLD);
  costate::BatchSolver solver(batch, {.threads = 1 + rank});
  const costate::BatchGradient shared = solver.gradient(0.25);
  CHECK(shared.values == alone.values);
  CHECK(shared.gradient == alone.gradient);
  CHECK(shared.stats.together == (rank == 0 ? 24 : 16));
  check_close(shared.values[13], 2);
  CHECK(fit() == least);

  // Each failure is on rank 1 alone.
  CHECK_THAT(failure_of(costate::ErrorKind::blow_up, [&] { solver.gradient(1); }), contains("in member #13"));
  CHECK_THAT(misuse_of([&] { solver.gradient(Eigen::VectorXd::Zero(1 + rank)); }), contains("p has 2 entries"));
  CHECK_THAT(misuse_of([&] { solver.gradient(0.1 * rank); }), contains("the ranks differ"));
  CHECK_THAT(misuse_of([&] { costate::BatchSolver(batch, {.rtol = 0.5 + rank}); }), contains("rtol is 1.5"));
  throws = rank == 1;
  CHECK_THROWS_WITH(solver.gradient(0.25), contains("a broken model"));
  throws = false;
  CHECK(solver.gradient(0.25).gradient == alone.gradient);

  check_slabs_on_two_ranks(rank);
  MPI_Finalize();
}
