set(root "${PROJECT_SOURCE_DIR}")
file(GLOB watched CONFIGURE_DEPENDS "${root}/README.md" "${root}/docs/*.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${watched})
include(blocks.cmake)

# The programs share one translation unit, each in its own namespace, so the library is compiled once for all.
set(includes "")
set(definitions "")
set(entries "")
foreach(id IN LISTS programs)
  set(code "${${id}_code}")
  string(REGEX MATCHALL "#include[^\n;]*\n" lines "${code}")
  string(APPEND includes ${lines})
  string(REGEX REPLACE "#include[^\n;]*\n" "\n" code "${code}")

  # Only the global main returns 0 by itself. The block's last brace is taken to close it.
  string(FIND "${code}" "}" end REVERSE)
  string(SUBSTRING "${code}" 0 ${end} code)
  string(APPEND definitions "namespace ${id} {\n#line ${${id}_line} \"${root}/${${id}_page}\"\n${code}\nreturn 0;\n}\n}\n")
  string(APPEND entries "{\"${id}\", ${id}::main}, ")

  add_test(NAME docs/${id} COMMAND docs_programs ${id})
  set_tests_properties(docs/${id} PROPERTIES LABELS docs)
endforeach()

configure_file(programs.cpp.in programs.cpp @ONLY)
add_executable(docs_programs "${CMAKE_CURRENT_BINARY_DIR}/programs.cpp")
target_link_libraries(docs_programs PRIVATE costate::costate Threads::Threads)

add_test(NAME docs/excerpts
  COMMAND "${CMAKE_COMMAND}" "-Droot=${root}" -P "${CMAKE_CURRENT_SOURCE_DIR}/check_excerpts.cmake")
set_tests_properties(docs/excerpts PROPERTIES LABELS docs)
