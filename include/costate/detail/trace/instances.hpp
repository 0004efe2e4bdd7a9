// What tracing contributes to the compiled form of the library.
#pragma once

#include "costate/detail/trace/product_definitions.hpp"

namespace costate::detail {

template void multiply_matrices(const ProductShape&, const double*, const double*, double*, AlignedMatrices<double>*);
template void multiply_matrices(const ProductShape&, const float*, const float*, float*, AlignedMatrices<float>*);

}  // namespace costate::detail
