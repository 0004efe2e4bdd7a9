cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

# An installed package would otherwise be included with -isystem, and ccache could not serve all methods alike.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)

if(METHOD STREQUAL "find_package")
  find_package(costate 0.1 REQUIRED OPTIONAL_COMPONENTS ipopt control)
elseif(METHOD STREQUAL "add_subdirectory")
  add_subdirectory(costate)
elseif(METHOD STREQUAL "fetch_content")
  include(FetchContent)
  FetchContent_Declare(costate GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main SOURCE_DIR "${PROJECT_SOURCE_DIR}/costate")
  FetchContent_MakeAvailable(costate)
endif()

if(TARGET all_tests OR TARGET exponential_fit)
  message(FATAL_ERROR "costate added its tests or examples to this project")
endif()

if(EXPECT_IPOPT AND NOT (TARGET costate::ipopt AND TARGET costate::control))
  message(FATAL_ERROR "costate did not provide costate::ipopt and costate::control")
endif()

if(FORM STREQUAL "compiled")
  # The library's code goes into a shared library, which needs it to be position-independent.
  add_library(decay SHARED decay.cpp)
  target_link_libraries(decay PRIVATE costate::compiled)
  add_executable(consumer main.cpp)
  target_link_libraries(consumer PRIVATE decay costate::compiled)
  if(EXPECT_IPOPT)
    add_executable(ipopt_last constrained.cpp)
    target_link_libraries(ipopt_last PRIVATE costate::compiled costate::ipopt)
    add_executable(ipopt_first constrained.cpp)
    target_link_libraries(ipopt_first PRIVATE costate::ipopt costate::control costate::compiled)
  endif()
else()
  add_executable(consumer main.cpp decay.cpp)
  target_link_libraries(consumer PRIVATE costate::costate $<TARGET_NAME_IF_EXISTS:costate::ipopt>)
  # To compile the library once; the plain build links the two units.
  set_target_properties(consumer PROPERTIES UNITY_BUILD ON)
endif()
