// Data sets of labelled images.
#pragma once

#include <optional>
#include <spool/data/image.hpp>
#include <spool/data/text.hpp>

namespace spool::data {

class ImageSource;

/// Batches are normalised floats (N, H, W, C) and int64 labels (N). A copy shares the pictures, but has its own
/// settings. Change those before a loader starts.
class Images : public Dataset {
 public:
  /// By default ImageNet's; IDX images keep their size and their one channel, with a mean and deviation of 0.5.
  Preprocessing preprocessing;
  Augmentation augmentation;

  explicit Images(std::shared_ptr<const ImageSource> source);

  /// The folder or file that the pictures come from.
  const std::string& path() const;
  /// Where the labels come from, such as "class folders".
  const std::string& labelling() const;
  /// Lines for the user, such as on files that are not used.
  std::vector<std::string> notes() const;
  /// The name of each label.
  const std::vector<std::string>& classes() const { return classes_; }
  /// Numbers the labels as another data set or a trained model does: by name where the data has those names, and else
  /// numbers by their distance from `first_label`. Without that, the numbers must leave no doubt. A class that is not
  /// among `names` is an error.
  void use_classes(const std::vector<std::string>& names, std::optional<int64_t> first_label = 0);
  /// If labels are stored as numbers, the lowest and the highest. Nothing shifts them unasked.
  std::optional<std::pair<int64_t, int64_t>> stored_labels() const { return stored_labels_; }
  /// 1 if the stored labels, and the list of names beside them, begin there; else 0. It throws if the two could be
  /// matched in more than one way.
  int64_t likely_first_label() const;
  /// Makes the stored label `first_label`, usually 1, the first class.
  void count_labels_from(int64_t first_label);

  /// The image files whose format cannot be decoded, such as HEIC and TIFF. Each is a BadSample.
  const std::vector<std::string>& foreign_files() const;

  /// Whether the format stores all pictures at one size, which `preprocessing` starts with.
  bool has_own_size() const;

  /// A sample's class, and its file or record, without reading it.
  int64_t label(int64_t index) const;
  std::string place(int64_t index) const;
  /// Equal for two samples that are the same picture, whatever the preprocessing.
  uint64_t digest(int64_t index) const;
  /// The range that the pictures with 16 bits a channel use. It reads them all if it finds one among a few.
  std::optional<Levels> find_levels() const;

  int64_t size() const override;
  Sample sample(int64_t index, Random& random) const override;
  Batch finish(Batch batch) const override;

 private:
  int64_t checked(int64_t index) const;
  void number_labels(const std::vector<std::string>& names, int64_t first_label);
  void match_stored_labels(const std::vector<std::string>& names, std::optional<int64_t> first_label);
  void match_named_labels(const std::vector<std::string>& names, std::optional<int64_t> first_label);

  std::shared_ptr<const ImageSource> source_;
  std::vector<std::string> classes_;
  std::vector<int64_t> labels_;  // for each of the source's
  std::optional<std::pair<int64_t, int64_t>> stored_labels_;
  std::string naming_note_;
};

/// Training learns, validation chooses among the weights, and the test is only reported.
enum class Split { training, validation, test };

/// The features of a tf.Example that hold the image file and the label. By default, "image/encoded" or "image", and
/// "image/class/label" or "label".
struct RecordKeys {
  std::string image = {}, label = {};
};

/// What a picture has: one class; any number of labels; or a number. For the last two, each distinct cell of the table
/// is opened as a class.
enum class Answer { one_class, labels, number };

struct LayoutOptions {
  RecordKeys keys = {};
  /// Tables of files and labels. By default they are those in the data's folder; {"none"} uses none.
  std::vector<std::string> label_files = {};
  /// The columns of the file and the label, and the encoding of tables and lists of names.
  TableOptions table = {};
  /// Other data, to be the validation split in place of the data's own.
  std::string validation = {};
  /// Those of a trained model, if known. They tell a lone class from a folder that wraps the classes.
  std::vector<std::string> classes = {};
  /// How far below the data's folder the class folders are, from 1. By default the folders must leave no doubt.
  std::optional<int> class_depth = {};
  /// The cells that mean "no label", beside empty ones. By default they are "NA", "NaN", "#DIV/0!" and their like.
  std::vector<std::string> missing = {};
  /// By default, a table is refused if over a tenth of its rows name no picture.
  bool skips_lost_rows = false;
  Answer answer = Answer::one_class;
};

/// How a data set is read, on any file system: class folders; pictures with a table of labels; TFRecord files, as one
/// file, a folder or a pattern; IDX or CIFAR files; a folder that holds such data as `train`, `val` and `test`, or
/// further down; or "fashion-mnist", as Debian installs it. If something there is unexplained, or could be read in two
/// ways, this or `open` throws with the way out.
class ImageLayout {
 public:
  explicit ImageLayout(const std::string& path, LayoutOptions options = {});

  bool has(Split split) const;
  /// If the data lacks that split, this gives the first that it has of validation, test and training. Classes are
  /// numbered in the byte order of their names, or by value if a table's labels are whole numbers.
  std::shared_ptr<Images> open(Split split) const;
  /// Lines for the user on what is not used, and why. Each split has more.
  const std::vector<std::string>& notes() const;

 private:
  struct Content;
  std::shared_ptr<const Content> content_;
};

/// `ImageLayout(path).open(split)`.
std::shared_ptr<Images> open_images(const std::string& path, Split split = Split::training,
                                    const RecordKeys& keys = {});

/// False for a single file of another kind, such as text.
bool may_hold_images(const std::string& path);
/// The image files at any depth below a folder, in byte order.
std::vector<std::string> find_pictures(const std::string& folder);

/// "3", "4", ... as the names of classes.
inline std::vector<std::string> numbered_classes(int64_t first, int64_t last) {
  std::vector<std::string> names;
  for (int64_t label = first; label <= last; ++label) names.push_back(std::to_string(label));
  return names;
}

struct SyntheticOptions {
  int64_t count = 1024, classes = 10, channels = 3;
  Extent size = 32;
};

/// Noise, tinted by class so that it can be learnt. It is the same in every run.
std::shared_ptr<Images> synthetic_images(const SyntheticOptions& options = {});

}  // namespace spool::data
