// spool bench: the speed of training steps, of inference, or of the loader alone.
#include <fmt/format.h>

#include <cmath>
#include <spool/apps/cluster/cluster.hpp>
#include <spool/apps/commands/commands.hpp>
#include <spool/apps/report/profile_table.hpp>
#include <spool/training/stepper.hpp>

namespace spool::app {
namespace {

struct Counts {
  int64_t samples = 0, terms = 0;
};

struct Share : Counts {  // the counts are those of all workers
  data::Batch batch;
};

/// The next batch, of this epoch or the next.
Share next_batch(const tasks::Session& session, data::Loader& loader) {
  Share next;
  for (int64_t attempt = 0; attempt <= loader.batches_per_epoch(); ++attempt) {
    const auto load = [&] {
      next.batch = loader.next().value_or(data::Batch());
      return next.batch.inputs.defined() ? Counts{next.batch.inputs.shape()[0], session.objective().terms(next.batch)}
                                         : Counts();
    };
    for (const Counts& theirs : training::together(session.workers, load)) {
      next.samples += theirs.samples;
      next.terms += theirs.terms;
    }
    if (next.samples > 0) return next;
  }
  throw Error("none of the samples could be read.");
}

training::Plan plan_of(const Job& job, int64_t steps) {
  return {.steps_taken = 0,
          .steps = job.settings.warmup + steps,
          .epochs = 0,
          .resumed = false,
          .worker = job.workers.rank()};
}

/// All that a figure depends on, beside the model and the batch size.
Json conditions_of(const Settings& settings, const tasks::Session& session, int64_t steps) {
  constexpr std::array optimizers{"adam", "adamw", "sgd", "rmsprop"};
  const Device device = settings.fit.device;
  const bool trains = !settings.inference && !settings.input_only;
  const Shape input = session.example(1).inputs.shape();
  return {{"mode", trains               ? "training"
                   : settings.inference ? "inference"
                                        : "input"},
          {"steps", steps},
          {"warmup", settings.warmup},
          {"image_size", input.rank() == 4 ? Json(input[1]) : Json()},
          {"optimizer", trains ? Json(optimizers.at(static_cast<size_t>(*session.options.optimizer))) : Json()},
          {"data", without_secrets(session.task.options.data)},
          {"processor", processor_name()},
          {"gpu", device.is_cuda() ? Json(find_gpus().devices.at(device.index()).name) : Json()},
          {"version", version()}};
}

/// Batches come in waves, one from each thread, so whole waves are timed. They start from an empty queue: the rate
/// cannot be that of draining one.
void time_input(const Job& job, tasks::Session& session) {
  Reporter& reporter = job.reporter;
  const Settings& settings = job.settings;
  data::Loader loader = session.training_loader();
  const int64_t threads = settings.fit.loader_threads,
                steps = (settings.fit.steps.value_or(100) + threads - 1) / threads * threads;
  reporter.on_begin(plan_of(job, steps));
  Progress progress(settings.warmup + steps);
  int64_t taken = 0;
  const auto take = [&](int64_t batches) {
    double samples = 0;
    for (; batches > 0; --batches) {
      const Stopwatch lap;
      const int64_t size = next_batch(session, loader).samples;
      samples += static_cast<double>(size);
      reporter.on_step({++taken, 0, size, lap.seconds(), NAN, 0});
      progress.advance(size, "loading");
    }
    return samples;
  };
  take(settings.warmup);
  loader.load_state(loader.state());
  const Stopwatch stopwatch;
  const double samples = take(steps), seconds = stopwatch.seconds(), batch_rate = static_cast<double>(steps) / seconds;
  const int64_t memory = mebibytes(peak_resident_memory());
  Json result{{"model", session.task.model},
              {"batch_size", session.batch_size()},
              {"step_seconds", 1 / batch_rate},
              {"batches_per_second", batch_rate},
              {"samples_per_second", samples / seconds},
              {"loader_threads", settings.fit.loader_threads},
              {"peak_rss_mib", memory}};
  result.update(conditions_of(settings, session, steps));
  reporter.conclude(result,
                    fmt::format("input alone, on {} threads: {:.1f} samples/s, {:.2f} batches/s, peak memory {} MiB",
                                settings.fit.loader_threads, samples / seconds, batch_rate, with_commas(memory)));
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
void add_workers(const Job& job, const tasks::Session& session, double compute, Json& result, std::string& text) {
  const Settings& settings = job.settings;
  const Workers& workers = session.workers;
  int64_t size = 0;
  for (const Parameter& parameter : session.network()->parameters())
    size += parameter.trainable() ? parameter.shape().elements() : 0;
  Tensor gradients = Tensor::zeros({size}, settings.fit.gradient_dtype, settings.fit.device);
  const double seconds = time_of(workers, 5, [&] {
    gradients = workers.sum(std::move(gradients));
    synchronize(settings.fit.device);
  });
  const double count = workers.count(),
               rate = 2 * (count - 1) / count * static_cast<double>(gradients.bytes()) / seconds / 1e9;
  result.update(
      {{"gradient_bytes", gradients.bytes()}, {"allreduce_seconds", seconds}, {"allreduce_gb_per_second", rate}});
  result["per_worker"] = gather_json(workers, [&] {
    return Json{{"worker", workers.rank()},
                {"host", workers.host(workers.rank())},
                {"device", to_string(settings.fit.device)},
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

void time_steps(const Job& job, tasks::Session& session) {
  Reporter& reporter = job.reporter;
  const Settings& settings = job.settings;
  const Workers& workers = session.workers;
  const auto optimizer = session.make_optimizer();
  training::TrainerOptions options = session.step_options();
  std::optional<training::Stepper> stepper(std::in_place, *session.network(), *optimizer, session.objective(),
                                           session.step_size(), options);
  stepper->set_tape_options(session.tape_options());
  data::Loader loader = session.training_loader(true);
  const int64_t steps = settings.fit.steps.value_or(5),
                joint_size = std::min(session.step_size() * workers.count(), session.task.training->size());
  const int64_t batch_size = std::min(session.batch_size(), joint_size);
  Progress progress(settings.warmup + steps);
  std::optional<Profile> profile;
  std::vector<double> seconds;
  Share next = next_batch(session, loader);
  reporter.on_begin(plan_of(job, steps));
  double last_loss = NAN;
  const auto take_step = [&] {
    const Tensor loss = !settings.inference           ? stepper->step(next.batch, next.terms)
                        : next.batch.inputs.defined() ? session.objective().loss(next.batch).value()
                                                      : Tensor::zeros({});
    // Synthetic data times the machine, not the loader. Real data is loaded while a GPU takes the step.
    if (!session.task.options.is_synthetic()) next = next_batch(session, loader);
    last_loss = loss.item();
  };
  for (int64_t step = 0; step < settings.warmup + steps; ++step) {
    if (settings.profile && step == settings.warmup) profile.emplace();
    seconds.push_back(time_of(workers, 1, take_step));
    reporter.on_step({step + 1, 0, joint_size, seconds.back(), last_loss, optimizer->learning_rate()});
    if (step == 1 && settings.fit.cuda_graph && !stepper->graph.obstacle().empty())
      note("--cuda-graph: the step stays plain, since " + stepper->graph.obstacle());
    progress.advance(joint_size, "timing");
  }
  const double step = median({seconds.begin() + settings.warmup, seconds.end()}),
               rate = static_cast<double>(joint_size) / step;
  Json result{{"model", session.task.model},
              {"batch_size", batch_size},
              {"parameters", session.network()->parameter_count()},
              {"workers", workers.count()},
              {"step_seconds", step},
              {"samples_per_second", rate},
              {"first_step_seconds", seconds[0]},
              {"threads", thread_count()},
              {"instruction_set", instruction_set()}};
  const auto [fastest, slowest] = std::minmax_element(seconds.begin() + settings.warmup, seconds.end());
  const double spread = (*slowest - *fastest) / step;
  result.update({{"fastest_step_seconds", *fastest}, {"slowest_step_seconds", *slowest}, {"spread", spread}});
  result.update(conditions_of(settings, session, steps));
  if (settings.fit.device.is_cuda()) result["cuda_graph"] = stepper->graph.replays() > 0;
  std::string text = fmt::format(
      "{} at batch {} on {}: {:.2f} samples/s, {:.4f} s a step (spread {:.0f}%; the first took {:.2f} s), {}",
      session.task.model, batch_size, machine_text(settings.fit.device, workers.count()), rate, step, 100 * spread,
      seconds[0], add_machine(settings.fit.device, result));
  if (profile) {
    const std::vector<Profile::Entry> entries = std::move(profile->entries);
    profile.reset();
    add_profile(entries, steps, measure_limits(settings.fit.device), result, text);
  }
  if (workers.count() > 1 && !settings.inference) {
    options.workers = nullptr;
    stepper.emplace(*session.network(), *optimizer, session.objective(), session.step_size(), options);
    stepper->set_tape_options(session.tape_options());
    add_workers(job, session, time_of(workers, steps, [&] { stepper->step(next.batch, next.terms).item(); }), result,
                text);
  }
  reporter.conclude(result, text);
}

}  // namespace

int bench(Job& job) {
  Settings& settings = job.settings;
  tasks::TaskOptions& options = settings.task;
  options.timing = true;
  if (options.data.empty() && settings.text.source.empty()) options.data = "synthetic";
  if (settings.input_only && options.model.empty() && !options.weights && job.medium() == Medium::images)
    options.model = "resnet50";
  training::ProgressBar notes;
  settings.fit.observers = {&notes};
  tasks::Session session(job.make_task(), settings.fit);
  if (!settings.input_only)
    training::together(job.workers, [&] { session.prepare(!settings.inference, session.task.training->size()); });
  settings.input_only ? time_input(job, session) : time_steps(job, session);
  return 0;
}

}  // namespace spool::app
