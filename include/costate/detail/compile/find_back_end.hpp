// Chooses the back end for the processor. This is the only file that depends on whether Xbyak is installed.
//
// No type's layout depends on that choice. So translation units may differ in COSTATE_NO_XBYAK and still exchange
// kernels: each kernel carries its own machine code, or else its program for the interpreter. The inline namespaces
// give the definitions different names for the linker.
#pragma once

#include "costate/backend.hpp"
#include "costate/detail/compile/back_end.hpp"

// Of Apple's systems only macOS lets a program write code. On arm64e, pointers to that code would have to be signed.
#ifdef __APPLE__
#include <TargetConditionals.h>
#endif
#if defined(__AARCH64EL__) && defined(__LP64__) && !defined(__arm64e__) && (!defined(__APPLE__) || TARGET_OS_OSX)
#define COSTATE_SUITS_AARCH64
#endif

#if !defined(COSTATE_NO_XBYAK) && defined(__x86_64__) && !defined(_WIN32) && __has_include(<xbyak/xbyak.h>)

#include "costate/detail/compile/x86/back_end.hpp"

namespace costate::detail::inline with_x86 {
inline BackEnd find_back_end(Backend wanted) { return x86::back_end(wanted); }
}  // namespace costate::detail::inline with_x86

#elif !defined(COSTATE_NO_XBYAK) && defined(COSTATE_SUITS_AARCH64)

#include "costate/detail/compile/aarch64/back_end.hpp"

namespace costate::detail::inline with_aarch64 {
inline BackEnd find_back_end(Backend wanted) { return aarch64::back_end(wanted); }
}  // namespace costate::detail::inline with_aarch64

#else

namespace costate::detail {
inline BackEnd find_back_end(Backend /*wanted*/) { return {}; }
}  // namespace costate::detail

#endif

#undef COSTATE_SUITS_AARCH64
