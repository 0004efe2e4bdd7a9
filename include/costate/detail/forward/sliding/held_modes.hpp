// Makes the mode in which the solution takes a given stance to each surface that it lies on. Its path is derived from
// those of the sides; see derive/sliding/filippov.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "costate/detail/derive/sliding/filippov.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/forward/sliding/contacts.hpp"

namespace costate::detail {

template <Precision Scalar>
class HeldModes final : private Arbiter<Scalar> {
 public:
  explicit HeldModes(ForwardSolution<Scalar>& solution)
      : solution_(solution), dynamics_(solution.model().dynamics()), finder_(epsilon<Scalar>) {}

  Surfaces<Scalar>& surfaces_of(Path<Scalar>& path) { return Surfaces<Scalar>::of(path, dynamics_); }

  // The calls below are for this point and these contacts, which stay the caller's.
  void move_to(double t, const Scalar* x, Contacts& contacts) {
    t_ = t;
    x_ = x;
    contacts_ = &contacts;
    finder_.take(contacts);
  }

  // The mode of the model itself on the side that each contact names. It lasts until the next call.
  [[gnu::cold]] Mode<Scalar> select_sides() {
    const Scalar* x = x_;
    if (dynamics_.has_branches()) {
      // A trace follows the values, and each branch that it takes wrongly costs a path. So it is made a little way off.
      for (Contact& contact : *contacts_) {
        const double way = 2 * roundings_on_surface * contact.rounding + std::sqrt(std::numeric_limits<Scalar>::min());
        contact.change = contact.stance.rests ? 0 : (contact.stance.is_above ? 1 : -1) * way;
      }
      aside_.assign(x_, x_ + solution_.model().states());
      shift(*contacts_, aside_.data(), aside_.size());
      x = aside_.data();
    }
    labels_.clear();
    return dynamics_.select(solution_.fixed_inputs().at(t_, x), this);
  }

  // After select_sides(): the contact of each switch.
  [[nodiscard]] const Labels& labels() const { return labels_; }

  // The mode for the stances of the contacts, which get their labels. It lasts until the next call.
  [[gnu::cold]] Mode<Scalar> make() {
    const Mode<Scalar> sides = select_sides();
    base_ = sides.path;
    const Labels found = labels_;
    number_surfaces(found, false);
    if (recipe_.others.empty()) {
      return sides;
    }
    const bool has_others = find_others();
    Path<Scalar>* path = nullptr;
    if (!has_others) {
      number_surfaces(found, true);
      path = derive(most_growth * surfaces_of(*base_).thawed().size() + spare_nodes);
    }
    if (!has_others && path == nullptr) {
      number_surfaces(found, false);
    }
    return enter(path != nullptr ? *path : *derive(Recorder::max_nodes));
  }

  // After make(): what its path says of a contact that has a label.
  [[nodiscard]] double report(const Contact& contact, Report which) const {
    return report_[report_count * surface_of(contact.label) + static_cast<std::size_t>(which)];
  }

  // Likewise, the two numbers for each entry of the slope.
  [[nodiscard]] const Scalar* report_on_slope() const { return report_.data() + report_count * recipe_.others.size(); }

  [[nodiscard]] std::string describe(const Contact& contact) const { return base_->describe_switch(contact.leader); }

 private:
  // A path that can slide on all surfaces of its base is compiled once, and not for each set that does slide. It is
  // used unless it is this many times as large as the base, and some.
  static constexpr std::size_t most_growth = 16;
  static constexpr std::size_t spare_nodes = 1000;
  // Sliding ends when a speed is negative by this many roundings, so that a stance cannot change back and forth.
  static constexpr double slack = 64 * epsilon<Scalar>;
  // Each round of overrule() settles the comparisons that read those of the round before.
  static constexpr int deepest_nesting = 64;

  [[gnu::cold]] void overrule(Path<Scalar>& path, Scalar* regions, Scalar* conditions) override {
    Surfaces<Scalar>& surfaces = surfaces_of(path);
    const List<Switch>& switches = path.switches();
    bool has_changed = true;
    for (int round = 0; has_changed && round < deepest_nesting; ++round) {
      surfaces.measure(solution_.dynamics(Mode<Scalar>{&path, regions}).at(t_, x_));
      labels_.assign(switches.size(), 0);
      has_changed = false;
      for (std::size_t k = 0; k < switches.size(); ++k) {
        if (is_border(switches[k]) && std::abs(surfaces.argument(k)) <= roundings_on_surface * surfaces.rounding(k)) {
          surfaces.read_normal(k, normal_);
          labels_[k] = finder_.find(*contacts_, normal_.bearing);
        }
        Scalar region = surfaces.region(k);
        if (labels_[k] != 0) {
          const Stance& stance = (*contacts_)[surface_of(labels_[k])].stance;
          const double side = stance.is_above == (labels_[k] > 0) ? 1 : -1;
          const Graph& probe = path.graphs().probe;
          region = static_cast<Scalar>(apply(probe.nodes[probe.outputs[0][k]].op, stance.rests ? 0.0 : side, 0.0, 0.0));
        }
        has_changed = has_changed || std::islessgreater(region, regions[k]);
        regions[k] = region;
      }
    }
    std::copy(surfaces.conditions().begin(), surfaces.conditions().end(), conditions);
  }

  // Numbers the surfaces in the order of the switches, so that the recipe does not depend on the order of the contacts.
  // `found` has the contact of each switch. The others count too if `with_idle`.
  [[gnu::cold]] void number_surfaces(const Labels& found, bool with_idle) {
    for (Contact& contact : *contacts_) {
      contact.label = 0;
      contact.comparisons = 0;
    }
    const List<bool> has_black_box = with_idle ? reads_black_box(base_->graphs().probe) : List<bool>();
    Labels& labels = recipe_.base.labels;
    labels.assign(found.size(), 0);
    NameTable leaders;
    int count = 0;
    for (std::uint32_t k = 0; k < found.size(); ++k) {
      if (found[k] != 0) {
        Contact& contact = (*contacts_)[surface_of(found[k])];
        if (contact.label == 0) {
          contact.label = found[k] > 0 ? ++count : -++count;
          contact.leader = k;
        }
        ++contact.comparisons;
        labels[k] = found[k] > 0 ? contact.label : -contact.label;
      } else if (with_idle && is_border(base_->switches()[k]) && !has_black_box[base_->graphs().probe.outputs[0][k]]) {
        const Root root = root_of(base_->graphs().watch, k);
        const std::uint32_t leader = leaders.add(Digest().add(root.name, 0).high, k);
        const int label = leader == k ? ++count : labels[leader];
        labels[k] = root.is_negated == root_of(base_->graphs().watch, leader).is_negated ? label : -label;
      }
    }
    recipe_.others.assign(static_cast<std::size_t>(count), {});
    recipe_.runs_backwards = solution_.span().before(1, 0);
    key_.assign(1, surfaces_of(*base_).serial_number());
    key_.push_back(recipe_.runs_backwards ? 1 : 0);
    append(key_, labels);
  }

  // A black box may have no derivative, which only a surface that the state is on may need.
  [[gnu::cold]] static List<bool> reads_black_box(const Graph& graph) {
    List<bool> marked(graph.size(), false);
    for (NodeId id = 0; id < graph.size() && !graph.calls.empty(); ++id) {
      marked[id] = graph.nodes[id].op == Op::call && graph.call_of(id).rule->is_black_box();
      graph.for_each_operand(id, [&](NodeId operand) { marked[id] = marked[id] || marked[operand]; });
    }
    return marked;
  }

  // Adds to the recipe the paths beyond those surfaces at which the model branches, and returns whether there are any.
  [[gnu::cold]] bool find_others() {
    const auto turn_all = [&] {
      for (Contact& contact : *contacts_) {
        contact.stance.is_above = !contact.stance.is_above;
      }
    };
    if (!dynamics_.has_branches()) {
      return false;
    }
    turn_all();
    const bool is_one_path = select_sides().path == base_;
    turn_all();
    for (std::size_t c = 0; c < contacts_->size() && !is_one_path; ++c) {
      Contact& contact = (*contacts_)[c];
      contact.stance.is_above = !contact.stance.is_above;
      Path<Scalar>* const path = contact.label == 0 ? base_ : select_sides().path;
      contact.stance.is_above = !contact.stance.is_above;
      if (path != base_) {
        const auto is_own = [&](int label) { return label != 0 && surface_of(label) == c; };
        contact.comparisons =
            std::max(contact.comparisons, static_cast<std::size_t>(std::ranges::count_if(labels_, is_own)));
        for (int& label : labels_) {
          label = label == 0 ? 0 : (label > 0 ? 1 : -1) * (*contacts_)[surface_of(label)].label;
        }
        recipe_.others[surface_of(contact.label)] = {&surfaces_of(*path).thawed(), labels_};
        append(key_, Labels{std::abs(contact.label), surfaces_of(*path).serial_number()});
        append(key_, labels_);
      }
    }
    return !is_one_path;
  }

  // The path of the recipe, or null if it has more nodes than `limit`.
  [[gnu::cold]] Path<Scalar>* derive(std::size_t limit) {
    recipe_.base.graph = &surfaces_of(*base_).thawed();
    key_.push_back(static_cast<int>(limit));
    return dynamics_.derived(key_, [&] { return sliding_graph(recipe_, slack, limit); });
  }

  [[gnu::cold]] Mode<Scalar> enter(Path<Scalar>& path) {
    const List<NodeIds>& probed = path.graphs().probe.outputs;
    Indices& gates = surfaces_of(path).gates();
    for (std::size_t i = gates.size(); i < recipe_.others.size(); ++i) {
      const NodeId* const gate = std::find(probed[0].begin(), probed[0].end(), probed[1][report_count * i]);
      gates.push_back(static_cast<std::uint32_t>(gate - probed[0].begin()));
    }
    flags_.assign(flag_count * gates.size(), 0);
    for (const Contact& contact : *contacts_) {
      if (contact.label != 0) {
        const std::size_t i = surface_of(contact.label);
        flags_[place_of(Flag::held, i)] = 1;
        flags_[place_of(Flag::above, i)] = contact.stance.is_above == (contact.label > 0) ? 1 : 0;
        flags_[place_of(Flag::slides, i)] = contact.stance.slides ? 1 : 0;
        flags_[place_of(Flag::rests, i)] = contact.stance.rests ? 1 : 0;
        flags_[place_of(Flag::arrives, i)] = contact.arrives ? 1 : 0;
      }
    }
    regions_.resize(probed[0].size());
    report_.resize(probed[1].size());
    path.kernel(Derived::probe)(solution_.fixed_inputs().at(t_, x_).with_regions(flags_.data()),
                                {regions_.data(), report_.data()});
    return {&path, regions_.data()};
  }

  ForwardSolution<Scalar>& solution_;
  TracedFunction<Scalar>& dynamics_;
  double t_ = 0;
  const Scalar* x_ = nullptr;
  Contacts* contacts_ = nullptr;
  ContactFinder finder_;
  Normal normal_;
  Buffer<Scalar> aside_;
  Labels labels_;
  Path<Scalar>* base_ = nullptr;
  SlidingRecipe recipe_;
  List<int> key_;  // identifies the recipe
  Buffer<Scalar> flags_;
  Buffer<Scalar> regions_;
  Buffer<Scalar> report_;
};

}  // namespace costate::detail
