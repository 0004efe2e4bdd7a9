#include <memory>
#include <pthread.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#include "support/checks.hpp"
#include "support/networks.hpp"

TEST_CASE("threads that share one problem get the serial results") {
  const costate::Table table({0, 1, 2}, {1, 3, 2});
  costate::Problem<> problem(1, 1);
  const auto c = problem.constants(0.5);
  problem.dynamics(
      [=](In x, In p, Real t, Out dxdt) { dxdt[0] = x[0] < 1 ? table(t) * lgamma(3 + p[0]) : -c[0] * x[0] + 2; });
  problem.initial_state(0);
  problem.span(0, 2);
  problem.running_cost([](In x, In p, Real t) { return x[0]; });

  const auto work = [&shared = std::as_const(problem)](std::size_t k) {
    costate::Solver solver(shared);
    double sum = 0;
    for (int call = 0; call < 20; ++call) {
      sum += solver.gradient(0.1 * static_cast<double>(k) + call).gradient[0];
    }
    return sum + costate::gradient(shared, k).gradient[0];
  };
  std::vector<double> results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (std::size_t k = 0; k < results.size(); ++k) {
      threads.emplace_back([&, k] { results[k] = work(k); });
    }
  }
  for (std::size_t k = 0; k < results.size(); ++k) {
    CHECK(results[k] == work(k));
  }
}

namespace {

// Kinetics that are stiff for some members, whose pivots differ.
costate::Batch<> mixed_batch(int size) {
  costate::Problem<> problem(2, 2);
  const auto rate = problem.constants(1);
  problem.dynamics(
      [=](In x, In p, Real t, Out dxdt) { dxdt << p[0] * (x[1] - x[0]), rate[0] * (p[1] * sin(x[0]) - x[1]); });
  problem.span(0, 2);
  problem.least_squares({0.5, 2}, Eigen::Matrix2d::Constant(0.3));
  costate::Batch batch(problem);
  for (int k = 0; k < size; ++k) {
    batch.add().initial_state({0.1 * k, 1}).set(rate, k % 9 == 4 ? 1e5 * k : 1);
  }
  return batch;
}

}  // namespace

TEST_CASE("a batch has the same bits for any number of threads") {
  const costate::Batch<> batch = mixed_batch(44);
  const costate::BatchGradient one = costate::gradient(batch, {1, 2}, {.rtol = 1e-6});
  CHECK(one.stats.alone == 5);
  for (const int threads : {2, 5, 0}) {
    costate::BatchSolver solver(batch, {.rtol = 1e-6, .threads = threads});
    solver.gradient({3, 1});
    const costate::BatchGradient many = solver.gradient({1, 2});
    CHECK(many.values == one.values);
    CHECK(many.gradient == one.gradient);
  }
}

// ThreadSanitizer allows no new threads after such a fork.
TEST_CASE("a child process can use and end a solver whose threads stayed with its parent", "[slow]") {
  auto solver = std::make_unique<costate::BatchSolver<>>(mixed_batch(44), costate::Options{.rtol = 1e-6, .threads = 2});
  const double value = solver->value({1, 2});
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool agrees = solver->value({1, 2}) == value;
    solver.reset();
    _exit(agrees ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

#ifdef __GLIBC__
TEST_CASE("a thread that the system refuses is reported with a remedy") {
  costate::BatchSolver solver(mixed_batch(44), {.rtol = 1e-6, .threads = 2});
  pthread_attr_t usual;
  pthread_attr_t impossible;
  REQUIRE(pthread_getattr_default_np(&usual) == 0);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60U);
  REQUIRE(pthread_setattr_default_np(&impossible) == 0);
  CHECK_THAT(failure_of(costate::ErrorKind::limit,
                        [&] {
                          solver.gradient({1, 2});
                        }),
             contains("lower Options::threads"));
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&impossible);
  pthread_attr_destroy(&usual);
  CHECK(solver.gradient({1, 2}).gradient == costate::gradient(mixed_batch(44), {1, 2}, {.rtol = 1e-6}).gradient);
}
#endif

TEST_CASE("experiments and starts have the same bits for any number of threads") {
  costate::Objective objective(mixed_batch(1));
  objective.add(mixed_batch(1), {1, 0});
  objective.add_prior(0, 1, 1);
  const int starts = GENERATE(1, 4);
  const auto fit = [&](int threads) {
    return costate::minimize(
        objective, {1, 2},
        {.lower = 0.1, .upper = 5, .solver = {.threads = threads}, .max_iterations = 4, .starts = starts});
  };
  const auto one = fit(1);
  const auto many = fit(3);
  CHECK(many.parameters == one.parameters);
  CHECK(many.evaluations == one.evaluations);
  CHECK(many.starts.back().value == one.starts.back().value);
}

TEST_CASE("training has the same bits for any number of threads") {
  const auto optimizer = GENERATE(costate::Optimizer::adam, costate::Optimizer::successive_approximations);
  const auto parameters = [&](int threads) {
    costate::NeuralOde network(costate::Network({2, 3, 2}, costate::Activation::tanh),
                               {.outputs = 1, .weights = costate::WeightProfile::piecewise_constant},
                               {.stepper = costate::Stepper::implicit_euler(), .steps = 2, .threads = threads});
    return train(network, networks::regression(70, 2, 1), {.optimizer = optimizer, .epochs = 2, .batch_size = 50})
        .parameters;
  };
  CHECK(parameters(3) == parameters(1));
}
