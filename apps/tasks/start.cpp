#include <spool/apps/tasks/start.hpp>

#include <fmt/format.h>

#include <spool/data/images.hpp>

namespace spool::app {

Start::Start(const Settings& settings) : model(settings.model.name) {
  if (!settings.model.weights.empty()) {
    const std::string stored = file.emplace(settings.model.weights).model();
    described = !stored.empty();
    if (described && !model.empty() && model != stored)
      throw Error(fmt::format("{} holds a {}, not a {}. Leave out --model.", settings.model.weights, stored, model));
    if (described) model = stored;
  }
  if (model.empty() && settings.bench.input_only)
    model = settings.model.text_flag.empty() && data::may_hold_images(settings.data.path) ? "resnet50"
                                                                                          : TranslatorInfo::model;
  if (model.empty()) {
    throw Error(file ? settings.model.weights +
                           " was not written by spool, so say which network it is for, such as --model resnet50."
                     : "say which network to use, such as --model resnet50.");
  }
}

void Start::load_into(nn::Module& network, const Parameters& kept) const {
  NamedTensors tensors = file->tensors;
  for (const Parameter& parameter : kept) tensors[parameter.name()] = parameter.value();
  try {
    network.load_state(tensors);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}: {}\nCheck that --model {} is the file's network, and that the classes and channels are those "
                    "that it was trained on.",
                    file->path, error.what(), model));
  }
  if (Device::current() == Device::meta()) return;
  if (const auto name = find_non_finite(file->tensors))
    throw Error(fmt::format("{}: '{}' holds NaN or infinity.", file->path, *name));
}

}  // namespace spool::app
