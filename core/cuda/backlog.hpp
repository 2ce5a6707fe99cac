// Work that has been asked for, but that the main stream does not have yet. There are two kinds:
//
// - Small jobs, such as one parameter's Adam step, wait until many can share a launch (jobs.hpp).
// - A weight gradient runs on a second stream, beside the layers that come before it in the network.
//
// Each claims the tensors that it uses. The main stream catches up before a kernel meets a claimed tensor, and a
// claimed block that is released returns to the cache only then. So the results are those of running all in order.
#pragma once

#include <spool/core/cuda/runtime.hpp>

namespace spool::cuda {

/// Tensors and scratch space, by their first addresses. Null ones are passed over.
using Blocks = std::initializer_list<const void*>;

struct Claim {
  Blocks reads = {}, writes = {};
  Blocks flags = {};  // written, but only ever with one value, so that other jobs may write them too
};

/// `launch` is to be called, once, when the main stream catches up.
void postpone(void (*launch)(), const Claim& claim);

/// Lets `queue` add work to the second stream. It may write only to scratch space, which only postponed jobs may read.
void overlap(Blocks reads, const std::function<void()>& queue);

/// Gives the main stream all of the backlog.
void catch_up();

/// Whether the backlog still needs this block. If so, it will call `recycle` later. This needs no Lock.
bool keep_for_backlog(Device device, void* address, int64_t bytes);

}  // namespace spool::cuda
