// Private: what spool asks of the operating system. Calls that only Linux has live in system.cpp alone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// Cores that this process may use, by its affinity mask and its container's quota.
int usable_cores();

/// Address space that takes memory only where it is touched, in huge pages if it can. Null if there is none.
std::byte* reserve_pages(int64_t bytes);

}  // namespace spool::detail
