// Private: checks that come before an input takes its memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace spool::detail {

/// Throws an OutOfMemory that names the input, unless the `bytes` that reading it takes are free.
void require_room(const std::string& name, int64_t bytes);

/// Refuses JSON that nests more than 8 deep, or whose values would not fit in memory. `what` is as in "the header".
void require_parsable(const std::string& name, const char* what, std::string_view json);

}  // namespace spool::detail
