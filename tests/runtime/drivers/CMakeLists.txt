# Stand-ins for drivers that a test machine may not have, in one folder for LD_LIBRARY_PATH.
foreach(name cuda nvidia-ml forgetful_opencl)
  string(REPLACE "-" "_" file ${name})
  add_library(fake_${file} SHARED ${file}.cpp)
  set_target_properties(fake_${file} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1)
  # They leave out the parameters that they ignore, which UBSan would object to.
  target_compile_options(fake_${file} PRIVATE -fno-sanitize=all)
  add_dependencies(runtime_tests fake_${file})
endforeach()
target_compile_definitions(runtime_tests PRIVATE KERNMILL_FAKE_DRIVERS="${CMAKE_CURRENT_BINARY_DIR}")
