# Lists the units for clang-tidy, which between them reach all code, and gives each a compile command.
# One unit holds the whole library, with its templates instantiated. Every other source is a unit of its own, and is
# cheap: it sees the compiled form, through a precompiled header. clang-tidy reports nothing from inside such a header,
# so the library's unit has none, and neither have the standalone tests, which check tests/support/checks.hpp.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/include" include/*.hpp)
list(TRANSFORM headers REPLACE "(.+)" "#include <\\1>\n")
list(JOIN headers "" text)
set(library "${PROJECT_BINARY_DIR}/whole_library.cpp")
file(CONFIGURE OUTPUT "${library}" CONTENT "// NOLINTBEGIN\n${text}// NOLINTEND\n")

add_library(lint_library OBJECT EXCLUDE_FROM_ALL "${library}")
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(Ceres REQUIRED CONFIG)
target_compile_definitions(lint_library PRIVATE COSTATE_COMPILED)
target_link_libraries(lint_library PRIVATE costate::ipopt costate::petab MPI::MPI_CXX Ceres::ceres)

# These sources are header-only where they are built, or belong to no target of this project.
file(GLOB others CONFIGURE_DEPENDS tests/benchmarks/*.cpp tests/fuzz/*.cpp tests/packaging/*.cpp tests/packaging/consumer/*.cpp)
add_library(lint_others OBJECT EXCLUDE_FROM_ALL ${others})
use_precompiled_header(lint_others program_header)
target_link_libraries(lint_others PRIVATE costate::ipopt costate::petab)
target_include_directories(lint_others PRIVATE examples tests)
target_compile_definitions(lint_others PRIVATE BENCH_REFERENCE_DIR="reference")

# The longest unit comes first, so that the others run beside it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS examples/*.cpp tests/*.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(compile/aarch64|compile_errors|benchmarks/peers)/")
list(JOIN sources "\n" lines)
file(WRITE "${PROJECT_BINARY_DIR}/lint_units.txt" "${library}\n${lines}\n")
