// One step of the explicit Runge-Kutta method that a tableau describes; see tableau.hpp for the equations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "costate/integrate/system.hpp"
#include "costate/integrate/tableau.hpp"

namespace costate::detail {

template <Precision Scalar>
class RungeKutta {
 public:
  using Row = std::span<const Term<Scalar>>;

  explicit RungeKutta(std::shared_ptr<const Tableau> tableau) : tableau_(std::move(tableau)), end_(tableau_->stages) {}
  RungeKutta(const RungeKutta&) = delete;
  RungeKutta& operator=(const RungeKutta&) = delete;
  ~RungeKutta() = default;

  [[nodiscard]] const Tableau& tableau() const { return *tableau_; }
  [[nodiscard]] std::size_t evaluations() const { return evaluations_; }

  void reshape(Shape shape) {
    known_ = 0;
    evaluations_ = 0;
    if (shape == shape_ && !stages_.empty()) {
      return;
    }
    shape_ = shape;
    state_width_ = shape.state_width();
    const Tableau& method = *tableau_;
    const std::size_t count = method.a.size();
    slopes_.assign(count * shape.width(), 0);
    points_.assign(count * state_width_, 0);
    terms_.clear();
    terms_.reserve(count * (count + method.dense.size() + 2));  // so that rows stay where they are
    stages_.clear();
    for (std::size_t i = 0; i < count; ++i) {
      const bool weighted = weight(method.b(), i) != 0 || weight(method.error, i) != 0 || i == 0 || i == end_;
      stages_.push_back({compress(method.a[i]), points_.data() + i * state_width_, slopes_.data() + i * shape.width(),
                         method.c[i], weighted});
    }
    error_ = compress(method.error);
    coarse_error_ = compress(method.coarse_error);
    dense_.clear();
    for (const Weights& row : method.dense) {
      dense_.push_back(compress(row));
    }
  }

  // The next step does not start where the last one ended.
  void restart() { known_ = 0; }

  // The next step starts where the last one ended.
  void carry_on() {
    const bool has_end_slope = known_ > end_;
    if (has_end_slope) {
      std::copy_n(slope(end_), shape_.width(), slopes_.data());
    }
    known_ = has_end_slope ? 1 : 0;
  }

  const Scalar* first_slope(System<Scalar>& system, double t, const Scalar* y) {
    if (known_ == 0) {
      system.slope(t, y, slopes_.data(), true);
      ++evaluations_;
      known_ = 1;
    }
    return slopes_.data();
  }

  // `y` and `y_next` must stay as they are while the functions below are used.
  void step(System<Scalar>& system, double t, double t_next, const Scalar* y, Scalar* y_next) {
    first_slope(system, t, y);
    known_ = 1;
    t_ = t;
    t_next_ = t_next;
    h_ = static_cast<Scalar>(t_next - t);
    y_ = y;
    y_next_ = y_next;
    evaluate_stages(system, end_);
    combine(stages_[end_].row, shape_.width(), y, y_next);
  }

  void estimate_error(System<Scalar>& system, Scalar* error, Scalar* coarse_error) {
    evaluate_stages(system, tableau_->error.size());
    combine(error_, shape_.width(), nullptr, error);
    if (!coarse_error_.empty()) {
      combine(coarse_error_, shape_.width(), nullptr, coarse_error);
    }
  }

  // Writes r_0, ..., r_degree for the states.
  void interpolate(System<Scalar>& system, Scalar* r) {
    evaluate_stages(system, stages_.size());
    const std::size_t width = state_width_;
    for (std::size_t i = 0; i < width; i += pack_size) {
      const Pack<Scalar> change = load(y_next_ + i) - load(y_ + i);
      const Pack<Scalar> bend = h_ * load(slope(0) + i) - change;
      load(y_ + i).store(r + i);
      change.store(r + width + i);
      bend.store(r + 2 * width + i);
      (change - bend - h_ * load(slope(end_) + i)).store(r + 3 * width + i);
    }
    for (std::size_t k = 0; k < dense_.size(); ++k) {
      combine(dense_[k], width, nullptr, r + (4 + k) * width);
    }
  }

  // The step changes y by h times the sum of these.
  [[nodiscard]] Row quadrature() const { return stages_[end_].row; }

  [[nodiscard]] double time(std::size_t stage) const { return time(stages_[stage]); }
  [[nodiscard]] const Scalar* point(std::size_t stage) const { return stage == 0 ? y_ : stages_[stage].point; }
  [[nodiscard]] const Scalar* slope(std::size_t stage) const { return stages_[stage].slope; }

  // The first entry of y whose slope was NaN or infinite in the last step.
  [[nodiscard]] std::optional<std::size_t> not_finite_entry() const {
    for (std::size_t i = 0; i < known_; ++i) {
      const std::size_t width = stages_[i].weighted ? shape_.width() : state_width_;
      if (const std::size_t entry = first_not_finite(slope(i), width); entry < width) {
        return entry;
      }
    }
    return std::nullopt;
  }

 private:
  struct Stage {
    Row row;
    Scalar* point;
    Scalar* slope;
    double c;
    bool weighted;  // in the integrals
  };

  Row compress(const Weights& weights) {
    const std::size_t first = terms_.size();
    for (std::size_t j = 0; j < weights.size(); ++j) {
      if (weights[j] != 0) {
        terms_.push_back({static_cast<Scalar>(weights[j]), slopes_.data() + j * shape_.width()});
      }
    }
    return Row(terms_).subspan(first);
  }

  // Never past the end of the step, where the model may be undefined.
  [[nodiscard]] double time(const Stage& stage) const { return stage.c >= 1 ? t_next_ : t_ + stage.c * (t_next_ - t_); }

  // Makes the stages before `count` known.
  void evaluate_stages(System<Scalar>& system, std::size_t count) {
    if (count <= known_) {
      return;
    }
    for (const Stage& stage : std::span(stages_).subspan(known_, count - known_)) {
      if (state_width_ == pack_size) {
        combine_pack(stage.row, 0, y_, stage.point);
      } else {
        combine(stage.row, state_width_, y_, stage.point);
      }
      system.slope(time(stage), stage.point, stage.slope, stage.weighted);
    }
    evaluations_ += count - known_;
    known_ = count;
  }

  // out = base + h sum_j weight_j k_j, where `base` may be null.
  [[gnu::noinline]] void combine(Row row, std::size_t width, const Scalar* base, Scalar* out) const {
    const Scalar h = h_;
    std::size_t i = 0;
    for (; i + 2 * pack_size <= width && width > 2 * pack_size; i += 2 * pack_size) {
      Pack<Scalar> first;
      Pack<Scalar> second;
      for (const Term<Scalar>& term : row) {
        first += term.weight * load(term.slope + i);
        second += term.weight * load(term.slope + i + pack_size);
      }
      (base == nullptr ? h * first : load(base + i) + h * first).store(out + i);
      (base == nullptr ? h * second : load(base + i + pack_size) + h * second).store(out + i + pack_size);
    }
    for (; i < width; i += pack_size) {
      combine_pack(row, i, base, out);
    }
  }

  // The newest slope comes last, since everything else is ready before the model has given it.
  [[gnu::always_inline]] void combine_pack(Row row, std::size_t i, const Scalar* base, Scalar* out) const {
    Pack<Scalar> sum;
    for (const Term<Scalar>& term : row.first(row.size() - 1)) {
      sum += term.weight * load(term.slope + i);
    }
    sum = base == nullptr ? h_ * sum : load(base + i) + h_ * sum;
    (sum + (h_ * row.back().weight) * Pack<Scalar>::load_fresh(row.back().slope + i)).store(out + i);
  }

  std::shared_ptr<const Tableau> tableau_;
  std::size_t end_;  // the stage at the end of the step
  Shape shape_;
  std::size_t state_width_ = 0;
  std::vector<Term<Scalar>> terms_;
  std::vector<Stage> stages_;
  Row error_;
  Row coarse_error_;
  std::vector<Row> dense_;
  Buffer<Scalar> slopes_;
  Buffer<Scalar> points_;
  std::size_t known_ = 0;  // stages
  std::size_t evaluations_ = 0;
  double t_ = 0;
  double t_next_ = 0;
  Scalar h_ = 0;
  const Scalar* y_ = nullptr;
  const Scalar* y_next_ = nullptr;
};

}  // namespace costate::detail
