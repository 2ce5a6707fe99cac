#include <spool/data/images.hpp>

#include <cstring>
#include <filesystem>
#include <numeric>
#include <spool/core/random_bits.hpp>
#include <spool/data/image_source.hpp>

namespace spool::data {

using detail::require;

namespace {

constexpr const char* fashion_name = "fashion-mnist";
constexpr const char* fashion_folder = "/usr/share/datasets/fashion-mnist";

class Synthetic : public ImageSource {
 public:
  explicit Synthetic(const SyntheticOptions& options) : options_(options) {
    require(options.count > 0 && options.classes > 0 && (options.channels == 1 || options.channels == 3),
            "synthetic_images", "the count and the classes must be positive, and the channels 1 or 3.");
    path = "synthetic";
    numbered = true;
    for (int64_t label = 0; label < options.classes; ++label) classes.push_back(std::to_string(label));
    natural = Preprocessing{.size = options.size, .crop_fraction = 1};
    if (options.channels == 1) natural->mean = natural->deviation = {0.5F};
    natural->check();
  }

  int64_t size() const override { return options_.count; }
  int64_t label(int64_t index) const override {
    return static_cast<int64_t>(detail::random_bits(0, index) % options_.classes);
  }

  Tensor pixels(int64_t index, int64_t channels) const override {
    Tensor picture = Tensor::empty({options_.size.height, options_.size.width, channels}, DType::uint8, Device::cpu());
    const uint64_t noise = detail::random_bits(1, index), tint = detail::random_bits(2, label(index));
    auto* to = picture.mutable_data<uint8_t>();
    for (int64_t pixel = 0, count = picture.size() / channels; pixel < count; ++pixel) {
      const uint64_t bytes = (detail::random_bits(noise, pixel) & 0x7f7f7f) + (tint & 0x7f7f7f);
      for (int64_t channel = 0; channel < channels; ++channel) *to++ = static_cast<uint8_t>(bytes >> (8 * channel));
    }
    return picture;
  }

 private:
  SyntheticOptions options_;
};

struct Found {
  Parts parts;
  SourcePointer (*open)(const std::string&);
};

Found recognise(std::string path) {
  std::error_code error;
  if (path == fashion_name && !std::filesystem::exists(path, error)) {
    path = fashion_folder;
    require(std::filesystem::exists(path, error), fashion_name,
            "it is not installed. Run `apt-get install dataset-fashion-mnist`, or give the folder of its IDX files.");
  }
  const auto status = std::filesystem::status(path, error);
  require(std::filesystem::exists(status), path, "cannot open the folder: ", error.message(), ".");
  require(std::filesystem::is_directory(status), path,
          "this is a file, but images come as a folder of class folders or of IDX files. Unpack an archive first.");
  const Parts idx = find_idx_parts(path);
  if (!idx.training.empty() || !idx.validation.empty()) return {idx, open_idx};
  return {find_folder_parts(path), open_class_folders};
}

}  // namespace

Images::Images(std::shared_ptr<const ImageSource> source)
    : preprocessing(source->natural.value_or(Preprocessing())),
      source_(std::move(source)),
      classes_(source_->classes),
      labels_(classes_.size()) {
  std::iota(labels_.begin(), labels_.end(), 0);
}

void Images::use_classes(const std::vector<std::string>& names) {
  const std::vector<std::string>& own = source_->classes;
  require(!source_->numbered || own.size() <= names.size(), source_->path, "the labels go up to ", own.size() - 1,
          ", but the model has only ", names.size(), " classes.");
  std::map<std::string_view, int64_t> numbers;
  for (int64_t label = 0; label < std::ssize(names); ++label) numbers.emplace(names[label], label);
  std::vector<int64_t> labels = labels_;
  for (size_t label = 0; label < own.size() && !source_->numbered; ++label) {
    require(numbers.contains(own[label]), source_->path, "the class '", own[label], "' is not among the ", names.size(),
            " classes of the training data. Rename or remove its folder.");
    labels[label] = numbers[own[label]];
  }
  labels_ = std::move(labels);
  classes_ = names;
}

const std::string& Images::path() const { return source_->path; }
bool Images::has_own_size() const { return source_->natural.has_value(); }
int64_t Images::size() const { return source_->size(); }

Sample Images::sample(int64_t index, Random& random) const {
  require(0 <= index && index < size(), source_->path, "there is no sample ", index, " among ", size(), ".");
  preprocessing.check();
  return {crop_image(source_->pixels(index, preprocessing.channels()), preprocessing, augmentation, random),
          Tensor::from<int64_t>({}, {labels_[source_->label(index)]})};
}

Batch Images::finish(Batch batch) const { return {normalize(batch.inputs, preprocessing), batch.targets}; }

std::shared_ptr<Images> open_images(const std::string& path, Split split) {
  const auto [parts, open] = recognise(path);
  const bool training = parts.validation.empty() || (split == Split::training && !parts.training.empty());
  const SourcePointer source = open(training ? parts.training : parts.validation);
  if (source->path.starts_with(fashion_folder) && source->classes.size() == 10) {
    source->classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                       "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  }
  return std::make_shared<Images>(source);
}

bool has_validation(const std::string& path) {
  const Parts parts = recognise(path).parts;
  return !parts.training.empty() && !parts.validation.empty();
}

std::shared_ptr<Images> synthetic_images(const SyntheticOptions& options) {
  return std::make_shared<Images>(std::make_shared<Synthetic>(options));
}

}  // namespace spool::data
