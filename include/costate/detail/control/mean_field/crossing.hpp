// Takes many particles across one interval of the mesh. The interval becomes a Problem in the time s from 0 to 1,
//
//   F = integral of h L ds + w' x(1),    where  dx/ds = h f,  x(0) = x0,  t = start + h s,
//
// whose parameters are x0, the coefficients of the control, the start, the length h, the costate w at the end, and the
// label. Its gradient holds all that is needed: dF/dw is the state at the end, and dF/dx0 the costate at the start. The
// problem has no events, so a batch solves it in SIMD lanes, with a row of parameters for each particle.
//
// The control enters as  u = sum_k C(d, k) D_k s^k,  where D_k is the k-th difference of its Bernstein coefficients.
// Bernstein's own polynomials vanish at s = 1, where the adjoint starts, and their integrals would need short steps.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "costate/batch_solver.hpp"
#include "costate/detail/control/control_model.hpp"
#include "costate/detail/control/mean_field/particles.hpp"
#include "costate/detail/control/mean_field/polynomial_control.hpp"

namespace costate::detail::cloud {

// A stretch of time with its control.
struct Leg {
  MatrixXd coefficients;
  double start;
  double length;
};

class Crossing {
 public:
  // Where each part stands in a row of parameters. The state comes first.
  struct Places {
    Index coefficients;
    Index start;
    Index length = start + 1;
    Index costate = length + 1;
    Index label;
    Index size;
  };

  // A batch gets about this many rows at a time, so that they stay in the cache.
  static constexpr Index rows_at_once = 2048;

  // The problem must outlive this object.
  Crossing(const ControlModel& problem, const Options& options)
      : places_(places_of(problem)),
        batch_(Access::make<BatchSolver<>>(batch_of_one(with_every_part<double>(define(problem, places_))),
                                           in_long_steps(options))) {}

  [[nodiscard]] const Places& places() const { return places_; }

  // Writes the parameters of one particle. Without a costate, that is zero.
  void write(double* row, const Leg& leg, const double* x, const double* w, const double* label) const {
    const Index n = places_.coefficients;
    std::copy_n(x, n, row);
    std::copy_n(leg.coefficients.data(), leg.coefficients.size(), row + n);
    row[places_.start] = leg.start;
    row[places_.length] = leg.length;
    w == nullptr ? std::fill_n(row + places_.costate, n, 0.0) : std::copy_n(w, n, row + places_.costate);
    std::copy_n(label, places_.size - places_.label, row + places_.label);
  }

  // Each particle has `rows_each` rows, and `first` is the number of the first particle. It overwrites the rows.
  Gradients solve(DataTable& rows, const Leg& leg, Index first, Index rows_each) {
    const Index m = leg.coefficients.rows();
    for (Index r = 0; r < rows.rows(); ++r) {
      for (Index lowest = places_.coefficients + m; lowest < places_.start; lowest += m) {
        for (Index j = places_.start; j-- > lowest;) {
          rows(r, j) -= rows(r, j - m);
        }
      }
    }
    try {
      Gradients results = batch_.gradients(rows);
      // The same differences, transposed, give the gradient in the coefficients.
      for (Index lowest = places_.start - m; lowest > places_.coefficients; lowest -= m) {
        for (Index j = lowest; j < places_.start; ++j) {
          results.gradients.col(j - m) -= results.gradients.col(j);
        }
      }
      return results;
    } catch (const MemberError& error) {
      const auto particle = static_cast<std::size_t>(first) + error.member() / static_cast<std::size_t>(rows_each);
      throw MemberError(
          error.kind(),
          text("particle ", particle, " cannot be followed from t = ", leg.start, " to ", leg.start + leg.length,
               "; give a guess or bounds under which it can. With that time scaled ",
               "to run from 0 to 1, the cause is: ", cause_of(error)),
          particle);
    } catch (const Unsupported& error) {
      unsupported("V is differentiated in the time, the states and the labels of its cloud, and ", cause_of(error));
    }
  }

  // Receives the results of some consecutive particles, with the number of the first.
  using Receiver = std::function<void(Index first, const Gradients& results)>;

  // Solves for all particles, from these states and with these costates at the end, if there are any.
  void cross(const Leg& leg, const Particles& particles, const MatrixXd& x, const MatrixXd* w,
             const Receiver& receive) {
    for (Index first = 0; first < particles.size(); first += rows_at_once) {
      rows_.resize(std::min(rows_at_once, particles.size() - first), places_.size);
      for (Index k = 0; k < rows_.rows(); ++k) {
        const Index i = first + k;
        write(&rows_(k, 0), leg, &x(0, i), w == nullptr ? nullptr : &(*w)(0, i),
              particles.labels.data() + i * particles.labels.rows());
      }
      receive(first, solve(rows_, leg, first, 1));
    }
  }

  // Returns the states at the end, and adds each particle's running cost to `costs`.
  MatrixXd forward(const Leg& leg, const Particles& particles, const MatrixXd& x, VectorXd& costs) {
    MatrixXd next(x.rows(), x.cols());
    cross(leg, particles, x, nullptr, [&](Index first, const Gradients& results) {
      next.middleCols(first, results.values.size()) =
          results.gradients.middleCols(places_.costate, x.rows()).transpose();
      costs.segment(first, results.values.size()) += results.values;
    });
    return next;
  }

  // Returns the costates at the start, and writes the mean of the gradients.
  MatrixXd backward(const Leg& leg, const Particles& particles, const MatrixXd& x, const MatrixXd& w, VectorXd& mean) {
    MatrixXd earlier(x.rows(), x.cols());
    mean.setZero(places_.costate);
    cross(leg, particles, x, &w, [&](Index first, const Gradients& results) {
      earlier.middleCols(first, results.values.size()) = results.gradients.leftCols(x.rows()).transpose();
      for (Index j = 0; j < mean.size(); ++j) {
        mean[j] += results.gradients.col(j).dot(particles.weights.segment(first, results.values.size()));
      }
    });
    return earlier;
  }

 private:
  static Places places_of(const ControlModel& problem) {
    const Index start = problem.n + order * problem.controls;
    const Index label = start + 2 + problem.n;
    return {.coefficients = problem.n, .start = start, .label = label, .size = label + problem.parameters};
  }

  // An interval is short, so one step often covers it.
  static Options in_long_steps(Options options) {
    options.max_step = options.max_step == 0 ? 1 : options.max_step;
    options.first_step = options.first_step == 0 ? options.max_step : options.first_step;
    if (options.atol.size() > 1) {
      options.atol = stack(to_eigen(options.atol.begin(), options.atol.size()), options.rtol);
    }
    return options;
  }

  // The message without the number of the row, which would mean nothing to the user.
  static std::string cause_of(const std::exception& error) {
    const std::string_view message = std::string_view(error.what()).substr(std::string_view(message_prefix).size());
    return std::string(message.starts_with("for row") ? message.substr(message.find(": ") + 2) : message);
  }

  static Reals polynomial_at(const Reals& differences, const Real& s) {
    const std::size_t m = differences.size() / order;
    Reals u(m);
    double binomial = 1;
    for (std::size_t k = order; k-- > 0;) {
      for (std::size_t j = 0; j < m; ++j) {
        u[j] = u[j] * s + binomial * differences[k * m + j];
      }
      binomial *= static_cast<double>(k) / static_cast<double>(order - k);
    }
    return u;
  }

  // The control reads s from one more state. As a formula of the time itself, it would be searched for narrow pulses,
  // which a polynomial of this degree cannot have.
  static Definition define(const ControlModel& problem, const Places& places) {
    const auto part = [](const Arguments& all, Index from, Index to) {
      return slice(all[Slot::parameters], static_cast<std::size_t>(from), static_cast<std::size_t>(to - from));
    };
    const auto length = [=](const Arguments& all) { return part(all, places.length, places.costate)[0]; };
    const auto point = [=](const Arguments& all) {
      const Real& s = all[Slot::time][0];
      Unstack states(all[Slot::state]);
      Reals x = states.take(places.coefficients);
      return arguments_of(std::move(x), polynomial_at(part(all, places.coefficients, places.start), states.one()),
                          part(all, places.label, places.size),
                          part(all, places.start, places.length)[0] + length(all) * s);
    };
    const auto dynamics = [=, &problem](const Arguments& all) {
      Reals rates = problem.rate(point(all));
      for (Real& rate : rates) {
        rate *= length(all);
      }
      return join(std::move(rates), Reals{1});
    };
    const auto running = [=, &problem](const Arguments& all) {
      return Reals{length(all) * problem.running_cost(point(all))};
    };
    const auto terminal = [=](const Arguments& all) {
      return Reals{inner(part(all, places.costate, places.label), all[Slot::state])};
    };
    const auto initial = [=](const Arguments& all) { return join(part(all, 0, places.coefficients), Reals(1)); };
    return {.states = static_cast<std::size_t>(problem.n + 1),
            .parameters = static_cast<std::size_t>(places.size),
            .dynamics = {"dynamics", dynamics},
            .initial = {{}, {"initial_state", initial}},
            .start = {0},
            .end = {1},
            .running_costs = {{"running_cost", running}},
            .terminal_costs = {{"terminal_cost", terminal}},
            .constants = problem.constants,
            .large_systems = problem.large_systems,
            .names = {state_names(problem), parameter_names(problem, places)}};
  }

  static EntryNames state_names(const ControlModel& problem) {
    return EntryNames("x", [&problem](std::size_t i) -> std::string {
      return std::cmp_less(i, problem.n) ? problem.names.states[i] : "the time";
    });
  }

  static EntryNames parameter_names(const ControlModel& problem, const Places& places) {
    return EntryNames("p", [=, &problem](std::size_t place) -> std::string {
      const auto k = static_cast<Index>(place);
      const auto within = [&](Index first, Index count) { return static_cast<std::size_t>((k - first) % count); };
      if (k < places.coefficients) return problem.names.states[place];
      if (k < places.start) return problem.control_names[within(places.coefficients, problem.controls)];
      if (k < places.costate) return "the time";
      if (k < places.label) return "the costate of " + problem.names.states[within(places.costate, problem.n)];
      return problem.names.parameters[within(places.label, problem.parameters)];
    });
  }

  Places places_;
  BatchSolver<> batch_;
  DataTable rows_;
};

}  // namespace costate::detail::cloud
