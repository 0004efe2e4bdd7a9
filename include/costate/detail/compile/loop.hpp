// Runs the body of a loop in SIMD lanes, a chunk of its passes at a time.
//
// Where the entries of a stream follow each other, as inside a row of a grid, the kernel reads or writes them in place.
// Streams that keep their distance in all chunks share a pointer, as the points of a stencil do. Any other stream goes
// through a row of a small staging area. The passes that lie in no long run, such as those at the ends of a row, are
// collected into a second loop.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "costate/detail/compile/array_plan.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/linear/matrix_product.hpp"

namespace costate::detail {

// The loops of a kernel share the staging area. It takes the place of an output that they do not have.
inline constexpr std::uint32_t staging_base = first_output_base + largest_angle_output;

// The passes of a loop in the order in which they are taken, and the end of each chunk among them.
struct Chunks {
  Indices passes{};
  Indices ends{};
  bool are_runs = false;  // in which each regular stream keeps its step

  [[nodiscard]] std::span<const std::uint32_t> operator[](std::size_t k) const {
    return {passes.begin() + (k == 0 ? 0 : ends[k - 1]), passes.begin() + ends[k]};
  }

  // Cuts the passes after the last chunk evenly.
  void close(std::size_t longest) {
    const std::size_t first = ends.empty() ? 0 : ends.back();
    const std::size_t count = (passes.size() - first + longest - 1) / longest;
    for (std::size_t k = 1; k <= count; ++k) {
      ends.push_back(static_cast<std::uint32_t>(first + k * (passes.size() - first) / count));
    }
  }
};

// Each chunk costs a call of the kernel. But the rows of its staged streams should stay in the first cache, and so
// should the rows of all nodes if the loop is interpreted.
inline std::size_t longest_chunk(const LoopBody& body, bool is_interpreted) {
  constexpr std::size_t numbers_in_rows = 1024;
  constexpr std::size_t least = 128;
  std::size_t rows = is_interpreted ? body.graph.size() : 1;
  for (const Stream& source : body.sources) {
    rows += source.map != nullptr && !source.map->is_regular() ? 1U : 0U;
  }
  for (const Stream& sink : body.sinks) {
    rows += !sink.is_exclusive || (sink.map != nullptr && !sink.map->is_regular()) ? 1U : 0U;
  }
  return std::max(numbers_in_rows / rows, least);
}

// Whether one chunk can go on from pass `last` to the later pass `next`, as at the seam of a periodic grid. The passes
// between them then read wrong entries, but write only their own results, which the second loop writes again.
inline bool can_bridge(const LoopBody& body, std::size_t last, std::size_t next) {
  const auto goes_on = [](const Stream& stream, std::size_t from, std::size_t to) {
    const IndexMap* const map = stream.map;
    return map == nullptr || !map->is_regular() || map->index[to] - map->index[from] == map->step * (to - from);
  };
  const auto writes_own = [&](const Stream& sink) {
    bool is_own = sink.is_exclusive;
    for (std::size_t i = last; i < next && is_own; ++i) {
      is_own = goes_on(sink, i, i + 1);
    }
    return is_own;
  };
  return std::all_of(body.sources.begin(), body.sources.end(),
                     [&](const Stream& source) { return goes_on(source, last, next); }) &&
         std::all_of(body.sinks.begin(), body.sinks.end(), writes_own);
}

// Returns the runs of at least `shortest` passes in which no regular stream breaks, and then all other passes.
inline std::array<Chunks, 2> cut_into_chunks(const LoopBody& body, std::size_t shortest, std::size_t longest) {
  List<bool> starts_run(body.length, false);
  const auto mark_breaks = [&](const Stream& stream) {
    const IndexMap* const map = stream.map;
    for (std::size_t i = 1; map != nullptr && map->breaks > 0 && map->is_regular() && i < body.length; ++i) {
      starts_run[i] = starts_run[i] || map->index[i] - map->index[i - 1] != map->step;
    }
  };
  std::for_each(body.sources.begin(), body.sources.end(), mark_breaks);
  std::for_each(body.sinks.begin(), body.sinks.end(), mark_breaks);
  Chunks runs{.are_runs = true};
  Chunks rest;
  for (std::size_t first = 0, last = 1; first < body.length; first = last++) {
    while (last < body.length && !starts_run[last]) {
      ++last;
    }
    const std::size_t end = runs.passes.empty() ? 0 : runs.passes.back() + 1;
    if (last - first < shortest) {
      append(rest.passes, consecutive(first, last - first));
    } else if (end > 0 && first - end < shortest && last - runs[runs.ends.size() - 1][0] <= longest &&
               can_bridge(body, end - 1, first)) {
      append(runs.passes, consecutive(end, last - end));
      runs.ends.back() = static_cast<std::uint32_t>(runs.passes.size());
    } else {
      append(runs.passes, consecutive(first, last - first));
      runs.close(longest);
    }
  }
  rest.close(longest);
  return {std::move(runs), std::move(rest)};
}

template <Precision Scalar>
class Loop {
 public:
  // A kernel needs this many lanes at least.
  static constexpr std::size_t fewest_lanes = line_size<Scalar>;

  Loop(const LoopBody& body, const Chunks& chunks, Backend backend)
      : is_single_(body.length == 1), takes_runs_(chunks.are_runs) {
    for (std::size_t k = 0; k < chunks.ends.size(); ++k) {
      chunks_.push_back({.count = chunks[k].size()});
      row_length_ = std::max(row_length_, is_single_ ? 1 : padded_row<Scalar>(chunks[k].size()));
    }
    List<Pointer> pointers;
    for (const Stream& source : body.sources) {
      pointers.push_back(add_source(source, chunks));
    }
    // The sinks that add one value share its row.
    NodeIds results;
    std::map<NodeId, std::uint32_t> rows;
    for (std::size_t k = 0; k < body.sinks.size(); ++k) {
      std::uint32_t own_row = missing;
      std::uint32_t& row =
          body.sinks[k].is_exclusive ? own_row : rows.try_emplace(body.results[k], missing).first->second;
      const bool is_new = row == missing;
      if (Pointer pointer = add_sink(body.sinks[k], chunks, row); is_new) {
        pointers.push_back(std::move(pointer));
        results.push_back(body.results[k]);
      }
    }
    Lanes lanes{is_single_ ? 1 : row_length_, 0, 1};
    const List<Place> places = share_pointers(pointers, lanes);
    compile(extract(body.graph, {results}), places, body.sources.size(), lanes, backend);
  }

  [[nodiscard]] Backend backend() const { return kernel_->backend(); }
  [[nodiscard]] std::size_t staging_size() const { return staging_size_; }

  // The places of the streams are relative to `outer`.
  void run(Scalar* const* outer) {
    at_processor_width<avx2_bytes>([this, outer]<std::size_t Bytes>(Width<Bytes>) {
      const Place* place = places_.data();
      Scalar** const first = bases_.begin() + first_base;
      Scalar** const last = bases_.end();
      for (const Chunk& chunk : chunks_) {
        for (const Move& move : chunk.loads) {
          run_move<WidePack<Scalar, Bytes>>(move, outer, chunk.count);
        }
        for (Scalar** base = first; base != last; ++base, ++place) {
          *base = outer[place->base] + place->index;
        }
        kernel_->run(bases_.data(), is_single_ ? 1 : std::max(chunk.count / parts_, fewest_lanes));
        for (const Move& move : chunk.stores) {
          run_move<WidePack<Scalar, Bytes>>(move, outer, chunk.count);
        }
      }
    });
  }

 private:
  static constexpr std::uint32_t first_base = workspace_base + 1;
  // Streams that lie further apart than this have a pointer each, so that their offsets fit into an instruction.
  static constexpr std::int64_t farthest_offset = 1 << 24;

  enum class Spacing { consecutive, repeated, irregular };
  enum class Action { fill, gather, add, add_sum, scatter, scatter_add };

  // Between a row of the staging area and an array.
  struct Move {
    Action action;
    std::uint32_t row;
    Place array;
    std::size_t index = 0;  // where its positions start in `positions_`
  };

  struct Chunk {
    std::size_t count = 0;
    List<Move> loads{};
    List<Move> stores{};
  };

  // Where the kernel finds a stream in each chunk.
  struct Pointer {
    List<Place> places{};
    bool is_shared = false;  // One number serves all lanes.
  };

  // A chunk that is too short for the kernel is padded, so none of it can be used in place.
  [[nodiscard]] Spacing spacing(const Stream& stream, std::span<const std::uint32_t> passes) const {
    if (takes_runs_ && stream.map != nullptr && stream.map->is_regular()) {
      return stream.map->step == 0 ? Spacing::repeated : Spacing::consecutive;
    }
    bool is_consecutive = true;
    bool is_repeated = true;
    const std::uint32_t first = stream.position(passes[0]);
    for (std::uint32_t i = 1; i < passes.size() && (is_consecutive || is_repeated); ++i) {
      is_consecutive = is_consecutive && stream.position(passes[i]) == first + i;
      is_repeated = is_repeated && stream.position(passes[i]) == first;
    }
    if (is_consecutive && (is_single_ || passes.size() >= fewest_lanes)) {
      return Spacing::consecutive;
    }
    return is_repeated ? Spacing::repeated : Spacing::irregular;
  }

  // Gives the stream a row if it has none yet.
  Move move_of(Action action, const Stream& stream, std::span<const std::uint32_t> passes, std::uint32_t& row) {
    if (row == missing) {
      row = static_cast<std::uint32_t>(std::exchange(staging_size_, staging_size_ + row_length_));
    }
    if (action == Action::fill || action == Action::add || action == Action::add_sum) {
      return {action, row, stream.start + stream.position(passes[0])};
    }
    for (const std::uint32_t pass : passes) {
      positions_.push_back(stream.position(pass));
    }
    return {action, row, stream.start, positions_.size() - passes.size()};
  }

  Pointer add_source(const Stream& stream, const Chunks& chunks) {
    Pointer pointer{.is_shared = true};
    for (std::size_t k = 0; k < chunks_.size() && pointer.is_shared; ++k) {
      pointer.is_shared = spacing(stream, chunks[k]) == Spacing::repeated;
    }
    std::uint32_t row = missing;
    for (std::size_t k = 0; k < chunks_.size(); ++k) {
      const Spacing kind = pointer.is_shared ? Spacing::consecutive : spacing(stream, chunks[k]);
      if (kind != Spacing::consecutive) {
        chunks_[k].loads.push_back(
            move_of(kind == Spacing::repeated ? Action::fill : Action::gather, stream, chunks[k], row));
      }
      pointer.places.push_back(kind == Spacing::consecutive ? stream.start + stream.position(chunks[k][0])
                                                            : Place{staging_base, row});
    }
    return pointer;
  }

  Pointer add_sink(const Stream& stream, const Chunks& chunks, std::uint32_t& row) {
    Pointer pointer;
    for (std::size_t k = 0; k < chunks_.size(); ++k) {
      const Spacing kind = spacing(stream, chunks[k]);
      if (kind == Spacing::consecutive && stream.is_exclusive) {
        pointer.places.push_back(stream.start + stream.position(chunks[k][0]));
        continue;
      }
      constexpr std::array adding{Action::add, Action::add_sum, Action::scatter_add};
      const Action action = stream.is_exclusive ? Action::scatter : adding[static_cast<std::size_t>(kind)];
      chunks_[k].stores.push_back(move_of(action, stream, chunks[k], row));
      pointer.places.push_back({staging_base, row});
    }
    return pointer;
  }

  // Returns how far `other` is ahead of `leader`, if that is the same in all chunks.
  static std::optional<std::int64_t> distance(const Pointer& leader, const Pointer& other) {
    const auto ahead = [&](std::size_t k) { return std::int64_t{other.places[k].index} - leader.places[k].index; };
    for (std::size_t k = 0; k < leader.places.size(); ++k) {
      if (leader.places[k].base != other.places[k].base || ahead(k) != ahead(0)) {
        return std::nullopt;
      }
    }
    return std::abs(ahead(0)) < farthest_offset ? std::optional(ahead(0)) : std::nullopt;
  }

  // Returns the place of each stream for the kernel. The shared ones get the last bases.
  List<Place> share_pointers(const List<Pointer>& pointers, Lanes& lanes) {
    Indices order = consecutive(0, pointers.size());
    const auto key = [&](std::uint32_t k) { return std::pair(pointers[k].is_shared, pointers[k].places[0].index); };
    std::sort(order.begin(), order.end(), [&](std::uint32_t a, std::uint32_t b) { return key(a) < key(b); });
    List<const Pointer*> leaders;
    List<Place> places(pointers.size());
    std::size_t first_of_kind = 0;
    for (const std::uint32_t k : order) {
      if (pointers[k].is_shared && lanes.first_shared_base == nowhere.base) {
        first_of_kind = leaders.size();
        lanes.first_shared_base = first_base + static_cast<std::uint32_t>(first_of_kind);
      }
      std::size_t leader = first_of_kind;
      while (leader < leaders.size() && !distance(*leaders[leader], pointers[k])) {
        ++leader;
      }
      leaders.resize(std::max(leaders.size(), leader + 1), &pointers[k]);
      places[k] = {first_base + static_cast<std::uint32_t>(leader),
                   pointers[k].places[0].index - leaders[leader]->places[0].index};
    }
    bases_.resize(first_base + leaders.size());
    for (std::size_t k = 0; k < chunks_.size(); ++k) {
      std::for_each(leaders.begin(), leaders.end(),
                    [&](const Pointer* leader) { places_.push_back(leader->places[k]); });
    }
    return places;
  }

  // An exponential is one long chain of operations, and the processor looks too few passes ahead to fill its waits. So
  // if the chunks allow, a short body with one takes several parts of a chunk side by side.
  void compile(const Graph& body, const List<Place>& places, std::size_t sources, const Lanes& lanes, Backend backend) {
    constexpr std::size_t most_parts = 4;
    constexpr NodeId longest_body = 16;
    const std::size_t count = chunks_[0].count;
    const bool has_chain = has_operation(body, [](Op op) { return op == Op::exp || op == Op::tanh; });
    if (has_chain && body.size() <= longest_body && count % most_parts == 0 && count >= most_parts * fewest_lanes &&
        std::all_of(chunks_.begin(), chunks_.end(), [&](const Chunk& chunk) { return chunk.count == count; })) {
      parts_ = most_parts;
    }
    Graph graph{{}, body.calls, {NodeIds()}};
    Placement placement;
    for (std::size_t part = 0; part < parts_; ++part) {
      const NodeId first = graph.size();
      for (Node node : body.nodes) {
        std::for_each_n(node.in.begin(), operand_count(node.op), [&](NodeId& operand) { operand += first; });
        graph.append(node.op == Op::input ? Node::input(Slot::streams, part * sources + node.index()) : node);
      }
      for (const NodeId result : body.outputs[0]) {
        graph.outputs[0].push_back(first + result);
      }
      for (std::size_t k = 0; k < places.size(); ++k) {
        (k < sources ? placement.inputs : placement.outputs)
            .push_back(places[k] + (lanes.shares(places[k]) ? 0 : part * count / parts_));
      }
    }
    kernel_.emplace(graph, backend, lanes, placement);
  }

  template <class P>
  [[gnu::always_inline]] void run_move(const Move& move, Scalar* const* outer, std::size_t count) const {
    Scalar* const row = outer[staging_base] + move.row;
    Scalar* const array = outer[move.array.base] + move.array.index;
    const std::uint32_t* const index = positions_.data() + move.index;
    const std::size_t whole = count - count % P::size;
    if (move.action == Action::fill) {
      for (std::size_t i = 0; i < count; i += P::size) {
        P(*array).store(row + i);
      }
    } else if (move.action == Action::add) {
      for (std::size_t i = 0; i < whole; i += P::size) {
        (P::load(array + i) + P::load(row + i)).store(array + i);
      }
      for (std::size_t i = whole; i < count; ++i) {
        array[i] += row[i];
      }
    } else if (move.action == Action::add_sum) {
      *array += add_up<P>(row, count);
    } else if (move.action == Action::gather) {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < count; ++i) {
        row[i] = array[index[i]];
      }
    } else if (move.action == Action::scatter) {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < count; ++i) {
        array[index[i]] = row[i];
      }
    } else {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < count; ++i) {
        array[index[i]] += row[i];
      }
    }
  }

  template <class P>
  [[gnu::always_inline]] static Scalar add_up(const Scalar* row, std::size_t count) {
    std::array<P, 2> halves;
    std::size_t i = 0;
    for (; i + 2 * P::size <= count; i += 2 * P::size) {
      halves[0] += P::load(row + i);
      halves[1] += P::load(row + i + P::size);
    }
    Scalar rest = 0;
    for (; i < count; ++i) {
      rest += row[i];
    }
    return (halves[0] + halves[1]).sum() + rest;
  }

  bool is_single_;
  bool takes_runs_;
  std::size_t parts_ = 1;  // of a chunk, which the kernel takes side by side
  std::size_t row_length_ = 0;
  std::size_t staging_size_ = 0;
  List<Chunk> chunks_;
  List<Place> places_;  // of each pointer in each chunk
  Indices positions_;
  List<Scalar*> bases_;
  std::optional<Kernel<Scalar>> kernel_;
};

}  // namespace costate::detail
