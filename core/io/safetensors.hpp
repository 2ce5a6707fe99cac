// Named tensors to and from safetensors files.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool {

struct TensorFile {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata = {};
};

/// Equal content gives equal bytes. A file at `path` is replaced only once the new one is whole.
/// Names and metadata must be UTF-8.
void save_safetensors(const std::string& path, const TensorFile& content);

/// The tensors arrive on the CPU, in the dtypes that they were stored in, and BOOL as uint8. The header may have up to
/// 100 MB. Of a file that is replaced meanwhile, this gives the old version or the new one.
TensorFile load_safetensors(const std::string& path);
/// The same from a file's bytes, which need not outlive the call.
TensorFile load_safetensors(const void* bytes, size_t size);

}  // namespace spool
