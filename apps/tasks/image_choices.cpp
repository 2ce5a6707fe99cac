// How an ImageTask chooses its classes and its preprocessing, from the weights, the data and the flags.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/tasks/image_data.hpp>
#include <spool/apps/tasks/image_task.hpp>
#include <utility>

namespace spool::app {
namespace {

constexpr int64_t most_classes = 1 << 20;

/// An axis of this tensor, or `otherwise` if the file lacks it.
int64_t stored_size(const NamedTensors& tensors, const std::string& name, int axis, int64_t otherwise) {
  const auto found = tensors.find(name);
  const bool has_it = found != tensors.end() && found->second.rank() > axis && found->second.size() > 0;
  return has_it ? found->second.shape()[axis] : otherwise;
}

}  // namespace

void ImageTask::explain_import(Purpose purpose) const {
  const ImageSettings& flags = settings().images;
  const ModelFile& file = *start().file;
  const std::string path = without_secrets(printable(file.path));
  if (!start().named && flags.mean.empty() && purpose != Purpose::timing) {
    note(fmt::format("{} does not say how pictures are prepared, so they get --mean {} --std {} --crop-fraction {}",
                     path, fmt::join(preprocessing_.mean, ","),
                     fmt::join(flags.deviation.empty() ? preprocessing_.deviation : flags.deviation, ","),
                     flags.crop_fraction.value_or(preprocessing_.crop_fraction)));
  }
  const auto is_norm = [](const auto& entry) { return entry.first.ends_with(".weight") && entry.second.rank() == 1; };
  if (purpose == Purpose::training && std::none_of(file.tensors.begin(), file.tensors.end(), is_norm)) {
    note(path +
         " has no batch norm. PyTorch's exporters fold it away by default, which suits fine-tuning but not training "
         "from scratch. This keeps it:\n  torch.onnx.export(model.eval(), (x,), \"net.onnx\", optimize=False)");
  }
}

// Formats such as IDX store all pictures at one size, which is then the default. Weights that spool wrote keep their
// own preprocessing; other weights keep their channels, mean and deviation.
void ImageTask::follow_format(const data::Images& images) {
  if (start().described) return;
  preprocessing_.size = images.preprocessing.size;
  preprocessing_.crop_fraction = images.preprocessing.crop_fraction;
  if (!start().file) preprocessing_ = images.preprocessing;
}

void ImageTask::take_classes(const data::Images& images) {
  const std::vector<std::string> before = std::exchange(classes_, images.classes());
  if (!start().file) return;
  const std::string path = without_secrets(start().file->path);
  const bool headless = !start().described && !start().file->tensors.contains(head() + ".weight");
  new_head = headless || before.size() != classes_.size();
  if (headless) {
    note(fmt::format("{} has no last layer ({}), so that is new", path, head()));
  } else if (new_head) {
    note(fmt::format("{} has {} classes and the data {}, so the last layer ({}) is replaced by a new one", path,
                     with_commas(std::ssize(before)), with_commas(std::ssize(classes_)), head()));
  } else if (start().named && before != classes_) {
    note(fmt::format("{} has as many classes as the data, under other names; its last layer is kept", path));
  }
}

// Weights from elsewhere have no names for their classes, unless --labels gives them.
void ImageTask::match_classes(const data::Images& images) {
  if (start().named || !settings().images.labels.empty() || images.stored_labels()) return;
  const Words& own = images.classes();
  const auto is_number = [](const std::string& name) {
    return name.find_first_not_of("0123456789") == std::string::npos;
  };
  const bool numbers = std::all_of(own.begin(), own.end(), is_number);
  const auto by_length = [](const std::string& a, const std::string& b) { return a.size() < b.size(); };
  if (own.size() == classes_.size()) {
    classes_ = own;
    if (numbers && !std::is_sorted(own.begin(), own.end(), by_length)) {
      note(
          fmt::format("warning: the classes are taken in byte order ({}), as torchvision's ImageFolder numbers them. "
                      "--labels gives another order.",
                      first_few(own, 4)));
    }
  } else if (numbers) {
    note(fmt::format("the data's classes are taken as the numbers of the model's, from {} (--first-label)",
                     first_label_.value_or(0)));
  } else {
    throw Error(
        fmt::format("{} has {} classes, but {} has {} and no names for them. Pass --labels with a file of all the "
                    "model's names, one a line.",
                    printable(images.path()), own.size(), without_secrets(start().file->path), classes_.size()));
  }
}

// The flag decides; else, for scoring, the model's own training; else the labels and their names.
void ImageTask::choose_first_label(data::Images& images, bool scoring) {
  const std::optional<int64_t>& given = settings().images.first_label;
  const std::optional<std::pair<int64_t, int64_t>> labels = images.stored_labels();
  if (!labels) {
    first_label_ = given;  // validation data may have numbers
    return;
  }
  const auto [lowest, highest] = *labels;
  const bool from_one = scoring ? !images.has_own_size() && lowest >= 1 && highest == std::ssize(classes_)
                                : images.likely_first_label() == 1;
  if (given || !scoring || !first_label_ || lowest == 0 || from_one) first_label_ = given.value_or(from_one ? 1 : 0);
  if (!scoring) images.count_labels_from(*first_label_);
  if (lowest > 0 && !images.has_own_size()) {
    note(fmt::format("{}: the labels run from {} to {}; {} is taken as the first class (--first-label)", images.path(),
                     lowest, highest, *first_label_));
  }
}

void ImageTask::follow_weights() {
  if (!start().file) return;
  if (!start().described) {
    const NamedTensors& tensors = start().file->tensors;
    const DeviceScope shapes_only(Device::meta());
    const Parameters parameters = make_network()->parameters();
    const auto stem =
        std::find_if(parameters.begin(), parameters.end(), [](const auto& one) { return one.shape().rank() == 4; });
    const bool grey = stem != parameters.end() && stored_size(tensors, stem->name(), 1, 3) == 1;
    const int64_t classes = stored_size(tensors, head() + ".weight", 0, row_.traits.classes);
    if (classes > most_classes) {
      throw Error(fmt::format("{}: '{}.weight' has {} rows, but a classifier may have up to {} classes. Check --model.",
                              settings().model.weights, head(), with_commas(classes), with_commas(most_classes)));
    }
    classes_ = data::numbered_classes(0, classes - 1);
    preprocessing_.mean = grey ? std::vector{0.5F} : row_.traits.mean;
    preprocessing_.deviation = grey ? std::vector{0.5F} : row_.traits.deviation;
    return;
  }
  ClassifierInfo info = start().file->classifier_info();
  classes_ = std::move(info.classes);
  preprocessing_ = std::move(info.preprocessing);
  if (info.first_label == 1) first_label_ = 1;
}

void ImageTask::follow_flags() {
  const Settings& flags = settings();
  if (flags.images.size) preprocessing_.size = *flags.images.size;
  if (flags.images.background) preprocessing_.background = flags.images.background;
  if (flags.images.crop_fraction) preprocessing_.crop_fraction = *flags.images.crop_fraction;
  const auto per_channel = [](const char* flag, const std::vector<float>& given, std::vector<float>& values) {
    if (given.size() > 1 && given.size() != values.size()) {
      throw Error(fmt::format("{} has {} values, but the images have {} channels.", flag, given.size(), values.size()));
    }
    for (size_t i = 0; i < values.size() && !given.empty(); ++i) values[i] = given[i % given.size()];
  };
  per_channel("--mean", flags.images.mean, preprocessing_.mean);
  per_channel("--std", flags.images.deviation, preprocessing_.deviation);
  preprocessing_.check();
  if (std::min(preprocessing_.size.height, preprocessing_.size.width) < row_.traits.smallest_size) {
    throw Error(fmt::format("{0} needs images of {1}x{1} or more, but these are {2}. Pass --image-size {1}.", model(),
                            row_.traits.smallest_size, to_string(preprocessing_.size)));
  }
}

}  // namespace spool::app
