// Images in one folder per class.
#include <filesystem>
#include <set>
#include <spool/data/image_source.hpp>

namespace spool::data {

using detail::require;
namespace fs = std::filesystem;

namespace {

std::string lowercase(std::string text) {
  for (char& letter : text) letter = 'A' <= letter && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

/// A folder's entries in byte order, without what operating systems and editors leave behind.
std::vector<fs::directory_entry> list(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && name != "__MACOSX" && name != "@eaDir") entries.push_back(*entry);
  }
  require(!error, folder.string(), "cannot list the folder: ", error.message(), ".");
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return a.path().native() < b.path().native(); });
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code ignored;  // a broken link is no folder
  return entry.is_directory(ignored);
}

/// Pictures in formats that we cannot decode count too, so that they are reported and not silently missed.
bool is_picture(const fs::path& file) {
  static const std::set<std::string> endings{".jpg",  ".jpeg", ".jpe",  ".jfif", ".png",  ".bmp", ".gif", ".webp",
                                             ".heic", ".heif", ".avif", ".tif",  ".tiff", ".ppm", ".pgm"};
  return endings.contains(lowercase(file.extension()));
}

class ClassFolders : public ImageSource {
 public:
  explicit ClassFolders(const std::string& root) {
    path = root;
    bool loose_pictures = false;
    for (const fs::directory_entry& entry : list(root)) {
      loose_pictures = loose_pictures || is_picture(entry.path());
      if (!is_folder(entry)) continue;
      std::set<fs::path> seen{fs::canonical(root)};
      const size_t before = files_.size();
      collect(entry.path(), seen);
      require(files_.size() > before, entry.path().string(),
              "this class folder has no images (.jpg, .png, .bmp or .gif). Fill it or remove it.");
      classes.push_back(entry.path().filename());
      ends_.push_back(std::ssize(files_));
    }
    require(!classes.empty(), root,
            loose_pictures ? "the images here are in no class folder." : "the folder has no images.",
            " Put each class's images in a folder of its own, such as ", (fs::path(root) / "cats" / "1.jpg").string(),
            ".");
  }

  int64_t size() const override { return std::ssize(files_); }
  Tensor pixels(int64_t index, int64_t channels) const override { return read_image(files_[index], channels); }
  int64_t label(int64_t index) const override {
    return std::upper_bound(ends_.begin(), ends_.end(), index) - ends_.begin();
  }

 private:
  /// Follows links, but enters no folder twice.
  void collect(const fs::path& folder, std::set<fs::path>& seen) {
    if (!seen.insert(fs::canonical(folder)).second) return;
    for (const fs::directory_entry& entry : list(folder)) {
      if (is_folder(entry)) {
        collect(entry.path(), seen);
      } else if (is_picture(entry.path())) {
        files_.push_back(entry.path());
      }
    }
  }

  std::vector<std::string> files_;
  std::vector<int64_t> ends_;  // of each class's files
};

}  // namespace

Parts find_folder_parts(const std::string& path) {
  std::map<std::string, std::string> folders;
  for (const fs::directory_entry& entry : list(path)) {
    if (is_folder(entry)) folders[lowercase(entry.path().filename())] = entry.path();
  }
  // A class may be called "train", too: a part is a folder that holds folders.
  const auto part = [&](std::initializer_list<const char*> names) -> std::string {
    for (const char* name : names) {
      if (!folders.contains(name)) continue;
      const auto inside = list(folders[name]);
      if (std::any_of(inside.begin(), inside.end(), is_folder)) return folders[name];
    }
    return "";
  };
  const std::initializer_list<const char*> training{"train", "training"},
      validation{"val", "validation", "valid", "test"};
  Parts parts{part(training), part(validation)};
  if (!parts.training.empty()) return parts;
  const auto named = [&](const char* name) { return folders.contains(name); };
  require(!named("train") || std::none_of(validation.begin(), validation.end(), named), folders["train"],
          "the folder has no class folders. Put each class's images in a folder of its own.");
  return {path, ""};
}

SourcePointer open_class_folders(const std::string& path) { return std::make_shared<ClassFolders>(path); }

}  // namespace spool::data
