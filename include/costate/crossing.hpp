// The direction in which the guard of an event passes through zero, as the solve proceeds.
#pragma once

namespace costate {

enum class Crossing { rising, falling, either };

}  // namespace costate
