// The nonlinear program of one horizon, by multiple shooting (Bock and Plitt, IFAC 1984):
//
//   minimise  sum_k l_k(x_k, u_k) + Phi(x_N)   where  x_k+1 = F_k(x_k, u_k),  x_0 is given,  and the constraints c
//   hold.
//
// F_k and l_k come from the IntervalMap. The rows of c are those of all three sites, one below the other. Column k of a
// row belongs to interval k, and the rows of the final node have one column.
#pragma once

#include <array>
#include <cstddef>
#include <numeric>

#include "costate/detail/control/mpc/interval_map.hpp"

namespace costate::detail::mpc {

// The constraints of one site.
struct ConstraintGroup {
  std::size_t first_row = 0;
  std::size_t rows = 0;
  std::size_t first_node = 0;
  std::size_t columns = 0;
  StageDerivatives derivatives;
  StageKernel evaluate;
  StageKernel differentiate;
};

// The values of the functions at one point.
struct ProgramValues {
  StageArray ends;     // F_k, and below it l_k
  StageArray defects;  // F_k - x_k+1
  StageArray constraints;
  double cost = 0;
};

// The entry of the hard constraints that is broken most, relative to the size of its row.
struct Violation {
  double relative = 0;
  std::size_t row = 0;
  std::size_t column = 0;
  double largest = 0;  // of all entries, in their own units
};

class StageProgram {
 public:
  StageProgram(StageModel& model, const StageFunctions& functions, const Horizon& horizon)
      : model_(model),
        horizon_(horizon),
        map_(model, functions.dynamics, horizon),
        costs_(1, horizon),
        ends_(model.states() + 1, horizon) {
    const auto note_kinks = [&](const StageFunction& function) {
      has_kinks_ = has_kinks_ || model.has_branches(Role::dynamics) || has_operation(function.graph(), [](Op op) {
                     return has_kind(op, OpKind::kink) || op == Op::select;
                   });
    };
    note_kinks(functions.dynamics);
    for (const Site site : all_sites) {
      const StageFunctions::Group& given = functions.groups[static_cast<std::size_t>(site)];
      groups_[static_cast<std::size_t>(site)] = compile(site, given.function);
      append(rows_, given.rows);
      note_kinks(given.function);
    }
  }

  [[nodiscard]] const Horizon& horizon() const { return horizon_; }
  [[nodiscard]] std::size_t states() const { return model_.states(); }
  [[nodiscard]] std::size_t controls() const { return model_.controls(); }
  [[nodiscard]] std::size_t variables() const { return states() + controls(); }
  [[nodiscard]] const Bounds<double>& control_bounds() const { return model_.control_bounds(); }
  [[nodiscard]] bool has_kinks() const { return has_kinks_; }
  [[nodiscard]] IntervalMap& map() { return map_; }
  [[nodiscard]] const StageDerivatives& dynamics() const { return map_.derivatives(); }
  [[nodiscard]] const List<ConstraintRow>& rows() const { return rows_; }
  [[nodiscard]] const ConstraintGroup& group(Site site) const { return groups_[static_cast<std::size_t>(site)]; }

  [[nodiscard]] const ConstraintGroup& group_of(std::size_t row) const {
    return *std::find_if(groups_.begin(), groups_.end(),
                         [&](const ConstraintGroup& group) { return row < group.first_row + group.rows; });
  }

  [[nodiscard]] ProgramValues blank_values() const {
    return {{states() + 1, horizon_}, {states(), horizon_}, {rows_.size(), horizon_}};
  }

  // Puts the controls within their bounds first. Returns whether all values are finite.
  bool evaluate(StageArray& z, const StageArray& times, const Resolution& resolution, const double* sizes,
                ProgramValues& values) {
    tidy(z);
    const StagePoint at{z, times};
    map_.integrate(at, resolution, sizes, true, values.ends);
    for (std::size_t i = 0; i < states(); ++i) {
      const double* const ends = values.ends.row(i);
      std::transform(ends, ends + horizon_.intervals, z.row(i) + 1, values.defects.row(i), std::minus());
    }
    const double* const costs = values.ends.row(states());
    values.cost = std::accumulate(costs, costs + horizon_.intervals, 0.0);
    bool is_finite = values.ends.is_finite(horizon_.intervals);
    for (const Site site : all_sites) {
      ConstraintGroup& group = groups_[static_cast<std::size_t>(site)];
      group.evaluate(shared(), {at.z.data() + group.first_node, at.times.data() + group.first_node,
                                values.constraints.row(group.first_row), costs_.data()});
      bool are_finite = std::isfinite(costs_.data()[0]);
      for (std::size_t i = 0; i < group.rows; ++i) {
        are_finite = are_finite && all_finite(values.constraints.row(group.first_row + i), group.columns);
      }
      if (!are_finite) {
        look_for_paths(at, site == Site::final_node ? Role::terminal : Role::path, group);
      }
      is_finite = is_finite && are_finite;
    }
    values.cost += costs_.data()[0];
    return is_finite;
  }

  // Replaces each state by the end of the interval before it, for as long as that is finite.
  void roll_out(StageArray& z, const StageArray& times, const Resolution& resolution, const double* sizes) {
    for (std::size_t k = 0; k < horizon_.intervals; ++k) {
      map_.integrate({z, times}, resolution, sizes, false, ends_);
      if (!ends_.is_finite(k + 1)) {
        return;
      }
      for (std::size_t i = 0; i < states(); ++i) {
        z.row(i)[k + 1] = ends_.row(i)[k];
        z.pad(i, k + 2);
      }
    }
  }

  // At the point that was evaluated last.
  void differentiate(const StagePoint& at, const Resolution& resolution, const StageArray& costates,
                     const StageArray& multipliers) {
    map_.differentiate(at, resolution, costates);
    for (ConstraintGroup& group : groups_) {
      group.differentiate(shared(), {at.z.data() + group.first_node, at.times.data() + group.first_node,
                                     multipliers.row(group.first_row), group.derivatives.numbers.data()});
    }
  }

  [[nodiscard]] Violation violation(const StageArray& constraints, const Buffer<double>& sizes) const {
    Violation worst;
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      const std::size_t columns = rows_[row].is_hard() ? group_of(row).columns : 0;
      for (std::size_t k = 0; k < columns; ++k) {
        const double excess = rows_[row].excess(constraints.row(row)[k]);
        worst.largest = std::max(worst.largest, excess);
        if (excess > worst.relative * sizes[row]) {
          worst = {excess / sizes[row], row, k, worst.largest};
        }
      }
    }
    return worst;
  }

  [[nodiscard]] bool has_finite_derivatives() const {
    return dynamics().numbers.is_finite(horizon_.intervals) &&
           std::all_of(groups_.begin(), groups_.end(),
                       [](const ConstraintGroup& group) { return group.derivatives.numbers.is_finite(group.columns); });
  }

 private:
  [[nodiscard]] StageKernel::Shared shared() const { return {nullptr, model_.constants().values.data()}; }

  void tidy(StageArray& z) const {
    for (std::size_t i = 0; i < states(); ++i) {
      z.pad(i, horizon_.intervals + 1);
    }
    for (std::size_t j = 0; j < controls(); ++j) {
      const double lower = control_bounds().lower.data()[j];
      const double upper = control_bounds().upper.data()[j];
      double* const u = z.row(states() + j);
      std::for_each(u, u + horizon_.intervals, [=](double& value) { value = std::clamp(value, lower, upper); });
      z.pad(states() + j, horizon_.intervals);
    }
  }

  [[nodiscard]] ConstraintGroup compile(Site site, const StageFunction& function) const {
    const bool is_final = site == Site::final_node;
    const auto reach = is_final ? StageKernel::Reach::one_column : StageKernel::Reach::all_intervals;
    ConstraintGroup group;
    group.first_row = rows_.size();
    group.rows = function.count();
    group.first_node = is_final ? horizon_.intervals : site == Site::interval_ends ? 1 : 0;
    group.columns = is_final ? 1 : horizon_.intervals;
    group.evaluate = {horizon_, reach, [&](StageWriter& writer) {
                        const Reals z = writer.read(variables());
                        const Reals values = function.values(z, writer.read(1)[0]);
                        writer.write(slice(values, 0, group.rows));
                        writer.write({values.back()});
                      }};
    group.differentiate = {horizon_, reach, [&](StageWriter& writer) {
                             const Reals z = writer.read(variables());
                             const Real t = writer.read(1)[0];
                             const StageDerivatives::Formulas formulas{
                                 function.jacobian(z, t),
                                 function.hessian(z, t, join(writer.read(group.rows), Reals{1}))};
                             group.derivatives.jacobian = StoredMatrix(formulas.jacobian);
                             group.derivatives.hessian = StoredMatrix(formulas.hessian);
                             group.derivatives.write(writer, formulas);
                           }};
    group.derivatives.numbers = {group.derivatives.size(), horizon_};
    return group;
  }

  void look_for_paths(const StagePoint& at, Role role, const ConstraintGroup& group) {
    for (std::size_t k = group.first_node; k < group.first_node + group.columns && model_.has_branches(role); ++k) {
      model_.look_for_path(role, at.z.data() + k, at.z.row(states()) + k, at.times.data()[k]);
    }
  }

  StageModel& model_;
  Horizon horizon_;
  IntervalMap map_;
  StageArray costs_;
  StageArray ends_;
  std::array<ConstraintGroup, all_sites.size()> groups_;
  List<ConstraintRow> rows_;
  bool has_kinks_ = false;
};

}  // namespace costate::detail::mpc
