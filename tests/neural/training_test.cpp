#include <cmath>
#include <costate/control/hjb.hpp>
#include <costate/io.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <sys/resource.h>
#include <vector>

#include "support/checks.hpp"
#include "support/networks.hpp"

namespace {

using costate::Activation;
using costate::Dataset;
using costate::Network;
using costate::NeuralOde;
using costate::Optimizer;
using costate::Stepper;
using costate::Training;
using costate::TrainOptions;
using costate::WeightProfile;
using Eigen::MatrixXd;
using Eigen::VectorXd;

struct TemporaryFile {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("costate-" + std::to_string(std::random_device()()));

  TemporaryFile() = default;
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { std::filesystem::remove(path); }

  [[nodiscard]] Training load(const std::string& content) const {
    std::ofstream(path, std::ios::binary) << content;
    return costate::load_training(path);
  }
};

NeuralOde<> small_resnet() {
  return NeuralOde(Network({3, 4, 3}, Activation::tanh),
                   {.inputs = 2, .outputs = 1, .weights = WeightProfile::piecewise_constant, .regularization = 0.01},
                   {.stepper = Stepper::euler(), .steps = 2});
}

// Version 1 of the format. The checksum is zlib's CRC-32 of the lines before it.
const std::string stored =
    "costate training 1\noptimizer sgd\nconverged 0\nparameters 2\n0.1\n-3e+200\nlosses 1\n0.5\n"
    "optimizer_state 2\n5e-324\n-0\nchecksum 1725967376\n";

}  // namespace

TEST_CASE("one gradient step on H is one step of gradient descent") {
  // The gradient with respect to theta on a piece is its length times the mean of H_theta.
  NeuralOde network(Network({2, 5, 2}, Activation::tanh),
                    {.weights = WeightProfile::piecewise_constant, .regularization = 0.1},
                    {.stepper = Stepper::euler(), .steps = 4});
  const Dataset data = networks::regression(19, 2, 2);
  const VectorXd p = network.initial_parameters();
  const Training on_h = train(network, data,
                              {.optimizer = Optimizer::successive_approximations,
                               .epochs = 1,
                               .sweep = costate::SweepKind::gradient,
                               .rho = 40});
  const Training descent =
      train(network, data, {.optimizer = Optimizer::sgd, .epochs = 1, .batch_size = 0, .learning_rate = 0.1});
  check_close(on_h.parameters - p, descent.parameters - p, 1e-10);
  check_close(descent.parameters - p, -0.1 * network.gradient(p, data).gradient, 1e-10);
}

TEST_CASE("SGD with momentum and Adam take the steps of their formulas") {
  // x' = b on [0, 1] from x = 0, and the loss is x(1)^2, whose slope in b is 2 b.
  NeuralOde network(Network::antisymmetric(1, Activation::identity, 0));
  const Dataset data{MatrixXd::Zero(1, 1), MatrixXd::Zero(1, 1)};
  const auto after_two = [&](Optimizer optimizer) {
    return train(network, data, {.optimizer = optimizer, .epochs = 2, .learning_rate = 0.1, .decay = 0.5},
                 {.parameters = VectorXd::Ones(1)})
        .parameters;
  };
  check_close(after_two(Optimizer::sgd), 0.8 - 0.05 * (0.9 * 2 + 1.6), 1e-12);
  check_close(after_two(Optimizer::adam),
              0.9 - 0.05 * (0.09 * 2 + 0.1 * 1.8) / 0.19 / std::sqrt((0.999e-3 * 4 + 1e-3 * 3.24) / 1.999e-3), 1e-8);
}

TEST_CASE("the mean-field optimum of two particles is the HJB solution on their joint state", "[slow]") {
  // x_i' = tanh(u - x_i), with one u for both.
  const Eigen::Vector2d start(-0.5, 0.6);
  const Eigen::Vector2d target(0.3, 0.9);
  costate::ControlProblem<2, 1> joint;
  joint.dynamics(
      [](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt << tanh(u[0] - x[0]), tanh(u[0] - x[1]); });
  joint.initial_state(start);
  joint.running_cost([](const auto& x, const auto& u, auto t) { return 0.1 * u[0] * u[0]; });
  joint.terminal_cost([=](const auto& x, auto t) { return (pow(x[0] - target[0], 2) + pow(x[1] - target[1], 2)) / 2; });
  joint.control_bounds(-1.0, 2.0);
  joint.span(0.0, 1.0);
  const auto solve_hjb = [&](Eigen::Index steps) {
    return costate::ValueFunction(joint,
                                  {.lower = {-0.8, 0}, .upper = {0.8, 1.2}, .nodes = 4 * steps + 1, .steps = steps});
  };
  costate::ValueFunction coarse = solve_hjb(10);
  costate::ValueFunction fine = solve_hjb(20);
  const double value = 2 * fine.value(0, start) - coarse.value(0, start);  // the scheme is of first order

  NeuralOde network(Network::antisymmetric(1, Activation::tanh, 1),
                    {.weights = WeightProfile::piecewise_constant, .regularization = 0.2},
                    {.stepper = Stepper::rk4(), .steps = 20});
  for (const Optimizer optimizer : {Optimizer::successive_approximations, Optimizer::lbfgs}) {
    const Training best = train(network, {start, target}, {.optimizer = optimizer, .epochs = 300});
    CHECK(best.converged);
    CHECK_THAT(best.losses.back(), WithinRel(value, 3e-3));
    CHECK_THAT(best.parameters[0], WithinRel(fine.control(0, start)[0], 0.05));
  }
}

TEST_CASE("the ring classifier is right on 99% of unseen points", "[slow]") {
  const Dataset seen = networks::rings(200, 1);
  const Network dynamics({3, 8, 3}, Activation::tanh);
  costate::Architecture architecture{
      .inputs = 2, .outputs = 2, .loss = costate::Loss::cross_entropy, .regularization = 1e-4};
  const auto accuracy = [&](auto network, const TrainOptions& options) {
    return network.accuracy(train(network, seen, options).parameters, networks::rings(2000, 1000));
  };
  CHECK(accuracy(NeuralOde<float>(dynamics, architecture, {.rtol = 1e-4}), {.epochs = 60, .learning_rate = 0.02}) >=
        0.99);
  architecture.weights = WeightProfile::piecewise_constant;
  const NeuralOde resnet(dynamics, architecture, {.stepper = Stepper::euler(), .steps = 5});
  CHECK(accuracy(resnet, {.optimizer = Optimizer::sgd, .epochs = 200, .learning_rate = 0.05}) >= 0.99);
  CHECK(accuracy(resnet, {.optimizer = Optimizer::lbfgs}) >= 0.99);
  CHECK(accuracy(resnet, {.optimizer = Optimizer::successive_approximations}) >= 0.99);
}

TEST_CASE("a run that is saved and resumed goes on exactly") {
  const Dataset data = networks::regression(20, 2, 1);
  TrainOptions options{
      .optimizer = GENERATE(Optimizer::adam, Optimizer::sgd, Optimizer::lbfgs, Optimizer::successive_approximations),
      .epochs = 5,
      .batch_size = 7,
      .decay = 0.9,
      .seed = 3};
  NeuralOde<> network = small_resnet();
  const Training whole = train(network, data, options);
  CHECK(whole.losses.back() < whole.losses.front());

  const TemporaryFile file;
  options.stop_if = [&](const Training& now) {
    costate::save_training(file.path, now);
    return now.epochs() == 2;
  };
  CHECK(train(network, data, options).epochs() == 2);
  NeuralOde<> another = small_resnet();
  const Training resumed = train(another, data, options, costate::load_training(file.path));
  CHECK(resumed.parameters == whole.parameters);
  CHECK(resumed.losses == whole.losses);
  CHECK(resumed.optimizer_state == whole.optimizer_state);
}

TEST_CASE("the members of a batch are trained like samples") {
  // x' = p, and the mean of (x0 + p)^2 / 2 is least at p = -mean(x0).
  auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return x[0] * x[0] / 2 - x[0]; });
  costate::Batch batch(problem);
  for (int k = 0; k < 8; ++k) {
    batch.add().initial_state(k);
  }
  costate::BatchSolver solver(batch);
  check_close(train(solver, {.optimizer = Optimizer::lbfgs}, {.parameters = VectorXd::Zero(1)}).parameters, -3.5);
  check_close(
      train(solver, {.optimizer = Optimizer::sgd, .batch_size = 4, .learning_rate = 0.3, .decay = 0.93, .momentum = 0},
            {.parameters = VectorXd::Zero(1)})
          .parameters,
      -3.5, 0.01);
}

TEST_CASE("training refuses what it cannot go on with") {
  NeuralOde<> network = small_resnet();
  const Dataset data = networks::regression(4, 2, 1);
  Training run = train(network, data, {.epochs = 1});
  CHECK_THAT(misuse_of([&] { train(network, data, {.optimizer = Optimizer::sgd}, run); }), contains("trained by adam"));
  run.optimizer_state.pop_back();
  CHECK_THAT(misuse_of([&] { train(network, data, {}, run); }), contains("does not fit"));
  CHECK_THAT(misuse_of([&] { train(network, data, {.momentum = 1}); }), contains("momentum is 1"));
  CHECK_THAT(failure_of(costate::ErrorKind::not_finite,
                        [&] { train(network, data, {.optimizer = Optimizer::sgd, .learning_rate = 100}); }),
             contains("learning_rate is too high"));
}

TEST_CASE("a stored training state opens, however its lines end, and a damaged one is refused") {
  const TemporaryFile file;
  std::string from_windows = "\xEF\xBB\xBF";
  for (const char c : stored) {
    from_windows += c == '\n' ? "\r\n" : std::string(1, c);
  }
  for (const std::string& content : {stored, from_windows}) {
    const Training training = file.load(content);
    CHECK(training.parameters == Eigen::Vector2d(0.1, -3e200));
    CHECK(training.losses == std::vector{0.5});
    CHECK(training.optimizer == "sgd");
    CHECK(training.optimizer_state == std::vector{5e-324, 0.0});
  }
  for (std::size_t length = 20; length + 1 < stored.size(); ++length) {
    CHECK_THAT(misuse_of([&] { std::ignore = file.load(stored.substr(0, length)); }), contains("damaged"));
  }
  const auto changed = [&](const std::string& from, const std::string& to) {
    return misuse_of([&] { std::ignore = file.load(std::string(stored).replace(stored.find(from), from.size(), to)); });
  };
  CHECK_THAT(changed("0.5", "0.6"), contains("checksum"));
  CHECK_THAT(changed("parameters 2", "parameters 99999999999999"), contains("damaged"));
  CHECK_THAT(changed("training 1", "training 3"), contains("version 3"));
  CHECK_THAT(changed("costate", "t,x"), contains("not a training state"));
}

TEST_CASE("version 2 of the format holds a validation, and version 1 still resumes") {
  const TemporaryFile file;
  const Training validated = file.load(
      "costate training 2\noptimizer sgd\nconverged 0\nparameters 1\n0.1\nlosses 2\n0.5\n0.25\noptimizer_state 1\n2\n"
      "validation_losses 2\n1\n3\nbest_parameters 1\n-4\nchecksum 2811567708\n");
  CHECK(validated.validation_losses == std::vector{1.0, 3.0});
  CHECK(validated.best_parameters == VectorXd::Constant(1, -4));
  CHECK(validated.best_epoch() == 1);

  // x' = w x + b takes one Euler step from x = 0, so the loss is b^2. The stored momentum is (0, 2).
  const Training old = file.load(
      "costate training 1\noptimizer sgd\nconverged 0\nparameters 2\n5\n1\nlosses 1\n4\noptimizer_state 2\n0\n2\n"
      "checksum 2019278185\n");
  NeuralOde network(Network(1, {{1}}), {}, {.stepper = Stepper::euler(), .steps = 1});
  const Dataset data{MatrixXd::Zero(1, 1), MatrixXd::Zero(1, 1)};
  const Training next =
      train(network, data, {.optimizer = Optimizer::sgd, .epochs = 2, .learning_rate = 0.1, .validation = data}, old);
  check_close(next.parameters, {5, 0.62}, 1e-14);
  check_close(next.validation_losses, 0.62 * 0.62, 1e-14);
  CHECK(next.best_epoch() == 2);
}

TEST_CASE("training stops when the validation loss has ceased to fall") {
  // x(1) = b starts at 1 and shrinks by 0.8 in each epoch, so it comes closest to 0.5 in the third.
  NeuralOde network(Network::antisymmetric(1, Activation::identity, 0), {.regularization = 2});
  const Dataset data{MatrixXd::Zero(1, 1), MatrixXd::Zero(1, 1)};
  TrainOptions options{.optimizer = Optimizer::sgd,
                       .learning_rate = 0.05,
                       .momentum = 0,
                       .validation = {data.inputs, MatrixXd::Constant(1, 1, 0.5)},
                       .patience = 4};
  const Training start{.parameters = VectorXd::Ones(1)};
  const Training run = train(network, data, options, start);
  CHECK(run.epochs() == 7);
  check_close(run.best_parameters, 0.512, 1e-12);
  check_close(run.validation_losses[0], 0.09, 1e-12);
  CHECK_THAT(printed(run), contains("in epoch 3"));

  const TemporaryFile file;
  options.epochs = 4;
  costate::save_training(file.path, train(network, data, options, start));
  options.epochs = 100;
  const Training resumed = train(network, data, options, costate::load_training(file.path));
  CHECK(resumed.validation_losses == run.validation_losses);
  CHECK(resumed.best_parameters == run.best_parameters);

  // Other samples start a new record: 0.8^10 is the closest to 0.1.
  options.validation.targets(0, 0) = 0.1;
  CHECK(train(network, data, options, run).best_epoch() == 10);

  CHECK_THAT(misuse_of([&] { train(network, data, {.patience = 3}); }), contains("TrainOptions::validation"));
  options.validation.targets = MatrixXd::Zero(1, 2);
  CHECK_THAT(misuse_of([&] { train(network, data, options); }), contains("in TrainOptions::validation"));
}

TEST_CASE("a save that is cut short leaves the last one whole") {
  const TemporaryFile file;
  const Training before = file.load(stored);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message =
      misuse_of([&] { costate::save_training(file.path, {.parameters = networks::table(500, 1)}); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK_THAT(message, contains("cannot write"));
  CHECK(costate::load_training(file.path).parameters == before.parameters);
}

TEST_CASE("convergence is claimed only for the data at hand") {
  // One Euler step of x' = w x + b fits any two points.
  NeuralOde network(Network({1, 1}, Activation::tanh), {}, {.stepper = Stepper::euler(), .steps = 1});
  const Dataset first{Eigen::Vector2i(-1, 1), Eigen::Vector2f(0, 4)};
  const Dataset second{first.inputs, Eigen::Vector2d(5, 3)};
  const TrainOptions options{.optimizer = GENERATE(Optimizer::lbfgs, Optimizer::successive_approximations),
                             .epochs = 2000,
                             .rho = GENERATE(1e-30, 1e30)};
  const Training run = train(network, first, options);
  CHECK(run.converged);
  check_close(run.parameters, Eigen::Vector2d(1, 2));
  check_close(train(network, second, options, run).parameters, Eigen::Vector2d(-2, 4));
  CHECK((std::ostringstream() << run).str().ends_with(", converged\n"));
  CHECK_THROWS_AS(train(network, {first.inputs, Eigen::Vector2d(NAN, NAN)}), std::invalid_argument);
}

TEST_CASE("training a batch names the member that fails") {
  const Network term({1, 1}, Activation::tanh);
  CHECK(term(Eigen::Vector2d(2, 3), 4.0)[0] == 11);
  costate::Problem<> problem(1, 2);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = term(p, x[0]) + term(p, {t}); });
  problem.span(0, 0.1);
  problem.running_cost([](In x, In p, Real t) { return log(x[0]); });
  costate::Batch batch(problem);
  for (const double x0 : {1, 2, -1, 3}) {
    batch.add().initial_state(x0);
  }
  costate::BatchSolver solver(batch);
  const TrainOptions options{.batch_size = 1, .seed = GENERATE(0U, 1U, 2U)};
  CHECK_THROWS_AS(train(solver, options, {.parameters = Eigen::Vector2d(0, 0)}), costate::MemberError);
  CHECK_THROWS_AS(train(solver), std::invalid_argument);
}
