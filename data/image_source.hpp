// Private: what each storage format of labelled images provides.
#pragma once

#include <spool/data/images.hpp>

namespace spool::data {

class ImageSource {
 public:
  virtual ~ImageSource() = default;

  virtual int64_t size() const = 0;
  /// uint8 (H, W, channels).
  virtual Tensor pixels(int64_t index, int64_t channels) const = 0;
  virtual int64_t label(int64_t index) const = 0;

  std::string path;
  std::vector<std::string> classes;
  bool numbered = false;                 // the labels are stored as numbers, not as names
  std::optional<Preprocessing> natural;  // if all pictures have one size
};

using SourcePointer = std::shared_ptr<ImageSource>;

/// The folders of a data set's two parts; one that is not there is empty.
struct Parts {
  std::string training, validation;
};

Parts find_folder_parts(const std::string& path);
SourcePointer open_class_folders(const std::string& path);

/// Here the parts are the files of the images.
Parts find_idx_parts(const std::string& path);
SourcePointer open_idx(const std::string& images_path);

}  // namespace spool::data
