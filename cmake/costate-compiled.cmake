# Defines the target costate::compiled, the compiled form of the library. It is built only if something links it.
# The installed package runs this file too. The code is thus compiled in the user's project, with the user's compiler
# and flags, and the package holds nothing that depends on a processor.
if(TARGET costate::compiled)
  return()
endif()

set(COSTATE_COMPILED_FLAGS "" CACHE STRING "Further compiler flags for costate::compiled, as a list")

function(costate_add_compiled_library name type)
  add_library(${name} ${type} EXCLUDE_FROM_ALL)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${name} PRIVATE COSTATE_COMPILED)
  target_link_libraries(${name} PRIVATE costate::costate)
  # Without optimisation the engine is many times slower, so it gets some if no build type and no level is chosen.
  # This flag comes first, so that one from add_compile_options overrides it.
  if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
    target_compile_options(${name} BEFORE PRIVATE $<$<CONFIG:>:-O2>)
  endif()
  # In position-independent code GCC would otherwise inline no function that has external linkage.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition> ${COSTATE_COMPILED_FLAGS})
endfunction()

# Adds a translation unit that includes these headers of costate/detail/.
function(costate_add_unit library name)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include <costate/detail/\\1>\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  set(source "${CMAKE_BINARY_DIR}/costate_units/${name}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "${text}")
  target_sources(${library} PRIVATE "${source}")
endfunction()

# These units hold what <costate/implementation.hpp> does. There are several, so that they compile in parallel and a
# program links only those that it uses. Layers that instantiate the same templates share one.
costate_add_compiled_library(costate_compiled STATIC)
costate_add_unit(costate_compiled engine integrate/instances.hpp sensitivity/instances.hpp batch/instances.hpp)
costate_add_unit(costate_compiled control control/instances.hpp)
costate_add_unit(costate_compiled direct control/direct/instances.hpp)
costate_add_unit(costate_compiled optimize optimize/instances.hpp)
costate_add_unit(costate_compiled neural neural/instances.hpp)
costate_add_unit(costate_compiled io io/instances.hpp)
costate_add_unit(costate_compiled trace trace/instances.hpp derive/instances.hpp)
costate_add_unit(costate_compiled base base/instances.hpp)

# This is an imported target, so that a library which links it can be exported in turn.
add_library(costate::compiled INTERFACE IMPORTED GLOBAL)
target_compile_definitions(costate::compiled INTERFACE COSTATE_COMPILED)
target_link_libraries(costate::compiled INTERFACE costate_compiled costate::costate)
# Sets the property COSTATE_COMPILED on each target that links this one. costate-ipopt.cmake reads it.
set_target_properties(costate::compiled PROPERTIES
  COMPATIBLE_INTERFACE_BOOL COSTATE_COMPILED INTERFACE_COSTATE_COMPILED ON)

# Optimal control needs nothing beside the library, so this is another name for it.
add_library(costate::control INTERFACE IMPORTED GLOBAL)
target_link_libraries(costate::control INTERFACE costate::costate)
