# The course's programs. They are built with the tests, into course/ of the build folder.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/course)

add_library(course_checks OBJECT check.cpp)
target_link_libraries(course_checks PUBLIC spool)
set(names gradient tape products softmax batch_norm convolution adam attention sums)
foreach(kind exercises solutions)
  list(TRANSFORM names REPLACE ".+" "${kind}/\\0.cpp" OUTPUT_VARIABLE files)
  add_executable(${kind} ${files})
  target_link_libraries(${kind} PRIVATE course_checks)
  add_test(NAME course_${kind} COMMAND ${kind})
endforeach()
target_compile_options(exercises PRIVATE -Wno-unused -Wno-unused-parameter) # until the gaps are filled
list(LENGTH names count)
set_tests_properties(course_exercises PROPERTIES PASS_REGULAR_EXPRESSION "Right: 0 of ${count}")

add_executable(scratch EXCLUDE_FROM_ALL scratch.cpp)
target_link_libraries(scratch PRIVATE spool)

add_executable(convolution_stages convolution_stages.cpp)
target_link_libraries(convolution_stages PRIVATE spool)
target_compile_options(convolution_stages PRIVATE -O3 -ffp-contract=fast)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_CROSSCOMPILING)
  target_compile_options(convolution_stages PRIVATE -march=native -mtune=generic) # see spool.hpp
endif()
add_test(NAME course_convolution COMMAND convolution_stages 1)
