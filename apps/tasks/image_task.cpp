#include <spool/apps/tasks/image_task.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/tasks/image_data.hpp>
#include <spool/apps/tasks/recipe.hpp>
#include <spool/apps/tasks/scorecard.hpp>
#include <spool/data/mixing.hpp>
#include <spool/inference/onnx.hpp>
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

std::string_view bytes_of(const Tensor& pixels) {
  return {static_cast<const char*>(pixels.data<void>()), static_cast<size_t>(pixels.bytes())};
}

/// A sample's label, followed by its file's name if each sample is a file.
std::string name_of(const data::Images& images, int64_t index) {
  const std::string place = images.stored_labels() ? "" : images.place(index);
  return std::to_string(images.label(index)) + place.substr(std::min(place.rfind('/'), place.size()));
}

/// Of the labels and file names only, since decoded pixels may differ between builds.
Digest digest_of(const data::Images& images) {
  Digest digest;
  for (int64_t index = 0; index < images.size(); ++index) digest.add(name_of(images, index));
  return digest;
}

/// The images as provenance.hpp tells samples apart: by name, and by a thumbnail that no flag changes.
Samples samples_of(const data::Images& whole) {
  const auto images = std::make_shared<data::Images>(whole);
  images->preprocessing = {.size = 16, .crop_fraction = 1, .background = data::Colour{128, 128, 128}};
  images->augmentation = data::Augmentation::none;
  images->variations = {};
  const auto name = [images](int64_t index) {
    return Digest().add(name_of(*images, index)).add(images->stored_labels() ? std::to_string(index) : "").value();
  };
  const auto content = [images](int64_t index) {
    Random unused;
    return Digest().add(bytes_of(images->sample(index, unused).input)).value();
  };
  return {images->size(), name, content, [images](int64_t index) { return images->label(index); }};
}

void announce(const data::Images& images, const char* purpose) {
  note_all(images.notes());
  const bool from_table = !images.stored_labels() && images.labelling() != "class folders";
  note(without_secrets(fmt::format("{}: {} images{}{}; {}", printable(images.path()), with_commas(images.size()),
                                   purpose, from_table ? ", with labels from " + printable(images.labelling()) : "",
                                   classes_text(images.classes(), class_counts(images)))));
}

}  // namespace

// Classes and preprocessing come from the model's row, then the data, then the weights, then the flags.
ImageTask::ImageTask(const Job& job, Purpose purpose, Start start)
    : Task(job, std::move(start)),
      row_(*this->start().row),
      classes_(data::numbered_classes(0, row_.traits.classes - 1)),
      preprocessing_{row_.traits.size, row_.traits.crop_fraction, row_.traits.mean, row_.traits.deviation} {
  const Settings& settings = job.settings;
  const bool scoring = purpose == Purpose::scoring;
  follow_weights();
  if (!settings.images.labels.empty()) classes_ = read_labels(settings, classes_);
  if (model() == onnx_model_name) explain_import(purpose);
  if (settings.data.synthetic()) {
    follow_flags();
    if (this->start().file && (scoring || purpose == Purpose::training))
      note(fmt::format("warning: no --data is given, so this {} synthetic noise",
                       scoring ? "scores" : "trains the weights on"));
    const bool validated =
        purpose == Purpose::training && !settings.data.validation.empty() && settings.data.validation != "none";
    use_data(*synthetic_images(purpose),
             validated ? open_part(layout_of(settings), data::Split::validation, settings) : nullptr, purpose);
    return;
  }
  if (settings.images.synthetic_batches)
    throw Error("--synthetic-batches is for synthetic data. Leave it out, or --data.");
  const data::ImageLayout layout = layout_of(settings, scoring ? classes_ : Words());
  note_all(layout.notes());
  const bool held_out = scoring && !settings.data.validation_share;
  if (held_out && !layout.has(data::Split::validation))
    note(fmt::format("{} has no labelled validation part, so all of its labelled images are scored",
                     without_secrets(printable(settings.data.path))));
  const std::shared_ptr<data::Images> images =
      open_part(layout, held_out ? data::Split::validation : data::Split::training, settings);
  if (images->has_own_size()) follow_format(*images);
  follow_flags();
  choose_first_label(*images, scoring);
  scoring ? match_classes(*images) : take_classes(*images);
  if (purpose == Purpose::training) require_two_classes(*images);
  const bool validated = purpose == Purpose::training && !settings.data.validation_share && validates(layout, settings);
  use_data(*images, validated ? open_part(layout, data::Split::validation, settings) : nullptr, purpose);
}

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

// An epoch is short, and eval has the same samples at any batch size.
std::shared_ptr<data::Images> ImageTask::synthetic_images(Purpose purpose) const {
  const std::optional<int64_t>& given = settings().images.synthetic_batches;
  const int64_t batches = given.value_or(row_.traits.small_pictures ? 50 : 10);
  const bool steps = purpose == Purpose::training || purpose == Purpose::timing;
  if (steps && joint_size() > 1'000'000)
    throw Error("a step may have up to 1,000,000 synthetic images. Lower --batch-size.");
  if (given && batches > most_synthetic_images / joint_size())
    throw Error(
        fmt::format("--synthetic-batches: an epoch may have up to {} images.", with_commas(most_synthetic_images)));
  return data::synthetic_images({.count = batches * (steps ? joint_size() : ImageTask::default_batch_size()),
                                 .classes = std::ssize(classes_),
                                 .channels = preprocessing_.channels(),
                                 .size = preprocessing_.size});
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

Digest ImageTask::digest_data() const { return digest_of(*trained_); }

// Other pictures often have the same names, so a few are looked at. Another decoder only makes the best start anew.
std::string ImageTask::validation_digest() const {
  Digest digest = digest_of(*validated_);
  const int64_t looks = std::min<int64_t>(validated_->size(), 16);
  Random unused;
  try {
    for (int64_t look = 0; look < looks; ++look) {
      digest.add(bytes_of(validated_->sample(look * validated_->size() / looks, unused).input));
    }
  } catch (const data::BadSample&) {  // validation reports it, and it may be mended
    return "";
  }
  return digest.text();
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

void ImageTask::use_data(const data::Images& images, const std::shared_ptr<data::Images>& apart, Purpose purpose) {
  const Settings& flags = settings();
  const auto prepared = [&](data::Images part) {
    part.use_classes(classes_, flags.data.synthetic() ? 0 : first_label_.value_or(0));
    part.preprocessing = preprocessing_;
    return std::make_shared<data::Images>(std::move(part));
  };
  const auto traced = [&](const data::Images& part) { return std::make_shared<Traced>(validated_ = prepared(part)); };
  const std::shared_ptr<data::Images> augmented = prepared(images);
  augment(*augmented, flags.images, row_.traits.small_pictures);
  trained_ = augmented;
  training_data = data::mixed(trained_, {std::ssize(classes_), flags.images.mixup, flags.images.cutmix});
  const auto weigh_classes = [&](const std::vector<int64_t>& counts) {
    class_weights_ = balanced_weights(counts);
    for (const float weight : class_weights_.to_vector()) class_terms_.push_back(std::llround(std::ldexp(weight, 24)));
  };
  if (flags.images.balance_classes && purpose == Purpose::timing) weigh_classes(class_counts(*trained_));
  if (purpose != Purpose::training && purpose != Purpose::scoring) return;
  const Samples samples = samples_of(*trained_);
  const auto [training, validation] = split_samples(samples, flags.data);
  if (flags.images.balance_classes) weigh_classes(class_counts(*trained_, training));
  announce(*trained_, "");
  if (!flags.data.synthetic()) note_all(doubts_about_alpha(*trained_));
  if (flags.data.validation_share) {
    training_data = data::subset(training_data, training);
    validation_data = data::subset(traced(images), validation);
  } else if (purpose == Purpose::scoring) {
    validation_data = traced(images);
  } else if (apart) {
    validation_data = traced(*apart);
    announce(*validated_, " for validation");
  }
  remember_samples(samples, purpose);
  if (purpose == Purpose::scoring || flags.data.synthetic()) return;
  const std::vector<int64_t> held_out = apart        ? class_counts(*validated_)
                                        : validated_ ? class_counts(*validated_, validation)
                                                     : std::vector<int64_t>();
  const std::vector<int64_t> trained = class_counts(*trained_, training), all = class_counts(*trained_);
  note_all(doubts_about_classes(classes_, trained, held_out));
  for (size_t label = 0; flags.data.validation_share && !flags.data.stratify && label < all.size(); ++label) {
    if (all[label] >= 2 && (trained[label] == 0 || held_out[label] == 0))
      return note("--stratify holds out some of each class");
  }
}

std::unique_ptr<nn::Module> ImageTask::make_network() const {
  return row_.make({std::ssize(classes_), preprocessing_.channels(), settings().model.dropout,
                    settings().images.norm_momentum, preprocessing_.size});
}

data::Batch ImageTask::example(int64_t size) const {
  const Shape shape{size, preprocessing_.size.height, preprocessing_.size.width, preprocessing_.channels()};
  return {Tensor::empty(shape, DType::float32, Device::meta()), Tensor::empty({size}, DType::int64, Device::meta())};
}

Classifier ImageTask::classifier(ClassifierInfo description) const {
  return {std::static_pointer_cast<nn::Layer>(shared_network()), std::move(description), current_precision()};
}

Variable ImageTask::loss(const data::Batch& batch) {
  const Variable logits = static_cast<nn::Layer&>(network())(batch.inputs);
  if (counts_right_) accuracy_ = accuracy_of(logits.value(), batch.targets);
  if (const Device device = batch.inputs.device(); class_weights_.defined() && device != Device::meta())
    class_weights_ = class_weights_.to(device);  // once
  return cross_entropy(logits, batch.targets,
                       {.label_smoothing = settings().optimizer.label_smoothing, .class_weights = class_weights_});
}

// With class weights, the loss divides by the sum of its labels' weights. A step that is divided among pieces or
// workers must weigh each part by that sum, and not by its number of samples.
int64_t ImageTask::terms(const data::Batch& batch) const {
  if (class_terms_.empty() || batch.targets.rank() != 1 || batch.targets.device() == Device::meta())
    return Task::terms(batch);
  int64_t total = 0;
  for (const int64_t label : batch.targets.to_vector<int64_t>()) total += class_terms_[label];
  return total;
}

std::function<Tensor()> ImageTask::count_accuracy() {
  counts_right_ = true;
  return [this] { return std::exchange(accuracy_, {}); };
}

training::Scores ImageTask::telling(training::Scores scores) const {
  if (classes_.size() <= 5) std::erase_if(scores.others, [](const auto& score) { return score.first == "top5"; });
  return scores;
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
