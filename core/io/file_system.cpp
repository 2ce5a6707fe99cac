// Which file system a path belongs to.
#include <spool/core/io/file_system.hpp>

#include <dlfcn.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <spool/core/io/file.hpp>
#include <spool/core/io/remote/remote.hpp>
#include <spool/core/wording.hpp>
#include <utility>

namespace spool {

using detail::require;

namespace {

struct Registry {
  std::mutex mutex;
  const std::map<std::string, std::shared_ptr<detail::OwnFileSystem>> own = detail::remote_file_systems();
  std::map<std::string, std::shared_ptr<FileSystem>> by_scheme{own.begin(), own.end()};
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
  const std::string scheme = scheme_of(path);
  if (scheme.empty()) return detail::local_files();
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().by_scheme.find(scheme);
  require(found != registry().by_scheme.end(), path,
          scheme == "s3" || scheme == "http" || scheme == "https"
              ? "this spool was built without libcurl. Install it and OpenSSL (libcurl4-openssl-dev, libssl-dev), and "
                "build again."
              : "no file system has the scheme '" + scheme + "'. A plug-in can add it: see " +
                    wording::option("filesystem_plugin") + ".");
  return *found->second;
}

detail::OwnFileSystem* detail::own_file_system(const std::string& path) {
  if (is_local(path)) return &local_files();
  const auto found = registry().own.find(scheme_of(path));
  return found != registry().own.end() && found->second.get() == &file_system(path) ? found->second.get() : nullptr;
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
