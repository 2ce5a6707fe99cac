// A list of the kernels that ran, with their arithmetic, traffic and time, and the limits to hold those against.
#pragma once

#include <spool/core/device.hpp>
#include <spool/core/shape.hpp>
#include <vector>

namespace spool {

/// Lists each kernel that this thread runs while it lives, on `meta` too. On a GPU it waits for each.
class Profile {
 public:
  struct Entry {
    std::string kernel, layer;
    Shape shape;            // of the result
    double flops;           // of products and convolutions, by the direct method, a multiply-add counting as two
    double executed_flops;  // fewer where the CPU uses Winograd's method
    double bytes;           // the least that it must read and write
    double seconds;
    int64_t tasks;  // on the CPU, the pieces into which its longest loop was cut for the threads
  };
  std::vector<Entry> entries;

  Profile();
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

 private:
  Profile* outer_;
};

struct MachineLimits {
  double flops_per_second, bytes_per_second;
};

/// The best of half a second of trials. Arithmetic is multiply-adds in registers on the CPU's compute threads, or a
/// large product on a GPU. Traffic is that of adding one large tensor to another.
MachineLimits measure_limits(Device device);

}  // namespace spool
