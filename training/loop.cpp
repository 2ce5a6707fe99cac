// The one training loop.
#include <spool/training/loop.hpp>

#include <spool/nn/batch_norm.hpp>
#include <spool/training/together.hpp>
#include <utility>

namespace spool::detail {

using training::together;

training::Summary Loop::run() {
  const PrecisionScope scope(options.precision);
  begin();
  bool finished = state.validated == state.step && out_of_patience();
  try {
    while (!finished) {
      const int64_t epoch = loader.epoch() + 1;
      if (!train_epoch(epoch)) break;
      if (state.validated != state.step) checkpoint_on_failure([&] { end_epoch(epoch); });
      finished = state.step >= steps_ || loader.epoch() >= epochs_ || out_of_patience();
    }
  } catch (const training::Stopped&) {  // NOLINT(bugprone-empty-catch): a resumed run validates again
  }
  checkpoint();
  return end(finished);
}

bool Loop::train_epoch(int64_t epoch) {
  const bool whole = loader.state().at("batch").item() == 0;
  const int64_t before = state.step;
  network.train();
  lap_ = {};
  Next next;
  while (state.step < steps_) {
    next = {};  // the last batch's memory first
    checkpoint_on_failure([&] { next = agree_on_next(); });
    if (!next.batch && whole && state.step == before) throw Error("none of the training samples could be read.");
    if (!next.batch || next.stop) break;
    if (next.samples == 0) continue;
    if (next.checkpoint) checkpoint_if_sound(*next.batch);
    take_step(next, epoch);
  }
  report_steps(0);
  return !next.stop;
}

void Loop::take_step(const Next& next, int64_t epoch) {
  if (options.memory_budget && state.step == first_step_) keep_to_budget(*next.batch);
  generator() = Random(~loader.options().seed).fork(state.step);  // workers may draw different numbers of keys
  optimizer.set_learning_rate(rate_at(state.step));
  const Tensor loss = stepper.step(*next.batch, next.terms);
  queue_.push_back({{++state.step, epoch, next.samples, 0, NAN, optimizer.learning_rate()},
                    loss.item_later(),
                    stepper.accuracy.defined() ? stepper.accuracy.item_later() : nullptr});
  if (average) average->update(state.step);
  if (options.cuda_graph && state.step == first_step_ + 2 && !stepper.graph.obstacle().empty())
    note(option("cuda_graph") + ": the step stays plain, since " + stepper.graph.obstacle());
  state.loader.position = loader.state();
  report_steps(loss.device().is_cuda() ? 1 : 0);  // a GPU has the next step to work on while the host waits for a loss
}

Loop::Next Loop::agree_on_next() {
  struct Own {
    int64_t samples, terms;
    double waited;
    bool stop, checkpoint;
  };
  Next next;
  const auto prepare = [&] {
    const double waited = loader.waited_seconds();
    next.batch = loader.next();
    const bool any = next.batch && next.batch->inputs.defined();
    // Even a time limit that is too short gets one step, so that repeating the run ends it.
    Own own{.samples = any ? next.batch->inputs.shape()[0] : 0,
            .terms = any ? objective.terms(*next.batch) : 0,
            .waited = loader.waited_seconds() - waited,
            .stop = state.step > first_step_ && clock_.seconds() >= options.time_limit.value_or(INFINITY),
            .checkpoint = false};
    for (const auto& observer : observers_) {
      own.stop = observer->wants_stop() || own.stop;
      own.checkpoint = observer->wants_checkpoint() || own.checkpoint;
    }
    return own;
  };
  for (const Own& theirs : together(workers, prepare)) {
    next.samples += theirs.samples;
    next.terms += theirs.terms;
    next.stop = next.stop || theirs.stop;
    next.checkpoint = next.checkpoint || theirs.checkpoint;
    state.add({.waited = theirs.waited / workers.count()});
  }
  return next;
}

/// Reads the losses of all but the last `left` steps. In fp16 an overflow only skips its step, unless it goes on.
void Loop::report_steps(size_t left) {
  while (queue_.size() > left) {
    training::Step step = queue_.front().step;
    step.loss = queue_.front().loss();
    if (queue_.front().accuracy) step.accuracy = queue_.front().accuracy();
    queue_.pop_front();
    state.overflows = std::isfinite(step.loss) ? 0 : state.overflows + 1;
    if (state.overflows > (stepper.scaler ? 20 : 0)) {
      together(workers, [&] {
        throw training::Diverged(text(
            "the loss became ", std::isnan(step.loss) ? "NaN" : "infinite", " at step ",
            step.number + 1 - state.overflows, ". Lower ", option("learning_rate"), ", or add ", option("clip_norm"),
            " or ", option("warmup_epochs"), stepper.scaler ? ", or use " + option("precision", "bf16") + "." : ".",
            saved_step > 0 ? text(" ", option("resume"), " continues from the checkpoint of step ", saved_step, ".")
                           : ""));
      });
    }
    const auto samples = static_cast<double>(step.samples);
    step.seconds = std::exchange(lap_, {}).seconds();
    state.add({.samples = samples, .seconds = step.seconds, .right = samples * step.accuracy.value_or(NAN)});
    if (state.overflows == 0) state.add({.loss = (state.loss = step.loss) * samples, .counted = samples});
    for (const auto& observer : observers_) observer->on_step(step);
  }
}

void Loop::end_epoch(int64_t epoch) {
  for (const auto& observer : observers_) {  // the scores are fresh for those that come after the validator
    observer->on_epoch({epoch, std::llround(state.epoch.samples), state.epoch.seconds, state.epoch.mean_loss(),
                        options.validation.samples > 0 ? state.last.scores : std::nullopt});
  }
  state.validated = state.step;
  state.last.epoch = epoch;
  state.last.epoch_loss = state.epoch.mean_loss();
  state.epoch = {};
}

/// The first worker decides, since it alone knows if the best weights were lost, and so are chosen anew.
bool Loop::out_of_patience() const {
  const LastScores& last = state.last;
  return options.patience && together(workers, [&] {
           return last.best_epoch >= 0 && std::isfinite(state.best_loss) &&
                  last.epoch - last.best_epoch >= *options.patience;
         })[0];
}

void Loop::with_final_weights(const std::function<void()>& action) {
  if (average) stepper.graph.reset();  // the tensors will have moved
  if (average) average->show(true);
  NamedTensors running = measures() ? network.buffers() : NamedTensors();
  for (auto& [name, tensor] : running) tensor = tensor.clone();
  const auto restore = [&] {
    if (!running.empty()) network.load_buffers(running);
    if (average) average->show(false);
  };
  try {
    measure_statistics();
    action();
  } catch (...) {
    restore();
    throw;
  }
  restore();
}

bool Loop::measures() const {
  const NamedTensors buffers = network.buffers();
  const auto is_statistic = [](const auto& buffer) { return buffer.first.ends_with("running_mean"); };
  return options.measures_statistics && std::any_of(buffers.begin(), buffers.end(), is_statistic);
}

// The batches are the first of the first epoch, whole on every worker, so the result follows from the weights alone.
void Loop::measure_statistics() {
  constexpr int64_t most_batches = 20;
  if (!measures()) return;
  stepper.graph.reset();
  if (measured_step_ == state.step) return network.load_buffers(measured_);

  data::LoaderOptions whole = loader.options();
  whole.batch_size = (whole.batch_size - 1) / options.accumulate + 1;
  std::tie(whole.worker, whole.workers, whole.prefetch) = std::tuple(0, 1, 1);
  whole.on_bad_sample = [](const data::BadSample&) {};  // the training reports it
  data::Loader batches(loader.dataset(), whole);
  const NoRecord no_record;
  const Random random = std::exchange(generator(), Random(whole.seed));
  const bool was_training = network.training();
  network.train();
  StatisticsPass pass;
  for (int64_t count = 0; count < most_batches && (count == 0 || pass.has_measured()); ++count) {
    const std::optional<data::Batch> batch = batches.next();
    if (!batch) break;
    pass.begin_batch(batch->inputs.shape()[0]);
    objective.loss(*batch);
  }
  network.train(was_training);
  generator() = random;
  measured_ = network.buffers();
  for (auto& [name, tensor] : measured_) tensor = tensor.clone();
  measured_step_ = state.step;
}

void Loop::checkpoint() {
  state.next_rate = rate_at(state.step);
  for (size_t i = observers_.size(); i-- > 0;) observers_[i]->on_checkpoint();  // the saver last
  if (!options.out.empty()) saved_step = state.step;
  lap_ = {};
}

/// Weights may be finite and still give NaN. They must not replace the last good checkpoint.
void Loop::checkpoint_if_sound(const data::Batch& batch) {
  report_steps(0);
  const std::vector<bool> sound = together(workers, [&] { return stepper.is_sound(batch); });
  if (std::count(sound.begin(), sound.end(), false) == 0) checkpoint();
}

/// Bad input or a lost server does the run's state no harm, so the failure need not cost the work.
void Loop::checkpoint_on_failure(const std::function<void()>& action) {
  try {
    action();
  } catch (const training::Diverged&) {
    throw;
  } catch (const std::exception& error) {
    if (workers.count() > 1 && !training::is_shared(error)) throw;  // the others would not join in
    report_steps(0);
    if (!options.out.empty() && state.step > saved_step) {
      checkpoint();
      note(text("a checkpoint after ", state.step, " steps is in ", options.out, "; ", option("resume"),
                " continues from it"));
    }
    throw;
  }
}

training::Summary Loop::end(bool finished) {
  const std::vector<size_t> digests = together(workers, [&] {
    size_t digest = 0;
    for (const Parameter& parameter : workers.count() > 1 ? network.parameters() : Parameters()) {
      const Tensor value = parameter.value().to(Device::cpu());
      digest = 31 * digest + std::hash<std::string_view>()(
                                 {static_cast<const char*>(value.data<void>()), static_cast<size_t>(value.bytes())});
    }
    return digest;
  });
  training::Summary summary{.steps = state.step,
                            .finished = finished,
                            .loss = state.loss,
                            .seconds = state.run.seconds,
                            .samples_per_second = state.run.samples_per_second(),
                            .data_wait_share = state.run.data_wait_share(),
                            .scores = state.validated == state.step ? state.last.scores : std::nullopt,
                            .workers_agree = std::count(digests.begin(), digests.end(), digests[0]) == workers.count(),
                            .best_epoch = std::max<int64_t>(state.last.best_epoch, 0),
                            .out_of_patience = finished && state.step < steps_ && out_of_patience()};
  if (std::isfinite(state.last.epoch_loss)) summary.epoch_loss = state.last.epoch_loss;
  stepper.graph.reset();
  if (average) average->show(true);
  measure_statistics();
  network.eval();
  if (!summary.workers_agree)
    note("the workers' parameters have drifted apart. Their processors or libraries may differ");
  for (const auto& observer : observers_) observer->on_end(summary);
  return summary;
}

void Loop::note(const std::string& line) {
  for (const auto& observer : observers_) observer->on_note(line);
}

}  // namespace spool::detail
