// The kinds of plain number that the templates accept.
#pragma once

#include <concepts>
#include <type_traits>

namespace costate {

// The types in which a problem can be solved.
template <class T>
concept Precision = std::same_as<T, double> || std::same_as<T, float>;

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

}  // namespace costate
