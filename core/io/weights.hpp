// Private: the formats that weights come in.
#pragma once

#include <functional>
#include <spool/core/io/file.hpp>
#include <spool/core/io/safetensors.hpp>

namespace spool::detail {

/// By the file's first bytes. A safetensors file can begin with these too, but has a '{' as its ninth.
inline bool is_torch_file(const InputFile& file) {
  const std::string start = file.read_up_to(0, 9);
  return start.size() == 9 && start[8] != '{' && (start.starts_with("PK\x03\x04") || start.starts_with('\x80'));
}

TensorFile read_safetensors(const InputFile& file);
/// What `torch.save` wrote, zipped or in the legacy format. If the tensors lie below a key of a checkpoint, such as
/// "state_dict", the metadata's `torch_key` has that.
TensorFile read_torch_file(const InputFile& file);
constexpr const char* torch_key = "torch.key";

/// `read` of one version of the file, even if a run that is under way replaces it.
TensorFile read_one_version(const std::string& path, const std::function<TensorFile(const InputFile&)>& read);

}  // namespace spool::detail
