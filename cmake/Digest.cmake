# kernmill_digest(<target> <function> <file>...) defines
#
#   std::string kernmill::<function>();
#
# which returns 12 hex digits that change whenever one of the files does. The caller declares it.

if(CMAKE_SCRIPT_MODE_FILE)
  set(digests "")
  foreach(path IN LISTS FILES)
    file(SHA256 ${FOLDER}/${path} digest)
    string(APPEND digests "${digest} ${path}\n")
  endforeach()
  string(SHA256 digest "${digests}")
  string(SUBSTRING ${digest} 0 12 digest)
  file(WRITE ${OUTPUT} "#include <string>\n\nnamespace kernmill {\nstd::string ${FUNCTION}() { return \"${digest}\"; }\n}\n")
  return()
endif()

function(kernmill_digest target function)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} "-DFILES=${ARGN}"
            -DFUNCTION=${function} -DOUTPUT=${output} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
