# Lists the units for clang-tidy, which between them reach all code, and gives each a compile command.
file(GLOB_RECURSE files CONFIGURE_DEPENDS include/*.hpp examples/*.[ch]pp tests/*.[ch]pp)
list(FILTER files EXCLUDE REGEX "/tests/(compile_errors|benchmarks/peers)/")
join_sources(units lint 2 ${files})
list(JOIN units "\n" lines)
file(WRITE "${PROJECT_BINARY_DIR}/lint_units.txt" "${lines}\n")

file(GLOB singles CONFIGURE_DEPENDS tests/packaging/consumer/*.cpp tests/fuzz/*.cpp tests/adapters/*.cpp)
add_library(lint OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/lint_0.cpp" "${PROJECT_BINARY_DIR}/lint_1.cpp" ${singles})
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
target_link_libraries(lint PRIVATE test_settings costate::ipopt MPI::MPI_CXX)
target_compile_definitions(lint PRIVATE BENCH_REFERENCE_DIR="reference" EXAMPLES_DATA_DIR="data")
target_include_directories(lint PRIVATE examples)
# A main inside a namespace has no implicit return.
target_compile_options(lint PRIVATE -Wno-return-type)
