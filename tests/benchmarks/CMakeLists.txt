file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(bench ${sources})
target_include_directories(bench PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_definitions(bench PRIVATE NDEBUG BENCH_REFERENCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/reference")
# GCC 12 warns about its own AVX-512 intrinsics.
target_compile_options(bench PRIVATE -O3 -march=native $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_libraries(bench PRIVATE costate::costate)
