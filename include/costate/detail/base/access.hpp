// Lets the library reach what its public classes keep private, so that no internal type stands in a public signature.
#pragma once

#include <utility>

namespace costate::detail {

// A public class names this struct as its friend.
struct Access {
  // Calls a private constructor.
  template <class Public, class... Arguments>
  static Public make(Arguments&&... arguments) {
    return Public(std::forward<Arguments>(arguments)...);
  }

  // What the private member function inside() returns: the internal object that the public one stands for.
  template <class Public>
  static decltype(auto) inside(Public&& object) {
    return object.inside();
  }
};

}  // namespace costate::detail
