find_package(Boost 1.81 CONFIG REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB page CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} page/*)

add_library(kernmill_api STATIC ${sources})
target_link_libraries(kernmill_api PUBLIC kernmill_daemon kernmill_net
                      PRIVATE kernmill_compiler Boost::headers OpenSSL::SSL PkgConfig::systemd)
kernmill_embed(kernmill_api api embedded_api_file openapi.json schema.json ${page})
