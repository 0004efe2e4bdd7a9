// Chooses the back end for the processor. This is the only file that depends on whether Xbyak is installed.
//
// No type's layout depends on that choice. So translation units may differ in COSTATE_NO_XBYAK and still exchange
// kernels: each kernel carries its own machine code, or else its program for the interpreter.
#pragma once

#include "costate/backend.hpp"
#include "costate/detail/compile/back_end.hpp"

#if !defined(COSTATE_NO_XBYAK) && defined(__x86_64__) && !defined(_WIN32) && __has_include(<xbyak/xbyak.h>)

#include "costate/detail/compile/x86/emitter.hpp"

namespace costate::detail::inline with_x86 {  // so that the two definitions have different names when they are linked
                                              // together
inline BackEnd find_back_end(Backend wanted) { return x86::back_end(wanted); }
}  // namespace costate::detail::inline with_x86

#else

namespace costate::detail {
inline BackEnd find_back_end(Backend /*wanted*/) { return {}; }
}  // namespace costate::detail

#endif
