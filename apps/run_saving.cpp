// A run's checkpoints: what they hold, when they are safe to write, and how a run goes on from one.
#include <spool/apps/run.hpp>

#include <fmt/format.h>

namespace spool::app {

void Run::open_checkpoint(RunFolder* folder) {
  std::vector<Checkpoint::Part> parts{{"optimizer", stepper_.optimizer()},
                                      {"loader", bookmark_},
                                      {"step", step_},
                                      {"lead", lead_},
                                      {"workers", workers_},
                                      {"accumulate", accumulate_},
                                      {"validated", validated_},
                                      {"next_rate", next_rate_},
                                      {"loss", loss_},
                                      {"overflows", overflows_},
                                      {"run", run_},
                                      {"epoch", epoch_},
                                      {"recent", recent_},
                                      {"scores", scores_}};
  if (stepper_.scaler()) parts.emplace_back("loss_scale", *stepper_.scaler());
  resumed_ = together([&] { return folder != nullptr && saver_.emplace(*folder, task_, parts).resumed(); })[0];
  parts.insert(parts.end(), {{"model", task_.network()}, {"random", generator()}});
  for (const Checkpoint::Part& part : resumed_&& team().count() > 1 ? parts : std::vector<Checkpoint::Part>()) {
    NamedTensors state = team().broadcast(part.state());
    if (team().rank() > 0) part.load_state(std::move(state));
  }
  if (workers_ != team().count() || accumulate_ != settings_.accumulate) regroup();
  plan();
}

void Run::regroup() {
  note(
      fmt::format("workers and --accumulate were {} and {}, and are now {} and {}: the bits will differ from an "
                  "uninterrupted run's",
                  workers_, accumulate_, team().count(), settings_.accumulate));
  lead_ = loader_.epoch() * loader_.batches_per_epoch() + loader_.state().at("batch").to_vector<int64_t>()[0] - step_;
  bookmark_.position = loader_.state();
  workers_ = team().count();
  accumulate_ = settings_.accumulate;
}

void Run::saving_on_failure(const std::function<void()>& action) {
  try {
    action();
  } catch (const Diverged&) {
    throw;
  } catch (const std::exception&) {
    collect(0);
    if (saving_ && step_ > saved_step_) {
      save();
      note(fmt::format("a checkpoint after {} steps is in {}; --resume continues from it", step_, settings_.out));
    }
    throw;
  }
}

void Run::save_if_sound(const data::Batch& batch) {
  collect(0);
  const std::vector<Json> sound = together([&] { return stepper_.is_sound(batch); });
  if (std::find(sound.begin(), sound.end(), false) == sound.end()) save();
}

void Run::save() {
  next_rate_ = schedule_(step_);
  on_first_worker([&] { saver_->save(); });
  saved_step_ = step_;
  lap_ = {};
}

}  // namespace spool::app
