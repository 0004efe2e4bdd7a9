# Defines the targets costate::ipopt and costate::control if pkg-config finds Ipopt.
# The installed package runs this file too.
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
  foreach(costate_target costate::ipopt costate::control)
    add_library(${costate_target} INTERFACE IMPORTED GLOBAL)
    target_link_libraries(${costate_target} INTERFACE costate::costate PkgConfig::COSTATE_IPOPT ${CMAKE_DL_LIBS})
  endforeach()
endif()
