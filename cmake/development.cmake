# Settings for the project's own programs. None of them reaches a user of costate::costate.
enable_testing()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "")
endif()

# A model names all of (x, p, t), whether or not it uses them.
add_compile_options(-Wall -Wextra -Wpedantic -Wno-unused-parameter)
# A newer compiler's warning should not keep anyone from running the examples alone.
if(COSTATE_BUILD_TESTS)
  add_compile_options(-Werror)
endif()
