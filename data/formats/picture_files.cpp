#include <spool/data/formats/picture_files.hpp>

#include <spool/data/formats/storage.hpp>
#include <spool/data/images/decode.hpp>
#include <spool/data/text.hpp>

namespace spool::data {

using detail::require;

namespace {

/// A JPEG file of the same name is taken in the place of one of these: it has been converted.
bool is_convertible(std::string_view name) {
  return is_among(ending_of(name), " .webp .heic .heif .avif .tif .tiff .ppm .pgm ");
}

class LabelledFiles : public ImageSource {
 public:
  explicit LabelledFiles(std::vector<PictureFiles> files) : files_(std::move(files)) {
    for (const PictureFiles& own : files_) {
      starts_.push_back(starts_.back() + own.size());
      foreign.insert(foreign.end(), own.foreign.begin(), own.foreign.end());
    }
  }

  int64_t size() const override { return starts_.back(); }
  int64_t label(int64_t index) const override {
    return std::upper_bound(starts_.begin(), starts_.end(), index) - starts_.begin() - 1;
  }
  std::string place(int64_t index) const override { return files_[label(index)].path(index - starts_[label(index)]); }

  Tensor crop(int64_t index, const Preprocessing& preprocessing, const Cropping& cropping,
              Random& random) const override {
    const std::string file = place(index);
    return crop_encoded(file, read_encoded(file), preprocessing, cropping, random);
  }

 private:
  std::vector<PictureFiles> files_;
  std::vector<int64_t> starts_{0};  // of each class's samples
};

}  // namespace

std::string ending_of(std::string_view name) {
  const size_t dot = name.find_last_of("./");
  return dot == std::string_view::npos || name[dot] == '/' ? "" : lowercase(std::string(name.substr(dot)));
}

bool is_picture(std::string_view name) {
  return is_among(ending_of(name), " .jpg .jpeg .jpe .jfif .png .bmp .gif ") || is_convertible(name);
}

void PictureFiles::collect(std::set<std::string> seen) { collect_below("", seen); }

void PictureFiles::collect_below(const std::string& below, std::set<std::string>& seen) {
  FileSystem& files = file_system(folder);
  if (!seen.insert(files.identity(folder + below)).second) return;
  require(std::count(below.begin(), below.end(), '/') < 64, folder + below, "the folders nest more than 64 deep.");
  const std::vector<FileSystem::Entry> entries = list_folder(folder + below);
  const auto has = [&](const std::string& name) {
    return std::binary_search(entries.begin(), entries.end(), FileSystem::Entry{name, false},
                              [](const auto& a, const auto& b) { return a.name < b.name; });
  };
  for (const auto& [name, is_folder] : entries) {
    if (is_folder) {
      collect_below(below + name + "/", seen);
    } else if (!is_picture(name)) {
      ++others[ending_of(name)];
    } else if (!is_convertible(name)) {
      add(below + name);
    } else if (!has(name.substr(0, name.rfind('.')) + ".jpg")) {
      add(below + name);
      const bool decodable = Webp::available && ending_of(name) == ".webp";
      if (!decodable && !begins_like_image(files.read(path(size() - 1), 0, 16))) foreign.push_back(path(size() - 1));
    }
  }
}

std::vector<std::string> find_pictures(const std::string& folder) {
  PictureFiles files(join_path(folder, ""));
  files.collect();
  std::vector<std::string> paths(files.size());
  for (int64_t i = 0; i < files.size(); ++i) paths[i] = files.path(i);
  return paths;
}

SourcePointer open_picture_files(const std::string& path, std::vector<std::string> classes,
                                 std::vector<PictureFiles> files) {
  const auto source = std::make_shared<LabelledFiles>(std::move(files));
  source->path = path;
  source->classes = std::move(classes);
  return source;
}

SourcePointer open_class_folders(const std::string& root) {
  std::vector<std::string> classes;
  std::vector<PictureFiles> files;
  int64_t loose = 0;
  for (const auto& [name, is_folder] : list_folder(root)) {
    loose += !is_folder && is_picture(name) ? 1 : 0;
    if (!is_folder) continue;
    classes.push_back(detail::compose(name));  // macOS decomposes names
    files.emplace_back(join_path(root, name) + "/");
  }
  require(!classes.empty(), root, "the folder has no images. Put each class's images in a folder of its own, such as ",
          join_path(root, "cats/1.jpg"), ".");
  for_each_at_once(files.size(), [&, top = file_system(root).identity(join_path(root, ""))](size_t label) {
    PictureFiles& own = files[label];
    own.collect({top});
    require(own.size() > 0, own.folder.substr(0, own.folder.size() - 1),
            "this class folder has no images (.jpg, .png, .webp, .bmp or .gif). Fill it or remove it.");
  });
  std::map<std::string, int64_t> others;
  for (const PictureFiles& own : files) {
    for (const auto& [ending, count] : own.others) others[ending] += count;
  }
  SourcePointer source = open_picture_files(root, std::move(classes), std::move(files));
  source->labelling = "class folders";
  if (loose > 0)
    source->notes.push_back(note_on(root, "images that are in no class folder, and are passed over: ", loose));
  std::vector<std::string> counts;
  counts.reserve(others.size());
  for (const auto& [ending, count] : others)
    counts.push_back(detail::text(count, " ", ending.empty() ? "without an ending" : ending));
  if (!counts.empty())
    source->notes.push_back(note_on(root, "files that are no images, and are passed over: ", first_few(counts)));
  return source;
}

}  // namespace spool::data
