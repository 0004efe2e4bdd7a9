// The two forms of the library. By default it is header-only, and each public header ends by including the definitions
// of what it declares. With COSTATE_COMPILED those definitions are left out, and one translation unit of the program
// supplies them by including <costate/implementation.hpp>.
#pragma once

#ifdef COSTATE_COMPILED
#include "costate/detail/base/same_allocator.hpp"
#else
// Tells <costate/implementation.hpp> that it comes too late.
#define COSTATE_HEADER_ONLY
#endif

// Marks a function that is no template, and that a public header only declares.
#ifdef COSTATE_COMPILED
#define COSTATE_INLINE
#else
#define COSTATE_INLINE inline
#endif
