#include <spool/core/backend/system.hpp>

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <spool/core/device.hpp>
#include <thread>
#include <vector>

namespace spool {
namespace {

namespace fs = std::filesystem;

std::atomic<int64_t> reserved_bytes = 0;  // by reserve_pages

/// The number after the word `key` in a file of the kernel's, or after `skip` words if the key is empty.
std::optional<int64_t> read_number(const fs::path& file, const std::string& key = "", int skip = 0) {
  std::ifstream in(file);
  in.imbue(std::locale::classic());
  std::string word;
  while (!key.empty() && in >> word && word != key) continue;
  for (; skip > 0; --skip) in >> word;
  int64_t number = 0;
  return in >> number ? std::optional(number) : std::nullopt;
}

int64_t own_bytes(const char* key) { return read_number("/proc/self/status", key).value_or(0) * 1024; }

/// The folders whose limits bind this process: its control groups, version 1 or 2, and their ancestors.
std::vector<fs::path> control_groups() {
  std::vector<fs::path> folders;
  std::ifstream in("/proc/self/cgroup");
  for (std::string id, controller, path;
       std::getline(in, id, ':') && std::getline(in, controller, ':') && std::getline(in, path);) {
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(fs::path("/sys/fs/cgroup") / controller / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace

std::vector<int> detail::allowed_cores() {
  std::vector<int> cores;
#ifdef __linux__
  cpu_set_t mask;
  for (int core = sched_getaffinity(0, sizeof mask, &mask) == 0 ? 0 : CPU_SETSIZE; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  if (!cores.empty()) return cores;
#endif
  cores.resize(std::thread::hardware_concurrency());
  std::iota(cores.begin(), cores.end(), 0);
  return cores;
}

int detail::usable_cores() {
  int64_t cores = std::ssize(allowed_cores());
  const auto limit = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota > 0 && period > 0) cores = std::min(cores, (*quota + *period - 1) / *period);
  };
  for (const fs::path& group : control_groups()) {
    limit(read_number(group / "cpu.max"), read_number(group / "cpu.max", "", 1));
    limit(read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::clamp<int64_t>(cores, 1, 1024));
}

int64_t detail::free_address_space() {
  int64_t bytes = INT64_MAX;
  for (const auto& [resource, key] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX)
      bytes = std::min(bytes, static_cast<int64_t>(limit.rlim_cur) - own_bytes(key));
  }
  return std::max<int64_t>(bytes, 0);
}

std::byte* detail::reserve_pages(int64_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  reserved_bytes += bytes;
#ifdef MADV_HUGEPAGE
  madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(pages);
}

void detail::discard_pages(std::byte* pages, int64_t bytes) { madvise(pages, bytes, MADV_DONTNEED); }

bool detail::is_in_memory([[maybe_unused]] const std::string& folder) {
#ifdef __linux__
  struct statfs system {};
  if (statfs(folder.c_str(), &system) == 0) return system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
#endif
  return false;
}

int detail::open_nameless_file(const std::string& folder) {
#ifdef O_TMPFILE
  if (const int file = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600); file >= 0) return file;
#endif
  std::string path = folder + "/spool-XXXXXX";  // for file systems without that, such as NFS
  const int file = mkostemp(path.data(), O_CLOEXEC);
  if (file >= 0) unlink(path.c_str());
  return file;
}

int64_t available_memory() {
  const auto kibibytes = read_number("/proc/meminfo", "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  // A group's file cache gives way to us. Its anonymous and shared memory do not: the second includes files in a tmpfs,
  // and pinned memory.
  const auto limit = [&](const fs::path& group, const char* limit_file, const char* anonymous, const char* shared) {
    const auto taken = [&](const char* key) { return read_number(group / "memory.stat", key).value_or(0); };
    if (const auto most = read_number(group / limit_file))
      bytes = std::min(bytes, *most - taken(anonymous) - taken(shared));
  };
  for (const fs::path& group : control_groups()) {
    limit(group, "memory.max", "anon", "shmem");
    limit(group, "memory.high", "anon", "shmem");  // above it, the process all but stands still
    limit(group, "memory.limit_in_bytes", "total_rss", "total_shmem");
  }
  const int64_t untouched = std::max<int64_t>(reserved_bytes - own_bytes("RssAnon:"), 0);
  return std::clamp<int64_t>(bytes, 0, detail::address_space_for_tensors() + untouched);
}

int64_t resident_memory() {
  const auto kibibytes = read_number("/proc/self/status", "VmRSS:");
  return kibibytes ? *kibibytes * 1024 : peak_resident_memory();
}

int64_t peak_resident_memory() {
  // getrusage also counts what the parent process held when it started this one.
  if (const auto kibibytes = read_number("/proc/self/status", "VmHWM:")) return *kibibytes * 1024;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;  // macOS counts bytes
}

}  // namespace spool
