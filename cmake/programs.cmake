# How the examples, the programs of the docs and the tests are built. Each source is a translation unit of its own.

# The form of the library that they all use.
if(COSTATE_USE_COMPILED)
  set(costate_form costate::compiled)
else()
  set(costate_form costate::costate)
endif()

# Adds a target that holds a precompiled header. Its PUBLIC settings reach the targets that use the header, because a
# compiler accepts a precompiled header only under the flags that it was made with.
function(add_precompiled_header name)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "")
  add_library(${name} STATIC EXCLUDE_FROM_ALL "${source}")
  target_precompile_headers(${name} PRIVATE ${ARGN})
  # Ipopt or MPI may bring -pthread to only some of the users. ccache needs -fpch-preprocess.
  target_compile_options(${name} PUBLIC -pthread $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endfunction()

function(use_precompiled_header target header)
  target_link_libraries(${target} PRIVATE ${header})
  target_precompile_headers(${target} REUSE_FROM ${header})
endfunction()

add_precompiled_header(program_header <costate/costate.hpp> <iostream>)
target_link_libraries(program_header PUBLIC ${costate_form})

# Adds a program, and a test that runs it. A program that needs Ipopt or libSBML is left out if that was not found.
function(add_program name source label)
  file(STRINGS "${source}" uses_ipopt REGEX "^#include <costate/ipopt.hpp>")
  if(uses_ipopt AND NOT TARGET costate::ipopt)
    message(WARNING "The program ${label}/${name} is left out, because Ipopt was not found.")
    return()
  endif()
  file(STRINGS "${source}" uses_petab REGEX "^#include <costate/(petab|sbml).hpp>")
  if(uses_petab AND NOT TARGET costate::petab)
    message(WARNING "The program ${label}/${name} is left out, because libSBML or yaml-cpp was not found.")
    return()
  endif()
  add_executable(${name} "${source}")
  use_precompiled_header(${name} program_header)
  if(uses_ipopt)
    target_link_libraries(${name} PRIVATE costate::ipopt)
  endif()
  if(uses_petab)
    target_link_libraries(${name} PRIVATE costate::petab)
  endif()
  if(COSTATE_BUILD_TESTS)
    add_test(NAME ${label}/${name} COMMAND ${name})
    set_tests_properties(${label}/${name} PROPERTIES LABELS ${label})
  endif()
endfunction()
