// The choice between machine code and the interpreter for running a model.
#pragma once

namespace costate {

enum class Backend {
  native,       // machine code where it can be had, else the interpreter
  interpreter,  // portable, and gives the same answers
  avx2,         // as native, but the kernels and the networks' products use no AVX-512; on Arm the same as native
};

}  // namespace costate
