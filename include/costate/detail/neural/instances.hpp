// What the compiled form of the library holds for networks and their training.
#pragma once

#include "costate/detail/neural/network_definitions.hpp"
#include "costate/detail/neural/neural_ode_definitions.hpp"
#include "costate/detail/neural/standard_networks.hpp"
#include "costate/detail/neural/training/train_definitions.hpp"

namespace costate {

template class NeuralOde<double>;
template class NeuralOde<float>;

template void detail::share_slabs(NeuralOde<double>&, std::shared_ptr<const detail::Ranks>);
template void detail::share_slabs(NeuralOde<float>&, std::shared_ptr<const detail::Ranks>);

template Training train(NeuralOde<double>&, const Dataset&, const TrainOptions&, Training);
template Training train(NeuralOde<float>&, const Dataset&, const TrainOptions&, Training);
template Training train(BatchSolver<double>&, const TrainOptions&, Training);
template Training train(BatchSolver<float>&, const TrainOptions&, Training);

}  // namespace costate
