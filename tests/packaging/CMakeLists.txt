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

function(add_packaging_test method form label)
  set(name packaging/${method}/${form})
  add_test(NAME ${name} COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/check.sh" ${method} ${form})
  set_tests_properties(${name} PROPERTIES LABELS ${label} ENVIRONMENT "${environment}")
  if(NOT method STREQUAL "plain")
    # These run the same compilations, so in turn the later ones find them in ccache.
    set_tests_properties(${name} PROPERTIES RESOURCE_LOCK consumer_${form})
  endif()
endfunction()

# This compiles the whole engine twice more, so it runs with the other slow ones.
add_packaging_test(plain header_only compiled_package)
foreach(method find_package add_subdirectory fetch_content)
  add_packaging_test(${method} header_only packaging)
  add_packaging_test(${method} compiled compiled_package)
endforeach()

# A program whose flags differ from the library's. Each case assumes that the library has the default ones.
if(COSTATE_USE_COMPILED AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64"
   AND NOT "${CMAKE_CXX_FLAGS} ${COSTATE_COMPILED_FLAGS}" MATCHES "(^|[ ;])-(m|fsanitize)")
  function(add_mixture name outcome)
    add_test(NAME packaging/flags/${name}
      COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/check_flags.sh" ${outcome} $<TARGET_FILE:costate_compiled> ${ARGN})
    set_tests_properties(packaging/flags/${name} PROPERTIES LABELS packaging ENVIRONMENT "${environment}")
  endfunction()

  add_mixture(avx refused -mavx -ffunction-sections -fdata-sections -Wl,--gc-sections)
  add_mixture(others works -msse3 -O1 -DNDEBUG -DCOSTATE_NO_XBYAK -Wl,--gc-sections)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    add_mixture(address_sanitizer refused -fsanitize=address)
  endif()
endif()
