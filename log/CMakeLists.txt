find_package(spdlog REQUIRED)

add_library(kernmill_log STATIC log.cpp)
target_link_libraries(kernmill_log PUBLIC kernmill_core PRIVATE spdlog::spdlog)
