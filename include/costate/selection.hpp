// Some entries of a vector, such as the parameters that a fit holds fixed, by their places or by their names.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <vector>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/messages.hpp"

namespace costate {

class Selection {
 public:
  Selection() = default;
  Selection(std::initializer_list<int> places) : listed_{.places = places} {}
  Selection(const std::vector<int>& places) : listed_{.places = places} {}
  Selection(std::initializer_list<const char*> names)
      : listed_{.names = std::vector<std::string>(names.begin(), names.end())} {}

  static Selection all() {
    Selection selection;
    selection.listed_.all = true;
    return selection;
  }

 private:
  friend detail::Access;

  struct Listed {
    std::vector<int> places{};
    std::vector<std::string> names{};
    bool all = false;

    [[nodiscard]] bool empty() const { return !all && places.empty() && names.empty(); }

    // Returns a flag for each of the `entries`. The other arguments are for messages: the option that holds this
    // selection, what an entry is called, and where the user gives the names.
    [[nodiscard]] std::vector<bool> among(const std::vector<std::string>& entries, const char* option,
                                          const char* entry, const char* source) const {
      std::vector<bool> result(entries.size(), all);
      for (const int place : places) {
        if (place < 0 || static_cast<std::size_t>(place) >= entries.size()) {
          detail::misuse(option, " lists the ", entry, " ", place, ", expected 0 to ", entries.size() - 1);
        }
        result[static_cast<std::size_t>(place)] = true;
      }
      for (const std::string& name : names) {
        const auto found = std::find(entries.begin(), entries.end(), name);
        if (found == entries.end()) {
          detail::misuse(option, " lists the ", entry, " \"", name, "\", expected one of the names given to ", source);
        }
        result[static_cast<std::size_t>(found - entries.begin())] = true;
      }
      return result;
    }
  };

  [[nodiscard]] const Listed& inside() const { return listed_; }

  Listed listed_;
};

}  // namespace costate
