add_compile_definitions(EXAMPLES_DATA_DIR="${CMAKE_CURRENT_SOURCE_DIR}/data")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_program(${name} "${source}" examples)
endforeach()
