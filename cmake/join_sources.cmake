# Most of the time that a compiler or clang-tidy spends on a file goes to the headers, which all files share.
# join_sources(<result> <name> <parts> <file>...) includes the files in that many generated units, and sets <result>
# to the units to compile. Each source gets its own namespace, so its names cannot clash.
# A source that needs the global namespace, or steers the preprocessor, stays a unit of its own.
function(join_sources result name parts)
  set(units "")
  set(count 0)
  foreach(file IN LISTS ARGN)
    math(EXPR part "${count} % ${parts}")
    if(file MATCHES "\\.hpp$")
      string(APPEND includes_${part} "#include \"${file}\"\n")
      continue()
    endif()

    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
    file(STRINGS "${file}" global REGEX "^(namespace [A-Za-z0-9_:]+ {|template <>|extern |#if |#define|COSTATE_)|operator new")
    if(NOT global STREQUAL "")
      list(APPEND units "${file}")
      continue()
    endif()

    # Its headers come first, outside the namespace; their include guards then keep them out of it.
    cmake_path(GET file PARENT_PATH folder)
    file(STRINGS "${file}" lines REGEX "^#include ")
    foreach(line IN LISTS lines)
      if(line MATCHES "^#include \"([^\"]+)\"")
        if(EXISTS "${folder}/${CMAKE_MATCH_1}")
          set(line "#include \"${folder}/${CMAKE_MATCH_1}\"")
        endif()
      endif()
      string(APPEND includes_${part} "${line}\n")
    endforeach()
    string(APPEND bodies_${part} "namespace file_${count} {\n#include \"${file}\"\n}\n")
    math(EXPR count "${count} + 1")
  endforeach()

  math(EXPR last "${parts} - 1")
  foreach(part RANGE ${last} 0 -1)
    list(PREPEND units "${CMAKE_CURRENT_BINARY_DIR}/${name}_${part}.cpp")
    file(CONFIGURE OUTPUT ${name}_${part}.cpp
      CONTENT "// NOLINTBEGIN\n${includes_${part}}${bodies_${part}}// NOLINTEND\n")
  endforeach()
  set(${result} "${units}" PARENT_SCOPE)
endfunction()
