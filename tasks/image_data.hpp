// Private: opens the images that a task's options name, and matches their classes with a model's.
#pragma once

#include <spool/core/digest.hpp>
#include <spool/tasks/classification.hpp>
#include <spool/tasks/splits.hpp>

namespace spool::tasks {

/// Opens each split when it is first asked for.
class ImageData {
 public:
  /// `classes` are those of a model that is to be scored.
  ImageData(const TaskOptions& options, const ImageOptions& images, const std::vector<std::string>& classes,
            std::vector<std::string>& notes);

  /// Null if the data lacks it. Data that has only one split has it for training, whatever it is called.
  std::shared_ptr<data::Images> open(data::Split split);

 private:
  const TaskOptions& options_;
  data::ImageLayout layout_;
  std::vector<std::string>& notes_;
  std::map<data::Split, std::shared_ptr<data::Images>> opened_;
};

/// Numbers a training split's classes from `given`, or as its labels show. Returns the first label. It throws unless
/// two classes have images.
int64_t settle_classes(data::Images& images, std::optional<int64_t> given);

/// "photos/train: 556 images; 3 classes: cat (450), dog (100), owl (6)".
std::string summary_of(const data::Images& images);

Samples samples_of(const std::shared_ptr<const data::Images>& images);

/// Of the labels and the files' names. Pixels would differ between decoders.
Digest names_digest(const data::Images& images);

/// The names in a file, for a model that has these classes.
std::vector<std::string> read_labels(const std::string& path, const std::string& encoding,
                                     const std::vector<std::string>& classes);

}  // namespace spool::tasks
