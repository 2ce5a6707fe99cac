# Compiles the CPU kernels once per instruction set, each in a namespace of its own, Eigen's included.
# core/cpu/dispatch.cpp picks one at run time.
function(spool_add_kernels isa)
  set(target spool_kernels_${isa})
  add_library(${target} OBJECT core/cpu/kernels.cpp)
  target_include_directories(${target} PRIVATE ${SPOOL_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  target_compile_definitions(${target} PRIVATE SPOOL_ISA=${isa} Eigen=spool_eigen_${isa} EIGEN_FAST_MATH=0)
  # Optimised in every build type: small shared functions must be inlined, not emitted with these instructions.
  # GCC 12 warns of uninitialised values inside its own AVX-512 headers.
  target_compile_options(${target} PRIVATE -O2 -Wno-ignored-attributes
                         $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized> ${ARGN})
  if(SPOOL_SANITIZE MATCHES fuzzer AND NOT isa STREQUAL baseline) # each would take minutes, and the fuzzer runs none
    target_compile_options(${target} PRIVATE -fno-sanitize=all -O1)
  endif()
  set(SPOOL_KERNELS ${SPOOL_KERNELS} $<TARGET_OBJECTS:${target}> PARENT_SCOPE)
endfunction()

set(SPOOL_KERNELS "")
spool_add_kernels(baseline)
set(SPOOL_ISAS baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  spool_add_kernels(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  spool_add_kernels(avx512 ${avx512})
  spool_add_kernels(avx512_bf16 ${avx512} -mavx512bf16) # it has AMX too, which needs no flag
  list(APPEND SPOOL_ISAS avx2 avx512 avx512_bf16)
endif()
