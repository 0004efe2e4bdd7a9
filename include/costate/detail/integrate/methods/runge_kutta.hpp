// One step of the explicit Runge-Kutta method that a tableau describes; see tableau.hpp for the equations. This one
// engine runs every tableau, so each has dense output and a discrete adjoint, and nothing depends on a problem's type.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/integrate/method.hpp"
#include "costate/detail/integrate/methods/tableau.hpp"

namespace costate::detail {

template <Precision Scalar>
class RungeKutta final : public Method<Scalar> {
 public:
  using Row = std::span<const WeightedSlope<Scalar>>;

  RungeKutta(std::shared_ptr<const Tableau> tableau, Work& work)
      : tableau_(std::move(tableau)), end_(tableau_->stages), work_(work) {}
  RungeKutta(const RungeKutta&) = delete;
  RungeKutta& operator=(const RungeKutta&) = delete;
  ~RungeKutta() override = default;

  [[nodiscard]] const Tableau& tableau() const { return *tableau_; }
  [[nodiscard]] int error_exponent() const override { return tableau_->error_exponent; }
  [[nodiscard]] std::size_t degree() const override { return tableau_->degree(); }
  [[nodiscard]] const Scalar* rate() const override { return slope(0); }

  void reshape(Shape shape) override {
    known_ = 0;
    if (shape == shape_ && !stages_.empty()) {
      return;
    }
    shape_ = shape;
    state_width_ = shape.state_width();
    const Tableau& method = *tableau_;
    const std::size_t count = method.a.size();
    slopes_.assign(count * shape.width(), 0);
    point_.assign(state_width_, 0);
    terms_.clear();
    terms_.reserve(count * (count + method.dense.size() + 2));  // so that rows stay where they are
    stages_.clear();
    for (std::size_t i = 0; i < count; ++i) {
      stages_.push_back({compress(method.a[i]), slopes_.data() + i * shape.width(), method.c[i], method.weighs(i)});
    }
    error_ = compress(method.error);
    coarse_error_ = compress(method.coarse_error);
    dense_.clear();
    for (const Weights& row : method.dense) {
      dense_.push_back({compress(row), nullptr, 0, false});
    }
  }

  // Says where estimate_error() will be asked to write, so that a kernel for the whole step can write there at once.
  void expect_errors_at(Scalar* errors) { errors_ = errors; }

  void restart() override { known_ = 0; }

  void carry_on() override {
    const bool has_end_slope = known_ > end_;
    if (has_end_slope) {
      std::copy_n(slope(end_), shape_.width(), slopes_.data());
    }
    known_ = has_end_slope ? 1 : 0;
  }

  void save_or_restore(Snapshot& snapshot) override {
    snapshot(known_);
    snapshot.pass_bytes(slopes_.data(), shape_.width() * sizeof(Scalar));
  }

  bool step(System<Scalar>& system, const StepTimes& times, const Scalar* y, Scalar* y_next) override {
    known_ = std::min<std::size_t>(known_, 1);
    t_ = times.begin;
    t_next_ = times.end;
    h_ = static_cast<Scalar>(times.length);
    y_ = y;
    y_next_ = y_next;
    StageRun<Scalar> whole = run_to(std::max(end_, tableau_->error.size()));
    whole.y_next = y_next;
    whole.errors = errors_;
    has_errors_ = shape_.lanes > 1 && errors_ != nullptr && run_at_once(system, whole);
    if (has_errors_) {
      return true;
    }
    evaluate_stages(system, 1);
    evaluate_stages(system, end_);
    combine(stages_[end_].row, shape_.width(), y, y_next);
    return true;
  }

  void estimate_error(System<Scalar>& system, bool /*dense*/, Scalar* error, Scalar* coarse_error) override {
    if (has_errors_) {
      return;
    }
    evaluate_stages(system, tableau_->error.size());
    combine(error_, shape_.width(), nullptr, error);
    if (!coarse_error_.empty()) {
      combine(coarse_error_, shape_.width(), nullptr, coarse_error);
    }
  }

  bool interpolate(System<Scalar>& system, Scalar* r) override {
    const std::size_t width = state_width_;
    StageRun<Scalar> rest = run_to(stages_.size());
    rest.dense = r;
    if (shape_.lanes > 1 && run_at_once(system, rest)) {
      return all_finite(r + degree() * width, width);
    }
    evaluate_stages(system, stages_.size());
    hermite_coefficients(y_, y_next_, slope(0), slope(end_), h_, width, r);
    for (std::size_t k = 0; k < dense_.size(); ++k) {
      combine(dense_[k].row, width, nullptr, r + (4 + k) * width);
    }
    return all_finite(r + 3 * width, (1 + dense_.size()) * width);
  }

  [[nodiscard]] Row quadrature() const override { return stages_[end_].row; }

  // Rounding in one state disturbs the slopes that depend on it, and so further states. A few such links are followed.
  void measure_rounding(System<Scalar>& system, double rtol, Scalar* rounding) override {
    const auto fraction = static_cast<Scalar>(std::max(epsilon<Scalar>, negligible_share_of_rtol * rtol));
    state_errors_.assign(state_width_, 0);
    // This floor keeps the products from becoming subnormal, which makes them a hundred times as slow.
    const Scalar least = 4 * std::numeric_limits<Scalar>::min() / std::clamp<Scalar>(std::abs(h_), epsilon<Scalar>, 1);

    for (int links = 0; links <= most_links; ++links) {
      bool spreads = links == 0;
      for (std::size_t i = 0; i < state_width_; ++i) {
        spreads = spreads || rounding[i] > spreading_factor * state_errors_[i];
        state_errors_[i] = std::max(fraction * std::abs(y_[i]), rounding[i]);
      }
      if (!spreads) {
        break;
      }
      system.rounding_error(t_ + (t_next_ - t_) / 2, y_, slope(0), state_errors_.data(), fraction, rounding);
      std::transform(rounding, rounding + shape_.width(), rounding, [&](Scalar value) {
        return std::isfinite(value) && value > 0 ? std::abs(h_) * std::max(value, least) : 0;
      });
    }
    // The estimate of the error magnifies the rounding of the slopes by its weights, here with a margin.
    Scalar gain = 0.5;
    for (const WeightedSlope<Scalar>& term : error_) {
      gain += 2 * std::abs(term.weight);
    }
    std::transform(rounding, rounding + shape_.width(), rounding, [&](Scalar value) { return gain * value; });
  }

  // Returns h times the rate at which the slope changes with y between the last two stages. Both must lie at the end of
  // the step. It reads the states from `first` on, `stride` apart.
  double stiffness(System<Scalar>& system, const Scalar* weights, std::size_t first = 0, std::size_t stride = 1) {
    evaluate_stages(system, end_ + 1);
    const Scalar* const last_point = point(end_ - 1);
    double slopes = 0;
    double points = 0;
    for (std::size_t i = first; i < shape_.states; i += stride) {
      slopes = std::max<double>(slopes, std::abs(slope(end_)[i] - slope(end_ - 1)[i]) * weights[i]);
      points = std::max<double>(points, std::abs(y_next_[i] - last_point[i]) * weights[i]);
    }
    return points > 0 ? std::abs(h_) * slopes / points : 0;
  }

  [[nodiscard]] Instant time(std::size_t stage) const { return stage_time(stages_[stage].c, t_, t_next_); }

  // The point at which a stage is evaluated. It is valid until the next call.
  const Scalar* point(std::size_t stage) {
    if (stage == 0) {
      return y_;
    }
    combine(stages_[stage].row, state_width_, y_, point_.data());
    return point_.data();
  }

  [[nodiscard]] const Scalar* slope(std::size_t stage) const { return stages_[stage].slope; }

  [[nodiscard]] std::optional<std::size_t> not_finite_entry() const override {
    for (std::size_t i = 0; i < known_; ++i) {
      const std::size_t width = stages_[i].weighted ? shape_.width() : state_width_;
      if (const std::size_t entry = first_not_finite(slope(i), width); entry < width) {
        return entry;
      }
    }
    return std::nullopt;
  }

 private:
  // Rounding is followed through at most so many links from one state to another,
  static constexpr int most_links = 2;
  // and only while some state is thereby less certain than was assumed, by more than this factor.
  static constexpr Scalar spreading_factor = 100;

  struct Stage {
    Row row;
    Scalar* slope;
    double c;
    bool weighted;  // whether the integrals need this stage
  };

  // Pairs each weight that is not zero with its slope.
  Row compress(const Weights& weights) {
    const std::size_t first = terms_.size();
    for (std::size_t j = 0; j < weights.size(); ++j) {
      if (weights[j] != 0) {
        terms_.push_back({static_cast<Scalar>(weights[j]), slopes_.data() + j * shape_.width()});
      }
    }
    return Row(terms_).subspan(first);
  }

  [[nodiscard]] StageRun<Scalar> run_to(std::size_t count) {
    return {*tableau_, shape_, known_, count, t_, t_next_, h_, y_, slopes_.data()};
  }

  // Offers the stages to the system as one run, and returns whether it took them.
  bool run_at_once(System<Scalar>& system, const StageRun<Scalar>& run) {
    const bool done = system.slopes(run);
    if (done) {
      work_.evaluations += run.last - known_;
      known_ = run.last;
    }
    return done;
  }

  // Makes the stages before `count` known.
  void evaluate_stages(System<Scalar>& system, std::size_t count) {
    if (count > known_ + 1) {
      run_at_once(system, run_to(count));
    }
    for (; known_ < count; ++known_, ++work_.evaluations) {
      system.slope(time(known_), point(known_), stages_[known_].slope, stages_[known_].weighted);
    }
  }

  // out = base + h sum_j weight_j k_j, where `base` may be null.
  [[gnu::noinline]] void combine(Row row, std::size_t width, const Scalar* base, Scalar* out) const {
    if (width <= 2 * pack_size) {
      for (std::size_t i = 0; i < width; i += pack_size) {
        combine_pack(row, i, base, out);
      }
      return;
    }
    at_processor_width([&]<std::size_t Bytes>(Width<Bytes>) { combine_wide<Bytes>(row, width, base, out); },
                       std::min(processor_bytes(), width * sizeof(Scalar)));
  }

  // Four packs are summed at a time, so that their additions overlap. A pack that would pass the end repeats the last.
  template <std::size_t Bytes>
  [[gnu::always_inline]] void combine_wide(Row row, std::size_t width, const Scalar* base, Scalar* out) const {
    using Wide = WidePack<Scalar, Bytes>;
    constexpr std::size_t count = 4;
    const Scalar h = h_;
    for (std::size_t first = 0; first < width; first += count * Wide::size) {
      const auto start = [&](std::size_t k) { return std::min(first + k * Wide::size, width - Wide::size); };
      std::array<Wide, count> sums;
      for (const WeightedSlope<Scalar>& term : row) {
#pragma GCC unroll 4
        for (std::size_t k = 0; k < count; ++k) {
          sums[k] += term.weight * Wide::load(term.slope + start(k));
        }
      }
#pragma GCC unroll 4
      for (std::size_t k = 0; k < count; ++k) {
        (base == nullptr ? h * sums[k] : Wide::load(base + start(k)) + h * sums[k]).store(out + start(k));
      }
    }
  }

  // The newest slope comes last, since everything else is ready before the model has given it.
  [[gnu::always_inline]] void combine_pack(Row row, std::size_t i, const Scalar* base, Scalar* out) const {
    Pack<Scalar> sum;
    for (const WeightedSlope<Scalar>& term : row.first(row.size() - 1)) {
      sum += term.weight * load(term.slope + i);
    }
    sum = base == nullptr ? h_ * sum : load(base + i) + h_ * sum;
    (sum + (h_ * row.back().weight) * Pack<Scalar>::load_fresh(row.back().slope + i)).store(out + i);
  }

  std::shared_ptr<const Tableau> tableau_;
  std::size_t end_;  // the stage at the end of the step
  Work& work_;
  Shape shape_;
  std::size_t state_width_ = 0;
  List<WeightedSlope<Scalar>> terms_;
  List<Stage> stages_;
  Row error_;
  Row coarse_error_;
  List<Stage> dense_;  // of these, only the rows are used
  Buffer<Scalar> slopes_;
  Buffer<Scalar> point_;
  std::size_t known_ = 0;  // the number of stages whose slopes are known
  Scalar* errors_ = nullptr;
  bool has_errors_ = false;
  Buffer<Scalar> state_errors_;
  double t_ = 0;
  double t_next_ = 0;
  Scalar h_ = 0;
  const Scalar* y_ = nullptr;
  const Scalar* y_next_ = nullptr;
};

}  // namespace costate::detail
