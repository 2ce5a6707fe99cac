// A file-system plug-in: mirror://photos/cat.jpg is $MIRROR_ROOT/photos/cat.jpg, read-only. One for another store
// would call that store's library in the same three functions.
//
//   MIRROR_ROOT=/data spool train --model resnet20 --filesystem-plugin build/libmirror_plugin.so --data mirror://photos
#include <filesystem>
#include <fstream>
#include <spool/core/io/file_system.hpp>

namespace {

namespace fs = std::filesystem;

class Mirror : public spool::FileSystem {
 public:
  std::optional<int64_t> size(const std::string& path) override {
    if (!fs::exists(local(path))) return std::nullopt;
    return fs::is_directory(local(path)) ? folder : static_cast<int64_t>(fs::file_size(local(path)));
  }

  std::vector<Entry> list(const std::string& path) override {
    std::vector<Entry> entries;
    for (const auto& entry : fs::directory_iterator(local(path)))
      entries.push_back({entry.path().filename(), entry.is_directory()});
    return entries;
  }

  std::string read(const std::string& path, int64_t offset, int64_t most) override {
    std::ifstream file(local(path), std::ios::binary);
    std::string bytes(std::clamp<int64_t>(size(path).value_or(0) - offset, 0, most), '\0');
    if (!file.seekg(offset).read(bytes.data(), std::ssize(bytes))) throw spool::Error(path + ": cannot be read.");
    return bytes;
  }

 private:
  static fs::path local(const std::string& path) {
    const char* root = std::getenv("MIRROR_ROOT");
    return fs::path(root != nullptr ? root : ".") / path.substr(std::size("mirror://") - 1);
  }
};

}  // namespace

extern "C" void spool_add_file_systems(spool::AddFileSystem add) { add("mirror", std::make_shared<Mirror>()); }
