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
  /// stored as numbers as they are. A class that is not among `names` is an error.
  void use_classes(const std::vector<std::string>& names);

  /// Whether the format stores all pictures at one size, which `preprocessing` starts with.
  bool has_own_size() const;

  int64_t size() const override;
  Sample sample(int64_t index, Random& random) const override;
  Batch finish(Batch batch) const override;

 private:
  std::shared_ptr<const ImageSource> source_;
  std::vector<std::string> classes_;
  std::vector<int64_t> labels_;  // for each of the source's
};

enum class Split { training, validation };

/// Opens, by its content: a folder of class folders; a folder that holds `train` and `val` or `test`;
/// a folder of IDX files, plain or gzipped; or "fashion-mnist", as Debian installs it. Classes are numbered in the byte
/// order of their names. Data with only one part yields that for either split.
std::shared_ptr<Images> open_images(const std::string& path, Split split = Split::training);

/// Whether the data has a validation part besides its training part.
bool has_validation(const std::string& path);

struct SyntheticOptions {
  int64_t count = 1024, classes = 10, channels = 3;
  Extent size = 32;
};

/// Noise, tinted by class so that it can be learnt. It is the same in every run.
std::shared_ptr<Images> synthetic_images(const SyntheticOptions& options = {});

}  // namespace spool::data
