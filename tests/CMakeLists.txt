# The folders of the tests mirror those of include/costate/detail/. Tests that need Ipopt, Ceres, NLopt or MPI are in
# the subfolder adapters/ of their layer.
set(COSTATE_TEST_FILES "*_test.cpp" CACHE STRING "The files under tests/ that make up unit_tests, as a list of patterns")
set(COSTATE_TEST_SPEC "~[.]" CACHE STRING "The test cases to run, in the syntax of Catch2")

find_package(Catch2 REQUIRED CONFIG)
include(Catch)

add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(test_settings INTERFACE TESTS_CATCH_MAJOR=${Catch2_VERSION_MAJOR}
                                                   TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(test_settings INTERFACE ${costate_form} Catch2::Catch2WithMain)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
  # Catch2's macros use __COUNTER__.
  target_compile_options(test_settings INTERFACE -Wno-c2y-extensions)
endif()

if(COSTATE_USE_COMPILED)
  # Tests of the internals instantiate some of the library's templates again, without optimisation. A linker keeps one
  # copy of each, and would choose those. A shared library that is bound to its own functions keeps the fast ones.
  add_library(test_library SHARED $<TARGET_OBJECTS:costate_compiled>)
  target_link_options(test_library PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
  target_link_libraries(test_library PUBLIC costate::compiled)
  set_target_properties(test_library PROPERTIES LINKER_LANGUAGE CXX)
endif()

add_precompiled_header(test_header support/checks.hpp)
target_link_libraries(test_header PUBLIC test_settings)
# Keeps Eigen's assertions on in every build type.
target_compile_options(test_header PUBLIC -UNDEBUG)

add_custom_target(all_tests)

# What SKIP prints; see support/catch.hpp.
set(skip_mark "SKIPPED:")

function(add_catch_executable name label)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:test_library> test_settings)
  # The files instantiate mostly the same templates, so several are compiled as one unit. The names of their helpers
  # must therefore differ. clang-tidy still sees each file alone.
  if(NOT COSTATE_LINT)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
  endif()
  add_dependencies(all_tests ${name})
  catch_discover_tests(${name} TEST_SPEC ${COSTATE_TEST_SPEC}
                       PROPERTIES LABELS ${label} SKIP_REGULAR_EXPRESSION ${skip_mark})
endfunction()

set(sources "")
foreach(pattern IN LISTS COSTATE_TEST_FILES)
  file(GLOB_RECURSE matches CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "${pattern}")
  if(NOT matches)
    message(FATAL_ERROR "COSTATE_TEST_FILES names ${pattern}, which matches no file under tests/.")
  endif()
  list(APPEND sources ${matches})
endforeach()
list(FILTER sources EXCLUDE REGEX "/adapters/|^petab/")
add_catch_executable(unit_tests unit ${sources})
use_precompiled_header(unit_tests test_header)

# These need a release build, or replace functions of the C library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS standalone/*.cpp)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  # The sanitizers replace malloc themselves.
  list(FILTER sources EXCLUDE REGEX "/allocat[^/]*$")
endif()
add_catch_executable(standalone_tests standalone ${sources})
target_compile_definitions(standalone_tests PRIVATE NDEBUG)

if(COSTATE_TEST_ADAPTERS)
  if(TARGET costate::petab)
    file(GLOB sources CONFIGURE_DEPENDS petab/*_test.cpp)
    add_catch_executable(petab_tests petab ${sources})
    use_precompiled_header(petab_tests test_header)
    target_link_libraries(petab_tests PRIVATE costate::petab)
  else()
    add_test(NAME petab COMMAND "${CMAKE_COMMAND}" -E echo "${skip_mark} libSBML or yaml-cpp was not found")
    set_tests_properties(petab PROPERTIES LABELS petab SKIP_REGULAR_EXPRESSION ${skip_mark})
  endif()

  find_package(Ceres QUIET CONFIG)
  find_package(NLopt QUIET CONFIG)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  if(TARGET costate::ipopt AND Ceres_FOUND AND NLopt_FOUND AND MPI_FOUND)
    file(GLOB sources CONFIGURE_DEPENDS */adapters/*_test.cpp)
    # Ceres brings a macro CHECK of its own.
    set_source_files_properties(optimize/adapters/ceres_nlopt_test.cpp optimize/adapters/concurrency_test.cpp
                                PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    add_catch_executable(adapter_tests adapters ${sources})
    use_precompiled_header(adapter_tests test_header)
    # Ipopt first, which is the order in which the dummy MPI of its MUMPS could hide the real one.
    target_link_libraries(adapter_tests PRIVATE costate::ipopt MPI::MPI_CXX Ceres::ceres NLopt::nlopt)
    add_test(NAME mpi/two_ranks COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:adapter_tests> [.mpi])
    # Open MPI would refuse a container's root user, and a machine with one core.
    set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                    OMPI_MCA_btl=self,vader)
    set_tests_properties(mpi/two_ranks PROPERTIES LABELS adapters TIMEOUT 120 ENVIRONMENT "${environment}")
  else()
    message(WARNING "The tests of the adapters are left out, because Ipopt, Ceres, NLopt or MPI was not found.")
    add_test(NAME adapters COMMAND "${CMAKE_COMMAND}" -E echo "${skip_mark} Ipopt, Ceres, NLopt or MPI was not found")
    set_tests_properties(adapters PROPERTIES LABELS adapters SKIP_REGULAR_EXPRESSION ${skip_mark})
  endif()
endif()

add_test(NAME control/headers_without_ipopt
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -M -MG "-I${PROJECT_SOURCE_DIR}/include" -x c++
          "${PROJECT_SOURCE_DIR}/include/costate/control.hpp")
set_tests_properties(control/headers_without_ipopt PROPERTIES FAIL_REGULAR_EXPRESSION "Ip[A-Z][A-Za-z]*\\.hpp")

add_subdirectory(compile_errors)
add_subdirectory(docs)
add_subdirectory(packaging)
