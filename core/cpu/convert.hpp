// The CPU's body of the seam's `convert`.
#pragma once

#include <spool/core/dtype.hpp>

namespace spool::cpu {

void convert(int64_t size, DType from_dtype, const void* from, DType to_dtype, void* to);

}  // namespace spool::cpu
