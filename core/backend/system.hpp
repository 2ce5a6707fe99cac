// Private: what spool asks of the operating system. Calls that only Linux has live in system.cpp alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace spool::detail {

/// The numbers of the cores in this process's affinity mask.
std::vector<int> allowed_cores();
/// Cores that this process may use, by its affinity mask and its container's quota.
int usable_cores();

/// What `ulimit -v` and `ulimit -d` leave this process, or INT64_MAX.
int64_t free_address_space();
/// The part of that which tensors may reserve. The rest is for threads' stacks and small objects.
inline int64_t address_space_for_tensors() { return free_address_space() / 4 * 3; }

/// Address space that takes memory only where it is touched, in huge pages if it can. Null if there is none.
std::byte* reserve_pages(int64_t bytes);

/// Gives the memory of such pages back. They may be touched again.
void discard_pages(std::byte* pages, int64_t bytes);

/// Whether a folder's files are kept in memory, as tmpfs keeps them.
bool is_in_memory(const std::string& folder);
/// A descriptor of a new file that no folder lists, or -1.
int open_nameless_file(const std::string& folder);

}  // namespace spool::detail
