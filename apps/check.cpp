// spool check: a GPU's results against the CPU's, and against its own second run.
#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <spool/apps/check_cases.hpp>
#include <spool/apps/commands.hpp>
#include <spool/apps/team.hpp>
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

/// That of --precision, or else those that every worker's GPU has.
std::vector<Precision> precisions_to_check(const Settings& settings) {
  if (settings.precision) return {*settings.precision};
  std::vector<Precision> precisions;
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
    const std::vector<Json> able = together([&] { return supports(settings.device, precision); });
    if (std::count(able.begin(), able.end(), false) == 0) {
      precisions.push_back(precision);
    } else {
      note(fmt::format("{} is skipped: it needs a GPU of compute capability 8.0 or more", to_string(precision)));
    }
  }
  return precisions;
}

}  // namespace

int check(const Settings& settings) {
  if (!settings.device.is_cuda()) throw Error("check compares a GPU with the CPU. Pass --device cuda.");
  const std::vector<Precision> precisions = precisions_to_check(settings);
  int64_t passed = 0;
  int64_t failed = 0;
  // A line shows the worst of the workers.
  const auto judge = [&](const std::string& name, Precision precision, double tolerance,
                         const std::function<Json()>& measure) {
    const std::vector<Json> found = together(measure);  // whether a second run differed, and the error
    const auto worst = std::max_element(found.begin(), found.end());
    const double error = worst->at(1);
    const bool repeats = worst->at(0) == false, good = repeats && error <= tolerance;
    const auto worker = static_cast<int>(worst - found.begin());
    ++(good ? passed : failed);
    print_result(
        settings,
        {{"name", name},
         {"precision", to_string(precision)},
         {"error", error},
         {"tolerance", tolerance},
         {"passed", good},
         {"worker", worker}},
        fmt::format("{:<7}{:<30}{}  error {:.1e}, at most {:.0e}{}{}", good ? "ok" : "FAILED", name,
                    to_string(precision), error, tolerance, repeats ? "" : "; a second run gave other bits",
                    good || team().count() == 1 ? "" : fmt::format("; worker {} on {}", worker, team().host(worker))));
  };
  for (const Precision precision :
       team().count() > 1 ? std::vector{Precision::fp32, Precision::bf16} : std::vector<Precision>()) {
    const Tensor own = uniform({1 << 20}, 0, 1, Random(team().rank()).next_key()).to(detail::stored_as(precision));
    const Tensor found = team().sum(own.to(settings.device)).to(Device::cpu()).to(DType::float32),
                 expected = team().sum(own.to(DType::float32));
    judge("NCCL's sum", precision, precision == Precision::fp32 ? 1e-5 : 5e-2, [&] {
      return Json{false, worst_error({found}, {expected})};
    });
  }
  for (const CheckCase& test : check_cases(settings.model)) {
    if (test.compares_bits && settings.autotune) continue;
    const Tensors expected = run_on(Device::cpu(), test);
    for (const Precision precision : precisions) {
      judge(test.name, precision, test.tolerances.at(static_cast<size_t>(precision)), [&] {
        const PrecisionScope scope(precision);
        const Tensors found = run_on(settings.device, test);
        return Json{!settings.autotune && !same_bits(found, run_on(settings.device, test)),
                    worst_error(found, expected)};
      });
    }
  }
  note(fmt::format("{}: {} passed, {} failed",
                   team().count() > 1 ? fmt::format("{} workers", team().count()) : to_string(settings.device), passed,
                   failed));
  return failed == 0 ? 0 : 1;
}

}  // namespace spool::app
