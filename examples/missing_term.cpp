// A predator-prey model whose rates of birth and death are known. A network learns how many prey are eaten, from a
// batch of four synthetic experiments.
#include <costate/neural.hpp>
#include <iostream>

#include "support/plot.hpp"

namespace {

template <class Eaten>
costate::Problem<> predator_prey(Eigen::Index parameters, Eaten eaten) {
  costate::Problem<> problem(2, parameters);
  problem.dynamics([=](const auto& x, const auto& p, auto t, auto& dxdt) {
    const costate::Real rate = eaten(x, p);
    dxdt << x[0] - rate, 0.8 * rate - 0.7 * x[1];
  });
  problem.span(0, 3);
  return problem;
}

}  // namespace

int main() {
  const auto true_term = [](const auto& x) { return x[0] * x[1] / (1 + 0.1 * x[0]); };
  costate::Problem<> truth = predator_prey(0, [=](const auto& x, const auto& p) { return true_term(x); });

  const costate::Network network({2, 6, 1}, costate::Activation::softplus);
  costate::Problem<> model =
      predator_prey(network.parameters(), [=](const auto& x, const auto& p) { return network(p, x)[0]; });
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(12, 0.25, 3);
  const auto counts = model.least_squares(times, Eigen::MatrixXd::Zero(12, 2));
  truth.least_squares(times, Eigen::MatrixXd::Zero(12, 2));

  costate::Batch experiments(model);
  for (const Eigen::Vector2d& start : {Eigen::Vector2d(0.4, 1), {1, 0.5}, {1.8, 1.2}, {1, 1.6}}) {
    truth.initial_state(start);
    experiments.add().initial_state(start).set(counts, costate::solve(truth, {}).predictions);
  }
  const auto best =
      costate::minimize(experiments, 0.3 * network.initial_weights(), {.solver = {.rtol = 1e-8}, .max_iterations = 60});

  // A start that was not trained on, and for four times as long.
  for (costate::Problem<>* problem : {&truth, &model}) {
    problem->initial_state({1.5, 0.8});
    problem->span(0, 12);
  }
  const auto real = costate::solve(truth, {}).state;
  const auto learned = costate::solve(model, best.parameters).state;
  const Eigen::MatrixXd terms = plot::sample(0, 12, [&](double t) -> Eigen::VectorXd {
    return Eigen::Vector2d(true_term(real(t)), network(best.parameters, real(t))[0]);
  });
  const double error = (terms.col(1) - terms.col(2)).cwiseAbs().maxCoeff();
  std::cout << "F = " << best.value << "; on a new path the learned term is off by at most " << error << '\n';

  plot::Figure("missing_term")
      .panel("From a new start", "population")
      .points("truth", {"t", "prey", "predators"}, plot::sample(0, 12, real)(Eigen::seqN(0, 41, 5), Eigen::seqN(0, 3)))
      .lines("learned", {"t", "learned prey", "learned predators"}, plot::sample(0, 12, learned))
      .panel("Prey eaten", "rate")
      .lines("term", {"t", "true", "learned"}, terms)
      .save();
  return error < 0.05 ? 0 : 1;
}
