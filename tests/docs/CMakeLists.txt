# Builds and runs each whole program of README.md and docs/, and looks for each excerpt in the compiled code.
set(root "${PROJECT_SOURCE_DIR}")
file(GLOB watched CONFIGURE_DEPENDS "${root}/README.md" "${root}/docs/*.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${watched})
include(blocks.cmake)

foreach(id IN LISTS programs)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${id}.cpp")
  set(code "#line ${${id}_line} \"${root}/${${id}_page}\"\n${${id}_code}")
  file(CONFIGURE OUTPUT "${source}" CONTENT "@code@" @ONLY)
  add_program(${id} "${source}" docs)
endforeach()

add_test(NAME docs/excerpts
  COMMAND "${CMAKE_COMMAND}" "-Droot=${root}" -P "${CMAKE_CURRENT_SOURCE_DIR}/check_excerpts.cmake")
set_tests_properties(docs/excerpts PROPERTIES LABELS docs)
