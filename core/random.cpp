#include <spool/core/random.hpp>

#include <numeric>
#include <spool/core/backend/launch.hpp>
#include <spool/core/backend/random_bits.hpp>

namespace spool {
namespace {

Tensor draw(seam::Distribution distribution, const Shape& shape, float offset, float scale, RandomKey key,
            Device device) {
  Tensor result = Tensor::empty(shape, DType::float32, device);
  launch("random", result, 0, &seam::Kernels::random, distribution, static_cast<uint64_t>(key), offset, scale,
         output<float>(result), result.size());
  return result;
}

}  // namespace

Random::Random(uint64_t seed) : key_(detail::random_bits(seed, 0)) {}
Random Random::fork(uint64_t label) const { return Random(detail::random_bits(~key_, label)); }
RandomKey Random::next_key() { return RandomKey{detail::random_bits(key_, counter_++)}; }

double Random::uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(static_cast<uint64_t>(next_key()) >> 11) * 0x1p-53;
}

int64_t Random::below(int64_t count) {
  detail::require(count > 0, "Random::below", "the count must be positive, not ", count, ".");
  return static_cast<int64_t>(static_cast<uint64_t>(next_key()) % count);
}

std::vector<int64_t> Random::permutation(int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t last = count - 1; last > 0; --last) std::swap(order[last], order[below(last + 1)]);
  return order;
}

NamedTensors Random::state() const {
  return {{"key", Tensor::from<int64_t>({}, {static_cast<int64_t>(key_)})},
          {"counter", Tensor::from<int64_t>({}, {static_cast<int64_t>(counter_)})}};
}

void Random::load_state(const NamedTensors& state) {
  const int64_t key = *detail::state_entry("Random", state, "key", {}).data<int64_t>();
  counter_ = *detail::state_entry("Random", state, "counter", {}).data<int64_t>();
  key_ = key;
}

Random& generator() {
  thread_local Random instance;
  return instance;
}

void set_seed(uint64_t seed) { generator() = Random(seed); }

int detail::worker_rank = 0;

RandomKey detail::next_worker_key() {
  return RandomKey{static_cast<uint64_t>(generator().next_key()) ^ 0xd1b54a32d192ed03 * worker_rank};
}

Tensor uniform(const Shape& shape, float low, float high, RandomKey key, Device device) {
  return draw(seam::Distribution::uniform, shape, low, high - low, key, device);
}

Tensor normal(const Shape& shape, float mean, float deviation, RandomKey key, Device device) {
  return draw(seam::Distribution::normal, shape, mean, deviation, key, device);
}

}  // namespace spool
