// Small kernels that share a launch. A network has hundreds of parameters, most of them tiny, and a launch for each
// would take the host longer than the GPU needs for the work. So jobs of one kind wait in a list (backlog.hpp says
// until when), and the list travels as the launch's argument.
#pragma once

#include <algorithm>
#include <spool/core/cuda/backlog.hpp>
#include <spool/core/cuda/grid.hpp>

namespace spool::cuda {

/// A kernel's arguments may have 32 KiB from CUDA 12.1 and compute capability 7.0 on.
#ifdef __CUDA_ARCH_LIST__
constexpr bool has_long_arguments = CUDART_VERSION >= 12010 && std::min({__CUDA_ARCH_LIST__}) >= 700;
#else
constexpr bool has_long_arguments = CUDART_VERSION >= 12010;
#endif

/// One block's part of a job's items.
struct Share {
  static constexpr int64_t size = 8 * block_size;

  int64_t first, last;
  int64_t blocks;     // of the job
  unsigned* counter;  // the job's own, for `finishes_last`

  template <class Body>
  __device__ void for_items(const Body& body) const {
    for (int64_t i = first + threadIdx.x; i < last; i += block_size) body(i);
  }
};

/// A Job has `items`, and is called with each Share of them.
template <class Job>
struct JobList {
  static constexpr int capacity = std::min<int>(256, (has_long_arguments ? 32000 : 4000) / (sizeof(Job) + 4));

  int count = 0;
  unsigned* counters = per_gpu<Counters>().all;
  int starts[capacity + 1] = {};  // each job's first block
  Job jobs[capacity] = {};

  __device__ void operator()(int64_t /*thread*/) const {
    const int block = static_cast<int>(blockIdx.x);
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (starts[middle] <= block ? low : high) = middle;
    }
    const Job job = jobs[low];
    const int64_t first = (block - starts[low]) * Share::size;
    job({first, min(first + Share::size, job.items), starts[low + 1] - starts[low], counters + low});
  }

  static void launch_waiting() {
    auto& waiting = per_gpu<JobList>();
    const JobList list = waiting;
    waiting.count = 0;
    launch(int64_t{list.starts[list.count]} * block_size, list);
  }
};

/// The job's tensors must have been announced.
template <class Job>
void add_job(const Job& job, const Claim& claim) {
  auto& list = per_gpu<JobList<Job>>();
  if (list.count == JobList<Job>::capacity) catch_up();
  list.jobs[list.count] = job;
  list.starts[list.count + 1] = list.starts[list.count] + static_cast<int>(divide_up(job.items, Share::size));
  ++list.count;
  postpone(JobList<Job>::launch_waiting, claim);
}

}  // namespace spool::cuda
