#include <spool/apps/tasks/memory_need.hpp>

#include <fmt/format.h>

#include <spool/apps/tasks/descent.hpp>
#include <spool/core/profile.hpp>
#include <spool/training/memory_plan.hpp>

namespace spool::app {
namespace {

using training::MemoryPlan;

struct Rehearsal {
  int64_t peak;
  TapeStatistics statistics;
};

/// Training, or else inference, on the meta device.
Rehearsal rehearse(Task& task, const data::Batch& batch, bool training, std::optional<int64_t> budget = {}) {
  task.build(Device::meta());
  reset_peak_memory(Device::meta());
  task.network().train(training);
  TapeStatistics statistics;
  if (training) {
    const auto optimizer = make_optimizer(task.settings().optimizer, task.network());
    training::TrainerOptions options = step_options(task, {.memory_budget = budget});
    options.cuda_graph = false;
    training::Stepper stepper(task.network(), *optimizer, task.objective(), task.step_size(), options);
    const int64_t averaged = task.settings().optimizer.ema ? task.network().parameter_count() : 0;
    const Tensor average = Tensor::empty({averaged}, DType::float32, Device::meta());
    for (int step = 0; step < 2; ++step)
      stepper.step(batch, task.terms(batch));  // the first makes the optimizer's state
    statistics = stepper.statistics;
  } else {
    task.loss(batch);
  }
  return {memory_use(Device::meta()).peak_bytes, statistics};
}

int64_t tensors_of(Task& task, int64_t batch_size, bool training) {
  return rehearse(task, task.example(batch_size), training).peak;
}
int64_t least_tensors_of(Task& task, int64_t batch_size) {
  return rehearse(task, task.largest_example(batch_size), true, 0).peak;
}

/// The bytes of the operands and the result of the largest convolution.
int64_t largest_convolution(Task& task, int64_t batch_size) {
  const Profile profile;
  task.loss(task.largest_example(std::min(batch_size, task.batch_size())));
  double bytes = 0;
  for (const Profile::Entry& entry : profile.entries)
    bytes = std::max(bytes, entry.kernel == "conv2d" ? entry.bytes : 0);
  return static_cast<int64_t>(bytes);
}

MemoryPlan plan_for(Task& task, int64_t batch_size) {
  const DataSettings& data = task.settings().data;
  const Device device = task.settings().machine.device;
  task.build(Device::meta());
  return {task.network(),
          task.largest_example(batch_size).inputs,
          {.threads = data.loader_threads, .prefetch = data.prefetch},
          task.workers(),
          {.device = device,
           .decodes_images = !data.synthetic(),
           .passing_bytes = task.start_bytes(),
           .convolution_bytes = device.is_cuda() ? largest_convolution(task, batch_size) : 0}};
}

std::string in_mebibytes(int64_t bytes) { return with_commas(mebibytes(bytes)) + " MiB"; }

/// 95% of what the process has or can still take, of which the largest budget is 98%.
int64_t automatic_budget(const MemoryPlan& plan) { return plan.largest_budget() / 98 * 95; }

/// Returns the bytes that are to spare.
int64_t refuse_unless_free(Task& task, int64_t batch_size, bool training) {
  const Device device = task.settings().machine.device;
  const MemoryPlan plan = plan_for(task, batch_size);
  const int64_t needed = tensors_of(task, batch_size, training), available = plan.free_bytes();
  if (needed <= available) return available - needed;
  int64_t fitting = batch_size / 2;
  while (fitting > 0 && tensors_of(task, fitting, training) > available / 10 * 9) fitting /= 2;
  std::string advice =
      fitting > 0 ? fmt::format("--batch-size {} would fit.", fitting) : "Use a smaller model or input.";
  if (training) {
    const int64_t least = plan.all_for(least_tensors_of(task, batch_size));
    advice += least <= automatic_budget(plan)
                  ? " Or keep the batch, and pass --memory-budget auto."
                  : fmt::format(" Even with --memory-budget, this batch needs {}.", in_mebibytes(least));
  }
  throw OutOfMemory(fmt::format("{} with a batch of {} needs {} of memory{}, but {} are free. {}", task.model(),
                                std::min(batch_size, task.batch_size()), in_mebibytes(needed),
                                device == Device::cpu() ? "" : " on " + to_string(device), in_mebibytes(available),
                                advice));
}

TapeOptions share_out_budget(Task& task, int64_t batch_size) {
  const MachineSettings& settings = task.settings().machine;
  const Device device = settings.device;
  if (device != Device::cpu() && !settings.spill_dir.empty())
    throw Error("--spill-dir is for the CPU: a GPU spills to the host's memory.");
  const Tape check_folder({.spill_dir = settings.spill_dir});
  const bool automatic = settings.memory_budget == MachineSettings::automatic;
  const MemoryPlan plan = plan_for(task, batch_size);
  const int64_t budget = automatic ? automatic_budget(plan) : std::min(*settings.memory_budget, plan.largest_budget());
  const int64_t tensors = plan.tensors_within(budget), least = least_tensors_of(task, batch_size);
  if (tensors < least + least / 1000) {
    const std::string smallest = fmt::format("{}MiB", mebibytes(plan.all_for(least + least / 1000)));
    throw OutOfMemory(fmt::format(
        "{} with a batch of {} {}. Use {}a smaller batch.", task.model(), std::min(batch_size, task.batch_size()),
        budget == settings.memory_budget
            ? "does not fit in " + in_mebibytes(budget)
            : fmt::format("needs at least {}, but {} are free", smallest, in_mebibytes(budget)),
        budget == settings.memory_budget ? "--memory-budget " + smallest + " or more, or " : ""));
  }
  const int64_t needed = rehearse(task, task.largest_example(batch_size), true).peak;
  if (automatic && needed <= tensors / 4 * 3) return {};
  const TapeStatistics expected = rehearse(task, task.example(batch_size), true, tensors).statistics;
  note(fmt::format("memory budget: {}{}, of which {} for tensors; {}", in_mebibytes(budget),
                   budget == settings.memory_budget ? "" : " (what is free)", in_mebibytes(tensors),
                   needed <= tensors
                       ? "all of them fit"
                       : fmt::format("a step repeats {}{:.0f}% of its forward pass",
                                     device == Device::cpu() && settings.spill_dir.empty() ? "about " : "up to ",
                                     100 * expected.replayed_work / expected.recorded_work)));
  return plan.keep_to(budget, settings.spill_dir, needed);
}

}  // namespace

MemoryNeed training_need(Task& task, int64_t batch_size) {
  const MemoryPlan plan = plan_for(task, batch_size);
  const int64_t tensors = tensors_of(task, batch_size, true), least = least_tensors_of(task, batch_size);
  return {tensors, plan.all_for(tensors), plan.all_for(least + least / 1000)};
}

TapeOptions build_if_it_fits(Task& task, int64_t samples, bool training) {
  const int64_t batch_size = std::min(task.step_size(), samples);
  TapeOptions options;
  int64_t spare = 0;
  if (task.settings().machine.memory_budget) {
    options = share_out_budget(task, batch_size);
  } else {
    spare = refuse_unless_free(task, batch_size, training);
  }
  task.build(task.settings().machine.device);
  task.network().train(training);
  if (!training && spare >= 4 * task.network().parameter_count() * int64_t{sizeof(float)})
    task.network().pack_weights();
  return options;
}

ReadyTask ready_task(const Job& job, Purpose purpose) {
  const Settings& settings = job.settings;
  const Workers& workers = job.workers;
  const bool scoring = purpose == Purpose::scoring;
  ReadyTask ready;
  const std::vector<Json> found = gather_json(workers, [&] {
    Task& task = *(ready.task = make_task(job, purpose));
    const int64_t samples = (scoring ? task.validation_data : task.training_data)->size();
    if (!settings.bench.input_only)
      ready.options =
          build_if_it_fits(task, (samples - 1) / workers.count() + 1, !scoring && !settings.bench.inference);
    Json own{{"has_gpu", settings.machine.device.is_cuda()},
             {"validation", task.validation_data ? task.validation_data->size() : 0}};
    if (workers.count() > 1 && !scoring) own["facts"] = task.facts();
    for (const Setting& setting : job.config.to_repeat) {  // each may have read its own config file
      if (setting.name != "device" && !setting.name.ends_with("threads")) own["--" + setting.name] = setting.values;
    }
    return own;
  });
  const auto other = std::find_if(found.begin(), found.end(), [&](const Json& facts) { return facts != found[0]; });
  training::on_first_worker(workers, [&] {
    if (other == found.end()) return;
    throw Error(fmt::format("{} and {} {}", workers.host(0), workers.host(static_cast<int>(other - found.begin())),
                            other->at("has_gpu") != found[0]["has_gpu"]
                                ? "do not both have a GPU. Pass --device."
                                : "have other data, weights or settings under the same paths. Copy them again."));
  });
  const MachineSettings& machine = settings.machine;
  if (machine.device == Device::cpu() && !machine.precision && !settings.bench.input_only && workers.rank() == 0 &&
      cpu_gains_from_bf16())
    note("this processor is faster with --precision bf16; --precision fp32 leaves out this note");
  return ready;
}

}  // namespace spool::app
