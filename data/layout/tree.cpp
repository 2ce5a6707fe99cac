#include <spool/data/layout/tree.hpp>

#include <algorithm>
#include <spool/data/formats/storage.hpp>
#include <spool/data/images/decode.hpp>
#include <spool/data/layout/names.hpp>

namespace spool::data {
namespace {

/// Files without a usual ending, such as "IMG_01" and "001.Albatross", are told by their first bytes.
bool is_unnamed_picture(const std::string& path) {
  const std::string ending = ending_of(path), name = name_of(path);
  if (!ending.empty() && !is_count(ending.substr(1)) &&
      !(is_count(name.substr(0, name.find('.'))) && ending.size() > 5))
    return false;
  FileSystem& files = file_system(path);
  const std::optional<int64_t> size = files.size(path);
  detail::require(size.has_value(), path,
                  "this link leads nowhere, and may stand for a class or a split. Mend it or remove it.");
  return size > 16 && begins_like_image(files.read(path, 0, 16));
}

void list(Folder& folder) {
  FileSystem& files = file_system(folder.path);
  folder.identity = files.identity(join_path(folder.path, ""));
  for (const Folder* above = folder.parent; above != nullptr; above = above->parent) {
    if (above->identity == folder.identity) return;
  }
  detail::require(folder.depth < 64, folder.path, "the folders nest more than 64 deep.");
  std::vector<FileSystem::Entry> entries = files.list(folder.path);
  const auto by_name = [](const auto& a, const auto& b) { return a.name < b.name; };
  std::sort(entries.begin(), entries.end(), by_name);
  const auto has = [&](const std::string& name) {
    return std::binary_search(entries.begin(), entries.end(), FileSystem::Entry{name, false}, by_name);
  };
  folder.is_run = folder.depth > 0 && (has(".lock") || has(".owner"));

  for (const auto& [name, is_folder] : entries) {
    if (is_litter(name)) continue;
    const std::string path = join_path(folder.path, name);
    if (is_folder) {
      folder.folders.push_back({path, detail::compose(name), &folder, folder.depth + 1});
    } else if (!is_picture(name) && !is_unnamed_picture(path)) {
      if (!folder.is_run) folder.files.push_back(path);
    } else if (!is_convertible(name) || !has(name.substr(0, name.rfind('.')) + ".jpg")) {
      folder.pictures.add(name);
      if (is_convertible(name) && ending_of(name) != ".webp" && !begins_like_image(files.read(path, 0, 16)))
        folder.foreign.push_back(path);
    }
  }
  if (folder.pictures.size() <= stray_pictures) folder.data = find_data_files(folder.files);
}

}  // namespace

DataFiles find_data_files(const std::vector<std::string>& files) {
  DataFiles found{DataFiles::Format::idx, find_idx_files(files)};
  if (found.paths.empty()) found = {DataFiles::Format::cifar, find_cifar_files(files)};
  if (found.paths.empty()) found = {DataFiles::Format::records, find_record_files(files)};
  return found;
}

std::vector<const Folder*> Folder::children() const {
  std::vector<const Folder*> found;
  for (const Folder& folder : folders) {
    if (folder.filled) found.push_back(&folder);
  }
  return found;
}

// The folders of one level are listed at once, which hides a network's delays.
std::shared_ptr<const Folder> list_tree(const std::string& path) {
  const auto root = std::make_shared<Folder>(Folder{path});
  std::vector<Folder*> all{root.get()};
  for (size_t first = 0; first < all.size();) {
    const size_t end = all.size();
    detail::require(end <= 10'000'000, path, "it has over 10,000,000 folders, which is the limit.");
    for_each_at_once(end - first, [&](size_t i) { list(*all[first + i]); });
    for (; first < end; ++first) {
      for (Folder& inner : all[first]->folders) all.push_back(&inner);
    }
  }
  for (size_t i = all.size(); i-- > 0;)
    all[i]->filled = all[i]->pictures.size() > 0 || !all[i]->data.paths.empty() || !all[i]->children().empty();
  return root;
}

std::vector<std::string> find_pictures(const std::string& folder) {
  std::vector<std::string> paths;
  const std::function<void(const Folder&)> add = [&](const Folder& inner) {
    for (int32_t number = 0; number < inner.pictures.size(); ++number) paths.push_back(Picture{&inner, number}.path());
    for (const Folder& below : inner.folders) add(below);
  };
  add(*list_tree(folder));
  std::sort(paths.begin(), paths.end());
  return paths;
}

}  // namespace spool::data
