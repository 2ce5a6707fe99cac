#include <spool/data/images.hpp>

#include <fnmatch.h>

#include <filesystem>
#include <numeric>
#include <spool/core/backend/random_bits.hpp>
#include <spool/data/formats/image_source.hpp>
#include <spool/data/formats/storage.hpp>
#include <spool/data/text.hpp>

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
    classes = numbered_classes(0, options.classes - 1);
    natural = Preprocessing{.size = options.size, .crop_fraction = 1};
    if (options.channels == 1) natural->mean = natural->deviation = {0.5F};
    natural->check();
  }

  int64_t size() const override { return options_.count; }
  int64_t label(int64_t index) const override {
    return static_cast<int64_t>(detail::random_bits(0, index) % options_.classes);
  }

  Tensor crop(int64_t index, const Preprocessing& preprocessing, Augmentation augmentation,
              Random& random) const override {
    const int64_t channels = preprocessing.channels();
    Tensor picture = Tensor::empty({options_.size.height, options_.size.width, channels}, DType::uint8, Device::cpu());
    const uint64_t noise = detail::random_bits(1, index), tint = detail::random_bits(2, label(index));
    auto* to = picture.mutable_data<uint8_t>();
    for (int64_t pixel = 0, count = picture.size() / channels; pixel < count; ++pixel) {
      const uint64_t bytes = (detail::random_bits(noise, pixel) & 0x7f7f7f) + (tint & 0x7f7f7f);
      for (int64_t channel = 0; channel < channels; ++channel) *to++ = static_cast<uint8_t>(bytes >> (8 * channel));
    }
    return crop_image(picture, preprocessing, augmentation, random);
  }

 private:
  SyntheticOptions options_;
};

struct Found {
  enum class Format { folders, idx, cifar, records } format;
  Parts parts;
};

/// The files of a folder, or those that a pattern in the path's last part names.
std::vector<std::string> files_in(const std::string& folder, const std::string& pattern = "*") {
  std::vector<std::string> files;
  for (const auto& [name, is_folder] : list_folder(folder)) {
    if (!is_folder && fnmatch(pattern.c_str(), name.c_str(), 0) == 0) files.push_back(join_path(folder, name));
  }
  return files;
}

std::optional<Found> recognise_files(const std::vector<std::string>& files) {
  if (Parts parts = find_idx_parts(files); parts.found()) return Found{Found::Format::idx, parts};
  if (Parts parts = find_cifar_parts(files); parts.found()) return Found{Found::Format::cifar, parts};
  if (Parts parts = find_record_parts(files); parts.found()) return Found{Found::Format::records, parts};
  return std::nullopt;
}

Found recognise_folder(const std::string& path) {
  if (const auto found = recognise_files(files_in(path))) return *found;
  for (const auto& [name, is_folder] : list_folder(path)) {  // as CIFAR's archives unpack
    if (is_folder && (name == "cifar-10-batches-bin" || name == "cifar-100-binary"))
      return recognise_folder(join_path(path, name));
  }
  const Parts folders = find_folder_parts(path);
  const auto records_in = [](const std::vector<std::string>& folder) {
    Parts all = folder.empty() ? Parts() : find_record_parts(files_in(folder[0]));
    all.training.insert(all.training.end(), all.validation.begin(), all.validation.end());
    return all.training;
  };
  const Parts records{records_in(folders.training), records_in(folders.validation)};
  return records.found() ? Found{Found::Format::records, records} : Found{Found::Format::folders, folders};
}

Found recognise(std::string path) {
  if (path == fashion_name && !file_system(path).size(path)) {
    path = fashion_folder;
    require(file_system(path).size(path).has_value(), fashion_name,
            "it is not installed. Run `apt-get install dataset-fashion-mnist`, or give the folder of its IDX files.");
  }
  const std::optional<int64_t> size = file_system(path).size(path);
  if (size == FileSystem::folder) return recognise_folder(path);
  const bool pattern = !size && !path.starts_with("http") && name_of(path).find_first_of("*?[") != std::string::npos;
  require(size || pattern, path, "cannot open the folder: No such file or directory.");
  const std::vector<std::string> files = pattern ? files_in(folder_of(path), name_of(path)) : std::vector{path};
  require(!files.empty(), path, "no file matches this pattern.");
  const auto found = recognise_files(files);
  require(
      found.has_value(), path,
      "this is a file, but no TFRecord file. Other images come as a folder of class folders, or of IDX or CIFAR files. "
      "Unpack an archive first.");
  return *found;
}

}  // namespace

std::vector<std::string> numbered_classes(int64_t first, int64_t last) {
  std::vector<std::string> names;
  for (int64_t label = first; label <= last; ++label) names.push_back(std::to_string(label));
  return names;
}

Parts split_by_name(const std::vector<std::string>& files) {
  Parts parts;
  std::vector<std::string> test;
  for (const std::string& file : files) {
    const std::string name = lowercase(name_of(file));
    const auto has = [&](const std::string& word) {  // at the start of a word: "festival" has no "val"
      const auto is_letter = [&](size_t at) { return 'a' <= name[at] && name[at] <= 'z'; };
      size_t at = name.find(word);
      while (at != std::string::npos && at > 0 && is_letter(at - 1)) at = name.find(word, at + 1);
      return at != std::string::npos;
    };
    (has("train")                ? parts.training
     : has("val") || has("eval") ? parts.validation
     : has("test")               ? test
                                 : parts.training)
        .push_back(file);
  }
  if (parts.validation.empty()) parts.validation = test;
  return parts;
}

std::vector<std::string> read_class_names(const std::string& folder, std::initializer_list<const char*> files) {
  for (const char* name : files) {
    if (const std::string path = join_path(folder, name); file_system(path).size(path) > 0) {
      std::vector<std::string> names = read_lines(path);
      std::erase(names, "");
      return names;
    }
  }
  return {};
}

Images::Images(std::shared_ptr<const ImageSource> source)
    : preprocessing(source->natural.value_or(Preprocessing())), source_(std::move(source)), classes_(source_->classes) {
  if (!source_->numbered) {
    labels_.resize(classes_.size());
    std::iota(labels_.begin(), labels_.end(), 0);
    return;
  }
  auto& [lowest, highest] = stored_labels_.emplace(INT64_MAX, 0);
  for (int64_t index = 0; index < source_->size(); ++index) {
    lowest = std::min(lowest, source_->label(index));
    highest = std::max(highest, source_->label(index));
  }
  count_labels_from(0);
}

void Images::count_labels_from(int64_t first_label) {
  require(stored_labels_.has_value(), source_->path, "its classes are folders, so there is no first label to set.");
  const int64_t last = stored_labels_->second;
  use_classes(
      std::ssize(source_->classes) > last - first_label ? source_->classes : numbered_classes(first_label, last),
      first_label);
}

void Images::use_classes(const std::vector<std::string>& names, int64_t first_label) {
  std::vector<int64_t> labels;
  if (stored_labels_) {
    const int64_t last = first_label + std::ssize(names) - 1;
    for (int64_t index = 0; stored_labels_->first < first_label || stored_labels_->second > last; ++index) {
      const int64_t label = source_->label(index);
      if (first_label <= label && label <= last) continue;
      detail::fail(source_->place(index), "its label is ", label, ", but the ", names.size(),
                   " classes are numbered from ", first_label, " to ", last, ".");
    }
    for (int64_t label = 0; label <= stored_labels_->second; ++label) labels.push_back(label - first_label);
  } else {
    std::map<std::string_view, int64_t> numbers;
    for (int64_t label = 0; label < std::ssize(names); ++label) numbers.emplace(names[label], label);
    for (const std::string& own : source_->classes) {
      require(numbers.contains(own), source_->path, "the class '", printable(own), "' is not among the ", names.size(),
              " classes of the training data. Rename or remove its folder.");
      labels.push_back(numbers[own]);
    }
  }
  labels_ = std::move(labels);
  classes_ = names;
}

const std::vector<std::string>& Images::foreign_files() const { return source_->foreign; }
const std::string& Images::path() const { return source_->path; }
bool Images::has_own_size() const { return source_->natural.has_value(); }
int64_t Images::size() const { return source_->size(); }

int64_t Images::checked(int64_t index) const {
  require(0 <= index && index < size(), source_->path, "there is no sample ", index, " among ", size(), ".");
  return index;
}

int64_t Images::label(int64_t index) const { return labels_[source_->label(checked(index))]; }
std::string Images::place(int64_t index) const { return source_->place(checked(index)); }

Sample Images::sample(int64_t index, Random& random) const {
  preprocessing.check();
  return {source_->crop(checked(index), preprocessing, augmentation, random),
          Tensor::from<int64_t>({}, {label(index)})};
}

Batch Images::finish(Batch batch) const { return {normalize(batch.inputs, preprocessing), batch.targets}; }

std::shared_ptr<Images> open_images(const std::string& path, Split split, const RecordKeys& keys) {
  const auto [format, parts] = recognise(path);
  const bool training = parts.validation.empty() || (split == Split::training && !parts.training.empty());
  const std::vector<std::string>& files = training ? parts.training : parts.validation;
  const SourcePointer source = format == Found::Format::records ? open_records(files, keys)
                               : format == Found::Format::cifar ? open_cifar(files)
                               : format == Found::Format::idx   ? open_idx(files[0])
                                                                : open_class_folders(files[0]);
  if (source->path.starts_with(fashion_folder)) {
    source->classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                       "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  }
  return std::make_shared<Images>(source);
}

bool has_validation(const std::string& path) {
  const Parts parts = recognise(path).parts;
  return !parts.training.empty() && !parts.validation.empty();
}

bool may_hold_images(const std::string& path) {
  return !(file_system(path).size(path) >= 0) || recognise_files({path}).has_value();
}

bool would_be_a_class(const std::string& path, const std::string& folder) {
  if (is_local(path) != is_local(folder) || file_system(path).size(path) != FileSystem::folder) return false;
  const auto [format, parts] = recognise(path);
  const auto full = [](const std::string& name) {
    std::error_code unreadable;
    const std::string real =
        is_local(name) ? std::filesystem::weakly_canonical(std::filesystem::absolute(name), unreadable).string() : name;
    return join_path(unreadable ? name : real, "");
  };
  const std::string inner = full(folder);
  const auto gains_a_class = [&](const std::vector<std::string>& part) {
    const std::string outer = part.empty() ? inner : full(part[0]);
    if (inner == outer || !inner.starts_with(outer) || inner[outer.size()] == '.')
      return false;  // hidden ones are no classes
    return !file_system(inner).size(inner.substr(0, inner.find('/', outer.size())));
  };
  return format == Found::Format::folders && (gains_a_class(parts.training) || gains_a_class(parts.validation));
}

std::shared_ptr<Images> synthetic_images(const SyntheticOptions& options) {
  return std::make_shared<Images>(std::make_shared<Synthetic>(options));
}

}  // namespace spool::data
