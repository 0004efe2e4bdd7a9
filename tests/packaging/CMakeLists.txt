# The consumer is built with the same tools and dependencies as this project.
cmake_path(CONVERT "${CMAKE_PREFIX_PATH};$ENV{CMAKE_PREFIX_PATH}" TO_NATIVE_PATH_LIST prefixes)
set(environment
  "CMAKE=${CMAKE_COMMAND}"
  "CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}"
  "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
  "CMAKE_PREFIX_PATH=${prefixes}"
  "CXX=${CMAKE_CXX_COMPILER}"
  "HAS_IPOPT=$<TARGET_EXISTS:costate::ipopt>"
  "EIGEN=$<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>")

foreach(method find_package add_subdirectory fetch_content plain)
  add_test(NAME packaging/${method} COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/check.sh" ${method})
  set_tests_properties(packaging/${method} PROPERTIES LABELS packaging ENVIRONMENT "${environment}")
endforeach()
# These two compile the same commands, so in turn the second finds them in ccache.
set_tests_properties(packaging/add_subdirectory packaging/fetch_content PROPERTIES RESOURCE_LOCK consumer)
