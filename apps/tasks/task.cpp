#include <spool/apps/tasks/task.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/tasks/image_task.hpp>
#include <spool/apps/tasks/text_task.hpp>
#include <spool/training/stop_signals.hpp>

namespace spool::app {

void Task::build(Device device) {
  const DeviceScope scope(device);
  set_seed(settings().data.seed);
  network_ = make_network();
  if (!settings().model.freeze.empty()) freeze(device != Device::meta());
  if (start_.file) load_start();
}

Parameters Task::head_parameters() const {
  Parameters last = network_->parameters();
  std::erase_if(last, [&](const Parameter& parameter) { return !parameter.name().starts_with(head() + "."); });
  if (last.empty())
    throw Error(
        fmt::format("{} has no layer '{}'. Give its last layer's name as the `head` of its row.", model(), head()));
  return last;
}

void Task::freeze(bool announce) {
  const Parameters parameters = network_->parameters();
  std::vector<std::string> layers;  // the outermost
  for (const Parameter& parameter : parameters)
    layers.push_back(parameter.name().substr(0, parameter.name().find('.')));
  layers.erase(std::unique(layers.begin(), layers.end()), layers.end());
  for (std::string name : settings().model.freeze) {
    std::erase(name, ' ');
    if (name.ends_with('.')) name.pop_back();
    if (small_letters(name) == "backbone") {
      const Parameters last = head_parameters();
      for (const Parameter& parameter : parameters) {
        const auto same = [&](const Parameter& other) { return other.name() == parameter.name(); };
        if (std::none_of(last.begin(), last.end(), same))
          network_->freeze(parameter.name().substr(0, parameter.name().rfind('.')));
      }
    } else if (name.empty() || network_->freeze(name) == 0) {
      throw Error(
          fmt::format("--freeze: {} has no layer '{}'. It has {}, and their parts; see `spool info --model {}`.",
                      model(), name, fmt::join(layers, ", "), model()));
    }
  }
  int64_t trained = 0;
  for (const Parameter& parameter : parameters) trained += parameter.trainable() ? parameter.shape().elements() : 0;
  if (trained == 0) throw Error("--freeze leaves nothing to train.");
  if (announce) {
    note(fmt::format(
        "--freeze leaves {} parameters to train{}", with_commas(trained),
        settings().model.weights.empty() ? "; without --weights, the others keep their random values" : ""));
  }
}

std::string Task::way_out_of_misfit() const {
  const std::string advice = start_.described ? "" : advice_on_model(*start_.file, job_.models);
  const bool own = advice.find(" " + model() + " ") != std::string::npos || advice.ends_with(" " + model() + ".");
  return advice.empty() || own ? "Check that the classes and channels are those that it was trained on." : advice;
}

void Task::load_start() {
  NamedTensors tensors = start_.file->tensors;
  for (const Parameter& parameter : new_head ? head_parameters() : Parameters())
    tensors[parameter.name()] = parameter.value();
  try {
    network_->load_state(tensors);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}\n{}", without_secrets(start_.file->path), error.what(), way_out_of_misfit()));
  }
  if (Device::current() == Device::meta()) return;
  if (const auto name = find_non_finite(start_.file->tensors))
    throw Error(fmt::format("{}: '{}' holds NaN or infinity.", without_secrets(start_.file->path), *name));
  start_.file.reset();
}

int64_t Task::start_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : start_.file ? start_.file->tensors : NamedTensors()) bytes += tensor.bytes();
  return bytes;
}

Metadata Task::facts() const {
  std::vector<std::string> frozen = settings().model.freeze;
  std::sort(frozen.begin(), frozen.end());
  Metadata facts{
      {"--batch-size", std::to_string(batch_size())},
      {"--seed", std::to_string(settings().data.seed)},
      {"--optimizer", OptimizerSettings::names.at(static_cast<size_t>(settings().optimizer.kind))},
      {"--freeze", fmt::format("{}", fmt::join(frozen, ","))},
      {"--val-split", settings().data.validation_share ? fmt::format("{}", *settings().data.validation_share) : ""},
      {"--split-seed", settings().data.split_seed ? std::to_string(*settings().data.split_seed) : ""},
      {"--ema", settings().optimizer.ema ? "given" : ""},
      {"--stratify", settings().data.stratify ? "given" : ""},
      {"loss scaling (--precision fp16)", current_precision() == Precision::fp16 ? "on" : "off"},
      {"the training data",
       settings().data.synthetic() && settings().text.source.empty()
           ? "synthetic" + (settings().images.synthetic_batches
                                ? fmt::format(", {} batches", *settings().images.synthetic_batches)
                                : "")
           : fmt::format("{} samples (digest {})", with_commas(training_data->size()), digest_data().text())}};
  const Json description = Json::parse(describe().at("spool.model"));
  for (const auto& [key, value] : description.items()) {
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    Digest digest;
    digest.add(text);
    facts[key == "name" ? "--model" : "the model's " + key] =
        text.size() <= 200
            ? text
            : fmt::format("{}digest {}", value.is_array() ? fmt::format("{} with the ", value.size()) : "",
                          digest.text());
  }
  return facts;
}

void Task::remember_samples(Samples samples, Purpose purpose) {
  if (settings().data.synthetic() && settings().text.source.empty()) return;
  if (purpose == Purpose::scoring && start_.file->metadata.contains(provenance_key))
    trained_on = count_trained_on(start_.file->metadata.at(provenance_key), samples, settings().data);
  if (purpose == Purpose::training) samples_ = std::move(samples);
}

Metadata Task::weights_metadata() const {
  Metadata metadata = describe();
  if (samples_) metadata[provenance_key] = provenance(*samples_, settings().data);
  return metadata;
}

void Task::require_finite(double result) {
  if (!std::isfinite(result))
    throw training::Diverged(
        "the network's output is NaN or infinite: its training diverged. Train with a lower --learning-rate.");
}

void Task::heed_signals() {
  if (training::stop_signal() != 0) throw training::Stopped();
}

training::Objective Task::objective() {
  return {[this](const data::Batch& batch) { return loss(batch); },
          [this](const data::Batch& batch) { return terms(batch); }};
}

data::Loader Task::training_loader(bool drop_last) {
  return loader(training_data, {.batch_size = step_size(),
                                .shuffle = true,
                                .drop_last = drop_last && training_data->size() >= joint_size(),
                                .worker = workers().rank(),
                                .workers = workers().count()});
}

data::Loader Task::loader(const data::DatasetPointer& dataset, data::LoaderOptions options) {
  options.seed = settings().data.seed;
  options.fill_shares = false;
  options.threads = settings().data.loader_threads;
  options.prefetch = settings().data.prefetch;
  options.device = batch_device();
  options.on_bad_sample = [this](const data::BadSample& bad) { skip(bad); };
  return data::Loader(dataset, std::move(options));
}

void Task::skip(const data::BadSample& bad) {
  if (settings().data.bad_files == DataSettings::BadFiles::stop) throw bad;
  if (!skipped_.insert(bad.what()).second) return;
  Progress::set_silent(false);  // only this worker knows
  note(fmt::format("skipped file {}: {}", skipped_.size(), bad.what()));
  Progress::set_silent(workers().rank() > 0);
}

int64_t Task::skipped() const {
  std::set<std::string> all;
  for (const Json& some : gather_json(workers(), [&] { return skipped_; }))
    all.merge(some.get<std::set<std::string>>());
  return std::ssize(all);
}

std::unique_ptr<Task> make_task(const Job& job, Purpose purpose) {
  const Settings& settings = job.settings;
  Start start(job);
  const bool text = !start.row;
  if (const std::string& flag = text ? settings.model.image_flag : settings.model.text_flag; !flag.empty()) {
    throw Error(
        fmt::format("{} is for {}, not for {}.", flag, text ? "the image models" : TranslatorInfo::model, start.model));
  }
  if (text) return std::make_unique<TextTask>(job, purpose, std::move(start));
  return std::make_unique<ImageTask>(job, purpose, std::move(start));
}

Words model_names(const nn::ImageModels& models) {
  Words names;
  for (const nn::ImageModel& row : models) names.push_back(row.name);
  names.emplace_back(TranslatorInfo::model);
  return names;
}

}  // namespace spool::app
