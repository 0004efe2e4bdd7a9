// What the compiled form of the library holds for networks and their training.
#pragma once

#include "costate/detail/neural/network_definitions.hpp"
#include "costate/detail/neural/neural_ode_definitions.hpp"
#include "costate/detail/neural/train_definitions.hpp"

namespace costate {

template class NeuralOde<double>;
template class NeuralOde<float>;

template Training train(NeuralOde<double>&, const Dataset&, const TrainOptions&, Training);
template Training train(NeuralOde<float>&, const Dataset&, const TrainOptions&, Training);
template Training train(BatchSolver<double>&, const TrainOptions&, Training);
template Training train(BatchSolver<float>&, const TrainOptions&, Training);

}  // namespace costate
