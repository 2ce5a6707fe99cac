#include <spool/apps/tasks/image_task.hpp>

#include <fmt/format.h>

#include <spool/apps/tasks/image_data.hpp>
#include <spool/apps/tasks/recipe.hpp>
#include <spool/apps/tasks/scorecard.hpp>
#include <spool/data/mixing.hpp>
#include <spool/inference/onnx.hpp>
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
