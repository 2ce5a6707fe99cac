// spool bench: the speed of training steps, of inference, or of the loader alone.
#include <fmt/format.h>

#include <spool/apps/commands.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/apps/stepper.hpp>
#include <spool/core/profile.hpp>

namespace spool::app {
namespace {

/// The next batch, of this epoch or the next.
data::Batch next_batch(data::Loader& loader) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (std::optional<data::Batch> batch = loader.next()) return *batch;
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
  data::Loader loader = task.loader(task.training, true);
  // Batches come in waves, one from each thread, so the clock starts at the end of one.
  for (int64_t step = 0;
       step < (settings.warmup + settings.loader_threads - 1) / settings.loader_threads * settings.loader_threads;
       ++step)
    next_batch(loader);
  const int64_t steps = settings.steps.value_or(100);
  Progress progress(steps);
  const Stopwatch stopwatch;
  double samples = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t size = next_batch(loader).inputs.shape()[0];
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

void time_steps(Task& task) {
  const Settings& settings = task.settings();
  Stepper stepper(task, build_if_it_fits(task, task.training->size(), !settings.inference));
  data::Loader loader = task.loader(task.training, true, true);
  const int64_t steps = settings.steps.value_or(5), batch_size = std::min(task.batch_size(), task.training->size());
  Progress progress(settings.warmup + steps);
  std::optional<Profile> profile;
  std::vector<double> seconds;
  data::Batch batch = next_batch(loader);
  for (int64_t step = 0; step < settings.warmup + steps; ++step) {
    if (settings.profile && step == settings.warmup) profile.emplace();
    const Stopwatch stopwatch;
    const Tensor loss = settings.inference ? task.loss(batch).value() : stepper.step(batch, settings.learning_rate);
    // Synthetic data times the machine, not the loader. Real data is loaded while a GPU takes the step.
    if (!settings.synthetic() || !settings.source.empty()) batch = next_batch(loader);
    loss.item();
    seconds.push_back(stopwatch.seconds());
    progress.advance(batch_size, "timing");
  }
  const double step = median({seconds.begin() + settings.warmup, seconds.end()}),
               rate = static_cast<double>(batch_size) / step;
  Json result{{"model", task.model()},
              {"batch_size", batch_size},
              {"parameters", task.network().parameter_count()},
              {"step_seconds", step},
              {"samples_per_second", rate},
              {"first_step_seconds", seconds[0]},
              {"threads", thread_count()},
              {"instruction_set", instruction_set()}};
  std::string text =
      fmt::format("{} at batch {} on {}: {:.2f} samples/s, {:.4f} s a step (the first took {:.2f} s), {}", task.model(),
                  batch_size, machine_text(settings), rate, step, seconds[0], add_machine(settings, result));
  if (profile) add_profile(*profile, steps, result, text);
  print_result(settings, result, text);
}

}  // namespace

int bench(const Settings& settings) {
  const std::unique_ptr<Task> task = make_task(settings);
  settings.input_only ? time_input(*task) : time_steps(*task);
  return 0;
}

}  // namespace spool::app
