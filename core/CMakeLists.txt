find_path(RAPIDJSON_INCLUDE_DIR rapidjson/encodedstream.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(kernmill_core STATIC ${sources})
target_include_directories(kernmill_core SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(kernmill_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                      PRIVATE OpenSSL::Crypto)
