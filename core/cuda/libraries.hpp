// cuDNN, cuBLAS and NCCL, loaded at first use. Linking them would cost every start 140 ms and 150 MB, and would tie the
// program to machines that have them.
#pragma once

#include <cublas_v2.h>
#include <cudnn.h>

#include <map>
#include <string>

namespace spool::cuda {

/// A function of one of them. Throws an Error that says what to install.
void* library_function(const char* name);

std::map<std::string, std::string> library_versions();

/// Throw std::runtime_error unless the call succeeded.
void check(cudnnStatus_t status, const char* call);
void check(cublasStatus_t status, const char* call);

}  // namespace spool::cuda

/// The library's function, with the type that its header declares. SPOOL_CALL also checks its status.
#define SPOOL_FUNCTION(name)                                                                               \
  [] {                                                                                                     \
    static auto* const function = reinterpret_cast<decltype(&name)>(spool::cuda::library_function(#name)); \
    return function;                                                                                       \
  }()
#define SPOOL_CALL(name, ...) spool::cuda::check(SPOOL_FUNCTION(name)(__VA_ARGS__), #name)
