// error: costate was already included in its header-only form
#include <costate/concepts.hpp>
#include <costate/implementation.hpp>
