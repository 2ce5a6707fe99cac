// Data sets of labelled images.
#pragma once

#include <optional>
#include <spool/data/image.hpp>

namespace spool::data {

class ImageSource;

/// Batches are normalised floats (N, H, W, C) and int64 labels (N). A copy shares the pictures, but has its own
/// settings. Change those before a loader starts.
class Images : public Dataset {
 public:
  /// By default ImageNet's; IDX images keep their size and their one channel, with a mean and deviation of 0.5.
  Preprocessing preprocessing;
  Augmentation augmentation = Augmentation::none;

  explicit Images(std::shared_ptr<const ImageSource> source);

  /// The folder or file that the pictures come from.
  const std::string& path() const;
  /// The name of each label.
  const std::vector<std::string>& classes() const { return classes_; }
  /// Numbers the labels as another data set or a trained model does: class folders by name, and labels that are
  /// stored as numbers by their distance from `first_label`. A class that is not among `names` is an error.
  void use_classes(const std::vector<std::string>& names, int64_t first_label = 0);

  /// If labels are stored as numbers, the lowest and the highest. Nothing shifts them unasked.
  std::optional<std::pair<int64_t, int64_t>> stored_labels() const { return stored_labels_; }
  /// Makes the stored label `first_label`, usually 1, the first class.
  void count_labels_from(int64_t first_label);

  /// The files among class folders whose format cannot be decoded, such as WebP and HEIC. Each is a BadSample.
  const std::vector<std::string>& foreign_files() const;

  /// Whether the format stores all pictures at one size, which `preprocessing` starts with.
  bool has_own_size() const;

  /// A sample's class, and its file or record, without reading it.
  int64_t label(int64_t index) const;
  std::string place(int64_t index) const;

  int64_t size() const override;
  Sample sample(int64_t index, Random& random) const override;
  Batch finish(Batch batch) const override;

 private:
  int64_t checked(int64_t index) const;

  std::shared_ptr<const ImageSource> source_;
  std::vector<std::string> classes_;
  std::vector<int64_t> labels_;  // for each of the source's
  std::optional<std::pair<int64_t, int64_t>> stored_labels_;
};

enum class Split { training, validation };

/// The features of a tf.Example that hold the image file and the label. By default, "image/encoded" or "image", and
/// "image/class/label" or "label".
struct RecordKeys {
  std::string image = {}, label = {};
};

/// Opens, by its content and on any file system: a folder of class folders; TFRecord files, as one file, a folder or a
/// pattern; a folder of IDX or CIFAR binary files; a folder that holds `train` and `val` or `test`; or "fashion-mnist",
/// as Debian installs it. Class folders are numbered in the byte order of their names. Data with only one part yields
/// that for either split.
std::shared_ptr<Images> open_images(const std::string& path, Split split = Split::training,
                                    const RecordKeys& keys = {});

/// Whether the data has a validation part besides its training part.
bool has_validation(const std::string& path);
/// False for a single file of another kind, such as text.
bool may_hold_images(const std::string& path);
/// Whether making `folder` would add a class to the class folders at `path`.
bool would_be_a_class(const std::string& path, const std::string& folder);

/// "3", "4", ... as the names of classes.
std::vector<std::string> numbered_classes(int64_t first, int64_t last);

struct SyntheticOptions {
  int64_t count = 1024, classes = 10, channels = 3;
  Extent size = 32;
};

/// Noise, tinted by class so that it can be learnt. It is the same in every run.
std::shared_ptr<Images> synthetic_images(const SyntheticOptions& options = {});

}  // namespace spool::data
