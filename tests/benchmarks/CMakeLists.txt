set(COSTATE_BENCH_FLAGS "-O3;-march=native" CACHE STRING "How the benchmarks are optimised")

function(add_benchmark name library)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests" "${PROJECT_SOURCE_DIR}/examples")
  target_compile_definitions(${name} PRIVATE NDEBUG BENCH_REFERENCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/reference")
  # GCC 12 warns about its own AVX-512 intrinsics.
  target_compile_options(${name} PRIVATE ${COSTATE_BENCH_FLAGS} $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  target_link_libraries(${name} PRIVATE ${library})
endfunction()

add_benchmark(bench costate::costate bench.cpp)
if(TARGET costate::control)
  add_benchmark(bench_control costate::control control.cpp)
endif()
find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  add_benchmark(bench_digits "costate::costate;ZLIB::ZLIB" digits.cpp)
endif()
