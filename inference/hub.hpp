// Published models by name, from Hugging Face's hub. They are kept in the cache that its Python libraries use.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace spool {

/// Whether this reads as "facebook/dinov2-small" does, and not as a path, even a mistyped one.
bool names_hub_model(const std::string& path);

/// Hears how many of a file's bytes have come.
using DownloadProgress = std::function<void(const std::string& file, int64_t done, int64_t size)>;

/// The folder with the model's files. Only those that the cache lacks are downloaded, and each is checked before it is
/// kept. It honours HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_HUB_OFFLINE and HF_TOKEN.
std::string download_model(const std::string& name, const DownloadProgress& progress = {});

}  // namespace spool
