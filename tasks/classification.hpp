// Learning the classes of images, their labels, or a number for each.
//
//   const tasks::Task task = tasks::classification({.data = "photos"});
//   tasks::fit(task, {.out = "runs/photos"});
#pragma once

#include <array>
#include <spool/data/images.hpp>
#include <spool/inference/classifier.hpp>
#include <spool/tasks/task.hpp>

namespace spool::tasks {

/// What is left empty comes from the weights, or else from the data, or else from the model's row.
struct ImageOptions {
  enum class Resize { squash, crop };
  enum class ClassWeights { none, balanced };

  nn::ImageModels models = {};  // beside the built-in ones

  std::optional<int64_t> image_size = {};
  /// A network that starts from nothing sees the whole picture, unless a crop is asked for here or in `augment`.
  std::optional<Resize> resize = {};
  std::optional<double> crop_fraction = {};
  std::vector<float> mean = {}, deviation = {};  // one value, or one for each channel
  std::optional<data::Colour> background = {};
  bool drops_alpha = false;
  std::optional<data::Levels> levels = {};

  /// Any of "crop", "flip", "trivial" and "erase". Each could change some picture's class, so the default is none.
  std::vector<std::string> augment = {};
  std::vector<double> crop_scale = {};  // the least of a picture's area that a crop takes, and the most
  double mixup = 0, cutmix = 0;
  /// By default they are balanced if one class has five times the samples of another.
  std::optional<ClassWeights> class_weights = {};
  /// Batch norm keeps running averages with this momentum, in place of statistics that are measured before saving.
  std::optional<float> norm_momentum = {};

  data::LayoutOptions layout =
      {};  // the task sets its `table`, `validation` and `classes`; `answer` says what is learnt
  std::optional<int64_t> first_label = {};
  std::string labels = {};  // a file of the names of the weights' classes
};

/// The weights that real data starts from if the options name neither weights nor a model.
constexpr const char* default_image_weights = "facebook/dinov2-small";

/// With weights for other classes, the last layer is made anew, and keeps the rows of the classes whose names stay.
Task classification(const TaskOptions& options, const ImageOptions& images = {});

/// For a task of `classification`, and a network that it has made.
Classifier classifier_of(const Task& task, std::shared_ptr<nn::Module> network);

/// The splits of some image data, with the classes of the training split, as `classification` opens them for training.
struct ImageSplits {
  std::array<std::shared_ptr<data::Images>, 3> splits;  // by data::Split; null for one that the data lacks
  int64_t first_label = 0;
  std::vector<std::string> notes = {};
  std::vector<std::string> summaries = {};  // a line for each split, if its answers are labels or numbers
};
ImageSplits open_image_splits(const TaskOptions& options, const ImageOptions& images = {});

/// How many samples each class has.
std::vector<int64_t> class_counts(const data::Images& images);

}  // namespace spool::tasks
