// Counter-based random numbers: each is a function of a key and an index, so order and threads do not matter.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool {

/// Names one stream of random numbers.
enum class RandomKey : uint64_t {};

class Random {
 public:
  explicit Random(uint64_t seed = 0);

  /// An independent generator for `label`, such as an epoch or a sample's index. This one does not move.
  Random fork(uint64_t label) const;

  RandomKey next_key();
  /// From `low` up to, but without, `high`.
  double uniform(double low = 0, double high = 1);
  /// From 0 up to, but without, `count`.
  int64_t below(int64_t count);
  /// The numbers 0 to `count` - 1, shuffled.
  std::vector<int64_t> permutation(int64_t count);

  NamedTensors state() const;
  void load_state(const NamedTensors& state);

 private:
  uint64_t key_, counter_ = 0;
};

/// This thread's generator, from which initialisers and dropout draw their keys. It starts with seed 0.
Random& generator();
void set_seed(uint64_t seed);

namespace detail {
extern int worker_rank;
/// The generator's next key, but another on each worker. Their generators stay equal, so one checkpoint serves all.
RandomKey next_worker_key();
}  // namespace detail

Tensor uniform(const Shape& shape, float low = 0, float high = 1, RandomKey key = generator().next_key(),
               Device device = Device::current());
Tensor normal(const Shape& shape, float mean = 0, float deviation = 1, RandomKey key = generator().next_key(),
              Device device = Device::current());

}  // namespace spool
