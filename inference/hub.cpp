// The cache has a folder for each model: refs/main names a commit, and snapshots/COMMIT has links to the files in
// blobs/, which are named by their hashes. An empty file in .no_exist/COMMIT says that the model has no such file.
#include <spool/inference/hub.hpp>

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <spool/core/io/remote/remote.hpp>
#include <spool/core/wording.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/inference/published.hpp>

namespace spool {

namespace fs = std::filesystem;

namespace {

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? std::string(data::trimmed(value)) : otherwise;
}

bool is_plain_name(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !word.empty() && std::isalnum(static_cast<unsigned char>(word[0])) != 0 &&
         std::all_of(word.begin(), word.end(), is_plain);
}

class CachedModel {
 public:
  CachedModel(std::string name, const DownloadProgress& progress) : name_(std::move(name)), progress_(progress) {
    const std::string home =
        variable("HF_HOME", variable("XDG_CACHE_HOME", variable("HOME") + "/.cache") + "/huggingface");
    folder_ = fs::path(variable("HF_HUB_CACHE", home + "/hub")) /
              ("models--" + std::string(name_).replace(name_.find('/'), 1, "--"));
    std::ifstream(folder_ / "refs/main") >> commit_;
    if (!is_plain_name(commit_)) commit_.clear();
  }

  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  bool has(const std::string& file) const { return !commit_.empty() && fs::exists(snapshot() / file); }

  /// Returns false if the model has no such file.
  bool fetch(const std::string& file) {
    if (has(file) || (!commit_.empty() && fs::exists(folder_ / ".no_exist" / commit_ / file))) return has(file);
    detail::require(!data::is_among(wording::lowercase(variable("HF_HUB_OFFLINE", "0")), " 1 on yes true "), name_,
                    "its ", file, " is not in the cache, and HF_HUB_OFFLINE forbids a download.");
    fs::create_directories(folder_ / "blobs");
    const struct Partial {
      fs::path path;
      ~Partial() { unlink(path.c_str()); }
    } partial{folder_ / "blobs" / detail::text(file, ".", getpid(), ".incomplete")};
    std::ofstream bytes(partial.path, std::ios::binary);
    std::string endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    while (endpoint.ends_with('/')) endpoint.pop_back();

    const std::optional<detail::HubFile> found = detail::fetch_hub_file(
        name_, detail::text(endpoint, "/", name_, "/resolve/", commit_.empty() ? "main" : commit_, "/", file),
        variable("HF_TOKEN"), [&](std::string_view piece, int64_t done, int64_t size) {
          bytes.write(piece.data(), std::ssize(piece));
          if (progress_) progress_(name_ + "/" + file, done, size);
        });
    bytes.close();
    detail::require(!bytes.fail(), partial.path.string(),
                    "cannot write it. Make room, or set HF_HOME to another disk.");
    if (!found && !commit_.empty()) create(folder_ / ".no_exist" / commit_ / file, "");
    if (!found) return false;

    detail::require(is_plain_name(found->hash) && is_plain_name(found->commit), name_,
                    "the server does not answer as the hub does. Check HF_ENDPOINT.");
    if (commit_.empty()) create(folder_ / "refs/main", commit_ = found->commit);
    fs::rename(partial.path, folder_ / "blobs" / found->hash);
    fs::create_directories(snapshot());
    std::error_code made_by_another;
    fs::create_symlink("../../blobs/" + found->hash, snapshot() / file, made_by_another);
    return has(file);
  }

 private:
  static void create(const fs::path& path, const std::string& content) {
    fs::create_directories(path.parent_path());
    file_system(path).write(path, {content});
  }

  std::string name_, commit_;
  const DownloadProgress& progress_;
  fs::path folder_;
};

}  // namespace

bool names_hub_model(const std::string& path) {
  const size_t slash = path.find('/');
  if (slash == std::string::npos) return false;
  const std::string owner = path.substr(0, slash), model = path.substr(slash + 1);
  if (!is_plain_name(owner) || !is_plain_name(model) ||
      data::is_among(fs::path(model).extension().string(), " .safetensors .pth .pt .bin .ckpt .tar .onnx .gz ") ||
      data::is_among(owner, " run runs out output outputs results model models weights checkpoints data tmp "))
    return false;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(".", unreadable)) {
    if (entry.path().filename() == owner || fs::exists(entry.path() / model, unreadable)) return false;
  }
  return true;
}

std::string download_model(const std::string& name, const DownloadProgress& progress) {
  detail::require(name.find('/') != std::string::npos && is_plain_name(name.substr(0, name.find('/'))) &&
                      is_plain_name(name.substr(name.find('/') + 1)),
                  name, "a model's name is such as facebook/dinov2-small.");
  try {
    CachedModel model(name, progress);
    detail::require(model.fetch("config.json"), name,
                    "there is no such folder here, and no such model with a config.json on the hub.");
    const nlohmann::json config = detail::json_beside(model.snapshot() / "weights", "config.json");
    std::string family = config.value("model_type", config.value("architecture", "model of no stated kind"));
    for (const char* start : {"resne", "wide_resnet", "vit_", "deit_"}) {
      if (!config.contains("model_type") && family.starts_with(start)) family = "timm";
    }
    const std::map<std::string, std::vector<std::string>> other_files{
        {"timm", {}},
        {"vit", {"preprocessor_config.json"}},
        {"dinov2", {"preprocessor_config.json"}},
        {"resnet", {"preprocessor_config.json"}},
        {"t5", {"spiece.model"}},
        {"marian", {"source.spm", "target.spm", "vocab.json"}}};
    detail::require(other_files.contains(family), name, "it is a ", printable(family),
                    ", and spool reads ViT, DINOv2, ResNet, T5 and Marian. Export it as ONNX.");
    for (const std::string& file : other_files.at(family)) model.fetch(file);
    detail::require(
        model.has("pytorch_model.bin") || model.fetch("model.safetensors") || model.fetch("pytorch_model.bin"), name,
        "it has neither model.safetensors nor pytorch_model.bin. spool does not read weights that are in several "
        "files.");
    return model.snapshot();
  } catch (const fs::filesystem_error& error) {
    detail::fail(name, "cannot keep it in ", error.path1().string(), ": ", error.code().message(),
                 ". Set HF_HOME to a folder that you can write.");
  }
}

}  // namespace spool
