// The formats that store raw pixels of one size.
//
// MNIST's IDX: two zero bytes, a type (8 for bytes), the rank, each size as 4 big-endian bytes, then the values.
// CIFAR's binary files: for each image a label, or a coarse and a fine one, then 32x32 red, green and blue bytes.
#include <spool/core/io/limits.hpp>
#include <spool/core/io/scratch.hpp>
#include <spool/data/formats/image_source.hpp>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::require;

namespace {

/// Pictures as planes, one for each channel.
class Planes : public ImageSource {
 public:
  Planes(const std::string& name, const Preprocessing& own) {
    path = name;
    numbered = true;
    natural = own;
  }

  void add(std::string_view pixels, char label) {
    places_.push_back(store_.add(pixels));
    labels_.push_back(static_cast<uint8_t>(label));
  }

  int64_t size() const override { return std::ssize(labels_); }
  int64_t label(int64_t index) const override { return labels_[index]; }

  Tensor crop(int64_t index, const Preprocessing& preprocessing, Augmentation augmentation,
              Random& random) const override {
    const int64_t area = natural->size.height * natural->size.width, stored = natural->channels(),
                  channels = preprocessing.channels();
    const std::string bytes = store_.read(places_[index], area * stored);
    const auto* from = reinterpret_cast<const uint8_t*>(bytes.data());
    Tensor picture = Tensor::empty({natural->size.height, natural->size.width, channels}, DType::uint8, Device::cpu());
    auto* to = picture.mutable_data<uint8_t>();
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint8_t* plane = from + channel % stored * area;
      for (int64_t i = 0; i < area; ++i) {
        to[i * channels + channel] =
            stored > channels ? (77 * from[i] + 150 * from[area + i] + 29 * from[2 * area + i]) >> 8 : plane[i];
      }
    }
    return crop_image(picture, preprocessing, augmentation, random);
  }

 private:
  detail::Store store_;
  std::vector<int64_t> places_;
  std::vector<uint8_t> labels_;
};

class IdxFile {
 public:
  Shape shape;

  IdxFile(const std::string& path, char rank)
      : file_(path), stream_(file_, file_.read(0, std::min<int64_t>(file_.size(), 2)) == "\x1f\x8b") {
    require(read(4) == std::string{0, 0, 8, rank}, path, "this is not an IDX file of bytes with ", int{rank},
            rank == 1 ? " axis." : " axes.");
    for (int axis = 0; axis < rank; ++axis) {
      int64_t size = 0;
      for (const char byte : read(4)) size = size << 8 | static_cast<uint8_t>(byte);
      require(size > 0 && size <= (axis == 0 ? 100'000'000 : 16384), path, "axis ", axis, " has the size ", size,
              "; there must be 1 to 100,000,000 samples, with sides of at most 16,384.");
      shape.push_back(size);
    }
  }

  std::string read(int64_t size) {
    std::string bytes = stream_.read(size);
    require(std::ssize(bytes) == size, file_.path(),
            "the file is damaged or cut off: it has less than its header describes. Copy or download it again.");
    return bytes;
  }

  /// This also checks gzip's checksum.
  void require_end() {
    require(stream_.read(1).empty() && !stream_.broken(), file_.path(),
            "the file is damaged: it does not end after the ", shape, " values of its header.");
  }

 private:
  detail::InputFile file_;
  Stream stream_;
};

/// "train-images-idx3-ubyte.gz" -> "train-labels-idx1-ubyte.gz", or the same without or with ".gz".
std::string labels_beside(const std::string& images) {
  std::string name = name_of(images);
  name.replace(name.rfind("idx3"), 4, "idx1").replace(name.rfind("images"), 6, "labels");
  for (const std::string& candidate : {name, name + ".gz", name.substr(0, name.rfind(".gz"))}) {
    if (file_system(images).size(folder_of(images) + candidate) >= 0) return folder_of(images) + candidate;
  }
  detail::fail(images, "its labels, ", name, ", are not beside it.");
}

constexpr int64_t cifar_pixels = 3 * 32 * 32;

/// How many bytes of labels each image has, by the file's size or else its name. 0 if it is no CIFAR file.
int64_t cifar_label_bytes(const std::string& path) {
  const std::string name = name_of(path);
  const int64_t size = name.ends_with(".bin") ? file_system(path).size(path).value_or(0) : 0;
  const bool ten = size > 0 && size % (cifar_pixels + 1) == 0, hundred = size > 0 && size % (cifar_pixels + 2) == 0;
  if (ten != hundred) return ten ? 1 : 2;
  return name.ends_with(".bin") && name.find("_batch") != std::string::npos ? 1
         : name == "train.bin" || name == "test.bin"                        ? 2
                                                                            : 0;
}

}  // namespace

Parts find_idx_parts(const std::vector<std::string>& files) {
  Parts parts;
  for (const std::string& file : files) {
    const std::string name = name_of(file);
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (!has("images") || !(name.ends_with("idx3-ubyte.gz") || name.ends_with("idx3-ubyte"))) continue;
    auto& part = has("t10k") || has("test") || has("val") ? parts.validation : parts.training;
    if (part.empty()) part = {file};
    require(file == part[0] || file == part[0] + ".gz", folder_of(file), "both ", part[0], " and ", file,
            " could be meant. Keep one data set in a folder.");
  }
  return parts;
}

SourcePointer open_idx(const std::string& images_path) {
  IdxFile label_file(labels_beside(images_path), 1);
  IdxFile images(images_path, 3);
  const int64_t count = label_file.shape[0];
  require(images.shape[0] == count, images_path, "there are ", images.shape[0], " images, but ", count, " labels.");
  detail::require_room(images_path, 24 * count + 3 * images.shape[1] * images.shape[2]);  // the places, and one image
  const std::string labels = label_file.read(count);
  label_file.require_end();
  const auto source =
      std::make_shared<Planes>(images_path, Preprocessing{{images.shape[1], images.shape[2]}, 1, {0.5F}, {0.5F}});
  for (const char label : labels) source->add(images.read(images.shape[1] * images.shape[2]), label);
  images.require_end();
  return source;
}

Parts find_cifar_parts(const std::vector<std::string>& files) {
  std::vector<std::string> own;
  std::copy_if(files.begin(), files.end(), std::back_inserter(own), cifar_label_bytes);
  return split_by_name(own);
}

SourcePointer open_cifar(const std::vector<std::string>& files) {
  const int64_t label_bytes = cifar_label_bytes(files[0]), classes = label_bytes == 1 ? 10 : 100,
                each = label_bytes + cifar_pixels;
  const auto source =
      std::make_shared<Planes>(files.size() == 1 ? files[0] : folder_of(files[0]), Preprocessing{32, 1});
  for (const std::string& path : files) {
    const detail::InputFile file(path);
    require(file.size() > 0 && file.size() % each == 0, path, "the file is damaged or cut off: record ",
            file.size() / each, ", at byte ", file.size() / each * each, ", lacks some of the ", each,
            " bytes of a CIFAR-", classes, " image. Download it again.");
    for (Stream stream(file, false); stream.position() < file.size();) {
      const int64_t offset = stream.position();
      const std::string record = stream.read(each);
      const auto label = static_cast<uint8_t>(record[label_bytes - 1]);
      require(label < classes, path, "record ", offset / each, ", at byte ", offset, ", has the label ", label,
              ", but CIFAR-", classes, " has 0 to ", classes - 1, ".");
      source->add(std::string_view(record).substr(label_bytes), static_cast<char>(label));
    }
  }
  source->classes =
      read_class_names(folder_of(files[0]), {label_bytes == 1 ? "batches.meta.txt" : "fine_label_names.txt"});
  if (std::ssize(source->classes) != classes) source->classes = numbered_classes(0, classes - 1);
  return source;
}

}  // namespace spool::data
