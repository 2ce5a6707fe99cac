#include <spool/apps/image_task.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/scorecard.hpp>
#include <spool/apps/stopping.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/nn/loss.hpp>
#include <utility>

namespace spool::app {
namespace {

constexpr int64_t most_synthetic_images = 100'000'000;

/// Images whose targets are their own indices, so that a result can be traced to its file.
class Traced : public data::Dataset {
 public:
  explicit Traced(data::DatasetPointer images) : images_(std::move(images)) {}

  int64_t size() const override { return images_->size(); }
  data::Sample sample(int64_t index, Random& random) const override {
    return {images_->sample(index, random).input, Tensor::from<int64_t>({}, {index})};
  }
  data::Batch finish(data::Batch batch) const override { return images_->finish(std::move(batch)); }

 private:
  data::DatasetPointer images_;
};

/// An axis of the first of these tensors that the file has, or `otherwise`.
int64_t stored_size(const NamedTensors& tensors, std::initializer_list<const char*> names, int axis,
                    int64_t otherwise) {
  for (const char* name : names) {
    const auto found = tensors.find(name);
    if (found != tensors.end() && found->second.rank() > axis && found->second.size() > 0)
      return found->second.shape()[axis];
  }
  return otherwise;
}

}  // namespace

// Classes and preprocessing come from the model's kind, then the data, then the weights, then the flags.
ImageTask::ImageTask(const Settings& settings, Start start)
    : Task(settings, std::move(start)),
      kind_(nn::image_model_kind(model())),
      classes_(data::numbered_classes(0, kind_.classes - 1)),
      preprocessing_{.size = kind_.image_size, .crop_fraction = kind_.cifar ? 1 : 0.875} {
  const bool scoring = settings.command == "eval";
  std::shared_ptr<data::Images> images;
  if (!settings.synthetic()) {
    if (settings.synthetic_batches) throw Error("--synthetic-batches is for synthetic data. Leave it out, or --data.");
    images = open(settings.data, scoring && !settings.val_split ? data::Split::validation : data::Split::training);
    if (images->has_own_size()) preprocessing_ = images->preprocessing;
  }
  follow_weights();
  follow_flags();
  if (images) choose_first_label(*images, scoring);
  if (!images) {
    // An epoch is short, and eval has the same samples at any batch size.
    const int64_t batches = settings.synthetic_batches.value_or(kind_.cifar ? 50 : 10);
    if (settings.synthetic_batches && batches > most_synthetic_images / joint_size())
      throw Error(
          fmt::format("--synthetic-batches: an epoch may have up to {} images.", with_commas(most_synthetic_images)));
    images = data::synthetic_images({.count = batches * (scoring ? ImageTask::default_batch_size() : joint_size()),
                                     .classes = std::ssize(classes_),
                                     .channels = preprocessing_.channels(),
                                     .size = preprocessing_.size});
  } else if (!scoring) {
    take_classes(*images);
  } else if (!this->start().described && !images->stored_labels()) {
    if (images->classes().size() != classes_.size()) {
      throw Error(fmt::format(
          "{} has {} class folders, but {} has {} classes and no names for them, so they cannot be matched.",
          settings.data, images->classes().size(), settings.weights, classes_.size()));
    }
    classes_ = images->classes();
  }
  use_data(*images);
}

void ImageTask::take_classes(const data::Images& images) {
  const std::vector<std::string> before = std::exchange(classes_, images.classes());
  if (!start().file || before == classes_) return;
  new_head = before.size() != classes_.size();
  if (new_head) {
    note(fmt::format("{} has {} classes and the data {}, so the last layer ({}) is replaced by a new one",
                     settings().weights, with_commas(std::ssize(before)), with_commas(std::ssize(classes_)), head()));
  } else if (start().described) {
    note(fmt::format("{} has as many classes as the data, under other names; its last layer is kept",
                     settings().weights));
  }
}

std::shared_ptr<data::Images> ImageTask::open(const std::string& path, data::Split split) const {
  std::shared_ptr<data::Images> images = data::open_images(path, split, {settings().image_key, settings().label_key});
  const std::vector<std::string>& foreign = images->foreign_files();
  if (foreign.empty()) return images;
  const std::string message = fmt::format(
      "{}: {} in a format that spool cannot read, such as WebP or HEIC: {}{}\nImageMagick puts a JPEG beside each, "
      "which is then taken instead:\n"
      "  find -L {} -iregex '.*\\.\\(webp\\|hei[cf]\\|avif\\|tiff?\\|p[pg]m\\)' -exec mogrify -auto-orient -format jpg "
      "{{}} +",
      images->path(), foreign.size() == 1 ? "1 file is" : with_commas(std::ssize(foreign)) + " files are",
      fmt::join(foreign.begin(), foreign.begin() + std::min<int64_t>(std::ssize(foreign), 5), ", "),
      foreign.size() > 5 ? ", ..." : "",
      is_local(path) ? shell_word((path.starts_with('-') ? "./" : "") + images->path()) : "FOLDER");
  if (settings().bad_files != "skip") throw Error(message + "\nOr pass --bad-files skip.");
  note(message);
  return images;
}

// The flag decides; else, for scoring, the model's own training; else the labels, where they leave no doubt.
void ImageTask::choose_first_label(data::Images& images, bool scoring) {
  const std::optional<std::pair<int64_t, int64_t>> labels = images.stored_labels();
  if (!labels) {
    if (!scoring) first_label_ = settings().first_label;  // validation data may have numbers
    return;
  }
  const auto [lowest, highest] = *labels;
  const bool from_one =
      !images.has_own_size() && (scoring ? lowest >= 1 && highest == std::ssize(classes_) : lowest == 1);
  if (settings().first_label || !scoring || !first_label_ || lowest == 0 || from_one)
    first_label_ = settings().first_label.value_or(from_one ? 1 : 0);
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
    classes_ =
        data::numbered_classes(0, stored_size(tensors, {"fc.weight", "classifier.6.weight"}, 0, kind_.classes) - 1);
    const bool grey = stored_size(tensors, {"conv1.weight", "features.0.weight"}, 1, 3) == 1;
    preprocessing_.mean = grey ? std::vector{0.5F} : data::Preprocessing().mean;
    preprocessing_.deviation = grey ? std::vector{0.5F} : data::Preprocessing().deviation;
    return;
  }
  ClassifierInfo info = detail::read_classifier_info(settings().weights, start().file->metadata);
  classes_ = std::move(info.classes);
  preprocessing_ = std::move(info.preprocessing);
  if (info.first_label == 1) first_label_ = 1;
}

Metadata ImageTask::describe() const {
  return detail::describe(ClassifierInfo{model(), classes_, preprocessing_, first_label_.value_or(0)});
}

// The labels, and for class folders the files' names. Pixels would differ between builds.
Digest ImageTask::digest_data() const {
  Digest digest;
  const bool files = !settings().synthetic() && !trained_->stored_labels();
  for (int64_t index = 0; index < trained_->size(); ++index) {
    const std::string place = files ? trained_->place(index) : "";
    digest.add(std::to_string(trained_->label(index)) + place.substr(std::min(place.rfind('/'), place.size())));
  }
  return digest;
}

void ImageTask::follow_flags() {
  const Settings& flags = settings();
  if (flags.image_size) preprocessing_.size = *flags.image_size;
  if (flags.crop_fraction) preprocessing_.crop_fraction = *flags.crop_fraction;
  const auto per_channel = [](const char* flag, const std::vector<float>& given, std::vector<float>& values) {
    if (given.size() > 1 && given.size() != values.size()) {
      throw Error(fmt::format("{} has {} values, but the images have {} channels.", flag, given.size(), values.size()));
    }
    for (size_t i = 0; i < values.size() && !given.empty(); ++i) values[i] = given[i % given.size()];
  };
  per_channel("--mean", flags.mean, preprocessing_.mean);
  per_channel("--std", flags.deviation, preprocessing_.deviation);
  preprocessing_.check();
  if (std::min(preprocessing_.size.height, preprocessing_.size.width) < kind_.smallest_image) {
    throw Error(fmt::format("{0} needs images of {1}x{1} or more, but these are {2}. Pass --image-size {1}.", model(),
                            kind_.smallest_image, to_string(preprocessing_.size)));
  }
}

void ImageTask::use_data(const data::Images& images) {
  const Settings& flags = settings();
  const auto prepared = [&](data::Images part, data::Augmentation augmentation) {
    part.use_classes(classes_, flags.synthetic() ? 0 : first_label_.value_or(0));
    part.preprocessing = preprocessing_;
    part.augmentation = augmentation;
    return std::make_shared<data::Images>(std::move(part));
  };
  const auto standard = kind_.cifar ? data::Augmentation::padded_crop : data::Augmentation::resized_crop;
  const auto traced = [&](const data::Images& part) {
    return std::make_shared<Traced>(validated_ = prepared(part, data::Augmentation::none));
  };
  training = trained_ = prepared(images, flags.augment == "standard" ? standard : data::Augmentation::none);
  if (flags.command != "train" && flags.command != "eval") return;
  const size_t shown = std::min<size_t>(classes_.size(), 4);
  note(fmt::format("{}: {} images; {} classes: {}{}", images.path(), with_commas(images.size()),
                   with_commas(std::ssize(classes_)),
                   fmt::join(classes_.begin(), classes_.begin() + static_cast<int64_t>(shown), ", "),
                   shown < classes_.size() ? ", ..." : ""));
  if (flags.val_split) {
    data::SplitIndices split = data::random_split(images.size(), *flags.val_split, flags.seed);
    training = data::subset(training, std::move(split.training));
    validation = data::subset(traced(images), std::move(split.validation));
  } else if (flags.command == "eval") {
    validation = traced(images);
  } else if (flags.val_data.empty() ? !flags.synthetic() && data::has_validation(flags.data)
                                    : flags.val_data != "none") {
    const auto apart = open(flags.val_data.empty() ? flags.data : flags.val_data, data::Split::validation);
    note(fmt::format("{}: {} images for validation", apart->path(), with_commas(apart->size())));
    validation = traced(*apart);
  }
}

std::unique_ptr<nn::Module> ImageTask::make_network() const {
  return nn::image_model(
      model(), {std::ssize(classes_), preprocessing_.channels(), settings().dropout, settings().norm_momentum});
}

data::Batch ImageTask::example(int64_t size) const {
  const Shape shape{size, preprocessing_.size.height, preprocessing_.size.width, preprocessing_.channels()};
  return {Tensor::empty(shape, DType::float32, Device::meta()), Tensor::empty({size}, DType::int64, Device::meta())};
}

Tensor ImageTask::log_probabilities(const Tensor& images) const {
  Tensor scores = log_softmax(logits(images).value()).to(Device::cpu());
  require_finite(sum(scores).item());
  return scores;
}

Variable ImageTask::loss(const data::Batch& batch) {
  return cross_entropy(logits(batch.inputs), batch.targets, {.label_smoothing = settings().label_smoothing});
}

Json ImageTask::evaluate() {
  data::Loader batches =
      loader(validation, {.batch_size = batch_size(), .worker = team().rank(), .workers = team().count()});
  Progress progress(batches.batches_per_epoch());
  Scorecard card(*validated_, settings());
  const auto grade_next = [&] {
    throw_if_stopped();
    const std::optional<data::Batch> batch = batches.next();
    if (!batch) return Json();
    return batch->inputs.defined() ? card.grade(log_probabilities(batch->inputs), batch->targets.to_vector<int64_t>())
                                   : Json::array();
  };
  for (std::vector<Json> shares; shares = together(grade_next), !shares[0].is_null();) {
    int64_t samples = 0;
    for (const Json& grades : shares) samples += card.add(grades);
    progress.advance(samples, "evaluating");
  }
  return card.scores();
}

}  // namespace spool::app
