// What a run says: at its start, in its metrics, and at its end.
#include <spool/apps/run.hpp>

#include <fmt/format.h>

#include <spool/core/io/file_system.hpp>
#include <utility>

namespace spool::app {

void Run::introduce() const {
  note(fmt::format("{}: {} parameters; {} samples in batches of {}; {} steps on {}{}", task_.model(),
                   with_commas(task_.network().parameter_count()), with_commas(task_.training->size()),
                   with_commas(task_.joint_size()), with_commas(steps_), machine_text(settings_),
                   saving_ ? "" : "; without --out, nothing is saved"));
  if (saving_ && step_ < steps_) saver_->save_config();
  if (!resumed_) return;
  note(fmt::format("{} after {} steps", step_ < steps_ ? "resuming" : "the run has finished", with_commas(step_)));
  if (step_ < steps_ && std::abs(schedule_(step_) - next_rate_) > 1e-3 * next_rate_)
    note(fmt::format("the learning rate jumps from {:.3g} to {:.3g}", next_rate_, schedule_(step_)));
}

void Run::record(int64_t epoch) {
  Json figures{{"epoch", epoch}, {"learning_rate", schedule_(step_ - 1)}};
  figures.update(std::exchange(recent_, {}).figures());
  figures.update(load_.read(settings_.device));
  on_first_worker([&] { saver_->add_figures(step_, figures); });
}

bool Run::workers_agree() const {
  const std::vector<Json> digests = together([&] {
    Digest digest;
    for (const Parameter& parameter : task_.network().parameters()) {
      const Tensor value = parameter.value().to(Device::cpu());
      digest.add({static_cast<const char*>(value.data<void>()), static_cast<size_t>(value.bytes())});
    }
    return digest.text();
  });
  return std::count(digests.begin(), digests.end(), digests[0]) == team().count();
}

void Run::report(bool unheard) {
  const int64_t skipped = task_.skipped();
  const double rate = run_.samples / run_.seconds, waiting = run_.waited / run_.seconds;
  Json result{{"model", task_.model()},
              {"steps", step_},
              {"finished", finished_},
              {"loss", loss_},
              {"parameters", task_.network().parameter_count()},
              {"workers", team().count()},
              {"samples_per_second", rate},
              {"data_wait_share", waiting},
              {"skipped_files", skipped}};
  std::string text = fmt::format("{} {} steps in {}: loss {:.4f}, {:.1f} samples/s, {:.0f}% waiting for data, {}",
                                 finished_ ? "trained" : "stopped after", with_commas(step_), clock_text(run_.seconds),
                                 loss_, rate, 100 * waiting, add_machine(settings_, result));
  if (const auto& scaler = stepper_.scaler()) {
    result.update({{"skipped_steps", scaler->skipped_steps()}, {"loss_scale", scaler->current_scale()}});
    text += fmt::format("\nsteps skipped after an overflow: {}; the loss scale is {}", scaler->skipped_steps(),
                        scaler->current_scale());
  }
  if (!scores_.json.is_null() && validated_ == step_) {
    for (const auto& [name, value] : scores_.json.items()) result["val_" + name] = value;
    text += "\nvalidation " + scores_text(scores_.json);
  }
  if (skipped > 0) text += fmt::format("\nskipped files: {}", skipped);
  if (saving_) {
    result["weights"] = join_path(settings_.out, RunFolder::model);
    text +=
        "\nweights: " + join_path(settings_.out, RunFolder::model) + (finished_ ? "" : "; --resume continues the run");
  }
  if (team().count() > 1 && (result["workers_agree"] = workers_agree()) == false)
    note("the workers' parameters have drifted apart. Their processors or libraries may differ");
  if (!unheard) reporter_.end(settings_, result, text);
}

}  // namespace spool::app
