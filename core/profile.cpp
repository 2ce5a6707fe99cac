#include <spool/core/profile.hpp>

#include <chrono>
#include <spool/core/backend/launch.hpp>
#include <spool/core/cpu/threads.hpp>
#include <spool/core/math.hpp>
#include <utility>

namespace spool {
namespace {

double seconds_of(Device device, const std::function<void()>& work) {
  synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  work();
  synchronize(device);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The best rate of the work that prepare(size) gives, which returns how much it has done. The size doubles, up to
/// `most`, until the work takes 20 ms.
double best_rate(Device device, int64_t size, int64_t most,
                 const std::function<std::function<double()>(int64_t)>& prepare) {
  for (;; size *= 2) {
    const std::function<double()> work = prepare(size);
    double done = work();
    double seconds = seconds_of(device, work);
    if (seconds < 0.02 && 2 * size <= most) continue;
    for (int trial = 0; trial < 5; ++trial) seconds = std::min(seconds, seconds_of(device, work));
    return done / seconds;
  }
}

}  // namespace

Profile::Profile() : outer_(std::exchange(current_profile, this)) {}
Profile::~Profile() { current_profile = outer_; }

void Launch::profile(double flops, const std::function<void()>& run) const {
  cpu::LoopNotes notes{.flops = flops};
  const double seconds = seconds_of(device_, [&] { cpu::run_taking_notes(notes, run); });
  current_profile->entries.push_back({op_, std::string(InLayer::current()), result_.shape(), flops, notes.flops,
                                      static_cast<double>(bytes_), seconds, notes.tasks});
}

MachineLimits measure_limits(Device device) {
  const DeviceScope here(device);
  const auto spin = [](int64_t rounds) {
    return [=] { return seam::cpu_kernels().spin(current_precision(), rounds); };
  };
  const auto multiply = [&](int64_t side) {
    return [side, x = Tensor::full({side, side}, 0.5F).to(detail::product_dtype(device))] {
      return 2 * static_cast<double>(matmul(x, x).size() * side);
    };
  };
  const auto add = [](int64_t size) {
    return [x = Tensor::zeros({size}), y = Tensor::zeros({size})]() mutable {
      return 3 * static_cast<double>((x += y).bytes());
    };
  };
  return {device.is_cuda() ? best_rate(device, 128, 8192, multiply) : best_rate(device, 1 << 12, 1 << 30, spin),
          best_rate(device, 1 << 20, std::min<int64_t>(available_memory(device) / 32, 1 << 27), add)};
}

}  // namespace spool
