// spool bench: the speed of training steps, of inference, or of the loader alone.
#include <fmt/format.h>

#include <spool/apps/commands.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/apps/stepper.hpp>
#include <spool/core/profile.hpp>

namespace spool::app {
namespace {

struct Share {
  data::Batch batch;
  int64_t samples = 0, terms = 0;  // of all workers
};

/// The next batch, of this epoch or the next.
Share next_batch(Task& task, data::Loader& loader) {
  Share next;
  for (int64_t attempt = 0; attempt <= loader.batches_per_epoch(); ++attempt) {
    const auto load = [&] {
      next.batch = loader.next().value_or(data::Batch());
      return next.batch.inputs.defined() ? Json{next.batch.inputs.shape()[0], task.terms(next.batch)} : Json{0, 0};
    };
    for (const Json& share : together(load))
      next = {next.batch, next.samples + share[0].get<int64_t>(), next.terms + share[1].get<int64_t>()};
    if (next.samples > 0) return next;
  }
  throw Error("none of the samples could be read.");
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// Adds each kernel's time per step, largest first.
void add_profile(const Profile& profile, int64_t steps, Json& result, std::string& text) {
  struct Total {
    std::string kernel;
    double calls = 0, seconds = 0, flops = 0;
  };
  std::vector<Total> totals;
  double all = 0;
  for (const Profile::Entry& entry : profile.entries) {
    auto total =
        std::find_if(totals.begin(), totals.end(), [&](const Total& other) { return other.kernel == entry.kernel; });
    if (total == totals.end()) total = totals.insert(total, {entry.kernel});
    ++total->calls;
    total->seconds += entry.seconds;
    total->flops += entry.flops;
    all += entry.seconds;
  }
  std::sort(totals.begin(), totals.end(), [](const Total& a, const Total& b) { return a.seconds > b.seconds; });
  text += fmt::format("\n\n{:<26}{:>7}{:>11}{:>8}{:>10}", "op", "calls", "ms/step", "share", "GFLOP/s");
  for (const Total& total : totals) {
    const double calls = total.calls / static_cast<double>(steps), seconds = total.seconds / static_cast<double>(steps);
    const double gflops = total.flops / total.seconds / 1e9;
    result["profile"].push_back({{"op", total.kernel}, {"calls", calls}, {"seconds", seconds}, {"gflops", gflops}});
    text += fmt::format("\n{:<26}{:>7.0f}{:>11.2f}{:>7.1f}%{:>10}", total.kernel, calls, 1000 * seconds,
                        100 * total.seconds / all, total.flops > 0 ? fmt::format("{:.0f}", gflops) : "");
  }
}

void time_input(Task& task) {
  const Settings& settings = task.settings();
  data::Loader loader = task.training_loader();
  // Batches come in waves, one from each thread, so the clock starts at the end of one.
  for (int64_t step = 0;
       step < (settings.warmup + settings.loader_threads - 1) / settings.loader_threads * settings.loader_threads;
       ++step)
    next_batch(task, loader);
  const int64_t steps = settings.steps.value_or(100);
  Progress progress(steps);
  const Stopwatch stopwatch;
  double samples = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t size = next_batch(task, loader).samples;
    samples += static_cast<double>(size);
    progress.advance(size, "loading");
  }
  const double seconds = stopwatch.seconds(), batch_rate = static_cast<double>(steps) / seconds;
  const int64_t memory = mebibytes(peak_resident_memory());
  print_result(settings,
               {{"model", task.model()},
                {"batch_size", task.batch_size()},
                {"step_seconds", 1 / batch_rate},
                {"batches_per_second", batch_rate},
                {"samples_per_second", samples / seconds},
                {"loader_threads", settings.loader_threads},
                {"peak_rss_mib", memory}},
               fmt::format("input alone, on {} threads: {:.1f} samples/s, {:.2f} batches/s, peak memory {} MiB",
                           settings.loader_threads, samples / seconds, batch_rate, with_commas(memory)));
}

/// The median seconds of some calls of `work`, which must wait for its device.
double time_of(int64_t calls, const std::function<void()>& work) {
  std::vector<double> seconds(calls);
  for (double& time : seconds) {
    team().gather("");  // all start together
    const Stopwatch stopwatch;
    work();
    time = stopwatch.seconds();
  }
  return median(seconds);
}

/// For accepting a cluster: each worker's step with no communication, and the sum of the gradients with no step.
void add_workers(Task& task, double compute, Json& result, std::string& text) {
  const Settings& settings = task.settings();
  int64_t size = 0;
  for (const Parameter& parameter : task.network().parameters())
    size += parameter.trainable() ? parameter.shape().elements() : 0;
  Tensor gradients =
      Tensor::zeros({size}, settings.gradient_precision == "bf16" ? DType::bfloat16 : DType::float32, settings.device);
  const double seconds = time_of(5, [&] {
    gradients = team().sum(std::move(gradients));
    synchronize(settings.device);
  });
  const double count = team().count(),
               rate = 2 * (count - 1) / count * static_cast<double>(gradients.bytes()) / seconds / 1e9;
  result.update(
      {{"gradient_bytes", gradients.bytes()}, {"allreduce_seconds", seconds}, {"allreduce_gb_per_second", rate}});
  result["per_worker"] = together([&] {
    return Json{{"worker", team().rank()},
                {"host", team().host(team().rank())},
                {"device", to_string(settings.device)},
                {"threads", thread_count()},
                {"compute_seconds", compute}};
  });
  text += fmt::format(
      "\nall-reduce of {:.1f} MB: {:.4f} s, {:.2f} GB/s to and from each worker\n\nworker  compute, s  threads  device "
      " host",
      static_cast<double>(gradients.bytes()) / 1e6, seconds, rate);
  for (const Json& worker : result["per_worker"]) {
    text += fmt::format("\n{:>6}{:>12.4f}{:>9}  {:<8}{}", worker["worker"].get<int>(),
                        worker["compute_seconds"].get<double>(), worker["threads"].get<int>(),
                        worker["device"].get<std::string>(), worker["host"].get<std::string>());
  }
}

void time_steps(Task& task, const TapeOptions& options) {
  const Settings& settings = task.settings();
  Stepper stepper(task, options);
  data::Loader loader = task.training_loader(true);
  const int64_t steps = settings.steps.value_or(5), joint_size = std::min(task.joint_size(), task.training->size());
  const int64_t batch_size = std::min(task.batch_size(), joint_size);
  Progress progress(settings.warmup + steps);
  std::optional<Profile> profile;
  std::vector<double> seconds;
  Share next = next_batch(task, loader);
  const auto take_step = [&] {
    const Tensor loss = !settings.inference           ? stepper.step(next.batch, settings.learning_rate, next.terms)
                        : next.batch.inputs.defined() ? task.loss(next.batch).value()
                                                      : Tensor::zeros({});
    // Synthetic data times the machine, not the loader. Real data is loaded while a GPU takes the step.
    if (!settings.synthetic() || !settings.source.empty()) next = next_batch(task, loader);
    loss.item();
  };
  for (int64_t step = 0; step < settings.warmup + steps; ++step) {
    if (settings.profile && step == settings.warmup) profile.emplace();
    seconds.push_back(time_of(1, take_step));
    progress.advance(joint_size, "timing");
  }
  const double step = median({seconds.begin() + settings.warmup, seconds.end()}),
               rate = static_cast<double>(joint_size) / step;
  Json result{{"model", task.model()},
              {"batch_size", batch_size},
              {"parameters", task.network().parameter_count()},
              {"workers", team().count()},
              {"step_seconds", step},
              {"samples_per_second", rate},
              {"first_step_seconds", seconds[0]},
              {"threads", thread_count()},
              {"instruction_set", instruction_set()}};
  std::string text =
      fmt::format("{} at batch {} on {}: {:.2f} samples/s, {:.4f} s a step (the first took {:.2f} s), {}", task.model(),
                  batch_size, machine_text(settings), rate, step, seconds[0], add_machine(settings, result));
  if (profile) add_profile(*profile, steps, result, text);
  if (team().count() > 1 && !settings.inference) {
    stepper.go_alone();
    add_workers(task, time_of(steps, [&] { stepper.step(next.batch, settings.learning_rate, next.terms).item(); }),
                result, text);
  }
  print_result(settings, result, text);
}

}  // namespace

int bench(const Settings& settings) {
  const auto [task, options] = ready_task(settings);
  settings.input_only ? time_input(*task) : time_steps(*task, options);
  return 0;
}

}  // namespace spool::app
