// The file system of paths without a scheme.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <spool/core/io/descriptor.hpp>
#include <spool/core/io/file.hpp>
#include <spool/core/io/limits.hpp>
#include <tuple>
#include <utility>

namespace spool::detail {
namespace {

std::string cause() { return std::generic_category().message(errno); }

/// What changes when a file is written to.
auto content_stamp(const struct stat& status) {
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return std::tuple(status.st_size, time.tv_sec, time.tv_nsec);
}

class OpenFile {
 public:
  explicit OpenFile(std::string path)
      : path_(std::move(path)),
        file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {  // a pipe must not hang us
    if (file_.number < 0) fail(path_, "cannot be read: ", cause(), ".");
    const mode_t mode = status().st_mode;
    require(S_ISREG(mode), path_, "this is ", S_ISDIR(mode) ? "a folder, " : "", "not a regular file.");
  }

  /// The system hands out the lowest free number, so this tells that few files are open.
  bool has_low_number() const { return file_.number < std::min<int64_t>(sysconf(_SC_OPEN_MAX) / 4, 4096); }

  struct stat status() const {
    struct stat found {};
    if (fstat(file_.number, &found) != 0) give_up(errno);
    return found;
  }

  std::string read(int64_t offset, int64_t most) const {
    const int64_t size = std::clamp<int64_t>(status().st_size - offset, 0, most);
    require_room(path_, size);
    std::string bytes(size, '\0');
    if (file_.read(offset, bytes.data(), size)) return bytes;
    const int error = errno;
    if (status().st_size < offset + size) throw Replaced(path_);
    give_up(error);
  }

 private:
  [[noreturn]] void give_up(int error) const {
    if (error == ESTALE) throw Replaced(path_);  // on NFS, by another machine
    throw std::system_error(error, std::generic_category(), "cannot read " + path_);
  }

  std::string path_;
  Descriptor file_;
};

class LocalFiles : public OwnFileSystem {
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
    return OpenFile(path).read(offset, most);
  }

  // A descriptor stays with its file when another is renamed over it. Only writing into the file itself changes that.
  Version open(const std::string& path, Reading reading) override {
    const auto file = std::make_shared<OpenFile>(path);
    const struct stat first = file->status();
    if (reading != Reading::in_parts) {
      return {first.st_size, [file, first, path](int64_t offset, int64_t most) {
                std::string bytes = file->read(offset, most);
                if (content_stamp(file->status()) != content_stamp(first)) throw Replaced(path);
                return bytes;
              }};
    }
    // A data set may have more files than a process can keep open. The later ones are opened for each read.
    if (file->has_low_number())
      return {first.st_size, [file](int64_t offset, int64_t most) { return file->read(offset, most); }};
    return {first.st_size, [first, path](int64_t offset, int64_t most) {
              const OpenFile again(path);
              if (content_stamp(again.status()) != content_stamp(first)) throw Replaced(path);
              return again.read(offset, most);
            }};
  }

  void write(const std::string& path, const std::vector<std::string_view>& pieces) override {
    const std::string temporary = path + ".partial";
    struct stat replaced {};
    const bool replaces = stat(path.c_str(), &replaced) == 0;
    unlink(temporary.c_str());  // a kill may have left one, and a link must not be written through
    const Descriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666));
    bool good = file.number >= 0;
    if (good && replaces) fchmod(file.number, replaced.st_mode & 0777);  // some file systems have no modes
    int64_t offset = 0;
    for (const std::string_view piece : pieces)
      good = good && file.write(std::exchange(offset, offset + std::ssize(piece)), piece.data(), std::ssize(piece));
    if (good && fsync(file.number) == 0 && std::rename(temporary.c_str(), path.c_str()) == 0) {
      // So that the new name outlasts a loss of power. Not every file system can do this.
      const std::string folder_path = std::filesystem::path(path).replace_filename(".");
      fsync(Descriptor(::open(folder_path.c_str(), O_RDONLY | O_CLOEXEC)).number);
      return;
    }
    const int error = errno;
    unlink(temporary.c_str());
    throw std::system_error(error, std::generic_category(), "cannot write " + path);
  }

  void append(const std::string& path, std::string_view bytes) override {
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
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
    return stat(path.c_str(), &status) == 0 ? text(status.st_dev, ":", status.st_ino) : path;
  }
};

}  // namespace

OwnFileSystem& local_files() {
  static LocalFiles files;
  return files;
}

}  // namespace spool::detail
