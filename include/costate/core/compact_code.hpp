// Code between these macros runs once for each trace or solve, not for each step. GCC optimises it for size, which
// takes seconds off the build of every program. Include the headers that it uses before the first.
#pragma once

#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#define COSTATE_COMPACT_BEGIN _Pragma("GCC push_options") _Pragma("GCC optimize(\"Os\")")
#define COSTATE_COMPACT_END _Pragma("GCC pop_options")
#else
#define COSTATE_COMPACT_BEGIN
#define COSTATE_COMPACT_END
#endif
