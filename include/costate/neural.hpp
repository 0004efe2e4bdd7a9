// Networks as dynamics, and their training. See docs/networks.md.
#pragma once

#include "costate/costate.hpp"
#include "costate/detail/neural/train.hpp"
