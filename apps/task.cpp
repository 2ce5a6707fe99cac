#include <spool/apps/task.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/image_task.hpp>
#include <spool/apps/text_task.hpp>

namespace spool::app {

using detail::find_non_finite;

Start::Start(const Settings& settings) : model(settings.model) {
  if (!settings.weights.empty()) {
    file = load_safetensors(settings.weights);
    const std::string stored = detail::stored_model(settings.weights, file->metadata);
    described = !stored.empty();
    if (described && !model.empty() && model != stored)
      throw Error(fmt::format("{} holds a {}, not a {}. Leave out --model.", settings.weights, stored, model));
    if (described) model = stored;
  }
  if (model.empty() && settings.input_only)
    model = settings.text_flag.empty() && data::may_hold_images(settings.data) ? "resnet50" : detail::translator_name;
  if (model.empty()) {
    throw Error(file ? settings.weights +
                           " was not written by spool, so say which network it is for, such as --model resnet50."
                     : "say which network to use, such as --model resnet50.");
  }
}

void Task::build(Device device) {
  const DeviceScope scope(device);
  set_seed(settings_.seed);
  network_ = make_network();
  if (!settings_.freeze.empty()) freeze(device != Device::meta());
  if (start_.file) load_start();
}

void Task::freeze(bool announce) {
  const Parameters parameters = network_->parameters();
  std::vector<std::string> layers;  // the outermost
  for (const Parameter& parameter : parameters)
    layers.push_back(parameter.name().substr(0, parameter.name().find('.')));
  layers.erase(std::unique(layers.begin(), layers.end()), layers.end());
  for (std::string name : settings_.freeze) {
    std::erase(name, ' ');
    if (name.ends_with('.')) name.pop_back();
    if (name == "backbone") {
      for (const Parameter& parameter : parameters) {
        if (!parameter.name().starts_with(head() + "."))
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
    note(fmt::format("--freeze leaves {} parameters to train{}", with_commas(trained),
                     settings_.weights.empty() ? "; without --weights, the others keep their random values" : ""));
  }
}

void Task::load_start() {
  NamedTensors tensors = start_.file->tensors;
  for (const Parameter& parameter : new_head ? network_->parameters() : Parameters()) {
    if (parameter.name().starts_with(head() + ".")) tensors[parameter.name()] = parameter.value();
  }
  try {
    network_->load_state(tensors);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}: {}\nCheck that --model {} is the file's network, and that the classes and channels are those "
                    "that it was trained on.",
                    settings_.weights, error.what(), model()));
  }
  if (Device::current() == Device::meta()) return;
  if (const auto name = find_non_finite(start_.file->tensors))
    throw Error(fmt::format("{}: '{}' holds NaN or infinity.", settings_.weights, *name));
  start_.file.reset();
}

int64_t Task::start_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : start_.file ? start_.file->tensors : NamedTensors()) bytes += tensor.bytes();
  return bytes;
}

void Task::require_finite_weights() const {
  if (const auto name = find_non_finite(network_->state()))
    throw Diverged(
        fmt::format("'{}' has become NaN or infinite, so the weights were not saved. Lower --learning-rate.", *name));
}

void Task::save(const std::string& path) const { save_safetensors(path, {network_->state(), describe()}); }

Metadata Task::facts() const {
  std::vector<std::string> frozen = settings_.freeze;
  std::sort(frozen.begin(), frozen.end());
  Metadata facts{
      {"--batch-size", std::to_string(batch_size())},
      {"--seed", std::to_string(settings_.seed)},
      {"--optimizer", settings_.optimizer},
      {"--freeze", fmt::format("{}", fmt::join(frozen, ","))},
      {"--val-split", settings_.val_split ? fmt::format("{}", *settings_.val_split) : ""},
      {"loss scaling (--precision fp16)", current_precision() == Precision::fp16 ? "on" : "off"},
      {"the training data",
       settings_.synthetic() && settings_.source.empty()
           ? "synthetic" +
                 (settings_.synthetic_batches ? fmt::format(", {} batches", *settings_.synthetic_batches) : "")
           : fmt::format("{} samples (digest {})", with_commas(training->size()), digest_data().text())}};
  const Json description = Json::parse(describe().at(detail::description_key));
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

void Digest::add(std::string_view text) {
  for (const unsigned char byte : text) state_ = (state_ ^ byte) * 0x100000001b3;
  state_ *= 0x100000001b3;  // a zero byte ends it
}

std::string Digest::text() const { return fmt::format("{:016x}", state_); }

void Task::require_finite(double result) {
  if (!std::isfinite(result))
    throw Diverged(
        "the network's output is NaN or infinite: its training diverged. Train with a lower --learning-rate.");
}

data::Loader Task::training_loader(bool drop_last) {
  return loader(training, {.batch_size = step_size(),
                           .shuffle = true,
                           .drop_last = drop_last && training->size() >= joint_size(),
                           .worker = team().rank(),
                           .workers = team().count()});
}

data::Loader Task::loader(const data::DatasetPointer& dataset, data::LoaderOptions options) {
  options.seed = settings_.seed;
  options.fill_shares = false;
  options.threads = settings_.loader_threads;
  options.prefetch = settings_.prefetch;
  options.device = batch_device();
  options.on_bad_sample = [this](const data::BadSample& bad) { skip(bad); };
  return data::Loader(dataset, std::move(options));
}

void Task::skip(const data::BadSample& bad) {
  if (settings_.bad_files != "skip") throw bad;
  if (!skipped_.insert(bad.what()).second) return;
  set_silent(false);  // only this worker knows
  note(fmt::format("skipped file {}: {}", skipped_.size(), bad.what()));
  set_silent(team().rank() > 0);
}

int64_t Task::skipped() const {
  std::set<std::string> all;
  for (const Json& some : together([&] { return skipped_; })) all.merge(some.get<std::set<std::string>>());
  return std::ssize(all);
}

std::unique_ptr<Task> make_task(const Settings& settings) {
  Start start(settings);
  const bool text = start.model == detail::translator_name;
  const std::vector<std::string> names = model_names();
  if (std::find(names.begin(), names.end(), start.model) == names.end()) {
    throw Error(fmt::format("there is no model '{}'. The choices are {}.", start.model, fmt::join(names, ", ")));
  }
  if (const std::string& flag = text ? settings.image_flag : settings.text_flag; !flag.empty()) {
    throw Error(fmt::format("{} is for {}, not for {}.", flag, text ? "the image models" : detail::translator_name,
                            start.model));
  }
  if (text) return std::make_unique<TextTask>(settings, std::move(start));
  return std::make_unique<ImageTask>(settings, std::move(start));
}

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  for (const nn::ImageModelKind& kind : nn::image_model_kinds()) names.push_back(kind.name);
  names.emplace_back(detail::translator_name);
  return names;
}

std::string scores_text(const Json& scores) {
  std::string text;
  for (const auto& [name, value] : scores.items()) {
    if (!value.is_number_float()) continue;
    const bool share = name == "accuracy" || name == "top5";
    text += fmt::format(fmt::runtime(share            ? "{}{} {:.2f}%"
                                     : name == "loss" ? "{}{} {:.4f}"
                                                      : "{}{} {:.2f}"),
                        text.empty() ? "" : "  ", name, value.get<double>() * (share ? 100 : 1));
  }
  return text;
}

}  // namespace spool::app
