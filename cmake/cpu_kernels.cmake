# Compiles the CPU kernels once per instruction set, each in a namespace of its own, Eigen's included.
# core/cpu/dispatch.cpp picks one at run time.
include(CheckCXXSourceRuns)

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
  set(SPOOL_KERNELS ${SPOOL_KERNELS} $<TARGET_OBJECTS:${target}> PARENT_SCOPE)
endfunction()

# With a sanitizer, each instruction set takes minutes to compile. Such a build leaves out those that this processor
# lacks, and the fuzzer's build has only the baseline.
function(spool_add_x86_kernels isa feature)
  if(SPOOL_SANITIZE)
    check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"${feature}\"); }" SPOOL_RUNS_${feature})
    if(NOT SPOOL_RUNS_${feature} OR SPOOL_SANITIZE MATCHES "fuzzer|thread")
      return()
    endif()
  endif()
  spool_add_kernels(${isa} ${ARGN})
  string(TOUPPER SPOOL_BUILT_${isa} built)
  set_property(SOURCE core/cpu/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${built})
  set(SPOOL_KERNELS ${SPOOL_KERNELS} PARENT_SCOPE)
endfunction()

set(SPOOL_KERNELS "")
spool_add_kernels(baseline)
set(SPOOL_ISAS baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  spool_add_x86_kernels(avx2 avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  spool_add_x86_kernels(avx512 avx512vl ${avx512})
  spool_add_x86_kernels(avx512_bf16 avx512bf16 ${avx512} -mavx512bf16) # AMX and VNNI need no flag
  list(APPEND SPOOL_ISAS avx2 avx512 avx512_bf16)
endif()
