// The schemes, and local files.
#include <spool/core/io/file_system.hpp>

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <spool/core/io/file.hpp>
#include <spool/core/io/remote/remote.hpp>
#include <utility>

namespace spool {

using detail::require;

namespace {

std::string cause() { return std::generic_category().message(errno); }

class LocalFiles : public FileSystem {
 public:
  std::optional<int64_t> size(const std::string& path) override {
    struct stat status {};
    if (stat(path.c_str(), &status) == 0) return S_ISDIR(status.st_mode) ? folder : status.st_size;
    require(errno == ENOENT || errno == ENOTDIR, path, "cannot be read: ", cause(), ".");
    return std::nullopt;
  }

  std::vector<Entry> list(const std::string& path) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> opened(opendir(path.c_str()), closedir);
    require(opened != nullptr, path, "cannot list the folder: ", cause(), ".");
    std::vector<Entry> entries;
    for (const dirent* entry = nullptr; errno = 0, (entry = readdir(opened.get())) != nullptr;) {
      const std::string_view name = entry->d_name;
      struct stat status {};  // a broken link is no folder
      const bool look = entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN;
      const bool is_folder =
          look ? fstatat(dirfd(opened.get()), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode)
               : entry->d_type == DT_DIR;
      if (name != "." && name != "..") entries.push_back({std::string(name), is_folder});
    }
    require(errno == 0, path, "cannot list the folder: ", cause(), ".");
    return entries;
  }

  std::string read(const std::string& path, int64_t offset, int64_t most) override {
    const detail::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // a pipe must not hang us
    struct stat status {};
    if (file.number < 0 || fstat(file.number, &status) != 0) detail::fail(path, "cannot be read: ", cause(), ".");
    require(S_ISREG(status.st_mode), path, "this is ", S_ISDIR(status.st_mode) ? "a folder, " : "",
            "not a regular file.");
    std::string bytes(std::clamp<int64_t>(status.st_size - offset, 0, most), '\0');
    if (!file.read(offset, bytes.data(), std::ssize(bytes)))
      throw std::system_error(errno, std::generic_category(), "cannot read " + path);
    return bytes;
  }

  void write(const std::string& path, const std::vector<std::string_view>& pieces) override {
    const std::string temporary = path + ".partial";
    const detail::Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    bool good = file.number >= 0;
    int64_t offset = 0;
    for (const std::string_view piece : pieces)
      good = good && file.write(std::exchange(offset, offset + std::ssize(piece)), piece.data(), std::ssize(piece));
    if (good && fsync(file.number) == 0 && std::rename(temporary.c_str(), path.c_str()) == 0) {
      // So that the new name outlasts a loss of power. Not every file system can do this.
      const std::string folder_path = std::filesystem::path(path).replace_filename(".");
      fsync(detail::Descriptor(open(folder_path.c_str(), O_RDONLY | O_CLOEXEC)).number);
      return;
    }
    const int error = errno;
    unlink(temporary.c_str());
    throw std::system_error(error, std::generic_category(), "cannot write " + path);
  }

  void append(const std::string& path, std::string_view bytes) override {
    const detail::Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (file.number < 0 || !file.write(lseek(file.number, 0, SEEK_END), bytes.data(), std::ssize(bytes)))
      throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }

  void remove(const std::string& path) override {
    if (unlink(path.c_str()) != 0 && errno != ENOENT)
      throw std::system_error(errno, std::generic_category(), "cannot remove " + path);
  }

  void make_folder(const std::string& path) override {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    if (!error && access(path.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
    require(!error, path, "cannot write there: ", error.message(), ".");
  }

  std::string identity(const std::string& path) override {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 ? detail::text(status.st_dev, ":", status.st_ino) : path;
  }
};

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<FileSystem>> by_scheme = detail::remote_file_systems();
  std::vector<std::shared_ptr<FileSystem>> replaced;  // a reader may still be using one
};

Registry& registry() {
  static auto* const instance = new Registry;  // never destroyed: loader threads may outlive it
  return *instance;
}

std::string scheme_of(const std::string& path) {
  const size_t end = path.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-.");
  return end != std::string::npos && path.compare(end, 3, "://") == 0 ? path.substr(0, end) : "";
}

}  // namespace

bool is_local(const std::string& path) { return scheme_of(path).empty(); }

FileSystem& file_system(const std::string& path) {
  static LocalFiles local;
  const std::string scheme = scheme_of(path);
  if (scheme.empty()) return local;
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().by_scheme.find(scheme);
  require(found != registry().by_scheme.end(), path,
          scheme == "s3" || scheme == "http" || scheme == "https"
              ? "this spool was built without libcurl. Install it (libcurl4-openssl-dev), and build again."
              : "no file system has the scheme '" + scheme + "'. A plug-in can add it: see --filesystem-plugin.");
  return *found->second;
}

std::string join_path(const std::string& folder, const std::string& name) {
  return folder.empty() || folder.ends_with('/') ? folder + name : folder + "/" + name;
}

std::vector<std::string> file_system_schemes() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> schemes;
  for (const auto& [scheme, system] : registry().by_scheme) schemes.push_back(scheme);
  return schemes;
}

void add_file_system(const std::string& scheme, std::shared_ptr<FileSystem> system) {
  require(system != nullptr && !scheme.empty() && scheme_of(scheme + "://") == scheme, "add_file_system",
          "it needs a file system, and a scheme of small letters and digits, not '", scheme, "'.");
  const std::lock_guard lock(registry().mutex);
  registry().replaced.push_back(std::exchange(registry().by_scheme[scheme], std::move(system)));
}

void load_file_system_plugin(const std::string& path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  if (library == nullptr) detail::fail(path, "cannot load the plug-in: ", dlerror(), ".");
  const auto entry = reinterpret_cast<decltype(&spool_add_file_systems)>(dlsym(library, "spool_add_file_systems"));
  require(entry != nullptr, path, "this library is no plug-in: it lacks the function spool_add_file_systems.");
  entry(add_file_system);
}

}  // namespace spool
