// spool check: a GPU's results against the CPU's, and against its own second run.
#include <fmt/format.h>

#include <spool/apps/check/compare.hpp>
#include <spool/apps/check/step_cases.hpp>
#include <spool/apps/cluster/cluster.hpp>
#include <spool/apps/commands/commands.hpp>
#include <spool/core/random.hpp>

namespace spool::app {
namespace {

Tensors run_on(Device device, Precision precision, const StepCase& test) {
  const PrecisionScope scope(precision);
  const DeviceScope here(device);
  set_seed(0);
  Tensors results = test.run();
  for (Tensor& result : results) result = result.to(Device::cpu()).to(DType::float32);
  return results;
}

/// That of --precision, or else those that every worker's GPU has.
std::vector<Precision> precisions_to_check(const Settings& settings, const Workers& workers) {
  if (settings.precision) return {*settings.precision};
  std::vector<Precision> precisions;
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
    const std::vector<bool> able =
        training::together(workers, [&] { return supports(settings.fit.device, precision); });
    if (std::count(able.begin(), able.end(), false) == 0) {
      precisions.push_back(precision);
    } else {
      note(fmt::format("{} is skipped: it needs a GPU of compute capability 8.0 or more", to_string(precision)));
    }
  }
  return precisions;
}

}  // namespace

int check(Job& job) {
  const Settings& settings = job.settings;
  const Workers& workers = job.workers;
  if (!settings.fit.device.is_cuda()) throw Error("check compares a GPU with the CPU. Pass --device cuda.");
  const std::vector<Precision> precisions = precisions_to_check(settings, workers);
  int64_t passed = 0;
  int64_t failed = 0;
  // A line shows the worst of the workers.
  const auto judge = [&](const std::string& name, Precision precision, double tolerance,
                         const std::function<Finding()>& measure) {
    const std::vector<Finding> found = training::together(workers, measure);
    const auto worst = std::max_element(found.begin(), found.end());
    const double error = worst->error;
    const bool repeats = !worst->varies, good = repeats && error <= tolerance;
    const auto worker = static_cast<int>(worst - found.begin());
    ++(good ? passed : failed);
    print_result(
        settings.json,
        {{"name", name},
         {"precision", to_string(precision)},
         {"error", error},
         {"tolerance", tolerance},
         {"passed", good},
         {"worker", worker}},
        fmt::format(
            "{:<7}{:<32}{}  error {:.1e}, at most {:.0e}{}{}", good ? "ok" : "FAILED", name, to_string(precision),
            error, tolerance, repeats ? "" : "; a second run gave other bits",
            good || workers.count() == 1 ? "" : fmt::format("; worker {} on {}", worker, workers.host(worker))));
  };
  for (const Precision precision :
       workers.count() > 1 ? std::vector{Precision::fp32, Precision::bf16} : std::vector<Precision>()) {
    const Tensor own = uniform({1 << 20}, 0, 1, Random(workers.rank()).next_key()).to(stored_as(precision));
    const Tensor found = workers.sum(own.to(settings.fit.device)).to(Device::cpu()).to(DType::float32),
                 expected = workers.sum(own.to(DType::float32));
    judge("NCCL's sum", precision, precision == Precision::fp32 ? 1e-5 : 5e-2, [&] {
      return Finding{false, relative_error({found}, {expected})};
    });
  }
  for (const OpCase& op : settings.task.model.empty() ? op_cases() : std::vector<OpCase>()) {
    for (const Precision precision : precisions)
      judge(op.name, precision, op_tolerance(precision),
            [&] { return compare_op(op, settings.fit.device, precision, !settings.autotune); });
  }
  for (const StepCase& test : step_cases(nn::image_models(settings.images.models), settings.task.model)) {
    if (test.compares_bits && settings.autotune) continue;
    const Tensors expected = run_on(Device::cpu(), Precision::fp32, test);
    for (const Precision precision : precisions) {
      judge(test.name, precision, test.tolerances.at(static_cast<size_t>(precision)), [&] {
        const Tensors found = run_on(settings.fit.device, precision, test);
        return Finding{!settings.autotune && !same_bits(found, run_on(settings.fit.device, precision, test)),
                       relative_error(found, expected)};
      });
    }
  }
  note(fmt::format("{}: {} passed, {} failed",
                   workers.count() > 1 ? fmt::format("{} workers", workers.count()) : to_string(settings.fit.device),
                   passed, failed));
  return failed == 0 ? 0 : 1;
}

}  // namespace spool::app
