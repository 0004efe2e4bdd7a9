// A graph that is rolled into arrays must give the values and the derivatives of the graph as it was traced, which the
// interpreter takes one number at a time.
#include <algorithm>
#include <array>
#include <costate/detail/arrays/parameter_cotangent.hpp>
#include <costate/detail/compile/array_kernel.hpp>
#include <costate/detail/derive/forward_mode.hpp>
#include <costate/detail/derive/reverse_mode.hpp>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "support/checks.hpp"

namespace {

namespace detail = costate::detail;
using costate::Backend;
using detail::Graph;
using detail::Reals;
using detail::Slot;

// It has as many parameters as the square of its states.
struct Model {
  std::string name;
  std::function<void(const Reals& x, const Reals& p, Reals& y)> write;
};

void grid(const Reals& x, const Reals& p, Reals& y, std::size_t species, bool is_periodic) {
  const auto side = static_cast<int>(std::sqrt(x.size() / species));
  for (int i = 0; i < side; ++i) {
    for (int j = 0; j < side; ++j) {
      const auto place = [&](int a, int b) { return species * ((a + side) % side * side + (b + side) % side); };
      const auto at = [&](int a, int b, std::size_t s) {
        const bool is_inside = std::min(a, b) >= 0 && std::max(a, b) < side;
        return is_inside || is_periodic ? x[place(a, b) + s] : p[1];
      };
      const Real reaction = exp(p[2 + place(i, j)]) * at(i, j, 0) * at(i, j, species - 1);
      for (std::size_t s = 0; s < species; ++s) {
        const Real sum = at(i - 1, j, s) + at(i + 1, j, s) + at(i, j - 1, s) + at(i, j + 1, s) - 4 * at(i, j, s);
        y[place(i, j) + s] = p[0] * sum + (s == 0 ? reaction : -reaction) + 0.01 * i;
      }
    }
  }
}

void for_all_pairs(std::size_t n, const std::function<void(std::size_t, std::size_t)>& visit) {
  for (std::size_t k = 0; k < n * n; ++k) {
    visit(k / n, k % n);
  }
}

// Each formula reads a few earlier ones, from its own cell, from a neighbour or from anywhere.
void random_formulas(const Reals& x, const Reals& p, Reals& y, unsigned seed) {
  std::mt19937 random(seed);
  const std::size_t n = x.size();
  std::vector<Reals> fields{x, Reals(p.begin(), p.begin() + n)};
  for (int step = 0; step < 8; ++step) {
    const Reals a = fields[random() % fields.size()];
    const Reals b = fields[fields.size() - 1 - random() % 2];
    const std::size_t shift = random() % 3;
    const std::size_t stride = random() % 4;
    const std::size_t kind = random() % 6;
    Real total;
    std::for_each(b.begin(), b.end(), [&](const Real& entry) { total -= entry / n; });
    Reals& field = fields.emplace_back();
    for (std::size_t i = 0; i < n; ++i) {
      const Real& other = a[(stride * i + shift) % n];
      const Reals choices{b[i] + other,  b[i] * other,     sin(b[i]) - other,
                          total * other, max(b[i], other), i < shift ? b[i] : b[i] / (2 + cos(other))};
      field.push_back(choices[kind]);
    }
  }
  std::transform(fields.back().begin(), fields.back().end(), fields[2 + seed % 7].begin(), y.begin(), std::minus<>());
}

std::vector<Model> models() {
  using In = const Reals&;
  std::vector<Model> all{
      {"fixed edges", [](In x, In p, Reals& y) { grid(x, p, y, 1, false); }},
      {"periodic", [](In x, In p, Reals& y) { grid(x, p, y, 1, true); }},
      {"species side by side", [](In x, In p, Reals& y) { grid(x, p, y, 2, true); }},
      {"fluxes",
       [](In x, In p, Reals& y) {
         for (std::size_t i = 0; i + 1 < x.size(); ++i) {
           const Real flux = p[i] * tanh(x[i + 1] - x[i]);
           y[i] += flux;
           y[i + 1] -= flux;
         }
       }},
      {"pairs",
       [](In x, In p, Reals& y) {
         for_all_pairs(x.size(), [&](std::size_t i, std::size_t j) {
           const Real distance = x[j] - x[i];
           y[i] += i == j ? p[i] : p[j] * distance / sqrt(0.1 + distance * distance) + sin(distance);
         });
       }},
      {"a product by rows",
       [](In x, In p, Reals& y) {
         for_all_pairs(x.size(), [&](std::size_t i, std::size_t j) { y[i] -= p[i * x.size() + j] * tanh(x[j]); });
       }},
      {"a product by columns with holes",
       [](In x, In p, Reals& y) {
         for_all_pairs(x.size(),
                       [&](std::size_t i, std::size_t j) { y[j] += i == j ? x[i] : x[i] * p[i * x.size() + j]; });
       }},
      {"reactions", [](In x, In p, Reals& y) {
         std::mt19937 random(1);
         for (std::size_t k = 0; k < 3 * x.size(); ++k) {
           const std::array species{random() % x.size(), random() % 3, random() % x.size()};
           const Real rate = p[k] * x[species[0]] * (k % 2 == 0 ? x[species[1]] : 1);
           y[species[0]] -= rate;
           y[species[1]] -= rate;
           y[species[2]] += 2 * rate;
         }
       }}};
  for (unsigned seed = 0; seed < 24; ++seed) {
    all.push_back({"random " + std::to_string(seed), [=](In x, In p, Reals& y) { random_formulas(x, p, y, seed); }});
  }
  return all;
}

template <class Scalar>
std::vector<Scalar> numbers(std::size_t count, std::size_t first) {
  std::vector<Scalar> values;
  for (std::size_t k = first; k < first + count; ++k) {
    values.push_back(static_cast<Scalar>(std::sin(k * k)));
  }
  return values;
}

Graph trace(const Model& model, std::size_t states, std::size_t parameters) {
  Graph graph;
  detail::Recorder recorder(graph);
  const std::vector<double> anywhere(parameters, 1);
  const Reals x = recorder.inputs(Slot::state, anywhere.data(), states);
  const Reals p = recorder.inputs(Slot::parameters, anywhere.data(), parameters);
  Reals y(states);
  model.write(x, p, y);
  recorder.output(y);
  return detail::simplify(graph);
}

template <class Scalar>
void check_agreement(const Graph& numbers_graph, const detail::ArrayGraph& arrays, std::size_t states,
                     Backend backend) {
  const std::vector<Scalar> x = numbers<Scalar>(states, 1);
  const std::vector<Scalar> p = numbers<Scalar>(states * states, 1000);
  const auto run = [&](detail::Kernel<Scalar> kernel) {
    // An entry that is not written stays NaN, and one that is written twice must not keep its first value.
    Eigen::VectorX<Scalar> out = Eigen::VectorX<Scalar>::Constant(std::ssize(x) + std::ssize(p), NAN);
    for (int call = 0; call < 2; ++call) {
      kernel({.parameters = p.data(), .state = x.data()},
             {{Slot::seed, &p[1]}, {Slot::state_tangent, &p[2]}, {Slot::parameter_tangent, p.data()}},
             {out.data(), out.data() + states});
    }
    return Eigen::VectorX<Scalar>(
        out.head(std::accumulate(arrays.lengths.begin(), arrays.lengths.end(), Eigen::Index{0})));
  };
  const auto expected = run({numbers_graph, Backend::interpreter});
  const auto actual = run({arrays, backend, &detail::loop_tools<Scalar>});
  CHECK((actual - expected).norm() <= 30 * detail::epsilon<Scalar> * expected.norm());
}

}  // namespace

TEMPLATE_TEST_CASE("loops give the values and the derivatives of the graph as it was traced", "", double, float) {
  constexpr auto products = detail::Products::plain;
  constexpr detail::SlotSet active = detail::set_of(Slot::state, Slot::parameters);
  for (const Model& model : models()) {
    const bool is_grid = model.name == "fixed edges" || model.name == "periodic" || model.name.starts_with("species");
    const std::size_t n = is_grid ? 2 * 19 * 19 : 41;
    const Graph graph = trace(model, n, std::min<std::size_t>(n * n, 2000));
    const detail::ArrayGraph arrays = detail::Roller(graph, detail::Grouping(graph)).run();
    const detail::Indices read = detail::used_inputs(graph, Slot::parameters);
    const Graph pulled = detail::pull_back(arrays.graph, {{Slot::state, {0}}, {Slot::parameters, {0}}});
    const detail::ArrayGraph reverse{detail::ParameterCotangent(pulled, 1).of(read),
                                     {static_cast<std::uint32_t>(n), static_cast<std::uint32_t>(read.size())}};
    const Backend backend = model.name.size() % 3 == 0 ? Backend::interpreter : Backend::native;
    INFO(model.name);
    check_agreement<TestType>(graph, arrays, n, backend);
    check_agreement<TestType>(detail::push_forward(graph, active, products),
                              {detail::push_forward(arrays.graph, active, products), arrays.lengths}, n, backend);
    check_agreement<TestType>(
        detail::pull_back(graph, {{Slot::state, detail::consecutive(0, n)}, {Slot::parameters, read}}), reverse, n,
        backend);
  }
}

TEST_CASE("a graph of arrays does not grow with the lengths of its loops") {
  for (const Model& model : models()) {
    const bool is_grid = model.name == "fixed edges" || model.name == "periodic";
    if (is_grid || model.name == "fluxes" || model.name == "pairs" || model.name.starts_with("a product")) {
      const auto nodes = [&](std::size_t side) {
        return detail::roll(trace(model, is_grid ? side * side : side, side * side + 2)).value().graph.size();
      };
      INFO(model.name);
      CHECK(nodes(model.name == "fluxes" ? 200 : 45) == nodes(model.name == "fluxes" ? 300 : 60));
    }
  }
}
