add_custom_target(all_examples)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE costate::costate)
  add_dependencies(all_examples ${name})

  add_test(NAME examples/${name} COMMAND ${name})
  set_tests_properties(examples/${name} PROPERTIES LABELS examples)
endforeach()
