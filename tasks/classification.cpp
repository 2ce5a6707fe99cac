#include <spool/tasks/classification.hpp>

#include <fmt/format.h>

#include <numeric>
#include <spool/autograd/selection_ops.hpp>
#include <spool/data/mixing.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/nn/loss.hpp>
#include <spool/tasks/image_data.hpp>
#include <spool/tasks/image_start.hpp>
#include <spool/tasks/report.hpp>
#include <utility>

namespace spool::tasks {

using wording::option;
using Head = ClassifierInfo::Head;

namespace {

/// `small` pictures are padded and cropped, unless the crop's scale is given.
data::Augmentation augmentation_of(const ImageOptions& images, bool small) {
  using Crop = data::Augmentation::Crop;
  const auto has = [&](const char* word) { return std::count(images.augment.begin(), images.augment.end(), word) > 0; };
  const bool crops = has("crop") || has("standard");
  const std::vector<double>& scale = images.crop_scale;
  if (has("none") && images.augment.size() > 1) throw Error(option("augment", "none") + " goes with no other choice.");
  if (!scale.empty() && !crops)
    throw Error(fmt::format("{} needs {}.", option("crop_scale"), option("augment", "crop")));
  if (scale.size() > 2 || !std::is_sorted(scale.begin(), scale.end()))
    throw Error(option("crop_scale") + " takes the least area and the most, as in 0.5,1.");
  data::Augmentation chosen{.crop = !crops                   ? Crop::none
                                    : small && scale.empty() ? Crop::padded
                                                             : Crop::resized,
                            .flip = has("flip") || has("standard"),
                            .trivial = has("trivial"),
                            .erase = has("erase")};
  if (!scale.empty()) chosen.least_area = scale[0];
  if (scale.size() == 2) chosen.most_area = scale[1];
  return chosen;
}

/// An epoch is short, and scoring has the same samples at any batch size.
std::shared_ptr<data::Images> noise(const Task& task, const ClassifierInfo& info, bool small) {
  const Synthetic& amount = task.options.synthetic;
  const int64_t batches = amount.batches.value_or(small ? 50 : 10),
                step = task.options.split
                           ? task.recipe.batch_size
                           : amount.batch_size.value_or(task.recipe.batch_size) * amount.batches_per_step;
  if (step > 1'000'000)
    throw Error(fmt::format("a step may have up to 1,000,000 synthetic images. Lower {}.", option("batch_size")));
  if (batches > 100'000'000 / step)
    throw Error(option("synthetic_batches") + ": an epoch may have up to 100,000,000 images.");
  return data::synthetic_images(
      {batches * step, std::ssize(info.classes), info.preprocessing.channels(), info.preprocessing.size});
}

/// Gives scored images the model's classes. Weights without names take the data's, in torchvision's order.
void match_classes(data::Images& images, const ImageStart& start, std::optional<int64_t> first_label,
                   ClassifierInfo& info) {
  const std::vector<std::string>& own = images.classes();
  const bool numbers = std::all_of(own.begin(), own.end(), data::is_count);
  if (!start.found.names_classes && !images.stored_labels() && !(numbers && first_label)) {
    const auto by_length = [](const std::string& a, const std::string& b) { return a.size() < b.size(); };
    detail::require(own.size() == info.classes.size() || numbers, images.path(), "it has ", own.size(),
                    " classes, but the weights have ", info.classes.size(), " and no names for them. Pass ",
                    option("labels"), " with a file of all the model's names, one a line.");
    detail::require(own.size() != info.classes.size() || !numbers || std::is_sorted(own.begin(), own.end(), by_length),
                    images.path(), "its classes are numbers, and torchvision's ImageFolder sorts them as text (",
                    wording::first_few(own, 4), "). If the weights have them in the order of their values, pass ",
                    option("first_label", own[0] == "1" ? "1" : "0"), ". Else pass ", option("labels"),
                    " with a file of the names in the weights' order.");
    if (own.size() == info.classes.size()) info.classes = own;
  }
  const auto [lowest, highest] = images.stored_labels().value_or(std::pair(0, 0));
  if (!first_label && start.found.own && lowest > 0 && highest < std::ssize(info.classes))
    first_label = info.first_label;
  if (!first_label && start.found.own && !images.stored_labels() && data::is_count(info.classes[0]))
    first_label = 0;  // by name
  images.use_classes(info.classes, first_label);
}

/// Class weights of samples / (classes * count), as scikit-learn has them. Returns whether they are used.
bool set_class_loss(Task& task, const ImageOptions& images, const std::vector<int64_t>& counts, OutputLoss& loss) {
  std::vector<int64_t> present = counts;
  std::erase(present, 0);
  const auto [fewest, most] = std::minmax_element(present.begin(), present.end());
  const bool skewed = !present.empty() && !task.options.is_synthetic() && *most >= 5 * *fewest;
  const bool balanced = !present.empty() &&
                        (images.class_weights ? images.class_weights == ImageOptions::ClassWeights::balanced : skewed);
  if (balanced && !images.class_weights)
    task.notes.push_back(
        fmt::format("the classes are uneven, so each weighs the same in the loss and in choosing the best weights; {} "
                    "weighs each sample the same",
                    option("class_weights", "none")));

  struct State {
    Tensor weights, logits, targets;  // the last two are the latest batch's
    bool watched = false;
  };
  const auto state = std::make_shared<State>();
  std::vector<float> weights;
  weights.reserve(counts.size());
  const double samples = std::accumulate(counts.begin(), counts.end(), 0.0);
  for (const int64_t count : counts)
    weights.push_back(count > 0 ? static_cast<float>(samples / static_cast<double>(std::ssize(present) * count)) : 0);
  if (balanced) state->weights = Tensor::from({std::ssize(weights)}, weights).to(Device::cpu());

  loss = [state, balanced, smoothing = task.options.label_smoothing.value_or(0)](const Variable& logits,
                                                                                 const Tensor& targets) {
    const Device device = logits.value().device();
    if (balanced && device != Device::meta()) state->weights = state->weights.to(device);
    if (state->watched && device != Device::meta()) state->logits = logits.value(), state->targets = targets;
    return cross_entropy(logits, targets, {.label_smoothing = smoothing, .class_weights = state->weights});
  };
  // A guess counts for its class's probability. `argmax` would upload its positions, which a captured step may not.
  task.watch_accuracy = [state]() -> std::function<Tensor()> {
    state->watched = true;
    return [state] {
      const Tensor logits = std::exchange(state->logits, {}), targets = std::exchange(state->targets, {});
      const Tensor guesses = equal(logits, max(logits, 1, {.keep_axis = true})),
                   shares = guesses / sum(guesses, 1, {.keep_axis = true});
      if (targets.rank() == 2) return mean(sum(shares * targets, 1));
      return mean(exp(-cross_entropy(log(maximum(shares, 1e-30F)), targets, {.reduction = Reduction::none}).value()));
    };
  };
  // The weighted loss divides by the sum of its labels' weights. A step that is divided among pieces or workers must
  // weigh each part by that sum. Whole numbers add up exactly.
  task.terms = [=](const data::Batch& batch) {
    if (!balanced || batch.targets.rank() != 1 || batch.targets.device() == Device::meta())
      return batch.inputs.shape()[0];
    int64_t total = 0;
    for (const int64_t label : batch.targets.to_vector<int64_t>())
      total += std::llround(std::ldexp(weights[label], 24));
    return total;
  };
  return balanced;
}

/// The head that the data's answers are for. Scored weights have their own, unless their labels have no names.
Head head_for(const TaskOptions& options, const ImageOptions& images, const ImageStart& start) {
  const Head own = start.found.info.head;
  if (options.split) return own == Head::sigmoid && !start.found.names_classes ? Head::softmax : own;
  const Head head = images.layout.answer == data::Answer::labels   ? Head::sigmoid
                    : images.layout.answer == data::Answer::number ? Head::value
                                                                   : Head::softmax;
  if (head != Head::softmax && (options.is_synthetic() || images.mixup > 0 || images.cutmix > 0 ||
                                images.class_weights || options.label_smoothing || options.stratify))
    throw Error(fmt::format("with that {}, synthetic data, {}, {}, {}, {} and {} do not apply.", option("task"),
                            option("mixup"), option("cutmix"), option("class_weights"), option("label_smoothing"),
                            option("stratify")));
  return head;
}

/// Opens and divides the data, and settles the classes and the preprocessing by it.
void add_data(Task& task, ImageOptions images, const ImageStart& start, ClassifierInfo& info, OutputLoss& loss) {
  const TaskOptions& options = task.options;
  info.head = head_for(options, images, start);
  detail::require(info.head != Head::none, without_secrets(options.weights.path()), "it has no last layer (", task.head,
                  "), so it cannot tell classes. Train one first.");
  const bool one_class = info.head != Head::sigmoid && info.head != Head::value;
  images.layout.answer = one_class                    ? data::Answer::one_class
                         : info.head == Head::sigmoid ? data::Answer::labels
                                                      : data::Answer::number;
  const bool small = start.found.row.traits.small_pictures,
             other_validation = !options.val_data.empty() && options.val_data != "none";
  if (options.synthetic.batches && !options.is_synthetic())
    throw Error(option("synthetic_batches") + " is for synthetic data. Leave it out.");
  std::optional<ImageData> data;
  if (!options.is_synthetic() || other_validation)
    data.emplace(options, images, options.split ? info.classes : std::vector<std::string>(), task.notes);

  std::map<data::Split, std::shared_ptr<data::Images>> opened;
  const auto open = [&](data::Split split) -> std::optional<Samples> {
    const bool made_up = options.is_synthetic() && split == data::Split::training;
    if (options.is_synthetic() && !made_up && (split == data::Split::test || !data)) return std::nullopt;
    if (made_up) info.preprocessing = start.preprocessing(task, images, nullptr);
    std::shared_ptr<data::Images> part = made_up ? noise(task, info, small) : data->open(split);
    if (!part && options.is_synthetic()) part = data->open(data::Split::training);
    if (!part) return std::nullopt;

    if (made_up) {
      part->use_classes(info.classes);
    } else if (!one_class) {
      // A regression that goes on from another keeps its scale, and so its last layer.
      if (!options.split && split == data::Split::training &&
          (info.head != Head::value || start.found.info.head != Head::value))
        settle_answers(*part, info);
    } else if (options.split) {
      match_classes(*part, start, images.first_label, info);
    } else if (split == data::Split::training) {
      info.first_label = settle_classes(*part, images.first_label);
      info.classes = part->classes();
    } else {
      part->use_classes(info.classes, info.first_label);
    }
    if (opened.empty() && !made_up) info.preprocessing = start.preprocessing(task, images, part.get());
    part->preprocessing = info.preprocessing;
    if (opened.empty() || !options.split) {
      for (const std::string& line : part->notes()) task.notes.push_back(line);
      if (!options.timing) task.notes.push_back(one_class ? summary_of(*part) : summary_of(*part, info));
    }
    opened[split] = part;
    Samples samples = samples_of(part);
    if (made_up) samples.content = {};
    if (!one_class) samples.label = {};
    return samples;
  };
  const Division division = divide(task, open);

  std::vector<int64_t> counts(info.classes.size());
  if (division.training) {
    const auto augmented = std::make_shared<data::Images>(*opened.at(data::Split::training));
    augmented->augmentation = augmentation_of(images, small);
    task.training = data::mixed(std::make_shared<Answered>(augmented, info),
                                {std::ssize(info.classes), images.mixup, images.cutmix});
    if (std::ssize(division.training->indices) < augmented->size())
      task.training = data::subset(task.training, division.training->indices);
    for (const int64_t index : one_class ? division.training->indices : std::vector<int64_t>())
      ++counts[augmented->label(index)];
    describe_training(task, options.is_synthetic() ? "" : names_digest(*augmented).text());
  }
  const bool by_recall = one_class && set_class_loss(task, images, counts, loss) && !images.class_weights;
  if (info.head == Head::sigmoid)
    loss = [](const Variable& logits, const Tensor& targets) {
      return binary_cross_entropy_with_logits(logits, targets);
    };
  if (info.head == Head::value)
    loss = [](const Variable& outputs, const Tensor& targets) { return mean_squared_error(outputs, targets); };

  const auto set_of = [&](const std::optional<Selection>& part) {
    return part ? std::optional(ImageSet{std::make_shared<Answered>(opened.at(part->source), info), *part})
                : std::nullopt;
  };
  const std::optional<ImageSet> validation = set_of(division.validation), test = set_of(division.test);
  if (validation) task.validation = scored_images(*validation, by_recall);
  if (test) task.test = scored_images(*test, false);
  if (!division.training || options.is_synthetic()) return;
  const auto problem =
      std::make_shared<const HeadProblem>(HeadProblem{*set_of(division.training), validation, test, loss, by_recall});
  task.fit_head = [problem](Session& session, training::RunFolder* folder) {
    return fit_head(*problem, session, folder);
  };
  task.report = [problem](const Fitted& run, const std::string& curves) { return image_report(*problem, run, curves); };
}

}  // namespace

Task classification(const TaskOptions& options, const ImageOptions& images) {
  Task task{.options = options, .measures_statistics = !images.norm_momentum};
  const ImageStart start(task, images);
  const nn::ImageModel& row = start.found.row;
  task.model = row.name;
  task.head = row.traits.head;
  task.recipe.batch_size = row.traits.batch_size;

  ClassifierInfo info = start.found.info;
  OutputLoss loss;
  if (options.data.empty()) {
    info.preprocessing = start.preprocessing(task, images, nullptr);
    set_class_loss(task, images, {}, loss);
  } else {
    add_data(task, images, start, info, loss);
  }
  task.loss = [loss](nn::Module& network, const data::Batch& batch) {
    return loss(static_cast<nn::Layer&>(network)(batch.inputs), batch.targets);
  };
  start.plan_loading(task, info);
  task.metadata.merge(model_metadata(info));

  const data::Preprocessing& preprocessing = info.preprocessing;
  const nn::ImageModelOptions sizes{info.outputs(), preprocessing.channels(), options.dropout,
                                    images.norm_momentum.value_or(0.1F), preprocessing.size};
  task.make_network = [make = row.make, sizes] { return make(sizes); };
  const bool has_rows = !options.data.empty() && (info.head == Head::sigmoid || info.head == Head::value);
  task.example = [sizes, has_rows](int64_t count, bool /*largest*/) {
    return data::Batch{
        Tensor::empty({count, sizes.size->height, sizes.size->width, sizes.channels}, DType::float32, Device::meta()),
        has_rows ? Tensor::empty({count, *sizes.classes}, DType::float32, Device::meta())
                 : Tensor::empty({count}, DType::int64, Device::meta())};
  };
  task.tuning = start.tuning(task, images);
  return task;
}

Classifier classifier_of(const Task& task, std::shared_ptr<nn::Module> network) {
  return {std::static_pointer_cast<nn::Layer>(std::move(network)), detail::classifier_info(task.model, task.metadata),
          current_precision()};
}

}  // namespace spool::tasks
