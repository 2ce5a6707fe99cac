// How much memory a session needs, from steps on the meta device, and how a budget is shared out.
#include <fmt/format.h>

#include <spool/core/profile.hpp>
#include <spool/core/wording.hpp>
#include <spool/inference/translator.hpp>
#include <spool/tasks/session.hpp>
#include <spool/training/memory_plan.hpp>
#include <spool/training/stepper.hpp>

namespace spool::tasks {

using training::MemoryPlan;
using wording::option;

namespace {

struct Rehearsal {
  int64_t peak;  // of the tensors, in bytes
  TapeStatistics statistics;
};

Rehearsal rehearse(Session& session, const data::Batch& batch, bool training, std::optional<int64_t> budget = {}) {
  session.build(Device::meta());
  nn::Module& network = *session.network();
  const training::Objective objective = session.objective();
  reset_peak_memory(Device::meta());
  network.train(training);
  if (!training) return objective.loss(batch), Rehearsal{memory_use(Device::meta()).peak_bytes, {}};

  const auto optimizer = session.make_optimizer();
  training::TrainerOptions options = session.step_options();
  options.cuda_graph = false;
  training::Stepper stepper(network, *optimizer, objective, session.step_size(), options);
  stepper.set_tape_options({.memory_budget = budget});
  const Tensor average =
      Tensor::empty({session.options.ema ? network.parameter_count() : 0}, DType::float32, Device::meta());
  for (int step = 0; step < 2; ++step)
    stepper.step(batch, objective.terms(batch));  // the first makes the optimizer's state
  return {memory_use(Device::meta()).peak_bytes, stepper.statistics};
}

/// With a margin, since the tape's choices may differ a little under another budget.
int64_t least_tensors(Session& session, int64_t size) {
  const int64_t least = rehearse(session, session.example(size, true), true, 0).peak;
  return least + least / 1000;
}

/// The bytes of the operands and the result of the largest convolution.
int64_t largest_convolution(const Session& session, int64_t size) {
  const Profile profile;
  session.objective().loss(session.example(std::min(size, session.batch_size()), true));
  double bytes = 0;
  for (const Profile::Entry& entry : profile.entries)
    bytes = std::max(bytes, entry.kernel == "conv2d" ? entry.bytes : 0);
  return static_cast<int64_t>(bytes);
}

MemoryPlan plan_for(Session& session, int64_t size) {
  const Task& task = session.task;
  const Device device = session.options.device;
  session.build(Device::meta());
  int64_t file_bytes = 0;
  for (const auto& [name, tensor] : task.options.weights ? task.options.weights.file().tensors : NamedTensors())
    file_bytes += task.is_all_state ? 0 : tensor.bytes();
  const Tensor inputs = session.example(size, true).inputs;
  const data::DatasetPointer& samples = task.training ? task.training : task.test.samples;
  return {*session.network(),
          Tensor::empty(inputs.shape(), samples ? training::queued_dtype(*samples) : inputs.dtype(), Device::meta()),
          {.threads = session.options.loader_threads, .prefetch = session.options.prefetch},
          session.workers,
          {.device = device,
           .decodes_images = !task.options.is_synthetic(),
           .passing_bytes = file_bytes,
           .convolution_bytes = device.is_cuda() ? largest_convolution(session, size) : 0}};
}

std::string in_mebibytes(int64_t bytes) { return wording::with_commas(mebibytes(bytes)) + " MiB"; }

/// `room` is the most that the tensors may take.
[[noreturn]] void refuse(Session& session, int64_t size, bool training, const std::string& problem, int64_t room,
                         std::string advice) {
  int64_t fitting = std::min(size, session.batch_size()) / 2;
  while (fitting > 0 && rehearse(session, session.example(fitting), training).peak > room / 10 * 9) fitting /= 2;
  advice += fitting > 0 ? option("batch_size", std::to_string(fitting)) + " would fit."
                        : "Use a smaller batch, model or input.";
  throw OutOfMemory(fmt::format("{} with a batch of {} {}. {}", session.task.model,
                                std::min(size, session.batch_size()), problem, advice));
}

/// A budget changes no result, so a batch that does not fit gets one unasked: 95% of the memory that the process can
/// take.
TapeOptions share_out(Session& session, const MemoryPlan& plan, int64_t size) {
  const FitOptions& options = session.options;
  if (options.device != Device::cpu() && !options.spill_dir.empty())
    throw Error(option("spill_dir") + " is for the CPU: a GPU spills to the host's memory.");
  const Tape check_folder({.spill_dir = options.spill_dir});

  const int64_t budget =
      options.memory_budget ? std::min(*options.memory_budget, plan.largest_budget()) : plan.largest_budget() / 98 * 95;
  const int64_t tensors = plan.tensors_within(budget),
                needed = rehearse(session, session.example(size, true), true).peak;
  if (!options.memory_budget && needed <= tensors / 4 * 3) return {};
  const bool as_given = budget == options.memory_budget;
  if (const int64_t least = least_tensors(session, size); tensors < least) {
    if (!options.memory_budget && needed <= plan.free_bytes()) return {};  // the plan's reserves are generous
    const std::string smallest = fmt::format("{}MiB", mebibytes(plan.all_for(least)));
    refuse(session, size, true,
           as_given ? "does not fit in " + in_mebibytes(budget)
                    : fmt::format("needs at least {}, but {} are free", smallest, in_mebibytes(budget)),
           as_given ? tensors : plan.free_bytes(),
           as_given ? fmt::format("Use {} or more. ", option("memory_budget", smallest)) : "");
  }

  const TapeStatistics expected = rehearse(session, session.example(size), true, tensors).statistics;
  const bool spills = options.device != Device::cpu() || !options.spill_dir.empty();
  session.note(fmt::format(
      "memory budget: {}{}, of which {} for tensors; {}", in_mebibytes(budget), as_given ? "" : " (what is free)",
      in_mebibytes(tensors),
      needed <= tensors ? "all of them fit"
                        : fmt::format("a step repeats {} {:.0f}% of its forward pass", spills ? "up to" : "about",
                                      100 * expected.replayed_work / expected.recorded_work)));
  return plan.keep_to(budget, options.spill_dir, needed);
}

}  // namespace

MemoryNeed Session::memory_need() {
  const MemoryPlan plan = plan_for(*this, batch_size());
  const int64_t tensors = rehearse(*this, example(batch_size()), true).peak;
  return {tensors, plan.all_for(tensors), plan.all_for(least_tensors(*this, batch_size()))};
}

void Session::prepare(bool training, int64_t samples) {
  const int64_t size = std::min(step_size(), (samples - 1) / workers.count() + 1);
  const MemoryPlan plan = plan_for(*this, size);
  int64_t spare = 0;
  if (training) {
    tape_options_ = share_out(*this, plan, size);
  } else {
    const int64_t needed = rehearse(*this, example(size), false).peak, free = plan.free_bytes();
    if (spare = free - needed; spare < 0)
      refuse(*this, size, false,
             fmt::format("needs {} of memory, but {} are free", in_mebibytes(needed), in_mebibytes(free)), free, "");
  }
  build(options.device);
  network_->train(training);
  const bool has_room = spare >= 4 * network_->parameter_count() * int64_t{sizeof(float)};
  if ((task.packs_weights && has_room) || current_precision() == Precision::int8) network_->pack_weights();
  if (current_precision() == Precision::int8) detail::keep_only_int8(*network_);
}

}  // namespace spool::tasks
