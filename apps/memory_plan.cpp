#include <spool/apps/memory_plan.hpp>

#include <fmt/format.h>

#include <spool/apps/stepper.hpp>
#include <spool/core/profile.hpp>

namespace spool::app {
namespace {

constexpr int64_t mebibyte = 1 << 20;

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
    Stepper stepper(task, {.memory_budget = budget});
    for (int step = 0; step < 2; ++step)
      stepper.step(batch, 0, task.terms(batch));  // the first makes the optimizer's state
    statistics = stepper.statistics();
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

/// cuDNN's largest workspace, and the copies that a GPU keeps of the weights.
int64_t library_bytes(Task& task, int64_t batch_size) {
  task.build(Device::meta());
  const Profile profile;
  task.loss(task.largest_example(std::min(batch_size, task.batch_size())));
  double convolved = 0;
  for (const Profile::Entry& entry : profile.entries)
    convolved = std::max(convolved, entry.kernel == "conv2d" ? entry.bytes : 0);
  const std::vector<Gpus::Gpu> gpus = find_gpus().devices;
  const int index = task.settings().device.index();
  const Precision precision = current_precision();
  int64_t copied = 0;
  for (const Parameter& parameter : task.network().parameters()) {
    const int64_t bytes = size_of(detail::stored_as(precision));
    if (bytes == 2 || parameter.shape().rank() == 4) copied += bytes * parameter.shape().elements();
  }
  return copied + detail::largest_workspace(precision, static_cast<int64_t>(convolved),
                                            index < std::ssize(gpus) ? gpus[index].bytes : INT64_MAX);
}

/// What takes memory beside a step's tensors.
struct Overhead {
  int64_t outside;  // of the allocator
  int64_t inside;   // of it: workspaces, and on the CPU the loader's batches
  double spread;    // what it holds for each byte of tensors, since blocks do not pack perfectly

  Overhead(Task& task, int64_t batch_size) {
    const Settings& settings = task.settings();
    const Tensor inputs = task.largest_example(batch_size).inputs;
    const int64_t batch =
        inputs.dtype() == DType::float32 ? inputs.size() : 2 * inputs.bytes();  // images wait as bytes
    if (settings.device.is_cuda()) {
      // CUDA's context, the libraries' kernels and NCCL's buffers; then uploads under way.
      *this = {(team().count() > 1 ? 1408 : 896) * mebibyte + std::min(3 * batch + 16 * mebibyte, 320 * mebibyte),
               library_bytes(task, batch_size), 1.25};
      return;
    }
    const int64_t threads = settings.loader_threads;
    const int64_t decoding = inputs.dtype() == DType::float32 && !settings.synthetic() ? threads * 96 * mebibyte : 0;
    const int64_t queue = (std::max<int64_t>(settings.prefetch, threads) + threads + 1) * batch;
    *this = {resident_memory() - task.start_bytes() + (team().count() > 1 ? 64 : 40) * mebibyte + decoding,
             queue + (32 + 16 * thread_count()) * mebibyte, 1.01};
  }
  Overhead(int64_t beside, int64_t within, double factor) : outside(beside), inside(within), spread(factor) {}

  /// Rounded up, so that the figure holds for the next run too, whose own size differs a little.
  int64_t all_for(int64_t tensors) const {
    return (outside + inside + static_cast<int64_t>(static_cast<double>(tensors) * spread)) / (8 * mebibyte) * 8 *
               mebibyte +
           16 * mebibyte;
  }
  int64_t tensors_within(int64_t all) const {
    return static_cast<int64_t>(static_cast<double>(all - outside - inside) / spread);
  }
};

std::string in_mebibytes(int64_t bytes) { return with_commas(mebibytes(bytes)) + " MiB"; }

/// The workers on one machine share the CPU's memory evenly.
int64_t free_share(Device device) {
  return available_memory(device) / (device == Device::cpu() ? team().local_count() : 1);
}

/// What this process has or can still take, as a budget counts it.
int64_t obtainable(Device device) {
  return free_share(device) + (device == Device::cpu() ? resident_memory() : 512 * mebibyte);  // CUDA's context
}

int64_t automatic_budget(Device device) { return obtainable(device) / 20 * 19; }

void refuse_unless_free(Task& task, int64_t batch_size, bool training) {
  const Device device = task.settings().device;
  const int64_t needed = tensors_of(task, batch_size, training), available = free_share(device);
  if (needed <= available) return;
  int64_t fitting = batch_size / 2;
  while (fitting > 0 && tensors_of(task, fitting, training) > available / 10 * 9) fitting /= 2;
  std::string advice =
      fitting > 0 ? fmt::format("--batch-size {} would fit.", fitting) : "Use a smaller model or input.";
  if (training) {
    const int64_t least = Overhead(task, batch_size).all_for(least_tensors_of(task, batch_size));
    advice += least <= automatic_budget(device)
                  ? " Or keep the batch, and pass --memory-budget auto."
                  : fmt::format(" Even with --memory-budget, this batch needs {}.", in_mebibytes(least));
  }
  throw OutOfMemory(fmt::format("{} with a batch of {} needs {} of memory{}, but {} are free. {}", task.model(),
                                std::min(batch_size, task.batch_size()), in_mebibytes(needed),
                                device == Device::cpu() ? "" : " on " + to_string(device), in_mebibytes(available),
                                advice));
}

TapeOptions share_out_budget(Task& task, int64_t batch_size) {
  const Settings& settings = task.settings();
  const Device device = settings.device;
  if (device != Device::cpu() && !settings.spill_dir.empty())
    throw Error("--spill-dir is for the CPU: a GPU spills to the host's memory.");
  const Tape check_folder({.spill_dir = settings.spill_dir});
  const bool automatic = settings.memory_budget == Settings::automatic;
  const int64_t budget =
      automatic ? automatic_budget(device) : std::min(*settings.memory_budget, obtainable(device) / 50 * 49);
  const Overhead overhead(task, batch_size);
  const int64_t tensors = overhead.tensors_within(budget), least = least_tensors_of(task, batch_size);
  if (tensors < least + least / 1000) {
    const std::string smallest = fmt::format("{}MiB", mebibytes(overhead.all_for(least + least / 1000)));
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
  limit_cache(device, std::min(budget - overhead.outside, 2 * (needed + overhead.inside)));
  // Data that is held as tensors is in the overhead, but a tape counts it too.
  const int64_t data = device == Device::cpu() ? memory_use(device).bytes - task.start_bytes() : 0;
  return {tensors + data, settings.spill_dir};
}

}  // namespace

MemoryNeed training_need(Task& task, int64_t batch_size) {
  const Overhead overhead(task, batch_size);
  const int64_t tensors = tensors_of(task, batch_size, true), least = least_tensors_of(task, batch_size);
  return {tensors, overhead.all_for(tensors), overhead.all_for(least + least / 1000)};
}

TapeOptions build_if_it_fits(Task& task, int64_t samples, bool training) {
  const int64_t batch_size = std::min(task.step_size(), samples);
  TapeOptions options;
  if (task.settings().memory_budget) {
    options = share_out_budget(task, batch_size);
  } else {
    refuse_unless_free(task, batch_size, training);
  }
  task.build(task.settings().device);
  task.network().train(training);
  return options;
}

ReadyTask ready_task(const Settings& settings) {
  ReadyTask ready;
  const std::vector<Json> found = together([&] {
    Task& task = *(ready.task = make_task(settings));
    const int64_t samples = (settings.command == "eval" ? task.validation : task.training)->size();
    if (!settings.input_only)
      ready.options =
          build_if_it_fits(task, (samples - 1) / team().count() + 1, settings.command != "eval" && !settings.inference);
    Json own{settings.device.is_cuda(), task.validation ? task.validation->size() : 0};
    if (team().count() > 1 && settings.command != "eval") own.push_back(task.facts());
    for (const Setting& setting : settings.to_repeat) {  // each may have read its own config file
      if (setting.name != "device" && !setting.name.ends_with("threads")) own.push_back(setting.values);
    }
    return own;
  });
  const auto other = std::find_if(found.begin(), found.end(), [&](const Json& facts) { return facts != found[0]; });
  on_first_worker([&] {
    if (other != found.end()) {
      throw Error(fmt::format(
          fmt::runtime(other->at(0) != found[0][0]
                           ? "{} and {} do not both have a GPU. Pass --device."
                           : "{} and {} have other data, weights or settings under the same paths. Copy them again."),
          team().host(0), team().host(static_cast<int>(other - found.begin()))));
    }
  });
  return ready;
}

}  // namespace spool::app
