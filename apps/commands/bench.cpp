// spool bench: the speed of training steps, of inference, or of the loader alone.
#include <fmt/format.h>

#include <cmath>
#include <spool/apps/commands/commands.hpp>
#include <spool/apps/report/profile_table.hpp>
#include <spool/apps/tasks/descent.hpp>
#include <spool/apps/tasks/memory_need.hpp>

namespace spool::app {
namespace {

struct Counts {
  int64_t samples = 0, terms = 0;
};

struct Share : Counts {  // the counts are those of all workers
  data::Batch batch;
};

/// The next batch, of this epoch or the next.
Share next_batch(Task& task, data::Loader& loader) {
  Share next;
  for (int64_t attempt = 0; attempt <= loader.batches_per_epoch(); ++attempt) {
    const auto load = [&] {
      next.batch = loader.next().value_or(data::Batch());
      return next.batch.inputs.defined() ? Counts{next.batch.inputs.shape()[0], task.terms(next.batch)} : Counts();
    };
    for (const Counts& theirs : training::together(task.workers(), load)) {
      next.samples += theirs.samples;
      next.terms += theirs.terms;
    }
    if (next.samples > 0) return next;
  }
  throw Error("none of the samples could be read.");
}

training::Plan plan_of(const Task& task, int64_t steps) {
  return {.steps_taken = 0,
          .steps = task.settings().bench.warmup + steps,
          .epochs = 0,
          .resumed = false,
          .worker = task.workers().rank()};
}

/// All that a figure depends on, beside the model and the batch size.
Json conditions_of(const Task& task, int64_t steps) {
  const Settings& settings = task.settings();
  const Device device = settings.machine.device;
  const bool trains = !settings.bench.inference && !settings.bench.input_only;
  const Shape input = task.example(1).inputs.shape();
  return {
      {"mode", trains                     ? "training"
               : settings.bench.inference ? "inference"
                                          : "input"},
      {"steps", steps},
      {"warmup", settings.bench.warmup},
      {"image_size", input.rank() == 4 ? Json(input[1]) : Json()},
      {"optimizer", trains ? Json(OptimizerSettings::names.at(static_cast<size_t>(settings.optimizer.kind))) : Json()},
      {"data", without_secrets(settings.text.source.empty() ? settings.data.path : settings.text.source)},
      {"processor", processor_name()},
      {"gpu", device.is_cuda() ? Json(find_gpus().devices.at(device.index()).name) : Json()},
      {"version", version()}};
}

/// Batches come in waves, one from each thread, so whole waves are timed. They start from an empty queue: the rate
/// cannot be that of draining one.
void time_input(Task& task, Reporter& reporter) {
  const Settings& settings = task.settings();
  data::Loader loader = task.training_loader();
  const int64_t threads = settings.data.loader_threads,
                steps = (settings.bench.steps.value_or(100) + threads - 1) / threads * threads;
  reporter.on_begin(plan_of(task, steps));
  Progress progress(settings.bench.warmup + steps);
  int64_t taken = 0;
  const auto take = [&](int64_t batches) {
    double samples = 0;
    for (; batches > 0; --batches) {
      const Stopwatch lap;
      const int64_t size = next_batch(task, loader).samples;
      samples += static_cast<double>(size);
      reporter.on_step({++taken, 0, size, lap.seconds(), NAN, 0});
      progress.advance(size, "loading");
    }
    return samples;
  };
  take(settings.bench.warmup);
  loader.load_state(loader.state());
  const Stopwatch stopwatch;
  const double samples = take(steps), seconds = stopwatch.seconds(), batch_rate = static_cast<double>(steps) / seconds;
  const int64_t memory = mebibytes(peak_resident_memory());
  Json result{{"model", task.model()},
              {"batch_size", task.batch_size()},
              {"step_seconds", 1 / batch_rate},
              {"batches_per_second", batch_rate},
              {"samples_per_second", samples / seconds},
              {"loader_threads", settings.data.loader_threads},
              {"peak_rss_mib", memory}};
  result.update(conditions_of(task, steps));
  reporter.conclude(result,
                    fmt::format("input alone, on {} threads: {:.1f} samples/s, {:.2f} batches/s, peak memory {} MiB",
                                settings.data.loader_threads, samples / seconds, batch_rate, with_commas(memory)));
}

/// The median seconds of some calls of `work`, which must wait for its device.
double time_of(const Workers& workers, int64_t calls, const std::function<void()>& work) {
  std::vector<double> seconds(calls);
  for (double& time : seconds) {
    workers.gather("");  // all start together
    const Stopwatch stopwatch;
    work();
    time = stopwatch.seconds();
  }
  return median(seconds);
}

/// For accepting a cluster: each worker's step with no communication, and the sum of the gradients with no step.
void add_workers(Task& task, double compute, Json& result, std::string& text) {
  const Settings& settings = task.settings();
  const Workers& workers = task.workers();
  int64_t size = 0;
  for (const Parameter& parameter : task.network().parameters())
    size += parameter.trainable() ? parameter.shape().elements() : 0;
  Tensor gradients = Tensor::zeros({size}, settings.cluster.gradient_dtype, settings.machine.device);
  const double seconds = time_of(workers, 5, [&] {
    gradients = workers.sum(std::move(gradients));
    synchronize(settings.machine.device);
  });
  const double count = workers.count(),
               rate = 2 * (count - 1) / count * static_cast<double>(gradients.bytes()) / seconds / 1e9;
  result.update(
      {{"gradient_bytes", gradients.bytes()}, {"allreduce_seconds", seconds}, {"allreduce_gb_per_second", rate}});
  result["per_worker"] = gather_json(workers, [&] {
    return Json{{"worker", workers.rank()},
                {"host", workers.host(workers.rank())},
                {"device", to_string(settings.machine.device)},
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

void time_steps(Task& task, const TapeOptions& tape, Reporter& reporter) {
  const Settings& settings = task.settings();
  const Workers& workers = task.workers();
  const auto optimizer = make_optimizer(settings.optimizer, task.network());
  training::TrainerOptions options = step_options(task, tape);
  std::optional<training::Stepper> stepper(std::in_place, task.network(), *optimizer, task.objective(),
                                           task.step_size(), options);
  data::Loader loader = task.training_loader(true);
  const int64_t steps = settings.bench.steps.value_or(5),
                joint_size = std::min(task.joint_size(), task.training_data->size());
  const int64_t batch_size = std::min(task.batch_size(), joint_size);
  Progress progress(settings.bench.warmup + steps);
  std::optional<Profile> profile;
  std::vector<double> seconds;
  Share next = next_batch(task, loader);
  reporter.on_begin(plan_of(task, steps));
  double last_loss = NAN;
  const auto take_step = [&] {
    const Tensor loss = !settings.bench.inference     ? stepper->step(next.batch, next.terms)
                        : next.batch.inputs.defined() ? task.loss(next.batch).value()
                                                      : Tensor::zeros({});
    // Synthetic data times the machine, not the loader. Real data is loaded while a GPU takes the step.
    if (!settings.data.synthetic() || !settings.text.source.empty()) next = next_batch(task, loader);
    last_loss = loss.item();
  };
  for (int64_t step = 0; step < settings.bench.warmup + steps; ++step) {
    if (settings.bench.profile && step == settings.bench.warmup) profile.emplace();
    seconds.push_back(time_of(workers, 1, take_step));
    reporter.on_step({step + 1, 0, joint_size, seconds.back(), last_loss, optimizer->learning_rate()});
    if (step == 1) note_plain_steps(settings.machine, *stepper);
    progress.advance(joint_size, "timing");
  }
  const double step = median({seconds.begin() + settings.bench.warmup, seconds.end()}),
               rate = static_cast<double>(joint_size) / step;
  Json result{{"model", task.model()},
              {"batch_size", batch_size},
              {"parameters", task.network().parameter_count()},
              {"workers", workers.count()},
              {"step_seconds", step},
              {"samples_per_second", rate},
              {"first_step_seconds", seconds[0]},
              {"threads", thread_count()},
              {"instruction_set", instruction_set()}};
  const auto [fastest, slowest] = std::minmax_element(seconds.begin() + settings.bench.warmup, seconds.end());
  const double spread = (*slowest - *fastest) / step;
  result.update({{"fastest_step_seconds", *fastest}, {"slowest_step_seconds", *slowest}, {"spread", spread}});
  result.update(conditions_of(task, steps));
  if (settings.machine.device.is_cuda()) result["cuda_graph"] = stepper->graph.replays() > 0;
  std::string text = fmt::format(
      "{} at batch {} on {}: {:.2f} samples/s, {:.4f} s a step (spread {:.0f}%; the first took {:.2f} s), {}",
      task.model(), batch_size, machine_text(settings.machine.device, workers.count()), rate, step, 100 * spread,
      seconds[0], add_machine(settings.machine.device, result));
  if (profile) {
    const std::vector<Profile::Entry> entries = std::move(profile->entries);
    profile.reset();
    add_profile(entries, steps, measure_limits(settings.machine.device), result, text);
  }
  if (workers.count() > 1 && !settings.bench.inference) {
    options.workers = nullptr;
    stepper.emplace(task.network(), *optimizer, task.objective(), task.step_size(), options);
    add_workers(task, time_of(workers, steps, [&] { stepper->step(next.batch, next.terms).item(); }), result, text);
  }
  reporter.conclude(result, text);
}

}  // namespace

int bench(const Job& job) {
  const auto [task, tape] = ready_task(job, Purpose::timing);
  job.settings.bench.input_only ? time_input(*task, job.reporter) : time_steps(*task, tape, job.reporter);
  return 0;
}

}  // namespace spool::app
