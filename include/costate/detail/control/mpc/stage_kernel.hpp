// Arrays with one column for each node of a horizon, and kernels that work on all their columns at once, in SIMD lanes,
// or on one column at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>

#include "costate/detail/compile/kernel.hpp"

namespace costate::detail::mpc {

// Equal intervals of time, and how their numbers lie in memory.
struct Horizon {
  static constexpr std::size_t line = cache_line_bytes / sizeof(double);

  std::size_t intervals;
  double h;  // the length of one

  // A kernel in lanes works on whole cache lines, and so on a few columns beyond the last interval.
  std::size_t lanes = (intervals + line - 1) / line * line;
  // A row takes an odd number of cache lines, so that the entries of a column spread over all sets of the cache.
  std::size_t stride = ((intervals / line + 1) | 1U) * line;
};

class StageArray {
 public:
  StageArray() = default;
  // The spare line lets a kernel read each column's successor.
  StageArray(std::size_t rows, const Horizon& horizon)
      : rows_(rows), stride_(horizon.stride), values_(rows * stride_ + Horizon::line, 0.0) {}

  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] double* row(std::size_t i) { return values_.data() + i * stride_; }
  [[nodiscard]] const double* row(std::size_t i) const { return values_.data() + i * stride_; }
  [[nodiscard]] double* data() { return values_.data(); }
  [[nodiscard]] const double* data() const { return values_.data(); }

  void clear() { std::fill(values_.begin(), values_.end(), 0.0); }

  // Copies the last of the first `columns` into all later ones, which keeps the spare lanes inside a model's domain.
  void pad(std::size_t i, std::size_t columns) { std::fill(row(i) + columns, row(i + 1), row(i)[columns - 1]); }

  // Moves the first `columns` of a row to the left by a distance that need not be whole. The last one is repeated.
  void shift(std::size_t i, std::size_t columns, double distance) {
    const auto whole = static_cast<std::size_t>(distance);
    const double part = distance - static_cast<double>(whole);
    double* const values = row(i);
    for (std::size_t k = 0; k < columns; ++k) {
      const double left = values[std::min(k + whole, columns - 1)];
      values[k] = left + part * (values[std::min(k + whole + 1, columns - 1)] - left);
    }
  }

  [[nodiscard]] bool is_finite(std::size_t columns) const {
    for (std::size_t i = 0; i < rows_; ++i) {
      if (!all_finite(row(i), columns)) {
        return false;
      }
    }
    return true;
  }

 private:
  std::size_t rows_ = 0;
  std::size_t stride_ = 0;
  Buffer<double> values_;
};

// Records the formula of a StageKernel. Each call of read() or write() declares the kernel's next argument.
class StageWriter {
 public:
  // An argument is a column of a StageArray, or else its numbers lie side by side.
  enum class Layout { column, packed };

  explicit StageWriter(const Horizon& horizon) : stride_(horizon.stride) { recorder_.skip_values(); }

  Reals read(std::size_t count, Layout layout = Layout::column) {
    Reals values;
    for (std::size_t i = 0; i < count; ++i) {
      values.push_back(recorder_.input(Slot::streams, inputs_.size()));
      inputs_.push_back({arguments_, i, layout});
    }
    ++arguments_;
    return values;
  }

  void write(const Reals& values, Layout layout = Layout::column) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      outputs_.push_back({arguments_, i, layout});
    }
    append(results_, values);
    ++arguments_;
  }

  // One of the numbers that all columns share.
  Real shared(std::size_t index) { return recorder_.input(Slot::parameters, index); }

 private:
  friend class StageKernel;

  struct Entry {
    std::uint32_t argument;
    std::size_t index;
    Layout layout;
  };

  Graph finish() {
    recorder_.output(results_);
    return simplify(graph_);
  }

  // A kernel in lanes applies the stride itself.
  [[nodiscard]] List<Place> places(const List<Entry>& entries, bool in_lanes) const {
    List<Place> all;
    for (const auto& [argument, index, layout] : entries) {
      all.push_back(Place{workspace_base + 1 + argument, 0} +
                    (in_lanes || layout == Layout::packed ? index : index * stride_));
    }
    return all;
  }

  std::size_t stride_;
  Graph graph_;
  Recorder recorder_{graph_};
  std::uint32_t arguments_ = 0;
  List<Entry> inputs_;
  List<Entry> outputs_;
  Reals results_;
};

class StageKernel {
 public:
  enum class Reach { all_intervals, one_column };

  struct Shared {
    const double* numbers = nullptr;    // those of StageWriter::shared
    const double* constants = nullptr;  // those of the problem
  };

  StageKernel() = default;

  [[gnu::noinline]] StageKernel(const Horizon& horizon, Reach reach, const std::function<void(StageWriter&)>& formula) {
    StageWriter writer(horizon);
    formula(writer);
    const Graph graph = writer.finish();
    if (graph.outputs[0].empty()) {
      return;
    }
    // A call, as of a Table, has no form for lanes, so such a kernel takes the intervals in turn.
    const bool in_lanes = reach == Reach::all_intervals && graph.calls.empty();
    lanes_ = in_lanes ? horizon.lanes : 1;
    turns_ = in_lanes || reach == Reach::one_column ? 1 : horizon.intervals;
    kernel_ = std::make_unique<Kernel<double>>(
        graph, Backend::native,
        in_lanes ? Lanes{lanes_, set_of(Slot::parameters, Slot::constants), horizon.stride} : Lanes{},
        Placement{writer.places(writer.inputs_, in_lanes), writer.places(writer.outputs_, in_lanes)});
    kernel_->reserve_memory();
  }

  // The arrays come in the order in which the formula has declared them. Those that it writes must not be const, and
  // must not overlap those that it reads.
  void operator()(const Shared& shared, std::initializer_list<const double*> arrays) {
    bases_[index_of(Slot::parameters)] = const_cast<double*>(shared.numbers);
    bases_[index_of(Slot::constants)] = const_cast<double*>(shared.constants);
    for (std::size_t turn = 0; turn < turns_; ++turn) {
      std::transform(arrays.begin(), arrays.end(), &bases_[workspace_base + 1],
                     [turn](const double* array) { return const_cast<double*>(array) + turn; });
      kernel_->run(bases_.data(), lanes_);
    }
  }

 private:
  static constexpr std::size_t most_arguments = 16;

  std::unique_ptr<Kernel<double>> kernel_;
  std::size_t lanes_ = 1;
  std::size_t turns_ = 0;
  std::array<double*, workspace_base + 1 + most_arguments> bases_{};
};

}  // namespace costate::detail::mpc
