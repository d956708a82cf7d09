find_package(CURL 7.80 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kernmill_client STATIC ${sources})
target_link_libraries(kernmill_client PUBLIC kernmill_runtime PRIVATE kernmill_net CURL::libcurl)

include(Package.cmake)
