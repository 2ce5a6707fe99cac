// Private: what each storage format of labelled images provides.
#pragma once

#include <spool/data/images.hpp>
#include <spool/data/images/decode.hpp>

namespace spool::data {

class ImageSource {
 public:
  virtual ~ImageSource() = default;

  virtual int64_t size() const = 0;
  /// uint8 (H, W, C), as `crop_image` would give it.
  virtual Tensor crop(int64_t index, const Preprocessing& preprocessing, const Augmentation& augmentation,
                      Random& random) const = 0;
  virtual int64_t label(int64_t index) const = 0;
  /// Where a sample is, for errors.
  virtual std::string place(int64_t index) const { return detail::text(path, ", image ", index); }
  /// The bytes of a sample's image file, unless the format stores raw pixels.
  virtual std::string encoded(int64_t /*index*/) const { return ""; }

  /// Sets `names` from the first of these files that a folder has.
  void read_names(const std::string& folder, std::initializer_list<const char*> files, const std::string& encoding);

  std::string path, labelling;       // the second says where the labels come from
  bool numbered = false;             // the labels are stored as numbers, not as names
  std::vector<std::string> classes;  // unless `numbered`
  ClassNames names;                  // if `numbered`: what a file beside the data says, if anything
  std::string names_path;
  std::optional<Preprocessing> natural;  // if the format stores raw pixels, all of one size
  std::vector<std::string> foreign;      // files in formats that cannot be decoded
  std::vector<std::string> notes;
};

/// A source of JPEG, PNG and similar files.
class EncodedImages : public ImageSource {
  Tensor crop(int64_t index, const Preprocessing& preprocessing, const Augmentation& augmentation,
              Random& random) const override {
    return crop_encoded(place(index), encoded(index), preprocessing, augmentation, random);
  }
};

using SourcePointer = std::shared_ptr<ImageSource>;

/// Each of these picks its format's files from those of one folder.
std::vector<std::string> find_idx_files(const std::vector<std::string>& files);
std::vector<std::string> find_cifar_files(const std::vector<std::string>& files);
std::vector<std::string> find_record_files(const std::vector<std::string>& files);

/// Each of these opens the files of one split.
SourcePointer open_idx(const std::vector<std::string>& files);
SourcePointer open_cifar(const std::vector<std::string>& files, const std::string& encoding);
SourcePointer open_records(const std::vector<std::string>& files, const RecordKeys& keys, const std::string& encoding);

}  // namespace spool::data
