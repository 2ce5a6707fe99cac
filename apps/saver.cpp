// A kill may come between any two writes. So the metrics and the best weights are written before the checkpoint that
// counts on them, and a resumed run writes again whatever comes after it.
#include <spool/apps/saver.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/config.hpp>
#include <spool/core/io/file_system.hpp>
#include <utility>

namespace spool::app {
namespace {

/// Names the settings that a resumed run has changed, and was allowed to.
void announce_changes(const std::string& path, const std::vector<Setting>& now) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const Setting& setting : now) both[setting.name].second = fmt::format("{}", fmt::join(setting.values, ","));
  try {
    for (const Setting& setting : read_config(path))
      both[setting.name].first = fmt::format("{}", fmt::join(setting.values, ","));
  } catch (const Error&) {  // the checkpoint does without it
    return;
  }
  const auto shown = [](const std::string& value) { return value.empty() ? "not given" : value; };
  for (const auto& [name, values] : both) {
    if (values.first != values.second)
      note(fmt::format("--{} was {}, and is now {}", name, shown(values.first), shown(values.second)));
  }
}

}  // namespace

Saver::Saver(RunFolder& folder, const Task& task, std::vector<Checkpoint::Part> parts)
    : folder_(folder), task_(task), checkpoint_(make_checkpoint(std::move(parts))) {
  try {
    resumed_ = task.settings().resume && checkpoint_.load();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}\nThe folder is as it was. Its {} has the run's settings; --weights {} with another --out "
                    "starts anew from its weights.",
                    error.what(), RunFolder::config, folder / RunFolder::model));
  }
  folder.claim(resumed_);
  metrics_.emplace(folder, records_);
  const int64_t validation_size = task.validation ? task.validation->size() : 0;
  if (std::exchange(validation_size_, validation_size) != validation_size) best_score_ = -1;  // scores of other data
}

void Saver::save_config() const {
  const Settings& settings = task_.settings();
  const std::string before = folder_.read(RunFolder::config), path = folder_ / RunFolder::config;
  FileSystem& files = file_system(path);
  const bool given = !settings.config.empty() && files.identity(settings.config) == files.identity(path);
  if (given || !(before.empty() || before.starts_with(config_heading)))
    return note(path + " is yours, so it stays as it is");
  if (resumed_) announce_changes(path, settings.to_repeat);
  folder_.write(RunFolder::config, config_text(settings.to_repeat));
}

Checkpoint Saver::make_checkpoint(std::vector<Checkpoint::Part> parts) {
  parts.insert(parts.end(), {{"model", task_.network()},
                             {"records", records_},
                             {"best_score", best_score_},
                             {"best_loss", best_loss_},
                             {"validation_size", validation_size_}});
  return {folder_ / RunFolder::checkpoint, std::move(parts), task_.facts()};
}

bool Saver::due(int64_t step, int64_t saved_step) const {
  const std::optional<int64_t> every = task_.settings().checkpoint_every;
  return every ? step / *every > saved_step / *every : step > saved_step && unsaved_.seconds() >= 600;
}

void Saver::save() {
  task_.require_finite_weights();
  try {
    metrics_->write();
    records_ = metrics_->count();
    checkpoint_.save();
    task_.save(folder_ / RunFolder::model);
  } catch (const std::system_error& error) {
    throw std::runtime_error(fmt::format(
        "{}. Earlier files are whole. Once there is room, repeat the command with --resume.", error.what()));
  }
  unsaved_ = {};
}

void Saver::add_scores(int64_t step, int64_t epoch, const Json& scores) {
  Json figures{{"epoch", epoch}};
  for (const auto& [name, value] : scores.items()) {
    if (value.is_number_float()) figures["val_" + name] = value;
  }
  metrics_->add(step, figures);
  metrics_->write();
  const double score = scores[scores.contains("bleu") ? "bleu" : "accuracy"], loss = scores["loss"];
  if (std::pair(score, -loss) <= std::pair(best_score_, -best_loss_)) return;
  task_.save(folder_ / RunFolder::best);
  std::tie(best_score_, best_loss_) = std::pair(score, loss);
}

}  // namespace spool::app
