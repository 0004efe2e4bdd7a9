// What runs the kernels of a model.
#pragma once

#if !defined(COSTATE_NO_XBYAK) && defined(__x86_64__) && !defined(_WIN32) && __has_include(<xbyak/xbyak.h>)
#define COSTATE_HAS_XBYAK
#endif

namespace costate {

enum class Backend {
  native,       // machine code where it can be had, else the interpreter
  interpreter,  // portable, and gives the same answers
  avx2,         // as native, but without AVX-512
};

}  // namespace costate
