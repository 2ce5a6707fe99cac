// What comes before the loop's first step: its observers, its checkpoint, its length and its memory.
#include <fmt/format.h>

#include <spool/training/loop.hpp>
#include <spool/training/memory_plan.hpp>
#include <spool/training/observers/saver.hpp>
#include <spool/training/observers/validator.hpp>
#include <spool/training/together.hpp>

namespace spool::detail {

Loop::Loop(nn::Module& module, optim::Optimizer& descent, data::Loader& batches, training::Objective goal,
           training::TrainerOptions given)
    : network(module),
      optimizer(descent),
      loader(batches),
      objective(std::move(goal)),
      options(std::move(given)),
      workers(workers_of(options)),
      stepper(network, optimizer, objective, loader.options().batch_size, options),
      state{.loader = {loader}, .workers = workers.count(), .accumulate = options.accumulate},
      epochs_(options.epochs.value_or(options.steps ? INT64_MAX : 1)) {
  const char* op = "Trainer";
  for (const std::optional<int64_t>& count :
       {options.epochs, options.steps, options.checkpoint_every, options.record_every})
    require(count.value_or(1) > 0, op, option("epochs"), ", ", option("steps"), ", ", option("checkpoint_every"),
            " and ", "`record_every`", " must be positive, not ", count.value_or(1), ".");
  require(options.warmup_epochs >= 0, op, option("warmup_epochs"), " must not be negative.");
  require(!options.out.empty() || !(options.resume || options.checkpoint_every), op, option("resume"), " and ",
          option("checkpoint_every"), " need ", option("out"), ".");
  require(!(options.resume && options.overwrite), op, option("resume"), " and ", option("overwrite"),
          " exclude each other.");
  require(loader.options().workers == workers.count() && loader.options().worker == workers.rank(), op,
          "the loader takes the share of worker ", loader.options().worker, " of ", loader.options().workers,
          ", but this is worker ", workers.rank(), " of ", workers.count(), ". Give both the same workers.");
  require(options.validation.loader != &loader, op, "validation needs a loader of its own.");
  require(!options.patience || (*options.patience > 0 && options.validation.samples > 0), op, option("patience"),
          " must be positive, and needs validation data.");
  if (options.ema) average.emplace(network, *options.ema);
  start_over(loader);
  state.loader.position = loader.state();
}

void Loop::begin() {
  clock_ = {};
  if (!is_set_up_) set_up();
  if (average) average->show(false);  // after an earlier `fit`
  first_step_ = state.step;
  const training::Plan plan{state.step, steps_,         (steps_ + state.lead - 1) / loader.batches_per_epoch() + 1,
                            resumed,    workers.rank(), network.parameter_count()};
  for (const auto& observer : observers_) observer->on_begin(plan);
  const double rate = rate_at(state.step);
  if (resumed && state.step < steps_ && std::abs(rate - state.next_rate) > 1e-3 * state.next_rate)
    note(fmt::format("the learning rate jumps from {:.3g} to {:.3g}", state.next_rate, rate));
}

void Loop::set_up() {
  training::together(workers, [&] { make_schedule(); });  // it may refuse, and must do so before the folder changes
  std::vector<std::shared_ptr<training::Observer>> own;
  if (options.validation.samples > 0) own.push_back(std::make_shared<Validator>(*this));
  if (!options.out.empty()) {
    const auto saver = std::make_shared<Saver>(*this);
    own.insert(own.begin(), saver->recorder());
    own.push_back(saver);
    saved_step = state.step;
    if (state.workers != workers.count() || state.accumulate != options.accumulate) regroup();
    make_schedule();
  }
  observers_.insert(observers_.begin(), own.begin(), own.end());
  is_set_up_ = true;
}

/// An epoch now has another number of steps. The schedule keeps its place in the epochs.
void Loop::regroup() {
  note(text("workers and ", option("accumulate"), " were ", state.workers, " and ", state.accumulate, ", and are now ",
            workers.count(), " and ", options.accumulate, ": the bits will differ from an uninterrupted run's"));
  state.loader.position = loader.state();
  state.lead =
      loader.epoch() * loader.batches_per_epoch() + state.loader.position.at("batch").item<int64_t>() - state.step;
  state.workers = workers.count();
  state.accumulate = options.accumulate;
}

void Loop::make_schedule() {
  const int64_t per_epoch = loader.batches_per_epoch();
  steps_ = std::min(options.steps.value_or(INT64_MAX / 4),
                    std::min(epochs_, INT64_MAX / 2 / per_epoch) * per_epoch - state.lead);
  if (!options.schedule && options.warmup_epochs == 0) return;
  schedule_ = optim::with_warmup(options.schedule ? options.schedule(steps_ + state.lead, per_epoch)
                                                  : optim::constant_schedule(optimizer.learning_rate()),
                                 std::llround(options.warmup_epochs * static_cast<double>(per_epoch)));
}

void Loop::keep_to_budget(const data::Batch& batch) {
  const Tensor queued = Tensor::empty(batch.inputs.shape(), training::queued_dtype(*loader.dataset()), Device::meta());
  const training::MemoryPlan plan(network, queued, loader.options(), workers, {.device = device()});
  const int64_t budget = std::min(*options.memory_budget, plan.largest_budget());
  if (plan.tensors_within(budget) <= 0) {
    throw OutOfMemory(text("a ", option("memory_budget"), " of ", budget >> 20,
                           " MiB leaves nothing for tensors: the rest needs ", plan.all_for(0) >> 20,
                           " MiB. Raise it."));
  }
  stepper.set_tape_options(plan.keep_to(budget, options.spill_dir));
}

}  // namespace spool::detail
