#include "support/instances.hpp"

COSTATE_TEST_SOLVERS(, double)
COSTATE_TEST_SOLVERS(, float)
COSTATE_TEST_SEARCHES()
