set(include_flags "-I$<JOIN:$<TARGET_PROPERTY:test_settings,INTERFACE_INCLUDE_DIRECTORIES>,;-I>")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_test(NAME compile_errors/${name}
    COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/check.sh" "${source}" "${CMAKE_CXX_COMPILER}" "${include_flags}"
    COMMAND_EXPAND_LISTS)
  set_tests_properties(compile_errors/${name} PROPERTIES LABELS compile_errors)
endforeach()
