#include <spool/data/layout/folders.hpp>

#include <spool/data/formats/picture_files.hpp>
#include <spool/data/formats/storage.hpp>
#include <spool/data/layout/part_names.hpp>

namespace spool::data {
namespace {

constexpr int deepest = 8;
/// So many folders are looked into for a first picture; and so many may be something other than classes.
constexpr size_t few_folders = 20;
/// So many pictures may lie beside class folders, such as a preview.
constexpr int64_t few_pictures = 10;

/// A Kaggle competition's sample submission has a made-up label for each test image.
bool may_be_table(const std::string& path, bool with_text) {
  std::string name = lowercase(name_of(path));
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const bool notice =
      name.find("submission") != std::string::npos || name.starts_with("readme") || name.starts_with("licen");
  return !notice && (is_among(ending_of(name), " .csv .tsv .jsonl ") || (with_text && ending_of(name) == ".txt"));
}

}  // namespace

std::optional<DataFiles> recognise_files(const std::vector<std::string>& files) {
  if (Parts parts = find_idx_parts(files); parts.found()) return DataFiles{DataFiles::Format::idx, parts};
  if (Parts parts = find_cifar_parts(files); parts.found()) return DataFiles{DataFiles::Format::cifar, parts};
  if (Parts parts = find_record_parts(files); parts.found()) return DataFiles{DataFiles::Format::records, parts};
  return std::nullopt;
}

const Folders::Contents& Folders::in(const std::string& folder) {
  if (const auto known = contents_.find(folder); known != contents_.end()) return known->second;
  Contents contents;
  for (const auto& [name, is_folder] : file_system(folder).list(folder)) {
    if (is_litter(name)) continue;
    if (!is_folder && is_picture(name)) {
      ++contents.pictures;
    } else {
      (is_folder ? contents.folders : contents.files).push_back(join_path(folder, name));
    }
  }
  std::sort(contents.folders.begin(), contents.folders.end());
  std::sort(contents.files.begin(), contents.files.end());
  contents.data = recognise_files(contents.files);
  return contents_[folder] = std::move(contents);
}

bool Folders::is_filled(const std::string& folder, int depth) {
  const auto [place, fresh] = filled_.emplace(file_system(folder).identity(folder), false);
  if (!fresh) return place->second;
  if (depth > deepest) return place->second = true;  // whoever opens it will see
  const Contents& contents = in(folder);
  const auto end = contents.folders.begin() + static_cast<int64_t>(std::min(contents.folders.size(), few_folders));
  return place->second = contents.pictures > 0 || contents.data ||
                         std::any_of(contents.folders.begin(), end,
                                     [&](const std::string& inner) { return is_filled(inner, depth + 1); });
}

std::vector<std::string> Folders::filled(const std::string& folder, size_t most) {
  std::vector<std::string> found;
  for (const std::string& inner : in(folder).folders) {
    if (found.size() < most && is_filled(inner)) found.push_back(inner);
  }
  return found;
}

bool Folders::is_class(const std::string& folder) const { return classes.contains(detail::compose(name_of(folder))); }

std::string Folders::unwrap(const std::string& folder) {
  std::string inner = folder;
  for (int depth = 0; depth < deepest; ++depth) {
    const Contents& contents = in(inner);
    if (contents.data) return inner;
    for (const std::string& unpacked : contents.folders) {
      if (is_among(name_of(unpacked), " cifar-10-batches-bin cifar-100-binary ")) return unpacked;
    }
    if (contents.pictures > few_pictures) break;
    const std::vector<std::string> within = filled(inner);
    if (within.empty()) break;
    const std::optional<PartName> part = part_named(name_of(within[0]));
    const bool repeats = name_of(within[0]) == name_of(inner);  // as in "train/train"
    if (within.size() > 1 || is_class(within[0]) || (part && part->plain && !repeats)) return inner;
    const auto is_empty = [&](const std::string& other) { return list_folder(other).empty(); };
    if (contents.folders.size() > 1 && std::any_of(contents.folders.begin(), contents.folders.end(), is_empty))
      return inner;  // they are classes
    inner = within[0];
  }
  return folder;
}

std::string Folders::data_below(const std::string& folder, int depth) {
  const Contents& contents = in(folder);
  if (contents.pictures > 0) return "";
  if (contents.data) return folder;
  const std::vector<std::string> within = depth < deepest ? filled(folder, 1) : std::vector<std::string>();
  return within.empty() ? "" : data_below(within[0], depth + 1);
}

std::vector<std::string> Folders::tables(const std::string& folder) {
  std::vector<std::string> found;
  const auto take_from = [&](const std::string& place) {
    const std::vector<std::string>& files = in(place).files;
    // Many text files are notes on single pictures.
    for (const bool with_text : {true, false}) {
      const auto fits = [&](const std::string& file) { return may_be_table(file, with_text); };
      if (std::count_if(files.begin(), files.end(), fits) > static_cast<int64_t>(few_folders)) continue;
      std::copy_if(files.begin(), files.end(), std::back_inserter(found), fits);
      return;
    }
  };
  std::string inner = folder;
  for (int depth = 0; depth < deepest; ++depth) {
    take_from(inner);
    if (in(inner).folders.size() > few_folders) break;
    for (const std::string& neighbour : in(inner).folders) {
      if (!is_filled(neighbour)) take_from(neighbour);
    }
    const std::vector<std::string> within = filled(inner);
    if (within.size() != 1) break;
    inner = within[0];
  }
  return found;
}

std::vector<std::string> Folders::dangling_links(const std::string& folder) {
  std::vector<std::string> links;
  if (!is_local(folder)) return links;
  for (const std::string& file : in(folder).files) {
    const std::string ending = ending_of(file);
    if ((ending.empty() || is_count(name_of(file).substr(0, name_of(file).find('.')))) && !file_system(file).size(file))
      links.push_back(file);
  }
  return links;
}

}  // namespace spool::data
