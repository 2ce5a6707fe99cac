# Adds the CUDA back end if the toolkit and cuDNN's headers are found, and sets SPOOL_HAS_CUDA. Only the CUDA runtime
# is linked, statically; cuDNN, cuBLAS and NCCL are loaded at first use.

# The local GPUs that nvcc knows, else sm_80 and sm_90. The PTX of 90 serves later GPUs, whose driver compiles it.
function(spool_choose_architectures)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE local ERROR_QUIET TIMEOUT 20)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-arch OUTPUT_VARIABLE known)
  string(REPLACE "." "" local "${local}")
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  foreach(architecture IN LISTS known)
    if(local MATCHES "(^|\n)${architecture}\n")
      list(APPEND chosen ${architecture})
    endif()
  endforeach()
  if(NOT chosen)
    set(chosen 80-real 90)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${chosen} PARENT_SCOPE)
endfunction()

set(SPOOL_HAS_CUDA OFF)
if(SPOOL_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(SPOOL_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  # On many machines, only PyTorch's wheels supply cuDNN.
  string(REPLACE ":" ";" wheels "$ENV{PATH}:$ENV{HOME}/.local/bin")
  list(TRANSFORM wheels APPEND "/../lib/python3*/*-packages/nvidia/*")
  file(GLOB wheels ${wheels})
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS}
            PATHS ${wheels} PATH_SUFFIXES include)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
            PATHS ${wheels} PATH_SUFFIXES include)
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    spool_choose_architectures()
  endif()
  include(CheckLanguage)
  set(ENV{PATH} "$ENV{PATH}:${CUDAToolkit_BIN_DIR}")
  check_language(CUDA)
  if(NOT CUDNN_INCLUDE_DIR)
    message(WARNING "spool will not use GPUs: CUDA is here, but cuDNN 9 is not. Install it, or set CUDNN_ROOT.")
  elseif(NOT CMAKE_CUDA_COMPILER)
    message(WARNING "spool will not use GPUs: nvcc does not work with this C++ compiler. Set CUDAHOSTCXX to an older one.")
  else()
    set(SPOOL_HAS_CUDA ON)
  endif()
endif()
if(NOT SPOOL_HAS_CUDA)
  return()
endif()

set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# The library is older than the language, so it lacks this property, which the Makefile generator asks for.
set_target_properties(spool PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")

add_library(spool_cuda_headers INTERFACE)
target_include_directories(spool_cuda_headers INTERFACE ${SPOOL_INCLUDE_DIR})
target_include_directories(spool_cuda_headers SYSTEM INTERFACE ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS}
                           $<$<BOOL:${NCCL_INCLUDE_DIR}>:${NCCL_INCLUDE_DIR}>)

# The host code and the kernels are apart, so that the tests can put the same host code on their emulator.
add_library(spool_cuda_host OBJECT core/cuda/backend.cpp core/cuda/backlog.cpp core/cuda/capture.cpp core/cuda/memory.cpp
                                   core/cuda/nccl.cpp core/cuda/products.cpp core/cuda/runtime.cpp core/cuda/transfer.cpp)
add_library(spool_cuda_plans OBJECT core/cuda/libraries.cpp core/cuda/plan.cpp)
add_library(spool_cuda_kernels OBJECT core/cuda/kernels.cu)
# Where the libraries were at build time is searched at run time too: a worker on another host has no PATH to a wheel.
target_compile_definitions(spool_cuda_plans PRIVATE SPOOL_CUDNN_ROOT="${CUDNN_INCLUDE_DIR}/.."
                           SPOOL_NCCL_ROOT="$<IF:$<BOOL:${NCCL_INCLUDE_DIR}>,${NCCL_INCLUDE_DIR},${CUDNN_INCLUDE_DIR}>/.."
                           SPOOL_CUDA_ROOT="${CUDAToolkit_BIN_DIR}/..")
# In place of the C++ compiler's flags. CMake 3.25 does not know C++20 for CUDA.
set(flags -std=c++20 --extended-lambda --expt-relaxed-constexpr --threads=2)
if(SPOOL_WARNINGS_AS_ERRORS)
  list(APPEND flags -Werror=all-warnings)
endif()
set_target_properties(spool_cuda_kernels PROPERTIES COMPILE_OPTIONS "${flags}")
foreach(part host plans kernels)
  target_link_libraries(spool_cuda_${part} PRIVATE spool_cuda_headers)
  target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_cuda_${part}>)
endforeach()
target_link_libraries(spool PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
