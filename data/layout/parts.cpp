#include <spool/data/layout/parts.hpp>

#include <fnmatch.h>

#include <array>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::require;
using Kind = Part::Kind;

namespace {

FoundParts parts_of(const DataFiles& data) {
  FoundParts found;
  for (const auto& [role, files] :
       {std::pair(Role::training, &data.parts.training), {Role::validation, &data.parts.validation}}) {
    if (!files->empty())
      found.parts.push_back({.role = role, .kind = Kind::files, .format = data.format, .files = *files});
  }
  return found;
}

/// A single file, or those that a pattern in the path's last part names.
FoundParts parts_of_files(const std::string& path, bool exists) {
  const bool pattern = !exists && !path.starts_with("http") && name_of(path).find_first_of("*?[") != std::string::npos;
  require(exists || pattern, path, "cannot open the folder: No such file or directory.");
  std::vector<std::string> files;
  if (exists) files = {path};
  for (const auto& [name, is_folder] : pattern ? list_folder(folder_of(path)) : std::vector<FileSystem::Entry>()) {
    if (!is_folder && fnmatch(name_of(path).c_str(), name.c_str(), 0) == 0) files.push_back(folder_of(path) + name);
  }
  require(!files.empty(), path, "no file matches this pattern.");
  const std::optional<DataFiles> data = recognise_files(files);
  require(
      data.has_value(), path,
      "this is a file, but no TFRecord file. Other images come as a folder: unpack an archive first, and give a table "
      "of labels as --label-file beside --data FOLDER.");
  return parts_of(*data);
}

std::string dangling(const std::string& link) {
  return note_on(link, "this link leads nowhere, and may stand for a class or a part. Mend it or remove it.");
}

class PartFinder {
 public:
  explicit PartFinder(Folders& folders) : folders_(folders) {}

  FoundParts find(const std::string& path) {
    const std::string root = unwrap(path);
    if (const auto& data = folders_.in(root).data) {
      found_.parts = parts_of(*data).parts;
      return found_;
    }
    add_tables(path);
    find_named(root);
    if (!has_parts(root)) {
      check_classes(root);
      found_.parts = {examine(Role::training, root)};
      return found_;
    }
    for (const Role role : {Role::training, Role::validation, Role::test}) {
      if (const auto& named = named_[static_cast<int>(role)]) found_.parts.push_back(examine(role, named->folder));
    }
    std::vector<std::string> others;
    for (const std::string& folder : folders_.in(root).folders) {
      if (!is_named(folder)) others.push_back(name_of(folder));
    }
    if (!others.empty())
      found_.notes.push_back(note_on(root, "folders that are no part, and are passed over: ", first_few(others)));
    return found_;
  }

 private:
  struct Named {
    std::string folder;
    PartName name;
  };

  std::string unwrap(const std::string& folder) {
    std::string inner = folders_.unwrap(folder);
    if (inner != folder) found_.notes.push_back(note_on(folder, "the data is found further down, in ", inner));
    return inner;
  }

  void add_tables(const std::string& folder) {
    for (const std::string& table : folders_.tables(folder)) {
      if (std::find(found_.tables.begin(), found_.tables.end(), table) == found_.tables.end())
        found_.tables.push_back(table);
    }
  }

  void find_named(const std::string& root) {
    std::vector<std::string> candidates = folders_.in(root).folders;
    for (const std::string& link : folders_.dangling_links(root)) candidates.push_back(link);
    for (const std::string& folder : candidates) {
      const std::optional<PartName> name = part_named(name_of(folder));
      if (!name) continue;
      std::optional<Named>& best = named_[static_cast<int>(name->role)];
      if (!best || name->rank < best->name.rank) best = Named{folder, *name};
    }
  }

  bool is_named(const std::string& folder) const {
    return std::any_of(named_.begin(), named_.end(),
                       [&](const auto& named) { return named && named->folder == folder; });
  }
  static bool exists(const std::string& folder) { return file_system(folder).size(folder).has_value(); }
  bool is_flat(const std::string& folder) {
    return exists(folder) && !folders_.in(folder).data && folders_.filled(folder).empty();
  }

  /// A class may be called "train" or "test_tube" too. Parts have few neighbours, or each other's company, or hold
  /// classes.
  bool has_parts(const std::string& root) {
    const auto& [training, validation, test] = named_;
    if (!training && !validation && !test) return false;
    const std::vector<std::string> filled = folders_.filled(root, 5);
    const auto neighbours =
        std::count_if(filled.begin(), filled.end(), [&](const auto& folder) { return !is_named(folder); });
    const Named& first = training ? *training : validation ? *validation : *test;
    if (!training)
      return neighbours == 0 && first.name.plain && !folders_.is_class(first.folder) &&
             (filled.size() < 2 || !is_flat(first.folder));
    const std::optional<Named>& held_out = validation ? validation : test;
    if (is_flat(first.folder)) {
      const bool both_plain = first.name.plain && held_out && held_out->name.plain && !folders_.is_class(first.folder);
      return both_plain ? neighbours < 2 : first.name.plain && filled.size() == 1 && !folders_.is_class(first.folder);
    }
    if (!exists(first.folder) || (held_out && (first.name.plain || neighbours < 2))) return true;
    return first.name.plain &&
           (neighbours < 2 || folders_.in(first.folder).data ||
            (folders_.filled(folders_.unwrap(first.folder)).size() > 1 && folders_.in(root).folders.size() <= 10));
  }

  Part examine(Role role, const std::string& outer) {
    if (!exists(outer)) return {.role = role, .kind = Kind::broken, .folder = outer, .problem = dangling(outer)};
    Part part{role, Kind::files, unwrap(outer)};
    const Folders::Contents& contents = folders_.in(part.folder);
    if (contents.data) {
      part.format = contents.data->format;
      const auto& [training, validation] = contents.data->parts;
      part.files = training;
      part.files.insert(part.files.end(), validation.begin(), validation.end());
      return part;
    }
    add_tables(outer);
    const std::vector<std::string> filled = folders_.filled(part.folder);
    part.kind = filled.size() > 1 || (!filled.empty() && folders_.is_class(filled[0])) ? Kind::class_folders
                : !filled.empty() || contents.pictures == 0 ||
                        (role == Role::training && found_.tables.empty() && !contents.folders.empty())
                    ? Kind::one_folder
                    : Kind::pictures;
    if (const auto links = folders_.dangling_links(part.folder); !links.empty()) part.problem = dangling(links[0]);
    if (!part.problem.empty()) part.kind = Kind::broken;
    if (role == Role::training && part.kind == Kind::class_folders) {
      for (const std::string& folder : contents.folders) folders_.classes.insert(detail::compose(name_of(folder)));
    }
    return part;
  }

  /// Whether the few folders of `root` are plausible as classes.
  void check_classes(const std::string& root) {
    constexpr size_t few = 10;
    if (folders_.in(root).folders.size() > few) return;
    const std::vector<std::string> filled = folders_.filled(root, few);
    std::set<std::vector<std::string>> insides;  // the names of each one's folders
    for (const std::string& folder : filled) {
      const std::string data = folders_.data_below(folder);
      require(data.empty(), root, "it holds more than one data set. Name one, as in --data ", shell_word(data), ".");
      std::vector<std::string> names = folders_.in(folder).folders;
      std::transform(names.begin(), names.end(), names.begin(), name_of);
      insides.insert(names);
    }
    if (filled.size() < 2 || insides.size() > 1 || insides.begin()->size() < 2 || folders_.is_class(filled[0])) return;
    const std::vector<std::string>& shared = *insides.begin();
    const auto held_out =
        std::find_if(filled.begin(), filled.end(), [&](const auto& folder) { return is_named(folder); });
    if (held_out != filled.end()) {
      detail::fail(root, name_of(*held_out),
                   " looks like a part, but no folder is named train. Name the parts, as in --data ",
                   shell_word(filled[held_out == filled.begin() ? 1 : 0]), " --val-data ", shell_word(*held_out), ".");
    }
    const bool parts_inside =
        std::all_of(shared.begin(), shared.end(), [](const auto& name) { return part_named(name).has_value(); });
    found_.notes.push_back(note_on(root, "warning: each class has the same folders (", first_few(shared),
                                   "), which are taken together. ",
                                   parts_inside ? "To keep them apart, arrange them as train/CLASS and val/CLASS"
                                                : "If those are the classes, pass --data " + shell_word(filled[0]) +
                                                      " --val-data " + shell_word(filled[1])));
  }

  Folders& folders_;
  FoundParts found_;
  std::array<std::optional<Named>, 3> named_;  // by role
};

}  // namespace

FoundParts find_parts(const std::string& path, Folders& folders) {
  const std::optional<int64_t> size = file_system(path).size(path);
  return size == FileSystem::folder ? PartFinder(folders).find(path) : parts_of_files(path, size.has_value());
}

}  // namespace spool::data
