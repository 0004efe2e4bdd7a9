// A function of two vectors, traced once and then run as a kernel, and its derivatives as further such functions.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/model/functions/traced_function.hpp"

namespace costate::detail {

inline Reals slice(const Reals& values, std::size_t first, std::size_t count) {
  return {values.data() + first, values.data() + first + count};
}

template <std::same_as<Reals>... More>
Reals join(Reals first, const More&... more) {
  (append(first, more), ...);
  return first;
}

inline Real inner(const Reals& a, const Reals& b) {
  Real sum;
  for (std::size_t i = 0; i < a.size(); ++i) {
    sum += a[i] * b[i];
  }
  return sum;
}

// Records the Jacobian, by columns, of what is being traced with respect to some of its inputs.
inline Reals partials(const Reals& outputs, const Reals& inputs) {
  const auto [graph, reals] = Recorder::active().so_far(outputs);
  const List<bool> live = feeds_output(graph);
  Reals columns;
  for (const Real& input : inputs) {
    Reals dots(graph.size());
    dots[Recorder::node(input)] = 1;
    record_tangents(graph, live, reals, Products::masked, dots);
    columns = join(std::move(columns), gather(dots, graph.outputs[0]));
  }
  return columns;
}

// Of the variables z, and of data that are not differentiated.
using PointFormula = std::function<Reals(const Reals& z, const Reals& data)>;

// The values, followed by the columns of their Jacobian.
inline PointFormula with_jacobian(PointFormula formula) {
  return [formula = std::move(formula)](const Reals& z, const Reals& data) {
    const Reals values = formula(z, data);
    return join(values, partials(values, z));
  };
}

// Of the sum of the values times weights, which follow the first `data_size` data.
inline PointFormula weighted_hessian(PointFormula formula, std::size_t data_size) {
  return [formula = std::move(formula), data_size](const Reals& z, const Reals& data) {
    const Reals values = formula(z, data);
    return partials(partials({inner(values, slice(data, data_size, values.size()))}, z), z);
  };
}

// The formula of two vectors as a signature. It may read these blocks of constants.
inline Signature signature_of(PointFormula formula, Eigen::Index size, Eigen::Index data_size,
                              const List<Constants>& constants) {
  return {.outputs = {{"the model",
                       [formula = std::move(formula)](const Arguments& arguments) {
                         return formula(arguments[Slot::state], arguments[Slot::data]);
                       }}},
          .states = static_cast<std::size_t>(size),
          .data = static_cast<std::size_t>(data_size),
          .constants = constants};
}

class PointFunction {
 public:
  // The blocks of `constants` must outlive this object. Their values are read now, and again by expire().
  PointFunction(PointFormula formula, Eigen::Index size, Eigen::Index data_size, const List<Constants>& constants,
                Backend backend = Backend::native)
      : function_(signature_of(std::move(formula), size, data_size, constants), backend), blocks_(&constants) {
    expire();
  }

  // Has the formula checked against its trace once more, in case it has captured something that has changed.
  void expire() {
    function_.expire();
    constants_.clear();
    for (const Constants& block : *blocks_) {
      for (const double value : block.initial_values()) {
        constants_.push_back(value);
      }
    }
  }

  // Returns the path that this point takes, with the inputs for its kernels. They last until the next call.
  std::pair<Path<double>*, Inputs<double>> select(const double* z, const double* data) {
    const Inputs<double> inputs{.constants = constants_.data(), .time = 0, .state = z, .data = data};
    const Mode<double> mode = function_.select(inputs);
    return {mode.path, inputs.with_regions(mode.regions)};
  }

  // Returns a number that differs between points with other branches or switches, and 0 if the formula has none.
  std::size_t branch_at(const Eigen::VectorXd& z, const Eigen::VectorXd& data) {
    const auto [path, inputs] = select(z.data(), data.data());
    if (!function_.has_branches() && path->switches().empty()) {
      return 0;
    }
    const std::string_view regions(reinterpret_cast<const char*>(inputs.regions),
                                   path->switches().size() * sizeof(double));
    return std::hash<std::string_view>()(regions) ^ std::hash<const void*>()(path);
  }

  // The result lasts until the next call.
  const Eigen::VectorXd& operator()(const Eigen::VectorXd& z, const Eigen::VectorXd& data) {
    const auto [path, inputs] = select(z.data(), data.data());
    values_.resize(static_cast<Eigen::Index>(path->graph().outputs[0].size()));
    path->value()(inputs, {values_.data()});
    return values_;
  }

  // For a formula made by with_jacobian: the values in the first column, and the Jacobian beside them.
  Eigen::Map<const Eigen::MatrixXd> linearize(const Eigen::VectorXd& z, const Eigen::VectorXd& data) {
    const Eigen::VectorXd& all = (*this)(z, data);
    return {all.data(), all.size() / (z.size() + 1), z.size() + 1};
  }

 private:
  TracedFunction<double> function_;
  const List<Constants>* blocks_;
  Buffer<double> constants_;
  Eigen::VectorXd values_;
};

}  // namespace costate::detail
