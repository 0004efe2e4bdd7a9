set(root "${PROJECT_SOURCE_DIR}")
file(GLOB watched CONFIGURE_DEPENDS "${root}/README.md" "${root}/docs/*.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${watched})
include(blocks.cmake)

file(GLOB examples CONFIGURE_DEPENDS RELATIVE "${root}" "${root}/examples/*.cpp")
foreach(page IN LISTS examples)
  cmake_path(GET page STEM id)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${root}/${page}")
  file(READ "${root}/${page}" ${id}_code)
  set(${id}_page "${page}")
  set(${id}_line 1)
  if(TARGET costate::ipopt OR NOT ${id}_code MATCHES "costate/(ipopt|control).hpp")
    list(APPEND programs ${id})
  endif()
endforeach()

# The programs of the docs and the examples share one translation unit, each in its own namespace, so the library is
# compiled once for all.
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
  string(APPEND entries "{\"${id}\", run<${id}::main>}, ")

  string(REGEX MATCH "^examples" label "${${id}_page}")
  if(NOT label)
    set(label docs)
  endif()
  add_test(NAME ${label}/${id} COMMAND docs_programs ${id})
  set_tests_properties(${label}/${id} PROPERTIES LABELS ${label})
endforeach()

configure_file(programs.cpp.in programs.cpp @ONLY)
add_executable(docs_programs "${CMAKE_CURRENT_BINARY_DIR}/programs.cpp")
target_link_libraries(docs_programs PRIVATE test_instances $<TARGET_NAME_IF_EXISTS:costate::ipopt>)
target_include_directories(docs_programs PRIVATE "${root}/examples")
target_compile_definitions(docs_programs PRIVATE EXAMPLES_DATA_DIR="${root}/examples/data")

add_test(NAME docs/excerpts
  COMMAND "${CMAKE_COMMAND}" "-Droot=${root}" -P "${CMAKE_CURRENT_SOURCE_DIR}/check_excerpts.cmake")
set_tests_properties(docs/excerpts PROPERTIES LABELS docs)
