// Private: what each storage format of labelled images provides.
#pragma once

#include <spool/data/images.hpp>
#include <spool/data/images/transform.hpp>

namespace spool::data {

class ImageSource {
 public:
  virtual ~ImageSource() = default;

  virtual int64_t size() const = 0;
  /// uint8 (H, W, C), as `crop_image` would give it. A source of JPEG files decodes no more than it must.
  virtual Tensor crop(int64_t index, const Preprocessing& preprocessing, const Cropping& cropping,
                      Random& random) const = 0;
  virtual int64_t label(int64_t index) const = 0;
  /// Where a sample is, for errors.
  virtual std::string place(int64_t index) const { return detail::text(path, ", image ", index); }

  /// Sets `names` from the first of these files that a folder has.
  void read_names(const std::string& folder, std::initializer_list<const char*> files, const std::string& encoding);

  std::string path, labelling;       // the second says where the labels come from
  bool numbered = false;             // the labels are stored as numbers, not as names
  std::vector<std::string> classes;  // unless `numbered`
  ClassNames names;                  // if `numbered`: what a file beside the data says, if anything
  std::string names_path;
  std::optional<Preprocessing> natural;  // if all pictures have one size
  std::vector<std::string> foreign;      // files in formats that cannot be decoded
  std::vector<std::string> notes;
};

using SourcePointer = std::shared_ptr<ImageSource>;

/// The files of each of a data set's two parts. Both are empty if the data has another format.
struct Parts {
  std::vector<std::string> training, validation;

  bool found() const { return !training.empty() || !validation.empty(); }
};

/// By the words "train", "val" and "test" in their names. "test" is held out only if there is no "val".
Parts split_by_name(const std::vector<std::string>& files);

/// Each of these picks its format's files from those of one folder.
Parts find_idx_parts(const std::vector<std::string>& files);
Parts find_cifar_parts(const std::vector<std::string>& files);
Parts find_record_parts(const std::vector<std::string>& files);

SourcePointer open_idx(const std::string& images_path);
SourcePointer open_cifar(const std::vector<std::string>& files, const std::string& encoding);
SourcePointer open_records(const std::vector<std::string>& files, const RecordKeys& keys, const std::string& encoding);

}  // namespace spool::data
