# Adds the CUDA back end if the toolkit and cuDNN's headers are found, and sets SPOOL_HAS_CUDA. Only the CUDA runtime
# is linked, statically; cuDNN and cuBLAS are loaded at first use.
set(SPOOL_HAS_CUDA OFF)
if(SPOOL_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(SPOOL_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  # On many machines, only PyTorch's wheels supply cuDNN.
  string(REPLACE ":" ";" wheels "$ENV{PATH}:$ENV{HOME}/.local/bin")
  list(TRANSFORM wheels APPEND "/../lib/python3*/*-packages/nvidia/cudnn")
  file(GLOB wheels ${wheels})
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS}
            PATHS ${wheels} PATH_SUFFIXES include)
  if(CUDNN_INCLUDE_DIR)
    set(SPOOL_HAS_CUDA ON)
  else()
    message(WARNING "CUDA is here, but cuDNN 9 is not, so spool will not use GPUs. Install it, or set CUDNN_ROOT.")
  endif()
endif()
if(NOT SPOOL_HAS_CUDA)
  target_sources(spool PRIVATE core/cuda/absent.cpp)
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE local ERROR_QUIET
                  RESULT_VARIABLE failed TIMEOUT 20)
  string(REPLACE "." "" local "${local}")
  string(REGEX MATCHALL "[0-9]+" local "${local}")
  list(REMOVE_DUPLICATES local)
  if(failed OR NOT local)
    set(local 80-real 90) # 90 also brings the PTX, which a later GPU's driver compiles
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${local} CACHE STRING "The GPUs to compile for" FORCE)
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)

add_library(spool_cuda_headers INTERFACE)
target_include_directories(spool_cuda_headers INTERFACE ${SPOOL_INCLUDE_DIR})
target_include_directories(spool_cuda_headers SYSTEM INTERFACE ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})

# The host code and the kernels are apart, so that the tests can put the same host code on their emulator.
add_library(spool_cuda_host OBJECT core/cuda/memory.cpp core/cuda/products.cpp core/cuda/runtime.cpp core/cuda/transfer.cpp)
add_library(spool_cuda_plans OBJECT core/cuda/libraries.cpp core/cuda/plan.cpp)
add_library(spool_cuda_kernels OBJECT core/cuda/kernels.cu)
target_compile_definitions(spool_cuda_plans PRIVATE SPOOL_CUDNN_ROOT="${CUDNN_INCLUDE_DIR}/.."
                           SPOOL_CUDA_ROOT="${CUDAToolkit_BIN_DIR}/..")
# In place of the C++ compiler's flags. CMake 3.25 does not know C++20 for CUDA.
set(flags -std=c++20 --extended-lambda --expt-relaxed-constexpr --threads=2)
if(SPOOL_WARNINGS_AS_ERRORS)
  list(APPEND flags -Werror=all-warnings)
endif()
set_target_properties(spool_cuda_kernels PROPERTIES COMPILE_OPTIONS "${flags}")
foreach(part host plans kernels)
  target_link_libraries(spool_cuda_${part} PRIVATE spool_cuda_headers)
  set_target_properties(spool_cuda_${part} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_cuda_${part}>)
endforeach()
target_link_libraries(spool PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
