#include <spool/data/layout/places.hpp>

#include <algorithm>
#include <map>
#include <spool/data/formats/storage.hpp>
#include <spool/data/layout/names.hpp>

namespace spool::data {

using detail::fail;
using detail::require;
using Folders = std::vector<const Folder*>;

namespace {

std::string depth_option(const Folder& folder) { return option("class_depth", std::to_string(folder.depth)); }

/// "fold_0" and "Batch 2" only divide the pictures of a class, or of a data set.
bool is_group(const std::string& name) {
  return words_of(name).size() == 1 && has_word(name, " fold batch part shard chunk ") &&
         name.find_first_of("0123456789") != std::string::npos;
}

/// Whether it holds data files or several folders, at once or within a wrapper.
bool is_nested(const Folder* folder) {
  const Folders children = folder->children();
  return !folder->data.paths.empty() || children.size() > 1 || (children.size() == 1 && is_nested(children[0]));
}

bool holds_splits(const Folder* folder) {
  const Folders children = folder->children();
  return children.size() > 1 &&
         std::all_of(children.begin(), children.end(), [](const Folder* child) { return split_named(child->name); });
}

/// A class may be called "train" or "test_tube" too. So the `named` folders are splits only if they hold whole data
/// sets, or if few `others` lie beside them. Within a split, or around splits, a single such name is a class.
bool are_splits(const Folders& named, int64_t others, bool within_split) {
  std::set<Split> splits;
  for (const Folder* folder : named) splits.insert(*split_named(folder->name));
  const bool nested = std::any_of(named.begin(), named.end(), is_nested);
  if (splits.size() > 1) return nested || others <= 2;
  if (others > 0 && (within_split || std::any_of(named.begin(), named.end(), holds_splits))) return false;
  return nested ? others <= 2 : named.size() == 1 && others == 0;
}

/// Masks lie in a folder of their own under the pictures' names, or beside the pictures as "NAME_mask".
void refuse_masks(const Folder& folder) {
  const auto stem = [](const Folder* inner, int64_t i) {
    return inner->pictures[i].substr(0, inner->pictures[i].rfind('.'));
  };
  const auto refuse = [&](const std::string& masks, const Folder& classes) {
    fail(masks,
         "these look like the masks of a segmentation data set, and spool classifies whole pictures. Move the masks "
         "away. If the folders are classes after all, pass ",
         depth_option(classes), ".");
  };
  const Folders children = folder.children();
  for (const Folder* masks : children) {
    if (!has_word(masks->name, " mask masks label labels annotations segmentation segmentations seg gt truth trimaps "))
      continue;
    for (const Folder* other : children) {
      const bool pictures = has_word(other->name, " image images img imgs jpegimages input inputs frames photos rgb ");
      const bool twins = !has_word(other->name, " mask masks ") && other->pictures.size() == masks->pictures.size() &&
                         other->pictures.size() > 0 && stem(masks, 0).starts_with(stem(other, 0));
      if (other != masks && (pictures || twins)) refuse(masks->path, *masks);
    }
  }
  int64_t beside = 0;
  for (int64_t i = 1; i < folder.pictures.size(); ++i)
    beside += stem(&folder, i).starts_with(stem(&folder, i - 1)) &&
              has_word(stem(&folder, i).substr(stem(&folder, i - 1).size()), " mask segmentation seg gt ");
  if (4 * beside > folder.pictures.size()) refuse(folder.path, folder);
}

void walk(const Place& here, const LayoutOptions& options, std::vector<Place>& places) {
  const Folder& folder = *here.folder;
  if (folder.pictures.size() > 0 || !folder.data.paths.empty()) places.push_back(here);
  if (!options.class_depth) refuse_masks(folder);

  const Folders children = folder.children();
  Folders named;
  std::copy_if(children.begin(), children.end(), std::back_inserter(named), [&](const Folder* child) {
    return split_named(child->name) && child->depth != options.class_depth &&
           std::count(options.classes.begin(), options.classes.end(), child->name) == 0;
  });
  if (!are_splits(named, std::ssize(children) - std::ssize(named) + std::min<int64_t>(folder.pictures.size(), 1),
                  here.split.has_value()))
    named.clear();

  std::map<Split, const Folder*> first;
  for (const Folder* child : children) {
    Place next = here;
    next.folder = child;
    if (std::count(named.begin(), named.end(), child) > 0) {
      next.split = split_named(child->name);
      next.top = child;
      const Folder* other = first.emplace(*next.split, child).first->second;
      require(other == child, folder.path, other->name, " and ", child->name,
              " name the same split. Choose the data, as in ", option("data", named[0]->path),
              ", or move one of the two away.");
    } else if (!is_group(child->name) || child->depth == options.class_depth) {
      next.way.push_back(child);
    }
    walk(next, options, places);
  }
}

/// Whether a folder without pictures has nothing but notes, tables and runs; or else nothing at all.
std::optional<bool> has_only_notes(const Folder& folder) {
  std::optional<bool> only = folder.is_run ? std::optional(true) : std::nullopt;
  for (const std::string& file : folder.files)
    only = only.value_or(true) &&
           is_among(ending_of(file), " .txt .csv .tsv .json .jsonl .xml .md .py .ipynb .pdf .yaml ");
  for (const Folder& inner : folder.folders) {
    if (const std::optional<bool> own = has_only_notes(inner)) only = only.value_or(true) && *own;
  }
  return only;
}

}  // namespace

std::vector<Place> find_places(const Folder& root, const LayoutOptions& options, std::vector<std::string>& notes) {
  std::vector<Place> places;
  walk({&root, &root}, options, places);

  // Beside splits, only a preview or one flat folder of unlabelled pictures may be in none of them.
  std::map<Split, const Folder*> splits;
  for (const Place& place : places) {
    if (place.split) splits.emplace(*place.split, place.top);
  }
  for (const Place& place : places) {
    if (place.split || splits.empty()) continue;
    const Folder* beside = place.folder;
    while (beside->parent != nullptr && !splits.begin()->second->is_within(*beside->parent)) beside = beside->parent;
    const bool above = splits.begin()->second->is_within(*place.folder);
    if (above ? place.folder->pictures.size() <= stray_pictures && place.folder->data.paths.empty()
              : splits.size() > 1 && !is_nested(beside)) {
      notes.push_back(note_on(place.folder->path, "its pictures are in no split, and are not used"));
      continue;
    }
    const bool trains = splits.begin()->first == Split::training;
    fail(beside->path, "this is no split, but it lies beside one, ", splits.begin()->second->path,
         ". Name the data, as in ", option("data", trains ? splits.begin()->second->path : beside->path),
         trains && splits.size() == 1
             ? ""
             : " " + option("val_data", std::next(splits.begin(), trains ? 1 : 0)->second->path),
         ".");
  }
  std::erase_if(places, [&](const Place& place) { return !place.split && !splits.empty(); });
  return places;
}

// The classes are the first folders at which the ways part. Those above them only wrap the data.
void find_classes(std::vector<Place*> places, const std::set<std::string>& known, std::optional<int> depth) {
  for (size_t level = 0; !places.empty(); ++level) {
    std::erase_if(places, [&](const Place* place) { return place->way.size() <= level; });
    std::set<std::string> names;
    bool deeper = false;
    for (Place* place : places) {
      names.insert(place->way[level]->name);
      deeper = deeper || place->way.size() > level + 1;
      if (place->way[level]->depth == depth) place->class_folder = place->way[level];
    }
    if (depth || names.empty() || (names.size() == 1 && deeper && !known.contains(*names.begin()))) continue;
    for (Place* place : places) place->class_folder = place->way[level];
    return;
  }
}

void check_classes(const std::vector<Place*>& places, bool depth_is_given) {
  std::set<std::string> classes;
  std::set<const Folder*> parents;
  for (const Place* place : places) {
    if (place->class_folder == nullptr) continue;
    classes.insert(place->class_folder->name);
    parents.insert(place->class_folder->parent);
  }
  for (const Folder* parent : parents) {
    for (const Folder& sibling : parent->folders) {
      require(sibling.filled || has_only_notes(sibling) == true, sibling.path,
              "this class folder has no images (.jpg, .png, .webp, .bmp or .gif). Fill it or remove it.");
    }
  }
  if (depth_is_given) return;

  // If the folders within the classes repeat each other's names, or the classes' own, they may be the real classes.
  std::map<std::string, const Folder*> owners;
  std::set<std::string> repeated;
  for (const Place* place : places) {
    const Folder* own = place->class_folder;
    if (own == nullptr || own == place->way.back()) continue;
    const Folder* inner = place->way.back();
    if (owners.emplace(inner->name, own).first->second->name != own->name) repeated.insert(inner->name);
    require(repeated.size() < 2 && (inner->name == own->name || !classes.contains(inner->name)), own->parent->path,
            "its folders (", first_few({classes.begin(), classes.end()}),
            ") could be the classes, but so could those within them, such as ", inner->path, ". Pass ",
            depth_option(*own), " for the outer ones, or ", depth_option(*inner), " for the inner ones.");
  }
}

}  // namespace spool::data
