// How a data set of images is read. tree.cpp lists all that is there, places.cpp finds the splits and the class
// folders, and labelling.cpp follows the tables. Nothing is chosen for being likelier: what has two readings is an
// error.
#include <fnmatch.h>

#include <algorithm>
#include <spool/data/formats/storage.hpp>
#include <spool/data/layout/labelling.hpp>
#include <spool/data/layout/names.hpp>
#include <utility>

namespace spool::data {

using detail::require;

namespace {

constexpr const char* fashion_name = "fashion-mnist";
constexpr const char* fashion_folder = "/usr/share/datasets/fashion-mnist";

void refuse_parquet(const Folder& folder) {
  for (const std::string& file : folder.files) {
    require(!is_among(ending_of(file), " .parquet .arrow "), file,
            "spool does not read Parquet or Arrow. Write the pictures "
            "into a folder for each class, as Hugging Face's `datasets` can.");
  }
  for (const Folder& inner : folder.folders) refuse_parquet(inner);
}

/// A single file, or those that a pattern in the path's last part names, as if they were a folder's.
std::shared_ptr<const Folder> list_files(const std::string& path, bool exists) {
  const bool pattern = !exists && !path.starts_with("http") && name_of(path).find_first_of("*?[") != std::string::npos;
  require(exists || pattern, path, "cannot open the folder: No such file or directory.");
  Folder folder{.path = path, .filled = true};
  if (exists) folder.files = {path};
  for (const auto& [name, is_folder] : pattern ? list_folder(folder_of(path)) : std::vector<FileSystem::Entry>()) {
    if (!is_folder && fnmatch(name_of(path).c_str(), name.c_str(), 0) == 0)
      folder.files.push_back(folder_of(path) + name);
  }
  require(!folder.files.empty(), path, "no file matches this pattern.");
  refuse_parquet(folder);
  folder.data = find_data_files(folder.files);
  require(!folder.data.paths.empty(), path,
          "this is a file, but no TFRecord file. Other images come as a folder: unpack an "
          "archive first, and name a table of labels with ",
          option("label_file"), ".");
  return std::make_shared<Folder>(std::move(folder));
}

std::shared_ptr<const Folder> list_data(std::string path) {
  if (path == fashion_name && !file_system(path).size(path)) {
    require(file_system(path).size(fashion_folder).has_value(), fashion_name,
            "it is not installed. Run `apt-get install dataset-fashion-mnist`, or give the folder of its IDX files.");
    path = fashion_folder;
  }
  const std::optional<int64_t> size = file_system(path).size(path);
  std::shared_ptr<const Folder> root =
      size == FileSystem::folder ? list_tree(path) : list_files(path, size.has_value());
  if (!root->filled) refuse_parquet(*root);
  require(root->filled, path, "the folder has no images. Put each class's images in a folder of its own, such as ",
          join_path(path, "cats/1.jpg"), ".");
  return root;
}

}  // namespace

struct ImageLayout::Content {
  LayoutOptions options;
  std::vector<std::string> notes;
  std::map<Split, DataFiles> files;
  std::optional<Labelling> pictures;

  Content(const std::string& path, LayoutOptions given) : options(std::move(given)) {
    add(path);
    if (!options.validation.empty()) add_validation(options.validation);
    require(!places_.empty() || options.label_files.empty() || options.label_files[0] == "none", path,
            option("label_file"), " is for folders of image files, but this data has its own labels. Leave it out.");
    if (places_.empty()) return;
    const auto is_test = [](const Place& place) { return place.split == Split::test; };
    const auto test = std::find_if(places_.begin(), places_.end(), is_test);
    const std::string test_folder = test != places_.end() ? test->top->path : "";
    pictures.emplace(roots_, std::move(places_), options, notes);
    if (!test_folder.empty() && !pictures->has(Split::test))
      notes.push_back(note_on(test_folder, "the test split has no labels, so it is not used"));
  }

 private:
  /// A split's data files are those in its folder, or those whose names say so.
  void add(const std::string& path) {
    const Folder& root = *roots_.emplace_back(list_data(path));
    std::vector<Place> found = find_places(root, options, notes);
    const bool has_files =
        std::any_of(found.begin(), found.end(), [](const Place& place) { return !place.folder->data.paths.empty(); });
    for (Place& place : found) {
      const DataFiles& data = place.folder->data;
      for (const std::string& file : data.paths) {
        DataFiles& own = files[place.split.value_or(split_named(name_of(file)).value_or(Split::training))];
        require(own.paths.empty() || folder_of(own.paths[0]) == folder_of(file), path,
                "it holds more than one data set. Name one, as in ", option("data", place.folder->path), ".");
        own.format = data.format;
        own.paths.push_back(file);
      }
      require(!has_files || place.split || place.folder->pictures.size() <= stray_pictures, path,
              "it holds both data files and a folder of pictures. Name one of them with ", option("data"), ".");
      if (has_files && (!place.split || !data.paths.empty())) continue;
      place.split = place.split.value_or(Split::training);
      places_.push_back(place);
    }
  }

  /// Of the other data, the validation split counts, or else its test split, or else all of it.
  void add_validation(const std::string& path) {
    const auto take = [&](Split from, Split to, std::map<Split, DataFiles>& to_files, std::vector<Place>& to_places) {
      if (files.contains(from)) to_files[to] = files[from];
      for (Place place : places_) {
        if (std::exchange(place.split, to) == from) to_places.push_back(place);
      }
    };
    const auto has = [&](Split split) {
      return files.contains(split) ||
             std::any_of(places_.begin(), places_.end(), [&](const Place& place) { return place.split == split; });
    };
    std::map<Split, DataFiles> kept_files;
    std::vector<Place> kept_places;
    take(has(Split::training)     ? Split::training
         : has(Split::validation) ? Split::validation
                                  : Split::test,
         Split::training, kept_files, kept_places);
    if (has(Split::training)) take(Split::test, Split::test, kept_files, kept_places);
    files.clear();
    places_.clear();
    add(path);
    take(has(Split::validation) ? Split::validation
         : has(Split::test)     ? Split::test
                                : Split::training,
         Split::validation, kept_files, kept_places);
    files = std::move(kept_files);
    places_ = std::move(kept_places);
  }

  std::vector<std::shared_ptr<const Folder>> roots_;
  std::vector<Place> places_;
};

ImageLayout::ImageLayout(const std::string& path, LayoutOptions options)
    : content_(std::make_shared<Content>(path, std::move(options))) {}

bool ImageLayout::has(Split split) const {
  return content_->files.contains(split) || (content_->pictures && content_->pictures->has(split));
}

const std::vector<std::string>& ImageLayout::notes() const { return content_->notes; }

std::shared_ptr<Images> ImageLayout::open(Split split) const {
  for (const Split other : {Split::validation, Split::test, Split::training}) {
    if (!has(split) && has(other)) split = other;
  }
  if (!content_->files.contains(split)) return std::make_shared<Images>(content_->pictures->open(split));
  const auto& [format, paths] = content_->files.at(split);
  const LayoutOptions& options = content_->options;
  const SourcePointer source = format == DataFiles::Format::idx ? open_idx(paths)
                               : format == DataFiles::Format::cifar
                                   ? open_cifar(paths, options.table.encoding)
                                   : open_records(paths, options.keys, options.table.encoding);
  if (source->path.starts_with(fashion_folder))
    source->names = {
        {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"}, 0};
  return std::make_shared<Images>(source);
}

std::shared_ptr<Images> open_images(const std::string& path, Split split, const RecordKeys& keys) {
  return ImageLayout(path, {.keys = keys}).open(split);
}

bool may_hold_images(const std::string& path) {
  return !(file_system(path).size(path) >= 0) || !find_data_files({path}).paths.empty();
}

}  // namespace spool::data
