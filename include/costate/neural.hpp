// Networks as dynamics, and their training. See docs/networks.md.
#pragma once

#include "costate/costate.hpp"
#include "costate/network.hpp"
#include "costate/neural_ode.hpp"
#include "costate/train.hpp"
