#include <spool/core/cuda/libraries.hpp>

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <spool/core/error.hpp>
#include <sstream>
#include <vector>

namespace spool::cuda {
namespace {

/// Patterns of the folders to look in, best first; "" is the system's own search.
std::vector<std::string> folders() {
  std::vector<std::string> all;
  const auto below = [&](const char* variable, const std::string& rest) {
    const char* value = std::getenv(variable);
    std::istringstream list(value != nullptr ? value : "");
    for (std::string root; std::getline(list, root, ':');) {
      if (root.starts_with('/')) all.push_back(root + rest);
    }
  };
  for (const char* variable : {"CUDNN_ROOT", "NCCL_ROOT"}) below(variable, "/lib*/");
  all.emplace_back();
  for (const char* variable : {"CUDA_HOME", "CONDA_PREFIX"}) below(variable, "/lib*/");
  for (const char* root : {SPOOL_CUDNN_ROOT, SPOOL_NCCL_ROOT, SPOOL_CUDA_ROOT, "/usr/local/cuda"})
    all.push_back(root + std::string("/lib*/"));
  // On many machines, only PyTorch's wheels supply these libraries.
  below("PATH", "/../lib/python3*/*-packages/nvidia/*/lib/");
  below("HOME", "/.local/lib/python3*/site-packages/nvidia/*/lib/");
  return all;
}

/// Null if it is nowhere.
void* open(const std::string& file) {
  void* library = nullptr;
  for (const std::string& folder : folders()) {
    glob_t found{};
    glob((folder + file).c_str(), GLOB_NOCHECK, nullptr, &found);
    for (size_t i = 0; i < found.gl_pathc && library == nullptr; ++i) {
      if (!folder.empty() || found.gl_pathv[i] == file) library = dlopen(found.gl_pathv[i], RTLD_LAZY);
    }
    globfree(&found);
    if (library != nullptr) break;
  }
  return library;
}

void* open_or_explain(const std::string& file, const char* remedy) {
  void* library = open(file);
  if (library == nullptr) throw Error(detail::text("cannot use the GPU: ", file, " is missing. ", remedy));
  return library;
}

void* cublas() {
  static void* const library = open_or_explain(detail::text("libcublas.so.", CUBLAS_VER_MAJOR),
                                               "Install the CUDA Toolkit, and set CUDA_HOME to its folder.");
  return library;
}

/// NVRTC opens its builtins by name when it first compiles, and a wheel's copy is in no folder that the system
/// searches.
void open_nvrtc() {
  void* library = open(detail::text("libnvrtc.so.", CUDART_VERSION / 1000));
  void* function = library != nullptr ? dlsym(library, "nvrtcVersion") : nullptr;
  int major = 0;
  int minor = 0;
  if (function != nullptr && reinterpret_cast<int (*)(int*, int*)>(function)(&major, &minor) == 0)
    open(detail::text("libnvrtc-builtins.so.", major, ".", minor));
}

void* cudnn() {
  static void* const library = [] {
    // cuDNN asks for these by name, and would not look where we do.
    cublas();
    open_nvrtc();
    return open_or_explain(detail::text("libcudnn.so.", CUDNN_MAJOR),
                           "Install cuDNN, and set CUDNN_ROOT to its folder.");
  }();
  return library;
}

void* nccl() {
  static void* const library = open_or_explain("libnccl.so.2", "Install NCCL, and set NCCL_ROOT to its folder.");
  return library;
}

}  // namespace

void* library_function(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);  // the program may have linked its own copy
  const std::string_view word = name;
  if (function == nullptr)
    function = dlsym(word.starts_with("cudnn") ? cudnn() : word.starts_with("nccl") ? nccl() : cublas(), name);
  if (function == nullptr) throw Error(detail::text("cannot use the GPU: its library lacks ", name, ". Update it."));
  return function;
}

std::map<std::string, std::string> library_versions() {
  std::map<std::string, std::string> versions;
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int number = 0;
    SPOOL_CALL(cudnnGetProperty, part, &number);
    versions["cuDNN"] += detail::text(part == MAJOR_VERSION ? "" : ".", number);
    SPOOL_CALL(cublasGetProperty, part, &number);
    versions["cuBLAS"] += detail::text(part == MAJOR_VERSION ? "" : ".", number);
  }
  return versions;
}

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(detail::text(call, " failed: ", SPOOL_FUNCTION(cudnnGetErrorString)(status), "."));
}

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(detail::text(call, " failed: ", SPOOL_FUNCTION(cublasGetStatusString)(status), "."));
}

}  // namespace spool::cuda
