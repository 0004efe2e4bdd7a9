#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "costate/detail/io/progress.hpp"
#include "costate/options.hpp"

namespace costate {

// Some of the parameters, by their places or by their names.
class Selection {
 public:
  Selection() = default;
  Selection(std::initializer_list<int> places) : places_(places) {}
  Selection(const std::vector<int>& places) : places_(places.data(), places.data() + places.size()) {}
  Selection(std::initializer_list<const char*> names) : names_(names.begin(), names.end()) {}

  static Selection all() {
    Selection selection;
    selection.all_ = true;
    return selection;
  }

  // Whether each parameter is selected. `option` is for messages.
  [[nodiscard]] std::vector<bool> among(const std::vector<std::string>& names, std::string_view option) const {
    std::vector<bool> selected(names.size(), all_);
    for (const int place : places_) {
      if (place < 0 || static_cast<std::size_t>(place) >= names.size()) {
        detail::misuse(option, " lists the parameter ", place, ", expected 0 to ", names.size() - 1);
      }
      selected[static_cast<std::size_t>(place)] = true;
    }
    for (const std::string& name : names_) {
      const auto found = std::find(names.begin(), names.end(), name);
      if (found == names.end()) {
        detail::misuse(option, " lists the parameter \"", name,
                       "\", expected one of the names in MinimizeOptions::names");
      }
      selected[static_cast<std::size_t>(found - names.begin())] = true;
    }
    return selected;
  }

 private:
  std::vector<int> places_;
  std::vector<std::string> names_;
  bool all_ = false;
};

// The state of a search after one of its steps.
struct Iteration {
  int start;  // counted from 0
  int iteration;
  double value;
  const Eigen::VectorXd& parameters;
};

struct MinimizeOptions {
  Values lower{};  // one for each parameter, or one for all
  Values upper{};
  Options solver{};
  int max_iterations = 1000;  // from each start
  std::vector<std::string> names{};
  Selection fixed{};      // these keep their starting values
  Selection log_scale{};  // these are positive, and are searched by their logarithms
  int starts = 1;         // the given one, and then random ones
  std::uint64_t seed = 0;
  std::function<bool(const Iteration&)> stop_if{};
  Progress progress = Progress::on_terminal;
  bool likelihood = false;  // F is a negative log-likelihood, so its Hessian gives standard errors
};

}  // namespace costate
