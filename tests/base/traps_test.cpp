// Floating-point traps that the host program has enabled kill no call, and are enabled again after it.
#include "support/traps.hpp"

#include <cmath>
#include <costate/control/hjb.hpp>
#include <costate/control/shooting.hpp>
#include <costate/control/successive_approximations.hpp>
#include <costate/io.hpp>
#include <costate/neural.hpp>
#include <sstream>

#include "support/checks.hpp"

namespace {

// x = (1 - p t / 2)^2. A long first step leaves the domain of the root.
costate::Problem<> draining_tank() {
  return scalar_problem(1, 1, 1.9, [](Real x, In p, Real t) { return -p[0] * sqrt(x); });
}

}  // namespace

TEST_CASE("traps do not kill a derivative") {
  const EnabledTraps traps;
  const costate::Problem<> problem = draining_tank();
  for (Method method : adaptive_methods()) {
    INFO(method.name);
    method.options.first_step = method.options.max_step = 1.9;
    check_close(costate::gradient(problem, 1, method.options).gradient, -0.095);
  }
  check_close(costate::solve(problem, 1).state(1), 0.25);
  check_close(costate::sensitivities(problem, 1).sensitivity(1).reshaped(), -0.5);
  check_close(costate::hessian(problem, 1).reshaped(), 1.805);
  check_close(costate::gradient_within(problem, 1, {}).gradient, -0.095);
  check_close(costate::gradients(problem, Eigen::Vector3d::Ones(), {.threads = 2}).gradients.row(2), -0.095);
  std::ostringstream out;
  out << costate::check_gradient(problem, 1);
  CHECK_THAT(out.str(), contains("passed"));
  CHECK(traps.are_intact());
}

TEST_CASE("traps are enabled again after a refusal") {
  const EnabledTraps traps;
  const auto problem = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return p[0] * x * x; });
  failure_of(costate::ErrorKind::blow_up, [&] { costate::gradient(problem, 1); });
  misuse_of([&] { costate::gradient(problem, NAN); });
  CHECK(traps.are_intact());
}

TEST_CASE("traps do not kill a fit to a table with missing values") {
  const EnabledTraps traps;
  std::stringstream file;
  costate::write_table(file, {"t", "x"}, Eigen::MatrixXd{{0.5, 0.5625}, {0.7, NAN}, {1, 0.25}});
  const Eigen::MatrixXd table = costate::read_table(file, {"t", "x"});
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt[0] = -p[0] * sqrt(x[0]); });
  problem.initial_state(1);
  problem.span(0, 1);
  problem.least_squares(table.col(0), table.col(1), costate::Sigma::from_weights(Eigen::MatrixXd{{1}, {0}, {4}}));
  const auto best = costate::minimize(problem, {0.1, 1}, {.lower = 0, .upper = 3, .starts = 4});
  check_close(best.parameters[0], 1);
  std::ostringstream out;
  out << best;
  CHECK_THAT(out.str(), contains("p[1]"));
  CHECK(traps.are_intact());
}

TEST_CASE("traps do not kill optimal control") {
  const EnabledTraps traps;
  costate::ControlProblem<1, 1> problem;
  problem.dynamics([](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt = u; });
  problem.initial_state(1);
  problem.span(0, 1);
  problem.running_cost([](const auto& x, const auto& u, auto t) { return x[0] * x[0] + u[0] * u[0]; });
  check_close(costate::indirect_shooting(problem).value, std::tanh(1));
  check_close(costate::successive_approximations(problem).value, std::tanh(1), 1e-3);
  problem.control_bounds(-2, 2);
  check_close(costate::ValueFunction(problem, {.lower = -2, .upper = 2, .nodes = 401}).value(0, 1), std::tanh(1), 1e-2);
  CHECK(traps.are_intact());
}

TEST_CASE("traps do not kill training") {
  const EnabledTraps traps;
  costate::NeuralOde network(costate::Network({1, 4, 1}, costate::Activation::tanh));
  const costate::Dataset data{Eigen::MatrixXd{{0}, {1}, {2}}, Eigen::MatrixXd{{0.5}, {NAN}, {1}}};
  const costate::Training run = costate::train(network, data, {.epochs = 20});
  CHECK(network.value(run.parameters, data) < network.value(network.initial_parameters(), data));
  CHECK(traps.are_intact());
}
