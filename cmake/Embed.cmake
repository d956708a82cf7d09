# Source files that are made from other files. Each defines one function, which the caller declares.
#
# kernmill_embed(<target> <namespace> <function> <file>...)
#   std::string_view kernmill::<namespace>::<function>(std::string_view path);
#   returns the file with that path, relative to the calling folder, and throws std::out_of_range for any other.
#
# kernmill_digest(<target> <namespace> <function> <file>...)
#   std::string kernmill::<namespace>::<function>();
#   returns 12 hex digits that change whenever one of the files does.

if(CMAKE_SCRIPT_MODE_FILE)
  set(rows "")
  if(KIND STREQUAL "embed")
    foreach(path IN LISTS FILES)
      file(READ ${FOLDER}/${path} hex HEX)
      string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
      string(APPEND rows "  if (path == \"${path}\") return \"${escaped}\"sv;\n")
    endforeach()
    string(CONCAT definition "std::string_view ${FUNCTION}(std::string_view path) {\n"
           "  using namespace std::string_view_literals;\n${rows}"
           "  throw std::out_of_range(\"no embedded file \" + std::string(path));\n}\n")
  else()
    foreach(path IN LISTS FILES)
      file(SHA256 ${FOLDER}/${path} digest)
      string(APPEND rows "${digest} ${path}\n")
    endforeach()
    string(SHA256 digest "${rows}")
    string(SUBSTRING ${digest} 0 12 digest)
    set(definition "std::string ${FUNCTION}() { return \"${digest}\"; }\n")
  endif()
  file(WRITE ${OUTPUT}
       "#include <stdexcept>\n#include <string>\n#include <string_view>\n\nnamespace kernmill::${NAMESPACE} {\n${definition}}\n")
  return()
endif()

function(kernmill_generate kind target namespace function)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DKIND=${kind} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${ARGN}"
            -DNAMESPACE=${namespace} -DFUNCTION=${function} -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()

function(kernmill_embed)
  kernmill_generate(embed ${ARGN})
endfunction()

function(kernmill_digest)
  kernmill_generate(digest ${ARGN})
endfunction()
