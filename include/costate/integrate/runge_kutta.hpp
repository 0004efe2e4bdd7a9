// One step of the explicit Runge-Kutta method that a tableau describes; see tableau.hpp for the equations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "costate/integrate/system.hpp"
#include "costate/integrate/tableau.hpp"

namespace costate::detail {

template <Precision Scalar>
class RungeKutta {
 public:
  explicit RungeKutta(std::shared_ptr<const Tableau> tableau) : tableau_(std::move(tableau)) {}

  [[nodiscard]] const Tableau& tableau() const { return *tableau_; }
  [[nodiscard]] std::size_t evaluations() const { return evaluations_; }

  void reshape(Shape shape) {
    known_ = 0;
    evaluations_ = 0;
    if (shape == shape_ && !stages_.empty()) {
      return;
    }
    shape_ = shape;
    const Tableau& method = *tableau_;
    slopes_.assign(method.a.size() * shape.width(), 0);
    points_.assign(method.a.size() * shape.state_width(), 0);
    terms_.clear();
    stages_.clear();
    for (std::size_t i = 0; i < method.a.size(); ++i) {
      const bool weighted = weight(method.b(), i) != 0 || weight(method.error, i) != 0 || i == 0 || i == method.stages;
      stages_.push_back({compress(method.a[i]), method.c[i], weighted});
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
    const bool has_end_slope = known_ > tableau_->stages;
    if (has_end_slope) {
      std::copy_n(slope(tableau_->stages), shape_.width(), slopes_.data());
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
    y_ = y;
    y_next_ = y_next;
    evaluate_stages(system, tableau_->stages);
    combine<true>(stages_[tableau_->stages].row, shape_.width(), y_next);
  }

  void estimate_error(System<Scalar>& system, Scalar* error, Scalar* coarse_error) {
    evaluate_stages(system, tableau_->error.size());
    combine<false>(error_, shape_.width(), error);
    if (!tableau_->coarse_error.empty()) {
      combine<false>(coarse_error_, shape_.width(), coarse_error);
    }
  }

  // Writes r_0, ..., r_degree for the states.
  void interpolate(System<Scalar>& system, Scalar* r) {
    evaluate_stages(system, stages_.size());
    const std::size_t width = shape_.state_width();
    const auto h = static_cast<Scalar>(t_next_ - t_);
    for (std::size_t i = 0; i < width; i += pack_size) {
      const Pack<Scalar> change = pack(y_next_ + i) - pack(y_ + i);
      const Pack<Scalar> bend = h * pack(slope(0) + i) - change;
      pack(r + i) = pack(y_ + i);
      pack(r + width + i) = change;
      pack(r + 2 * width + i) = bend;
      pack(r + 3 * width + i) = change - bend - h * pack(slope(tableau_->stages) + i);
    }
    for (std::size_t k = 0; k < dense_.size(); ++k) {
      combine<false>(dense_[k], width, r + (4 + k) * width);
    }
  }

  // Makes the stages before `count` known.
  void evaluate_stages(System<Scalar>& system, std::size_t count) {
    const std::size_t state_width = shape_.state_width();
    const std::size_t width = shape_.width();
    for (std::size_t i = known_; i < count; ++i) {
      if (i != tableau_->stages) {
        combine<true>(stages_[i].row, state_width, points_.data() + i * state_width);
      }
      system.slope(time(i), point(i), slopes_.data() + i * width, stages_[i].weighted);
      ++evaluations_;
    }
    known_ = std::max(known_, count);
  }

  // Never past the end of the step, where the model may be undefined.
  [[nodiscard]] double time(std::size_t stage) const {
    return stages_[stage].c >= 1 ? t_next_ : t_ + stages_[stage].c * (t_next_ - t_);
  }

  [[nodiscard]] const Scalar* point(std::size_t stage) const {
    if (stage == 0 || stage == tableau_->stages) {
      return stage == 0 ? y_ : y_next_;
    }
    return points_.data() + stage * shape_.state_width();
  }

  [[nodiscard]] const Scalar* slope(std::size_t stage) const { return slopes_.data() + stage * shape_.width(); }

  // The first entry of y whose slope was NaN or infinite in the last step.
  [[nodiscard]] std::optional<std::size_t> not_finite_entry() const {
    for (std::size_t i = 0; i < known_; ++i) {
      const std::size_t width = stages_[i].weighted ? shape_.width() : shape_.state_width();
      if (const std::size_t entry = first_not_finite(slope(i), width); entry < width) {
        return entry;
      }
    }
    return std::nullopt;
  }

 private:
  struct Term {
    Scalar weight;
    std::size_t offset;  // in slopes_
  };

  // A run of terms_: the weights that are not zero.
  struct Row {
    std::size_t first = 0;
    std::size_t last = 0;
  };

  struct Stage {
    Row row;
    double c;
    bool weighted;  // in the integrals
  };

  Row compress(const Weights& weights) {
    const std::size_t first = terms_.size();
    for (std::size_t j = 0; j < weights.size(); ++j) {
      if (weights[j] != 0) {
        terms_.push_back({static_cast<Scalar>(weights[j]), j * shape_.width()});
      }
    }
    return {first, terms_.size()};
  }

  // out = h sum_j weight_j k_j, plus y if `FromStart`.
  template <bool FromStart>
  void combine(Row row, std::size_t width, Scalar* out) const {
    constexpr std::size_t wide = 4 * pack_size;
    std::size_t i = 0;
    for (; i + wide <= width; i += wide) {
      combine_block<FromStart, wide>(row, i, out);
    }
    for (; i < width; i += pack_size) {
      combine_block<FromStart, pack_size>(row, i, out);
    }
  }

  template <bool FromStart, int Size>
  [[gnu::always_inline]] void combine_block(Row row, std::size_t i, Scalar* out) const {
    using Block = Eigen::Array<Scalar, Size, 1>;
    const Scalar* const slopes = slopes_.data() + i;
    Block sum = Block::Zero();
    for (const Term* term = terms_.data() + row.first; term != terms_.data() + row.last; ++term) {
      sum += term->weight * Block::Map(slopes + term->offset);
    }
    const auto h = static_cast<Scalar>(t_next_ - t_);
    if constexpr (FromStart) {
      Block::Map(out + i) = Block::Map(y_ + i) + h * sum;
    } else {
      Block::Map(out + i) = h * sum;
    }
  }

  std::shared_ptr<const Tableau> tableau_;
  Shape shape_;
  std::vector<Term> terms_;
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
  const Scalar* y_ = nullptr;
  const Scalar* y_next_ = nullptr;
};

}  // namespace costate::detail
