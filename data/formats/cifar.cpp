// CIFAR-10 and CIFAR-100. An image is 32x32 red, green and blue bytes.
//
// The binary version has for each image a label, or a coarse and a fine one, then its bytes.
// The Python version is a pickled dictionary, with an array of rows under "data", and "labels" or "fine_labels".
#include <spool/core/io/limits.hpp>
#include <spool/core/io/pickle.hpp>
#include <spool/data/formats/planes.hpp>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::Pickled;
using detail::require;

namespace {

constexpr int64_t image_bytes = 3 * 32 * 32, largest_pickle = int64_t{1} << 30;
constexpr const char* advice = "Download CIFAR again.";

/// The binary version's number of classes, by the file's size or else its name. 0 if it is no such file.
int64_t binary_classes(const std::string& path) {
  const std::string name = name_of(path);
  if (!name.ends_with(".bin")) return 0;
  const int64_t size = file_system(path).size(path).value_or(0);
  const bool ten = size > 0 && size % (image_bytes + 1) == 0, hundred = size > 0 && size % (image_bytes + 2) == 0;
  if (ten != hundred) return ten ? 10 : 100;
  return name.find("_batch") != std::string::npos ? 10 : name == "train.bin" || name == "test.bin" ? 100 : 0;
}

/// The same for the Python version, by its name.
int64_t pickled_classes(const std::string& path) {
  const std::string name = name_of(path), numbered = "data_batch_";
  if (name == "test_batch" || (name.starts_with(numbered) && is_count(name.substr(numbered.size())))) return 10;
  if ((name != "train" && name != "test") || !(file_system(path).size(path) > 0)) return 0;
  const std::string start = file_system(path).read(path, 0, 3);
  return start.size() == 3 && start[0] == '\x80' && start[2] != 0 && start[1] <= 5 ? 100
                                                                                   : 0;  // not a TFRecord's length
}

void add_binary(const std::string& path, int64_t classes, Planes& source) {
  const int64_t label_bytes = classes == 10 ? 1 : 2, each = label_bytes + image_bytes;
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
    source.add(std::string_view(record).substr(label_bytes), static_cast<char>(label));
  }
}

std::string read_pickle(const std::string& path) {
  const detail::InputFile file(path);
  require(file.size() <= largest_pickle, path, "a pickle of CIFAR's may have up to 1 GiB.");
  detail::require_room(path, 3 * file.size());
  return file.read(0, file.size());
}

void add_pickled(const std::string& path, int64_t classes, Planes& source) {
  const std::string bytes = read_pickle(path);
  detail::Unpickler pickle(path, bytes, advice);
  const Pickled& batch = pickle.next();
  const char* key = classes == 10 ? "labels" : "fine_labels";
  require(batch.find("data") != nullptr && batch.find(key) != nullptr, path, "this pickle lacks the keys 'data' and '",
          key, "' of CIFAR-", classes, ".");
  const Pickled& array = pickle.as(batch.find("data"), Pickled::Kind::array, 2);
  const std::vector<int64_t> labels = pickle.integers(batch.find(key));
  require(!labels.empty() && pickle.integers(array.items[0]) == std::vector{std::ssize(labels), image_bytes} &&
              array.items[1]->text == "u1" && array.number == 0 && array.text.size() == labels.size() * image_bytes,
          path, "its 'data' is not a row of 3,072 bytes for each of its ", labels.size(), " labels, as CIFAR's is.");
  for (size_t i = 0; i < labels.size(); ++i) {
    require(0 <= labels[i] && labels[i] < classes, path, "image ", i, " has the label ", labels[i], ", but CIFAR-",
            classes, " has 0 to ", classes - 1, ".");
    source.add(array.text.substr(i * image_bytes, image_bytes), static_cast<char>(labels[i]));
  }
}

void read_pickled_names(const std::string& folder, int64_t classes, ImageSource& source) {
  const std::string path = folder + (classes == 10 ? "batches.meta" : "meta");
  if (!(file_system(path).size(path) > 0)) return;
  const std::string bytes = read_pickle(path);
  detail::Unpickler pickle(path, bytes, advice);
  const Pickled* names = pickle.next().find(classes == 10 ? "label_names" : "fine_label_names");
  source.names_path = path;
  pickle.expect(std::ssize(pickle.as(names, Pickled::Kind::sequence).items) == classes, "a name for each class");
  for (const Pickled* name : names->items)
    source.names.names.emplace_back(pickle.as(name, Pickled::Kind::text).text.substr(0, 1000));
}

}  // namespace

std::vector<std::string> find_cifar_files(const std::vector<std::string>& files) {
  std::vector<std::string> own;
  std::copy_if(files.begin(), files.end(), std::back_inserter(own), binary_classes);
  if (own.empty()) std::copy_if(files.begin(), files.end(), std::back_inserter(own), pickled_classes);
  return own;
}

SourcePointer open_cifar(const std::vector<std::string>& files, const std::string& encoding) {
  const bool binary = files[0].ends_with(".bin");
  const int64_t classes = binary ? binary_classes(files[0]) : pickled_classes(files[0]);
  const std::string folder = folder_of(files[0]);
  const auto source = std::make_shared<Planes>(files.size() == 1 ? files[0] : folder, Preprocessing{32, 1});
  source->labelling = detail::text("CIFAR-", classes, "'s ", binary ? "binary" : "Python", " files");
  for (const std::string& path : files) (binary ? add_binary : add_pickled)(path, classes, *source);
  binary ? source->read_names(folder, {classes == 10 ? "batches.meta.txt" : "fine_label_names.txt"}, encoding)
         : read_pickled_names(folder, classes, *source);
  if (const int64_t count = std::ssize(source->names.names); count != classes) {
    if (count > 0)
      source->notes.push_back(
          note_on(source->names_path, "it has ", count, " names for ", classes, " classes, so it is not used"));
    source->names.names = numbered_classes(0, classes - 1);
  }
  source->names.first_label = 0;
  return source;
}

}  // namespace spool::data
