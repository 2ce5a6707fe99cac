// MNIST's IDX: two zero bytes, a type (8 for bytes), the rank, each size as 4 big-endian bytes, then the values.
#include <algorithm>
#include <spool/core/io/limits.hpp>
#include <spool/data/formats/planes.hpp>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::require;

namespace {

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

}  // namespace

std::vector<std::string> find_idx_files(const std::vector<std::string>& files) {
  std::vector<std::string> own;
  std::copy_if(files.begin(), files.end(), std::back_inserter(own), [](const std::string& file) {
    return name_of(file).find("images") != std::string::npos &&
           (file.ends_with("idx3-ubyte.gz") || file.ends_with("idx3-ubyte"));
  });
  return own;
}

SourcePointer open_idx(const std::vector<std::string>& files) {
  const std::string& images_path = files[0];
  for (const std::string& file : files) {
    require(file == images_path || file == images_path + ".gz", folder_of(file), "both ", images_path, " and ", file,
            " could be meant. Keep one data set in a folder.");
  }
  IdxFile label_file(labels_beside(images_path), 1);
  IdxFile images(images_path, 3);
  const int64_t count = label_file.shape[0];
  require(images.shape[0] == count, images_path, "there are ", images.shape[0], " images, but ", count, " labels.");
  detail::require_room(images_path, 24 * count + 3 * images.shape[1] * images.shape[2]);  // the places, and one image
  const std::string labels = label_file.read(count);
  label_file.require_end();
  const auto source =
      std::make_shared<Planes>(images_path, Preprocessing{{images.shape[1], images.shape[2]}, 1, {0.5F}, {0.5F}});
  source->labelling = labels_beside(images_path);
  for (const char label : labels) source->add(images.read(images.shape[1] * images.shape[2]), label);
  images.require_end();
  return source;
}

}  // namespace spool::data
