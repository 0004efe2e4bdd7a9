set(COSTATE_TEST_FILES "*.cpp" CACHE STRING "The files of tests/ that make up unit_tests, as a list of patterns")
set(COSTATE_TEST_SPEC "~[.]" CACHE STRING "The test cases to run, in the syntax of Catch2")
set(COSTATE_TEST_OPTIMIZE "" CACHE STRING "Further flags for the code in which the tests spend their time")
option(COSTATE_JOIN_TESTS "Compile unit_tests as a few units, which share the instantiations of Eigen" ON)

find_package(Catch2 REQUIRED CONFIG)

include(Catch)

# Shared, and bound to its own functions, so that the linker cannot swap in a test's unoptimised copies.
add_library(test_instances SHARED support/instances.cpp)
target_include_directories(test_instances PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(test_instances PRIVATE ${COSTATE_TEST_OPTIMIZE} -UNDEBUG -fno-semantic-interposition)
target_link_options(test_instances PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
target_link_libraries(test_instances PUBLIC costate::costate)

add_library(test_settings INTERFACE)

target_compile_definitions(test_settings INTERFACE TESTS_CATCH_MAJOR=${Catch2_VERSION_MAJOR}
                                                   TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(test_settings INTERFACE test_instances Catch2::Catch2WithMain)

add_custom_target(all_tests)

# What SKIP prints; see support/catch.hpp.
set(skip_mark "SKIPPED:")

function(add_catch_executable name label)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_settings)
  add_dependencies(all_tests ${name})
  catch_discover_tests(${name} TEST_SPEC ${COSTATE_TEST_SPEC}
                       PROPERTIES LABELS ${label} SKIP_REGULAR_EXPRESSION ${skip_mark})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS ${COSTATE_TEST_FILES} )
if(COSTATE_JOIN_TESTS)
  join_sources(sources unit_tests 7  ${sources})
endif()
add_catch_executable(unit_tests unit ${sources})
# Keeps Eigen's assertions on in every build type.
target_compile_options(unit_tests PRIVATE -UNDEBUG $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
# GCC slows down quadratically in a large unit, so there are several, and these share their headers.
target_precompile_headers(unit_tests PRIVATE support/checks.hpp)

# These need a release build, or replace functions of the C library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS standalone/*.cpp)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  # The sanitizers replace malloc themselves.
  list(FILTER sources EXCLUDE REGEX "/allocat[^/]*$")
endif()
join_sources(sources standalone_tests 1 ${sources})
add_catch_executable(standalone_tests standalone ${sources})
target_compile_definitions(standalone_tests PRIVATE NDEBUG)

if(COSTATE_TEST_ADAPTERS)
  find_package(Ceres QUIET CONFIG)
  find_package(NLopt QUIET CONFIG)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  if(TARGET costate::ipopt AND Ceres_FOUND AND NLopt_FOUND AND MPI_FOUND)
    file(GLOB sources CONFIGURE_DEPENDS adapters/*.cpp)
    join_sources(sources adapter_tests 1 ${sources})
    add_catch_executable(adapter_tests adapters ${sources})
    # Ipopt first, which is the order in which the dummy MPI of its MUMPS could hide the real one.
    target_link_libraries(adapter_tests PRIVATE costate::ipopt MPI::MPI_CXX Ceres::ceres NLopt::nlopt)
    target_compile_options(adapter_tests PRIVATE ${COSTATE_TEST_OPTIMIZE})
    add_test(NAME mpi/two_ranks COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:adapter_tests> [.mpi])
    # Open MPI would refuse a container's root user, and a machine with one core.
    set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                    OMPI_MCA_btl=self,vader)
    set_tests_properties(mpi/two_ranks PROPERTIES LABELS adapters TIMEOUT 120 ENVIRONMENT "${environment}")
  else()
    message(WARNING "The tests of the adapters and of optimal control are left out, because Ipopt, Ceres, NLopt or MPI was not found.")
    add_test(NAME adapters COMMAND "${CMAKE_COMMAND}" -E echo "${skip_mark} Ipopt, Ceres, NLopt or MPI was not found")
    set_tests_properties(adapters PROPERTIES LABELS adapters SKIP_REGULAR_EXPRESSION ${skip_mark})
  endif()
endif()

set(control "${PROJECT_SOURCE_DIR}/include/costate/control")
add_test(NAME control/headers_without_ipopt
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -M -MG "-I${PROJECT_SOURCE_DIR}/include" -x c++ "${control}/shooting.hpp"
          "${control}/successive_approximations.hpp" "${control}/hjb.hpp" "${control}/grid_solver.hpp")
set_tests_properties(control/headers_without_ipopt PROPERTIES FAIL_REGULAR_EXPRESSION "Ip[A-Z][A-Za-z]*\\.hpp")

add_subdirectory(compile_errors)
add_subdirectory(docs)
add_subdirectory(packaging)
