// spool bench: the speed of training steps, of inference, or of the loader alone.
#include <fmt/format.h>

#include <cmath>
#include <spool/apps/commands.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/apps/profile_table.hpp>
#include <spool/apps/stepper.hpp>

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

/// Batches come in waves, one from each thread, so whole waves are timed. They start from an empty queue: the rate
/// cannot be that of draining one.
void time_input(Task& task, Reporter& reporter) {
  const Settings& settings = task.settings();
  data::Loader loader = task.training_loader();
  const int64_t threads = settings.loader_threads,
                steps = (settings.steps.value_or(100) + threads - 1) / threads * threads;
  reporter.begin(settings, {settings.warmup + steps, 0, settings.warmup});
  Progress progress(settings.warmup + steps);
  int64_t taken = 0;
  const auto take = [&](int64_t batches) {
    double samples = 0;
    for (; batches > 0; --batches) {
      const Stopwatch lap;
      const int64_t size = next_batch(task, loader).samples;
      samples += static_cast<double>(size);
      reporter.step({++taken, size, lap.seconds(), NAN});
      progress.advance(size, "loading");
    }
    return samples;
  };
  take(settings.warmup);
  loader.load_state(loader.state());
  const Stopwatch stopwatch;
  const double samples = take(steps), seconds = stopwatch.seconds(), batch_rate = static_cast<double>(steps) / seconds;
  const int64_t memory = mebibytes(peak_resident_memory());
  reporter.end(settings,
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
  Tensor gradients = Tensor::zeros({size}, settings.gradient_dtype(), settings.device);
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

void time_steps(Task& task, const TapeOptions& options, Reporter& reporter) {
  const Settings& settings = task.settings();
  Stepper stepper(task, options);
  data::Loader loader = task.training_loader(true);
  const int64_t steps = settings.steps.value_or(5), joint_size = std::min(task.joint_size(), task.training->size());
  const int64_t batch_size = std::min(task.batch_size(), joint_size);
  Progress progress(settings.warmup + steps);
  std::optional<Profile> profile;
  std::vector<double> seconds;
  Share next = next_batch(task, loader);
  reporter.begin(settings, {settings.warmup + steps, 0, settings.warmup});
  double last_loss = NAN;
  const auto take_step = [&] {
    const Tensor loss = !settings.inference           ? stepper.step(next.batch, settings.learning_rate, next.terms)
                        : next.batch.inputs.defined() ? task.loss(next.batch).value()
                                                      : Tensor::zeros({});
    // Synthetic data times the machine, not the loader. Real data is loaded while a GPU takes the step.
    if (!settings.synthetic() || !settings.source.empty()) next = next_batch(task, loader);
    last_loss = loss.item();
  };
  for (int64_t step = 0; step < settings.warmup + steps; ++step) {
    if (settings.profile && step == settings.warmup) profile.emplace();
    seconds.push_back(time_of(1, take_step));
    reporter.step({step + 1, joint_size, seconds.back(), last_loss});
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
  if (settings.device.is_cuda()) result["cuda_graph"] = stepper.graph().replays() > 0;
  std::string text =
      fmt::format("{} at batch {} on {}: {:.2f} samples/s, {:.4f} s a step (the first took {:.2f} s), {}", task.model(),
                  batch_size, machine_text(settings), rate, step, seconds[0], add_machine(settings, result));
  if (profile) {
    const std::vector<Profile::Entry> entries = std::move(profile->entries);
    profile.reset();
    add_profile(entries, steps, measure_limits(settings.device), result, text);
  }
  if (team().count() > 1 && !settings.inference) {
    stepper.go_alone();
    add_workers(task, time_of(steps, [&] { stepper.step(next.batch, settings.learning_rate, next.terms).item(); }),
                result, text);
  }
  reporter.end(settings, result, text);
}

}  // namespace

int bench(const Settings& settings, Reporter& reporter) {
  const auto [task, options] = ready_task(settings);
  settings.input_only ? time_input(*task, reporter) : time_steps(*task, options, reporter);
  return 0;
}

}  // namespace spool::app
