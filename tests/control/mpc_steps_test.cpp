// What Mpc does from one step to the next, and what it says when it cannot do more.
#include <array>
#include <cmath>
#include <costate/table.hpp>
#include <vector>

#include "support/horizons.hpp"

namespace horizons {
namespace {

using costate::Stop;

Problem wave_follower() {
  Problem problem = mass([](In x, In u, Real t) { return square(x[0] - sin(2 * t)) + 1e-3 * square(u[0]); });
  problem.control_bounds(-2, 2);
  return problem;
}

// The best control is the mean of the target over the first interval.
Problem follower(const std::function<Real(Real t)>& target) {
  return tank([=](In x, In u, Real t) { return square(u[0] - target(t)); });
}

}  // namespace

TEST_CASE("the callables of Mpc see the true time, wherever the span starts") {
  Problem problem = follower([](Real t) { return t * t; });
  problem.span(-7, -6);
  costate::Mpc mpc(problem, {.intervals = 10});
  for (const double t : {3.0, 3.1, 3.13, 50.0, 2.0}) {
    const costate::Move move = converged_step(mpc, 0, t);
    check_close({move.control[0], move.plan->times[10]}, {t * t + 0.1 * t + 0.01 / 3, t + 1});
  }
}

TEST_CASE("a step starts from the last plan, moved on by the time that has passed") {
  // Five intervals later the bounds that were active have changed, so a plan that was not moved would be of no use.
  costate::Mpc warm(wave_follower(), {.intervals = 40});
  const costate::Move before = converged_step(warm, {0, 0}, 0);
  const Eigen::VectorXd x = before.plan->states.row(5);
  costate::Mpc cold(wave_follower(), {.intervals = 40});
  const costate::Move expected = converged_step(cold, x, 0.25);
  check_close(converged_step(warm, x, 0.25).value, expected.value);
  CHECK(converged_step(warm, x, 0.25).iterations <= 3);
  warm.reset();
  CHECK(converged_step(warm, x, 0.25).iterations > 6);

  // The model fails at 3.9 in the last interval, so the step falls back on the plan from which it has started.
  costate::Mpc mpc(follower([](Real t) { return t + where(t < 3.9, 0, NAN); }), {.intervals = 10});
  converged_step(mpc, 0, 2.75);
  const costate::Move fallback = mpc.step(0, 3.0);
  CHECK(fallback.stop == Stop::blocked);
  check_close(fallback.control[0], 3.05);
}

TEST_CASE("a step that runs out of its budget says so, and the next goes on") {
  const double best = first_move(wave_follower(), {0.5, 0}).value;
  for (const auto& [options, stop, word] :
       {std::tuple{costate::MpcOptions{.max_iterations = 1}, Stop::max_iterations, "max_iterations"},
        {{.time_limit = 1e-12}, Stop::time_limit, "time_limit"}}) {
    costate::Mpc mpc(wave_follower(), options);
    costate::Move move = mpc.step({0.5, 0}, 0);
    CHECK((!move.converged && move.stop == stop && move.iterations == 1));
    check_says(move.reason, word);
    for (int k = 0; k < 40 && !move.converged; ++k) {
      CHECK(std::abs(move.control[0]) <= 2);
      move = mpc.step({0.5, 0}, 0);
    }
    CHECK(move.converged);
    check_close(move.value, best);
  }
}

TEST_CASE("an infeasible step names the constraint and breaks it least, and the next recovers") {
  Problem problem = tank([](In x, In u, Real t) { return square(u[0] - 2); });
  problem.state_names({"level"});
  problem.state_bounds(0, 1);
  problem.control_bounds(-1, 3);
  costate::Mpc mpc(problem, {.intervals = 10});
  check_close(converged_step(mpc, 0.5, 0).control[0], 0.5);
  const costate::Move move = mpc.step(1.35, 0.1);
  CHECK((!move.converged && move.stop == Stop::infeasible && move.control[0] >= -1));
  check_close({move.control[0], move.constraint_error}, {-1, 0.25}, 1e-4);
  check_says(move.reason, "the upper bound of level is missed by 0.25 at t = 0.2");
  // A state outside the bounds is no fault if one interval can bring it back.
  check_close(converged_step(mpc, 1.05, 0.2).control[0], -0.5);
  check_close(converged_step(mpc, 0.5, 0.3).control[0], 0.5);
}

TEST_CASE("Mpc tells a target that is just in reach from one that is not") {
  Problem problem = docking();
  problem.control_bounds(-1, 1);
  CHECK(first_move(problem, {0.999, 0}).constraint_error < 1e-5);
  CHECK(costate::Mpc(problem).step({1.001, 0}, 0).stop == Stop::infeasible);
}

TEST_CASE("a constraint that no control can mend is infeasible, and a cost without a floor is named") {
  Problem deaf = make(
      1, 1, 3, [](In x, In u, Real t, Out dxdt) { dxdt[0] = 0.4 * x[0]; },
      [](In x, In u, Real t) { return square(u[0]); });
  deaf.terminal_constraint(1, [](In x, Real t, Out c) { c = x; });
  const costate::Move move = costate::Mpc(deaf, {.intervals = 3}).step(1, 0);
  CHECK(move.stop == Stop::infeasible);
  check_close(move.constraint_error, std::exp(1.2), 1e-4);

  const costate::Move greedy = costate::Mpc(tank([](In x, In u, Real t) { return x[0]; })).step(1, 0);
  CHECK((greedy.stop == Stop::blocked && greedy.control[0] == 0));
  check_says(greedy.reason, "falls without bound");
}

TEST_CASE("a jump of the dynamics inside an interval is resolved or reported") {
  for (const double time : {0.5, 0.5003, 0.537}) {
    const Problem problem = make(
        1, 1, 1, [=](In x, In u, Real t, Out dxdt) { dxdt[0] = where(t < time, u[0], u[0] + 1); },
        [](In x, In u, Real t) { return square(u[0]); });
    const costate::Move move = costate::Mpc(problem, {.intervals = 10}).step(0, 0);
    CHECK(move.converged == (time == 0.5));
    check_close(move.plan->states(10, 0), 1 - time, move.converged ? 1e-12 : 1e-3);
    check_close(first_move(problem, 0, {.intervals = 10, .accuracy = 1e-3}).plan->states(10, 0), 1 - time, 1e-2);
  }
}

TEST_CASE("constants and captured variables reach the next step") {
  double captured = 1;
  bool is_doubled = false;
  Problem problem = tank([](In x, In u, Real t) { return Real(0); });
  const costate::Constants offset = problem.constants({0, 0});
  problem.running_cost(
      [&, offset](In x, In u, Real t) { return square((is_doubled ? u[0] + u[0] : u[0]) - captured - offset[1]); });
  costate::Mpc mpc(problem);
  costate::Mpc unchecked(problem, {.check_captures = false});
  mpc.set(offset, {0, 10});
  check_close(converged_step(mpc, 0, 0).control[0], 11);
  for (captured = 2; captured < 5; ++captured) {
    check_close(converged_step(mpc, 0, 0).control[0], 10 + captured);
  }
  is_doubled = true;
  check_close(converged_step(mpc, 0, 0).control[0], 7.5);
  check_close(converged_step(unchecked, 0, 0).control[0], 1);
  check_says(misuse_of([&] { mpc.set(offset, 1); }), "has 1 entries, expected 2");
  check_says(misuse_of([&] { mpc.set(offset, {0, NAN}); }), "expected a finite number");
  check_says(misuse_of([&] { mpc.set(costate::Constants({0, 0}), {0, 0}); }), "another problem");
  check_close(converged_step(mpc, 0, 0).control[0], 7.5);
}

TEST_CASE("a linear model follows a constant in its matrices") {
  Problem problem = docking();
  const costate::Constants weight = problem.constants(1);
  problem.dynamics([=](In x, In u, Real t, Out dxdt) { dxdt << x[1], u[0] / weight[0]; });
  costate::Mpc mpc(problem);
  for (const double value : {1, 3, 2}) {
    mpc.set(weight, value);
    check_close(converged_step(mpc, {1, 0}, 0).control[0], -1.5 * value * 20 / 21);
  }
}

TEST_CASE("Mpc takes branches and tables as it meets them") {
  const costate::Table table({0, 5, 9}, {1, 2, 3}, costate::Interpolation::hold);
  const auto branches = [](Real t) { return t < 5 ? Real(1) : t < 9 ? Real(2) : Real(3); };
  for (const Problem& problem : {follower(branches), follower([=](Real t) { return table(t); })}) {
    costate::Mpc mpc(problem, {.intervals = 4});
    check_close(converged_step(mpc, 0, 0).plan->controls, {1, 1, 1, 1});
    check_close(converged_step(mpc, 0, 4.5).plan->controls, {1, 1, 2, 2});
    check_close(converged_step(mpc, 0, 8.75).plan->controls, {2, 3, 3, 3});
  }
  Problem limited = follower([](Real t) { return 2; });
  limited.path_constraint(1, [](In x, In u, Real t, Out c) { c[0] = u[0] - (x[0] < 7 ? 3 : 1); });
  costate::Mpc mpc(limited);
  check_close(converged_step(mpc, 0, 0).control[0], 2);
  check_close(converged_step(mpc, 8, 0).control[0], 1);
}

TEST_CASE("a move that is kept does not change, and a state can be given in any form") {
  costate::Mpc mpc(docking());
  const Eigen::Matrix2d rows{{4, 0}, {0, 0}};
  const std::vector<costate::Move> moves{
      mpc.step({1, 0}, 0),      mpc.step(std::vector{2.0, 0.0}, 0),        mpc.step(std::array{3, 0}, 0),
      mpc.step(rows.row(0), 0), mpc.step(5 * Eigen::Vector2f::UnitX(), 0), mpc.step(Eigen::Array2d(6, 0), 0)};
  mpc = costate::Mpc(wave_follower());
  double x = 0;
  for (const costate::Move& move : moves) {
    ++x;
    check_close({move.control[0], move.plan->states(0, 0)}, {-1.5 * x * 20 / 21, x});
  }
}

TEST_CASE("a guess chooses between two optima") {
  Problem problem = tank([](In x, In u, Real t) { return square(square(u[0]) - 1); });
  for (const double sign : {-1.0, 1.0}) {
    problem.guess([=](double t) { return Eigen::VectorXd::Constant(1, 0.8 * sign); });
    check_close(first_move(problem, 0).control[0], sign);
  }
}

TEST_CASE("a value that is not finite is named, the move is safe, and the next step recovers") {
  Problem problem = make(
      1, 1, 1, [](In x, In u, Real t, Out dxdt) { dxdt[0] = u[0] + 0.1 * sqrt(x[0]); },
      [](In x, In u, Real t) { return square(u[0] - 1); });
  problem.state_names({"level"});
  problem.control_bounds(0.5, 2);
  costate::Mpc mpc(problem);
  const costate::Move move = mpc.step(-1, 2);
  CHECK((!move.converged && move.stop == Stop::blocked && move.control[0] >= 0.5 && move.control[0] <= 2));
  check_says(move.reason, "dynamics gives d(level)/dt = nan at t = 2");
  check_close(converged_step(mpc, 1, 2.05).control[0], 1);
  check_says(misuse_of([&] { mpc.step(NAN, 0); }), "level is nan");
  check_says(misuse_of([&] { mpc.step({1, 2}, 0); }), "x has 2 entries, expected 1");
  check_says(misuse_of([&] { mpc.step(1, INFINITY); }), "the time of a step is inf");
}

TEST_CASE("a model that is too fast for its intervals is named, and more intervals mend it") {
  const Problem problem = make(
      2, 1, 1, [](In x, In u, Real t, Out dxdt) { dxdt << 100 * x[1], u[0] - 100 * x[0]; },
      [](In x, In u, Real t) { return square(u[0] - 1); });
  const costate::Move move = costate::Mpc(problem, {.intervals = 1}).step({1, 0}, 0);
  CHECK(!move.converged);
  check_says(move.reason, "dynamics is too fast");
  check_says(move.reason, "use more intervals");
  check_close(first_move(problem, {1, 0}, {.intervals = 8}).control[0], 1);
}

TEST_CASE("Mpc refuses what it cannot do") {
  const auto refusal = [](const std::function<void(Problem&)>& change, const costate::MpcOptions& options = {}) {
    Problem problem = docking();
    change(problem);
    return misuse_of([&] { costate::Mpc(problem, options); });
  };
  const auto keep = [](Problem& problem) {};
  check_says(refusal([](Problem& problem) { problem.span(0, costate::free_time(2)); }), "a free final time");
  check_says(refusal([](Problem& problem) { problem.add_phase(); }), "phases");
  check_says(refusal([](Problem& problem) { problem.control_rate_bounds(-1, 1); }), "make the control a state");
  check_says(refusal([](Problem& problem) { problem.control_bounds(1, -1); }), "expected lower <= upper");
  check_says(refusal([](Problem& problem) { problem = Problem(2, 1); }), "call dynamics()");
  check_says(refusal([](Problem& problem) { problem.running_cost([](In x, In u, Real t) { return tgamma(u[0]); }); }),
             "second derivatives");
  check_says(refusal(keep, {.intervals = 0}), "intervals is 0");
  check_says(refusal(keep, {.tolerance = NAN}), "tolerance is nan");
}

}  // namespace horizons
