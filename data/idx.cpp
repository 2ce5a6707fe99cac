// MNIST's IDX format: two zero bytes, a type (8 for bytes), the rank, each size as 4 big-endian bytes, then the values.
#include <zlib.h>

#include <filesystem>
#include <spool/data/image_source.hpp>

namespace spool::data {

using detail::require;
namespace fs = std::filesystem;

namespace {

struct IdxArray {
  Shape shape;
  std::vector<uint8_t> values;
};

IdxArray read_idx(const std::string& path, int rank) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);  // plain files too
  require(file != nullptr, path, "cannot be read: ", std::generic_category().message(errno), ".");
  // Grows with what is there, not with what the header claims.
  const auto read = [&](int64_t size) {
    std::vector<uint8_t> bytes;
    while (std::ssize(bytes) < size) {
      const int64_t done = std::ssize(bytes), more = std::min<int64_t>(size - done, 1 << 24);
      bytes.resize(done + more);
      require(gzread(file.get(), &bytes[done], static_cast<unsigned>(more)) == more, path,
              "the file is damaged or cut off: it has less than its header describes. Copy or download it again.");
    }
    return bytes;
  };
  require(read(4) == std::vector<uint8_t>{0, 0, 8, static_cast<uint8_t>(rank)}, path,
          "this is not an IDX file of bytes with ", rank, rank == 1 ? " axis." : " axes.");
  IdxArray array;
  for (int axis = 0; axis < rank; ++axis) {
    int64_t size = 0;
    for (const uint8_t byte : read(4)) size = size << 8 | byte;
    require(size > 0 && (axis == 0 || size <= 16384), path, "axis ", axis, " has the size ", size,
            "; there must be samples, with sides of at most 16,384.");
    array.shape.push_back(size);
  }
  require(array.shape.elements() <= available_memory() / 2, path, "the header describes ", array.shape,
          ", which does not fit in memory.");
  array.values = read(array.shape.elements());
  int status = Z_OK;
  const bool ended = gzgetc(file.get()) == -1;  // this also checks the gzip checksum
  gzerror(file.get(), &status);
  require(ended && status == Z_OK, path, "the file is damaged: it does not end after the ", array.shape,
          " values of its header.");
  return array;
}

/// "train-images-idx3-ubyte.gz" -> "train-labels-idx1-ubyte.gz", or the same without or with ".gz".
std::string labels_beside(const fs::path& images) {
  std::string name = images.filename();
  name.replace(name.rfind("idx3"), 4, "idx1").replace(name.rfind("images"), 6, "labels");
  for (const std::string& candidate : {name, name + ".gz", fs::path(name).stem().string()}) {
    if (fs::is_regular_file(images.parent_path() / candidate)) return images.parent_path() / candidate;
  }
  detail::fail(images.string(), "its labels, ", name, ", are not beside it.");
}

class Idx : public ImageSource {
 public:
  explicit Idx(const std::string& images_path)
      : labels_(read_idx(labels_beside(images_path), 1).values), images_(read_idx(images_path, 3)) {
    path = images_path;
    require(images_.shape[0] == std::ssize(labels_), path, "there are ", images_.shape[0], " images, but ",
            labels_.size(), " labels.");
    numbered = true;
    const int last = *std::max_element(labels_.begin(), labels_.end());
    for (int label = 0; label <= last; ++label) classes.push_back(std::to_string(label));
    natural = Preprocessing{{images_.shape[1], images_.shape[2]}, 1, {0.5F}, {0.5F}};
  }

  int64_t size() const override { return std::ssize(labels_); }
  int64_t label(int64_t index) const override { return labels_[index]; }

  Tensor pixels(int64_t index, int64_t channels) const override {
    const int64_t area = images_.shape[1] * images_.shape[2];
    Tensor picture = Tensor::empty({images_.shape[1], images_.shape[2], channels}, DType::uint8, Device::cpu());
    auto* to = picture.mutable_data<uint8_t>();
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t i = 0; i < area; ++i) to[i * channels + channel] = images_.values[index * area + i];
    }
    return picture;
  }

 private:
  std::vector<uint8_t> labels_;
  IdxArray images_;
};

}  // namespace

Parts find_idx_parts(const std::string& path) {
  Parts parts;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const std::string name = entry.path().filename();
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    const bool packed = name.ends_with(".gz");
    if (name.starts_with('.') || !has("images") || !name.ends_with(packed ? "idx3-ubyte.gz" : "idx3-ubyte") ||
        !entry.is_regular_file(error))
      continue;
    std::string& part = has("t10k") || has("test") || has("val") ? parts.validation : parts.training;
    const std::string file = entry.path();
    require(part.empty() || part == file + ".gz" || file == part + ".gz", path, "both ", part, " and ", file,
            " could be meant. Keep one data set in a folder.");
    if (part.empty() || !packed) part = file;
  }
  return parts;
}

SourcePointer open_idx(const std::string& images_path) { return std::make_shared<Idx>(images_path); }

}  // namespace spool::data
