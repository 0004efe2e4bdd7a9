// What tracing contributes to the compiled form of the library.
#pragma once

#include "costate/detail/trace/convolution/definitions.hpp"
#include "costate/detail/trace/product_definitions.hpp"

namespace costate::detail {

template void multiply_matrices(const ProductShape&, const double*, std::size_t, const double*, double*, bool);
template void multiply_matrices(const ProductShape&, const float*, std::size_t, const float*, float*, bool);

}  // namespace costate::detail
