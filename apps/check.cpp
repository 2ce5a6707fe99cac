// spool check: a GPU's results against the CPU's, and against its own second run.
#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <spool/apps/check_cases.hpp>
#include <spool/apps/commands.hpp>
#include <spool/apps/output.hpp>
#include <spool/core/random.hpp>

namespace spool::app {
namespace {

Tensors run_on(Device device, const CheckCase& test) {
  const DeviceScope here(device);
  set_seed(0);
  Tensors results = test.run();
  for (Tensor& result : results) result = result.to(Device::cpu()).to(DType::float32);
  return results;
}

/// The largest relative error, in the L2 norm. NaN counts as infinite.
double worst_error(const Tensors& found, const Tensors& expected) {
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto norm = [](const Tensor& x) { return std::sqrt(sum(square(x)).item()); };
    const double error = norm(found[i] - expected[i]) / (norm(expected[i]) + 1e-30);
    worst = std::max(worst, std::isnan(error) ? INFINITY : error);
  }
  return worst;
}

bool same_bits(const Tensors& first, const Tensors& second) {
  return std::equal(first.begin(), first.end(), second.begin(),
                    [](const Tensor& a, const Tensor& b) { return std::memcmp(a.data(), b.data(), a.bytes()) == 0; });
}

}  // namespace

int check(const Settings& settings) {
  if (!settings.device.is_cuda()) throw Error("check compares a GPU with the CPU. Pass --device cuda.");
  const std::vector<Precision> all{Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};
  int64_t passed = 0;
  int64_t failed = 0;
  for (const CheckCase& test : check_cases(settings.model)) {
    const Tensors expected = run_on(Device::cpu(), test);
    for (const Precision precision : settings.precision ? std::vector{*settings.precision} : all) {
      const PrecisionScope scope(precision);
      const Tensors found = run_on(settings.device, test);
      const bool repeats = settings.autotune || same_bits(found, run_on(settings.device, test));
      const double error = worst_error(found, expected), tolerance = test.tolerances.at(static_cast<size_t>(precision));
      const bool good = repeats && error <= tolerance;
      ++(good ? passed : failed);
      print_result(
          settings,
          {{"name", test.name},
           {"precision", to_string(precision)},
           {"error", error},
           {"tolerance", tolerance},
           {"passed", good}},
          fmt::format("{:<7}{:<30}{}  error {:.1e}, at most {:.0e}{}", good ? "ok" : "FAILED", test.name,
                      to_string(precision), error, tolerance, repeats ? "" : "; a second run gave other bits"));
    }
  }
  note(fmt::format("{}: {} passed, {} failed", to_string(settings.device), passed, failed));
  return failed == 0 ? 0 : 1;
}

}  // namespace spool::app
