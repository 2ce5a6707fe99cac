// The CPU's kernel that converts numbers from one dtype to another.
#pragma once

#include <spool/core/dtype.hpp>

namespace spool::cpu {

void convert(int64_t size, DType from_dtype, const void* from, DType to_dtype, void* to);

}  // namespace spool::cpu
