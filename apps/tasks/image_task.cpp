#include <spool/apps/tasks/image_task.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/tasks/scorecard.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/nn/loss.hpp>
#include <utility>

namespace spool::app {
namespace {

constexpr int64_t most_synthetic_images = 100'000'000, most_classes = 1 << 20;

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

/// An axis of this tensor, or `otherwise` if the file lacks it.
int64_t stored_size(const NamedTensors& tensors, const std::string& name, int axis, int64_t otherwise) {
  const auto found = tensors.find(name);
  const bool has_it = found != tensors.end() && found->second.rank() > axis && found->second.size() > 0;
  return has_it ? found->second.shape()[axis] : otherwise;
}

/// The labels, and for class folders the files' names. Pixels would differ between builds.
Digest digest_of(const data::Images& images) {
  Digest digest;
  for (int64_t index = 0; index < images.size(); ++index) {
    const std::string place = images.stored_labels() ? "" : images.place(index);
    digest.add(std::to_string(images.label(index)) + place.substr(std::min(place.rfind('/'), place.size())));
  }
  return digest;
}

/// "a, b, ...".
std::string first_few(const std::vector<std::string>& names, int64_t count) {
  return printable(fmt::format("{}{}",
                               fmt::join(names.begin(), names.begin() + std::min(count, std::ssize(names)), ", "),
                               count < std::ssize(names) ? ", ..." : ""));
}

}  // namespace

// Classes and preprocessing come from the model's row, then the data, then the weights, then the flags.
ImageTask::ImageTask(const Job& job, Purpose purpose, Start start)
    : Task(job, std::move(start)),
      row_(nn::find_image_model(job.models, model())),
      classes_(data::numbered_classes(0, row_.traits.classes - 1)),
      preprocessing_{row_.traits.size, row_.traits.crop_fraction, row_.traits.mean, row_.traits.deviation} {
  const Settings& settings = job.settings;
  const bool scoring = purpose == Purpose::scoring;
  std::shared_ptr<data::Images> images;
  if (!settings.data.synthetic()) {
    if (settings.images.synthetic_batches)
      throw Error("--synthetic-batches is for synthetic data. Leave it out, or --data.");
    images = open(settings.data.path,
                  scoring && !settings.data.validation_share ? data::Split::validation : data::Split::training);
    if (images->has_own_size()) preprocessing_ = images->preprocessing;
  }
  follow_weights();
  follow_flags();
  if (images) choose_first_label(*images, scoring);
  if (!images) {
    // An epoch is short, and eval has the same samples at any batch size.
    const int64_t batches = settings.images.synthetic_batches.value_or(row_.traits.small_pictures ? 50 : 10);
    const bool steps = purpose == Purpose::training || purpose == Purpose::timing;
    if (steps && joint_size() > 1'000'000)
      throw Error("a step may have up to 1,000,000 synthetic images. Lower --batch-size.");
    if (settings.images.synthetic_batches && batches > most_synthetic_images / joint_size())
      throw Error(
          fmt::format("--synthetic-batches: an epoch may have up to {} images.", with_commas(most_synthetic_images)));
    images = data::synthetic_images({.count = batches * (steps ? joint_size() : ImageTask::default_batch_size()),
                                     .classes = std::ssize(classes_),
                                     .channels = preprocessing_.channels(),
                                     .size = preprocessing_.size});
  } else if (!scoring) {
    take_classes(*images);
  } else if (!this->start().described && !images->stored_labels()) {
    if (images->classes().size() != classes_.size()) {
      throw Error(fmt::format(
          "{} has {} class folders, but {} has {} classes and no names for them, so they cannot be matched.",
          settings.data.path, images->classes().size(), settings.model.weights, classes_.size()));
    }
    classes_ = images->classes();
  }
  use_data(*images, purpose);
}

void ImageTask::take_classes(const data::Images& images) {
  const std::vector<std::string> before = std::exchange(classes_, images.classes());
  if (!start().file || before == classes_) return;
  new_head = before.size() != classes_.size();
  if (new_head) {
    note(fmt::format("{} has {} classes and the data {}, so the last layer ({}) is replaced by a new one",
                     settings().model.weights, with_commas(std::ssize(before)), with_commas(std::ssize(classes_)),
                     head()));
  } else if (start().described) {
    note(fmt::format("{} has as many classes as the data, under other names; its last layer is kept",
                     settings().model.weights));
  }
}

std::shared_ptr<data::Images> ImageTask::open(const std::string& path, data::Split split) const {
  std::shared_ptr<data::Images> images =
      data::open_images(path, split, {settings().images.image_key, settings().images.label_key});
  const std::vector<std::string>& foreign = images->foreign_files();
  if (foreign.empty()) return images;
  const std::string message = fmt::format(
      "{}: {} in a format that spool cannot read, such as WebP or HEIC: {}\nImageMagick puts a JPEG beside each, "
      "which is then taken instead:\n"
      "  find -L {} -iregex '.*\\.\\(webp\\|hei[cf]\\|avif\\|tiff?\\|p[pg]m\\)' -exec mogrify -auto-orient -format jpg "
      "{{}} +",
      images->path(), foreign.size() == 1 ? "1 file is" : with_commas(std::ssize(foreign)) + " files are",
      first_few(foreign, 5),
      is_local(path) ? shell_word((path.starts_with('-') ? "./" : "") + images->path()) : "FOLDER");
  if (settings().data.bad_files == DataSettings::BadFiles::stop) throw Error(message + "\nOr pass --bad-files skip.");
  note(message);
  return images;
}

// The flag decides; else, for scoring, the model's own training; else the labels, where they leave no doubt.
void ImageTask::choose_first_label(data::Images& images, bool scoring) {
  const std::optional<std::pair<int64_t, int64_t>> labels = images.stored_labels();
  if (!labels) {
    if (!scoring) first_label_ = settings().images.first_label;  // validation data may have numbers
    return;
  }
  const auto [lowest, highest] = *labels;
  const bool from_one =
      !images.has_own_size() && (scoring ? lowest >= 1 && highest == std::ssize(classes_) : lowest == 1);
  if (settings().images.first_label || !scoring || !first_label_ || lowest == 0 || from_one)
    first_label_ = settings().images.first_label.value_or(from_one ? 1 : 0);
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
    const bool grey = !parameters.empty() && parameters[0].shape().rank() == 4 &&
                      stored_size(tensors, parameters[0].name(), 1, 3) == 1;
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

Digest ImageTask::digest_data() const { return digest_of(*trained_); }

// Other pictures often have the same names, so a few are looked at. Another decoder only makes the best start anew.
std::string ImageTask::validation_digest() const {
  Digest digest = digest_of(*validated_);
  const int64_t looks = std::min<int64_t>(validated_->size(), 16);
  Random unused;
  try {
    for (int64_t look = 0; look < looks; ++look) {
      const Tensor pixels = validated_->sample(look * validated_->size() / looks, unused).input;
      digest.add({static_cast<const char*>(pixels.data<void>()), static_cast<size_t>(pixels.bytes())});
    }
  } catch (const data::BadSample&) {  // validation reports it, and it may be mended
    return "";
  }
  return digest.text();
}

void ImageTask::follow_flags() {
  const Settings& flags = settings();
  if (flags.images.size) preprocessing_.size = *flags.images.size;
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

void ImageTask::use_data(const data::Images& images, Purpose purpose) {
  const Settings& flags = settings();
  const auto prepared = [&](data::Images part, data::Augmentation augmentation) {
    part.use_classes(classes_, flags.data.synthetic() ? 0 : first_label_.value_or(0));
    part.preprocessing = preprocessing_;
    part.augmentation = augmentation;
    return std::make_shared<data::Images>(std::move(part));
  };
  const auto standard = row_.traits.small_pictures ? data::Augmentation::padded_crop : data::Augmentation::resized_crop;
  const auto traced = [&](const data::Images& part) {
    return std::make_shared<Traced>(validated_ = prepared(part, data::Augmentation::none));
  };
  training_data = trained_ =
      prepared(images, flags.images.augment == ImageSettings::Augment::standard ? standard : data::Augmentation::none);
  if (purpose != Purpose::training && purpose != Purpose::scoring) return;
  note(fmt::format("{}: {} images; {} classes: {}", printable(images.path()), with_commas(images.size()),
                   with_commas(std::ssize(classes_)), first_few(classes_, 4)));
  if (flags.data.validation_share) {
    data::SplitIndices split = data::random_split(images.size(), *flags.data.validation_share, flags.data.seed);
    training_data = data::subset(training_data, std::move(split.training));
    validation_data = data::subset(traced(images), std::move(split.validation));
  } else if (purpose == Purpose::scoring) {
    validation_data = traced(images);
  } else if (flags.data.validation.empty() ? !flags.data.synthetic() && data::has_validation(flags.data.path)
                                           : flags.data.validation != "none") {
    const auto apart =
        open(flags.data.validation.empty() ? flags.data.path : flags.data.validation, data::Split::validation);
    note(fmt::format("{}: {} images for validation", apart->path(), with_commas(apart->size())));
    validation_data = traced(*apart);
  }
}

std::unique_ptr<nn::Module> ImageTask::make_network() const {
  return row_.make(
      {std::ssize(classes_), preprocessing_.channels(), settings().model.dropout, settings().images.norm_momentum});
}

data::Batch ImageTask::example(int64_t size) const {
  const Shape shape{size, preprocessing_.size.height, preprocessing_.size.width, preprocessing_.channels()};
  return {Tensor::empty(shape, DType::float32, Device::meta()), Tensor::empty({size}, DType::int64, Device::meta())};
}

Classifier ImageTask::classifier(ClassifierInfo description) const {
  return {std::static_pointer_cast<nn::Layer>(shared_network()), std::move(description), current_precision()};
}

Variable ImageTask::loss(const data::Batch& batch) {
  return cross_entropy(static_cast<nn::Layer&>(network())(batch.inputs), batch.targets,
                       {.label_smoothing = settings().optimizer.label_smoothing});
}

Evaluation ImageTask::evaluate() {
  const Classifier judged = classifier(info());
  data::Loader batches =
      loader(validation_data, {.batch_size = batch_size(), .worker = workers().rank(), .workers = workers().count()});
  Progress progress(batches.batches_per_epoch());
  Scorecard card(*validated_, settings().images.review);
  bool ended = false;  // on all workers at once
  const auto grade_next = [&] {
    heed_signals();
    const std::optional<data::Batch> batch = batches.next();
    ended = !batch;
    if (ended || !batch->inputs.defined()) return std::vector<Grade>();
    const Tensor results = judged.log_probabilities(batch->inputs);
    require_finite(sum(results).item());
    return card.grade(results, batch->targets.to_vector<int64_t>());
  };
  while (true) {
    int64_t samples = 0;
    for (const std::vector<Grade>& grades : training::together(workers(), grade_next)) samples += card.add(grades);
    if (ended) return {card.scores(), card.review()};
    progress.advance(samples, "evaluating");
  }
}

}  // namespace spool::app
