find_package(doctest REQUIRED)
add_compile_options($<$<CONFIG:Release>:-O0>) # they build sooner, and the library does their arithmetic

add_library(spool_test_support OBJECT support.cpp)
target_include_directories(spool_test_support SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(spool_test_support PUBLIC spool doctest::doctest ZLIB::ZLIB)

# One program for each folder, and one test for each of its files.
function(spool_add_tests folder)
  add_executable(${folder}_tests)
  target_link_libraries(${folder}_tests PRIVATE spool_test_support)
  foreach(file IN LISTS ARGN)
    target_sources(${folder}_tests PRIVATE ${folder}/${file})
    cmake_path(GET file STEM stem)
    file(STRINGS ${folder}/${file} cases REGEX "^TEST_CASE|snippets.inc")
    if(cases AND NOT "${folder}/${stem}" MATCHES "^autograd/(ops|products)$") # those run below, for each instruction set
      add_test(NAME ${folder}/${stem} COMMAND ${folder}_tests --source-file=*/${stem}.*)
      set_tests_properties(${folder}/${stem} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 "
                           ENVIRONMENT "CUDA_VISIBLE_DEVICES=-1;HF_HUB_OFFLINE=1") # they use no GPU and no network
    endif()
  endforeach()
  spool_compile_by_folder(${folder}_tests)
endfunction()

spool_add_tests(core files.cpp tensor.cpp safetensors.cpp torch_files.cpp)
# The checks that the tests of a GPU share.
add_library(spool_shared_checks OBJECT autograd/budget_checks.cpp)
target_link_libraries(spool_shared_checks PRIVATE spool_test_support)
spool_add_tests(autograd budget.cpp inspect.cpp ops.cpp products.cpp tape.cpp)
target_link_libraries(autograd_tests PRIVATE spool_op_cases spool_shared_checks)
spool_add_tests(nn edges.cpp modules.cpp sequences.cpp transformers.cpp)
spool_add_tests(inference onnx.cpp shipping.cpp)
spool_add_tests(optim checkpoints.cpp optimizers.cpp)
spool_add_tests(training trainer.cpp)
spool_add_tests(tasks classification.cpp translation.cpp)
spool_add_tests(data accidents.cpp images.cpp layouts.cpp loader.cpp records.cpp tables.cpp text.cpp ../fuzz/parsers.cpp)

# The op table, and that results do not depend on the batch, on each instruction set. The tiles for bfloat16 run
# on their models too, so that every machine tests them.
list(REMOVE_ITEM SPOOL_ISAS avx512_bf16)
set(bf16_tiles avx512_bf16 avx512_bf16_model amx_model)
foreach(isa IN LISTS SPOOL_ISAS bf16_tiles ITEMS avx2_vnni avx512_vnni)
  set(cases *)
  if(isa IN_LIST bf16_tiles)
    set(cases *bf16*,*int8*)
  elseif(isa MATCHES vnni)
    set(cases *int8*)
  endif()
  add_test(NAME ops_${isa} COMMAND autograd_tests --source-file=*/ops.cpp,*/products.cpp --test-case=${cases})
  add_test(NAME batches_${isa} COMMAND nn_tests "--test-case=*not depend*")
  set_tests_properties(ops_${isa} batches_${isa} PROPERTIES ENVIRONMENT SPOOL_ISA=${isa} SKIP_REGULAR_EXPRESSION "processor runs only")
endforeach()

add_test(NAME include_arrows COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/include_arrows.cmake)
if(TARGET spool_kernels_avx512 AND NOT SPOOL_SANITIZE)
  foreach(isa avx2 avx512 avx512_bf16)
    add_test(NAME kernel_symbols_${isa}
             COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} -DOBJECT=$<TARGET_OBJECTS:spool_kernels_${isa}> -P
                     ${CMAKE_CURRENT_SOURCE_DIR}/kernel_symbols.cmake)
  endforeach()
endif()

# The emulator replaces parts of the static library, and has a sanitizer of its own.
if(SPOOL_HAS_CUDA AND NOT BUILD_SHARED_LIBS AND NOT SPOOL_SANITIZE)
  add_subdirectory(cuda)
endif()

if(TARGET spool_program)
  set(files program.cpp compat.cpp config.cpp downloads.cpp examples.cpp folders.cpp images.cpp kept_work.cpp memory.cpp
            onnx.cpp own_program.cpp pretrained.cpp published.cpp recipes.cpp runs.cpp splits.cpp text.cpp ../released/stored_files.cpp)
  if(NOT SPOOL_SANITIZE) # a sanitizer cannot start under ulimit -v, and Open MPI leaks
    list(APPEND files limits.cpp)
    if(SPOOL_HAS_MPI)
      list(APPEND files workers.cpp)
    endif()
  endif()
  spool_add_tests(apps ${files})
  add_library(no_locks MODULE stand_ins/no_locks.cpp)
  target_compile_definitions(apps_tests PRIVATE SPOOL_PROGRAM="$<TARGET_FILE:spool_program>" SPOOL_EXAMPLES="$<TARGET_FILE_DIR:line_fit>"
                             SPOOL_NO_LOCKS="$<TARGET_FILE:no_locks>" SPOOL_RELEASED="${CMAKE_CURRENT_SOURCE_DIR}/released"
                             SPOOL_CMAKE="${CMAKE_COMMAND}")
  if(workers.cpp IN_LIST files)
    target_compile_definitions(apps_tests PRIVATE SPOOL_WORKERS)
  endif()
  target_link_libraries(apps_tests PRIVATE nlohmann_json::nlohmann_json)
  add_dependencies(apps_tests spool_program no_locks)
endif()

# Every C++ block of the manual.
file(GLOB pages ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md ${PROJECT_SOURCE_DIR}/docs/course/*.md)
# With CONFIGURE_DEPENDS on the pattern, no build would ever be up to date, and ./run would always say that it builds.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs)
add_custom_command(OUTPUT snippets.inc DEPENDS ${pages} docs/snippets.cmake
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/docs/snippets.cmake)
spool_add_tests(docs snippets.cpp)
target_sources(docs_tests PRIVATE snippets.inc)
target_include_directories(docs_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(../docs/course course)

add_test(NAME quiet_library COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${SPOOL_OBJECTS};${SPOOL_KERNELS}" -P ${CMAKE_CURRENT_SOURCE_DIR}/quiet_library.cmake)

if(CMAKE_BUILD_TYPE STREQUAL "Release" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME small_program COMMAND ${CMAKE_COMMAND} -DSTRIP=${CMAKE_STRIP} -DPROGRAM=$<TARGET_FILE:classify_pixels>
                                      -P ${CMAKE_CURRENT_SOURCE_DIR}/small_program.cmake)
endif()

# What the comparisons with PyTorch in peers/ call.
add_executable(peer_probe EXCLUDE_FROM_ALL peers/probe.cpp)
target_link_libraries(peer_probe PRIVATE spool)

# What fuzz/run starts. It needs clang.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp fuzz/parsers.cpp support.cpp)
target_compile_definitions(fuzzer PRIVATE SPOOL_WITHOUT_MAIN)
target_include_directories(fuzzer SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(fuzzer PRIVATE spool doctest::doctest ZLIB::ZLIB -fsanitize=fuzzer)
