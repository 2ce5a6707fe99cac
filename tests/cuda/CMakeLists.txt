# The emulator's symbols come before the library's, so the linker takes neither the real kernels nor the real runtime.
add_library(spool_emulator OBJECT emulator/access.cpp emulator/cublas.cpp emulator/cudnn.cpp emulator/kernels.cpp
                                  emulator/memory.cpp emulator/streams.cpp emulator/threads.cpp
                                  $<$<BOOL:${NCCL_INCLUDE_DIR}>:emulator/nccl.cpp>)
target_link_options(spool_emulator INTERFACE LINKER:--wrap=_ZN5spool4cuda8allocateENS_6DeviceEl
                                             LINKER:--wrap=_ZN5spool4cuda7releaseENS_6DeviceEPvl)
target_link_libraries(spool_emulator PUBLIC spool_cuda_headers)
target_compile_options(spool_emulator PRIVATE -O2 -fno-strict-aliasing)
set_source_files_properties(emulator/cublas.cpp emulator/cudnn.cpp PROPERTIES COMPILE_OPTIONS
                            "-O3;-fassociative-math;-fno-signed-zeros;-fno-trapping-math")
# A GPU refuses a misaligned load. Every load and store also calls access.cpp.
set(checked -fsanitize=alignment,kernel-address -fsanitize-undefined-trap-on-error)
foreach(setting instrumentation-with-call-threshold=0 stack=0 globals=0)
  list(APPEND checked $<IF:$<CXX_COMPILER_ID:GNU>,--param,-mllvm>=asan-${setting})
endforeach()
set_source_files_properties(emulator/kernels.cpp emulator/mistakes.cpp PROPERTIES COMPILE_OPTIONS "${checked}")

function(spool_add_emulated name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE spool_emulator)
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON) # the back end looks cuDNN and cuBLAS up by name
endfunction()

add_library(spool_gpu_tests OBJECT budget.cpp graph.cpp ops.cpp training.cpp)
target_link_libraries(spool_gpu_tests PRIVATE spool_test_support)

spool_add_emulated(emulated_tests steady.cpp emulator/mistakes.cpp)
target_link_libraries(emulated_tests PRIVATE spool_gpu_tests spool_op_cases spool_shared_checks spool_test_support)
# The op table runs without the cache, so that each tensor has guards of its own. `ctest -C Slow` adds the long tests.
add_test(NAME cuda_emulated_ops COMMAND emulated_tests --source-file=*ops.cpp CONFIGURATIONS Slow)
add_test(NAME cuda_emulated_models COMMAND emulated_tests --test-suite=slow CONFIGURATIONS Slow)
add_test(NAME cuda_emulated COMMAND emulated_tests --source-file-exclude=*ops.cpp --test-suite-exclude=slow)
set_tests_properties(cuda_emulated_ops PROPERTIES ENVIRONMENT SPOOL_CUDA_CACHE=0)

add_executable(hardware_tests)
target_link_libraries(hardware_tests PRIVATE spool_gpu_tests spool_op_cases spool_shared_checks spool_test_support)
add_test(NAME cuda_hardware COMMAND hardware_tests --abort-after=1) # without a GPU, the first failure skips it
set_tests_properties(cuda_hardware PROPERTIES SKIP_REGULAR_EXPRESSION "no NVIDIA driver is installed|the driver finds no GPU")

file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_graph.h plans_without_gpu REGEX CUDNN_ATTR_ENGINEHEUR_DEVICEPROP) # since 9.8
if(plans_without_gpu)
  add_executable(plan_tests plans.cpp)
  target_compile_definitions(plan_tests PRIVATE SPOOL_GPUS="${CMAKE_CURRENT_SOURCE_DIR}/gpus")
  target_link_libraries(plan_tests PRIVATE spool_cuda_headers spool_test_support)
  add_test(NAME cuda_plans COMMAND plan_tests)
endif()

if(TARGET spool_program)
  spool_add_emulated(spool_emulated ../../apps/main.cpp)
  target_link_libraries(spool_emulated PRIVATE spool::program)
  add_executable(emulated_program_tests program.cpp ../apps/program.cpp)
  target_compile_definitions(emulated_program_tests PRIVATE SPOOL_PROGRAM="$<TARGET_FILE:spool_emulated>")
  target_link_libraries(emulated_program_tests PRIVATE spool_test_support nlohmann_json::nlohmann_json)
  add_library(nvml SHARED ../stand_ins/nvml.cpp)
  set_target_properties(nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
  target_link_libraries(spool_emulated PRIVATE -Wl,--no-as-needed nvml)
  add_dependencies(emulated_program_tests spool_emulated)
  if(SPOOL_HAS_MPI AND NCCL_INCLUDE_DIR)
    target_sources(emulated_program_tests PRIVATE workers.cpp)
  endif()
  add_test(NAME cuda_emulated_program COMMAND emulated_program_tests CONFIGURATIONS Slow)
endif()
