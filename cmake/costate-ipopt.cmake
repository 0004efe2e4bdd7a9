# Defines the target costate::ipopt if pkg-config finds Ipopt.
# The installed package runs this file too, after costate-compiled.cmake.
if(TARGET costate::ipopt)
  return()
endif()
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(COSTATE_IPOPT QUIET IMPORTED_TARGET GLOBAL ipopt)
endif()
if(TARGET PkgConfig::COSTATE_IPOPT)
  # A sequential MUMPS defines a dummy MPI_Init, which would hide the real one from a program that links MPI later. A
  # shared Ipopt loads MUMPS itself, after all that the program names, so the program need not name it.
  get_target_property(costate_libraries PkgConfig::COSTATE_IPOPT INTERFACE_LINK_LIBRARIES)
  if(costate_libraries MATCHES "libipopt\\.(so|dylib)")
    list(FILTER costate_libraries EXCLUDE REGEX "(mumps|mpiseq)[^/]*$")
    set_target_properties(PkgConfig::COSTATE_IPOPT PROPERTIES INTERFACE_LINK_LIBRARIES "${costate_libraries}")
  endif()

  costate_add_compiled_library(costate_compiled_ipopt OBJECT)
  costate_add_unit(costate_compiled_ipopt constrained optimize/constrained/ipopt_instances.hpp)
  target_link_libraries(costate_compiled_ipopt PRIVATE PkgConfig::COSTATE_IPOPT)

  add_library(costate::ipopt INTERFACE IMPORTED GLOBAL)
  target_link_libraries(costate::ipopt INTERFACE costate::costate PkgConfig::COSTATE_IPOPT ${CMAKE_DL_LIBS})
  # Only a target that also links costate::compiled gets these objects, and has them built. They come as sources,
  # because CMake does not let a target's libraries depend on a property that another of its libraries sets.
  target_sources(costate::ipopt INTERFACE
    "$<$<BOOL:$<TARGET_PROPERTY:COSTATE_COMPILED>>:$<TARGET_OBJECTS:costate_compiled_ipopt>>")
endif()
