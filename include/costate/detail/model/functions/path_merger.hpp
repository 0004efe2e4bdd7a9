// Serves the many paths of one callable by a merged one, once compiling each has grown dear; see derive/merge/.
//
// Each new combination of outcomes is still traced and compared, and one that the merged graph gets wrong has a path of
// its own. Merged and single paths round differently, and results must depend neither on earlier solves nor on
// checkpoints. So each solve merges afresh, and within it a combination stays with the path that first served it.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/derive/merge/scout.hpp"
#include "costate/detail/derive/merge/selects.hpp"
#include "costate/detail/model/functions/tracer.hpp"

namespace costate::detail {

template <Precision Scalar>
struct SinglePath {
  Fingerprint fingerprint;
  List<bool> outcomes;
  std::size_t nodes;  // that were recorded
  std::unique_ptr<Path<Scalar>> path;
};

// What a forward pass knows of the use that the dynamics get.
struct Outlook {
  double horizon = not_a_number;  // a time that it is sure to reach
  std::size_t steps = 0;          // so far
};

template <Precision Scalar>
class PathMerger {
 public:
  // Starts a new solve.
  void expire() {
    if (compiled_.size() > kept_graphs) {
      compiled_.clear();
    }
    if (!versions_.empty()) {
      scout_ = {};
      versions_.clear();
      server_of_outcomes_.clear();
    }
    servers_.clear();
    server_of_path_.clear();
    tally_ = {};
  }

  void forget_pivots() {
    for (Compiled& compiled : compiled_) {
      compiled.path->forget_pivots();
    }
  }

  // Returns the path for these inputs, or null if the merged graph does not tell. `probe` gets its regions.
  Path<Scalar>* find(const Tracer<Scalar>& tracer, const Inputs<Scalar>& inputs, ProbeResults<Scalar>& probe) {
    for (std::size_t k = versions_.size(); k-- > 0;) {
      const Version& version = versions_[k];
      const Name combination = read_outcomes(version, inputs, probe) + k;
      std::uint32_t server = server_of_outcomes_.find(combination);
      if (server == missing && version.is_current) {
        const List<bool>* const path = scout_.covered_path(runner(tracer, inputs), inputs.time, outcomes_);
        server = server_of_outcomes_.add(combination, path == nullptr ? refused : serve(*path, *version.path));
        tally_.served += path == nullptr ? 0 : 1;
      }
      if (server < refused) {
        if (version.is_current) {
          neighbour_.swap(outcomes_);
        }
        return hand_over(*version.path, server, inputs, probe);
      }
    }
    return nullptr;
  }

  // After find() has failed, for the single path of these inputs. Returns the path to use.
  Path<Scalar>* note(Tracer<Scalar>& tracer, const Inputs<Scalar>& inputs, const Outlook& outlook,
                     const SinglePath<Scalar>& single, ProbeResults<Scalar>& probe) {
    const std::size_t known = servers_.size();
    const std::uint32_t server = serve(single.outcomes, *single.path);
    if (server == known) {
      ++tally_.singles;
      tally_.cost += single.nodes + nodes_of_overhead;
      const bool is_due = versions_.empty() ? tally_.singles >= fewest_paths && tally_.cost >= least_cost
                                            : tally_.served >= paths_worth_a_merge || tally_.singles >= tally_.patience;
      if (is_due && outlook.steps <= most_steps_per_path * known) {
        merge(tracer, inputs, outlook.horizon, single.outcomes);
      }
    }
    return hand_over(*single.path, server, inputs, probe);
  }

 private:
  // A few paths are best compiled singly. Each costs as much as its nodes and this many more, and merging begins when
  // they have taken some tens of milliseconds.
  static constexpr std::size_t fewest_paths = 8;
  static constexpr std::size_t nodes_of_overhead = 400;
  static constexpr std::size_t least_cost = 30'000;
  // Steps on a merged graph are slower, so a path that lasts for more steps than this repays its own compilation.
  static constexpr std::size_t most_steps_per_path = 64;
  // After a merged graph that served fewer paths, the next one waits twice as long.
  static constexpr std::size_t paths_worth_a_merge = 4;
  static constexpr std::size_t kept_graphs = 64;  // from one solve to the next
  static constexpr std::uint32_t refused = missing - 1;

  struct Compiled {
    Fingerprint fingerprint;
    std::unique_ptr<Path<Scalar>> path;
  };

  // The result of one merge in this solve.
  struct Version {
    Path<Scalar>* path;
    std::size_t branches;
    bool is_current = true;  // It is the scout's graph. The others serve only what they have served before.
  };

  // Since the latest merge.
  struct Tally {
    std::size_t patience = 2;  // the single paths that the next one waits for
    std::size_t singles = 0;
    std::size_t cost = 0;    // of those
    std::size_t served = 0;  // paths that the merged graph has covered
  };

  static Scout::Run runner(const Tracer<Scalar>& tracer, const Inputs<Scalar>& inputs) {
    return [&](Recorder& recorder, double t) { tracer.run(recorder, inputs.at(t, inputs.state, inputs.rate)); };
  }

  template <std::integral Outcome>
  static Name name_of(const List<Outcome>& outcomes) {
    return Digest().add(std::as_bytes(std::span(outcomes))).high;
  }

  Name read_outcomes(const Version& version, const Inputs<Scalar>& inputs, ProbeResults<Scalar>& probe) {
    outcomes_.resize(version.branches);
    probe.run(*version.path, inputs, outcomes_.size());
    std::transform(
        probe.conditions.begin(), probe.conditions.begin() + outcomes_.size(), outcomes_.begin(),
        [](Scalar value) { return static_cast<std::int8_t>(value == 0 || value == 1 ? value : Terms::absent); });
    return name_of(outcomes_);
  }

  // Returns the server of a path, which is `candidate` if it has none yet.
  std::uint32_t serve(const List<bool>& path, Path<Scalar>& candidate) {
    const auto next = static_cast<std::uint32_t>(servers_.size());
    const std::uint32_t server = server_of_path_.add(name_of(path), next);
    servers_.resize(server == next ? next + 1 : next, &candidate);
    return server;
  }

  Path<Scalar>* hand_over(const Path<Scalar>& probed, std::uint32_t server, const Inputs<Scalar>& inputs,
                          ProbeResults<Scalar>& probe) {
    if (servers_[server] != &probed) {
      probe.run(*servers_[server], inputs);
    }
    return servers_[server];
  }

  [[gnu::noinline]] void merge(Tracer<Scalar>& tracer, const Inputs<Scalar>& inputs, double horizon,
                               const List<bool>& outcomes) {
    // Branches in time that turn within this share of the rest of the run count as turning together.
    constexpr double finest_share = 1e-9;
    constexpr double roundings = 8;
    const Span times{inputs.time, horizon};
    const double tick = finest_share * times.length() +
                        roundings * epsilon<Scalar> * std::max(std::abs(times.start), std::abs(times.end));
    const auto value_of = [&](const Node& input) { return inputs.value(input.slot(), input.index()); };
    // If this throws, no half-made graph is left behind.
    Scout scout = std::exchange(scout_, {});
    if (!versions_.empty()) {
      versions_.back().is_current = false;
    }
    scout.explore(runner(tracer, inputs), value_of, times, tick, outcomes, neighbour_);
    versions_.push_back({&compile(tracer, scout.merged()), scout.merged().branches.size()});
    scout_ = std::move(scout);
    tally_ = {.patience = tally_.served >= paths_worth_a_merge ? 2 : 2 * tally_.patience};
  }

  Path<Scalar>& compile(Tracer<Scalar>& tracer, const MergedGraph& merged) {
    Graph graph;
    Fingerprint fingerprint;
    {
      Recorder recorder(graph);
      recorder.take(fingerprint, true);
      SelectRecorder(merged, recorder).run();
    }
    for (Compiled& compiled : compiled_) {
      if (compiled.fingerprint == fingerprint) {
        return *compiled.path;
      }
    }
    return *compiled_.push_back({std::move(fingerprint), tracer.compile(std::move(graph))}).path;
  }

  Scout scout_;
  List<Compiled> compiled_;
  List<Version> versions_;
  List<Path<Scalar>*> servers_;  // one for each path that this solve has taken
  NameTable server_of_path_;
  NameTable server_of_outcomes_;  // in each version
  Tally tally_;
  Outcomes outcomes_;
  Outcomes neighbour_;  // the latest that were covered
};

}  // namespace costate::detail
