// Images in one folder per class.
#include <set>
#include <spool/data/formats/image_source.hpp>
#include <spool/data/formats/storage.hpp>
#include <spool/data/images/decode.hpp>
#include <spool/data/text.hpp>

namespace spool::data {

using detail::require;

namespace {

std::string ending_of(const std::string& name) {
  return lowercase(name.substr(std::min(name.rfind('.'), name.size())));
}

bool is_readable(const std::string& name) {
  static const std::set<std::string> endings{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"};
  return endings.contains(ending_of(name));
}

/// These count as samples too, so that they are reported and not silently missed.
bool is_foreign(const std::string& name) {
  static const std::set<std::string> endings{".webp", ".heic", ".heif", ".avif", ".tif", ".tiff", ".ppm", ".pgm"};
  return endings.contains(ending_of(name));
}

/// A million paths take little more than their own letters.
struct ClassFiles {
  std::string folder, names;  // below the folder, end to end
  std::vector<size_t> starts{0};
  std::vector<std::string> foreign;

  int64_t size() const { return std::ssize(starts) - 1; }
  std::string path(int64_t i) const { return folder + names.substr(starts[i], starts[i + 1] - starts[i]); }

  /// Follows links, but enters no folder twice.
  void collect(const std::string& below, std::set<std::string>& seen) {
    FileSystem& files = file_system(folder);
    if (!seen.insert(files.identity(folder + below)).second) return;
    require(std::count(below.begin(), below.end(), '/') < 64, folder + below, "the folders nest more than 64 deep.");
    const std::vector<FileSystem::Entry> entries = list_folder(folder + below);
    const auto has = [&](const std::string& name) {
      return std::binary_search(entries.begin(), entries.end(), FileSystem::Entry{name, false},
                                [](const auto& a, const auto& b) { return a.name < b.name; });
    };
    for (const auto& [name, is_folder] : entries) {
      if (is_folder) collect(below + name + "/", seen);
      if (is_folder || !(is_readable(name) || is_foreign(name))) continue;
      if (is_foreign(name)) {
        if (has(name.substr(0, name.rfind('.')) + ".jpg")) continue;  // it has been converted
        const std::string file = join_path(folder + below, name);
        if (!begins_like_image(files.read(file, 0, 16))) foreign.push_back(file);
      }
      starts.push_back(names.append(below).append(name).size());
    }
  }
};

class ClassFolders : public ImageSource {
 public:
  explicit ClassFolders(const std::string& root) {
    path = root;
    bool loose_pictures = false;
    for (const auto& [name, is_folder] : list_folder(root)) {
      loose_pictures = loose_pictures || is_readable(name) || is_foreign(name);
      if (!is_folder) continue;
      classes.push_back(detail::compose(name));  // macOS decomposes names
      files_.emplace_back().folder = join_path(root, name) + "/";
    }
    require(!classes.empty(), root,
            loose_pictures ? "the images here are in no class folder." : "the folder has no images.",
            " Put each class's images in a folder of its own, such as ", join_path(root, "cats/1.jpg"), ".");
    for_each_at_once(files_.size(), [&, top = file_system(root).identity(join_path(root, ""))](size_t label) {
      std::set<std::string> seen{top};
      ClassFiles& own = files_[label];
      own.collect("", seen);
      require(own.size() > 0, own.folder.substr(0, own.folder.size() - 1),
              "this class folder has no images (.jpg, .png, .bmp or .gif). Fill it or remove it.");
    });
    for (const ClassFiles& own : files_) {
      starts_.push_back(starts_.back() + own.size());
      foreign.insert(foreign.end(), own.foreign.begin(), own.foreign.end());
    }
  }

  int64_t size() const override { return starts_.back(); }
  int64_t label(int64_t index) const override {
    return std::upper_bound(starts_.begin(), starts_.end(), index) - starts_.begin() - 1;
  }
  std::string place(int64_t index) const override { return files_[label(index)].path(index - starts_[label(index)]); }

  Tensor crop(int64_t index, const Preprocessing& preprocessing, Augmentation augmentation,
              Random& random) const override {
    const std::string file = place(index);
    return crop_encoded(file, read_encoded(file), preprocessing, augmentation, random);
  }

 private:
  std::vector<ClassFiles> files_;
  std::vector<int64_t> starts_{0};  // of each class's samples
};

}  // namespace

Parts find_folder_parts(const std::string& path) {
  std::vector<FileSystem::Entry> folders = list_folder(path);
  std::erase_if(folders, [](const auto& entry) { return !entry.is_folder; });
  // The first folder that one of these words names, alone or as in "seg_train", "test_set" and "split-train".
  const auto named = [&](std::initializer_list<std::string> words) -> std::string {
    for (const std::string& word : words) {
      for (const FileSystem::Entry& folder : folders) {
        const std::string name = lowercase(folder.name);
        if (name == word || name == word + "_set" || name == word + "_data" || name.ends_with("_" + word) ||
            name == "split-" + word)
          return join_path(path, folder.name);
      }
    }
    return "";
  };
  // A class may be called "train", too: a part is a folder that holds folders, or records.
  const auto is_part = [](const std::string& folder) {
    std::vector<std::string> files;
    for (const auto& [name, is_folder] : folder.empty() ? std::vector<FileSystem::Entry>() : list_folder(folder)) {
      if (is_folder) return true;
      if (!is_readable(name) && files.size() < 4) files.push_back(join_path(folder, name));
    }
    return find_record_parts(files).found();
  };
  const auto only = [](const std::string& folder) {
    return folder.empty() ? std::vector<std::string>() : std::vector{folder};
  };
  const std::string training = named({"train", "training"}), validation = named({"val", "validation", "valid", "eval"}),
                    test = named({"test", "testing"});
  const std::string held_out = is_part(validation) ? validation : is_part(test) ? test : "";
  if (is_part(training)) return {{training}, only(held_out)};
  if (!held_out.empty() && folders.size() == 1) return {{}, {held_out}};
  require(training.empty() || (validation.empty() && test.empty()) || folders.size() > 3, training,
          "the folder has no class folders. Put each class's images in a folder of its own.");
  return {{path}, {}};
}

SourcePointer open_class_folders(const std::string& path) { return std::make_shared<ClassFolders>(path); }

}  // namespace spool::data
