# Defines the target costate::dependencies, or sets costate_NOT_FOUND_MESSAGE.
# The installed package runs this file too, so it holds no path of the machine that installed it.
unset(costate_NOT_FOUND_MESSAGE)
if(TARGET costate::dependencies)
  return()
endif()

# No version is asked for: Eigen 5 rejects a request for 3.4, and Eigen 3.4 rejects a range.
if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 QUIET CONFIG)
  if(NOT Eigen3_FOUND OR Eigen3_VERSION VERSION_LESS 3.4)
    set(costate_NOT_FOUND_MESSAGE "costate needs Eigen 3.4 or newer: install it, or add it to CMAKE_PREFIX_PATH.")
    return()
  endif()
endif()

if(NOT TARGET Boost::headers)
  find_package(Boost 1.74 QUIET CONFIG)
endif()
# A Boost of headers alone comes without a package file.
if(NOT TARGET Boost::headers)
  find_path(COSTATE_BOOST_INCLUDE_DIR boost/numeric/odeint.hpp)
  if(NOT COSTATE_BOOST_INCLUDE_DIR)
    set(costate_NOT_FOUND_MESSAGE "costate needs Boost 1.74 or newer: install it, or add it to CMAKE_PREFIX_PATH.")
    return()
  endif()
endif()

find_package(Threads REQUIRED)

add_library(costate::dependencies INTERFACE IMPORTED)
target_link_libraries(costate::dependencies INTERFACE Eigen3::Eigen Threads::Threads)
if(TARGET Boost::headers)
  target_link_libraries(costate::dependencies INTERFACE Boost::headers)
else()
  target_include_directories(costate::dependencies INTERFACE "${COSTATE_BOOST_INCLUDE_DIR}")
endif()

# The headers use Xbyak whenever it is on the include path.
find_path(COSTATE_XBYAK_INCLUDE_DIR xbyak/xbyak.h)
if(COSTATE_XBYAK_INCLUDE_DIR AND NOT COSTATE_NO_XBYAK)
  target_include_directories(costate::dependencies INTERFACE "${COSTATE_XBYAK_INCLUDE_DIR}")
endif()
