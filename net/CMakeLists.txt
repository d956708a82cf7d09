file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kernmill_net STATIC ${sources})
target_link_libraries(kernmill_net PUBLIC kernmill_core)
