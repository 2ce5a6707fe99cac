// Images in one folder per class.
#include <filesystem>
#include <functional>
#include <set>
#include <spool/data/image_source.hpp>
#include <spool/data/text.hpp>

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
      classes.push_back(detail::compose(entry.path().filename()));  // macOS decomposes names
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
  std::vector<fs::directory_entry> folders = list(path);
  std::erase_if(folders, std::not_fn(is_folder));
  // The first folder that one of these words names, alone or as in "seg_train", "test_set" and "val_data".
  const auto named = [&](std::initializer_list<std::string> words) -> std::string {
    for (const std::string& word : words) {
      for (const fs::directory_entry& folder : folders) {
        const std::string name = lowercase(folder.path().filename());
        if (name == word || name == word + "_set" || name == word + "_data" || name.ends_with("_" + word))
          return folder.path();
      }
    }
    return "";
  };
  // A class may be called "train", too: a part is a folder that holds folders.
  const auto is_part = [](const std::string& folder) {
    const auto inside = folder.empty() ? std::vector<fs::directory_entry>() : list(folder);
    return std::any_of(inside.begin(), inside.end(), is_folder);
  };
  const std::string training = named({"train", "training"}), validation = named({"val", "validation", "valid"}),
                    test = named({"test", "testing"});
  const std::string held_out = is_part(validation) ? validation : is_part(test) ? test : "";
  if (is_part(training)) return {training, held_out};
  if (!held_out.empty() && folders.size() == 1) return {"", held_out};
  require(training.empty() || (validation.empty() && test.empty()) || folders.size() > 3, training,
          "the folder has no class folders. Put each class's images in a folder of its own.");
  return {path, ""};
}

SourcePointer open_class_folders(const std::string& path) { return std::make_shared<ClassFolders>(path); }

}  // namespace spool::data
