// Private: what the folders of a data set say: which are splits, and which are classes.
#pragma once

#include <set>
#include <spool/data/layout/tree.hpp>

namespace spool::data {

/// A folder that holds pictures or data files, and what the folders above it mean.
struct Place {
  const Folder* folder;
  const Folder* top;                    // the split's folder, or else the root
  std::optional<Split> split = {};      // if a folder names one
  std::vector<const Folder*> way = {};  // down to it, without splits and groups such as "fold_0"
  const Folder* class_folder = nullptr;
};

/// Every filled folder gets one meaning, and those that get none are noted. If the folders can be read in two ways, the
/// error shows both. The places come in the order of their paths.
std::vector<Place> find_places(const Folder& root, const LayoutOptions& options, std::vector<std::string>& notes);

/// Sets each place's `class_folder`, where it has one. `known` are names that are certainly classes.
void find_classes(std::vector<Place*> places, const std::set<std::string>& known, std::optional<int> depth);
/// Throws if these places' class folders may be something else, or if one of their siblings has no pictures.
void check_classes(const std::vector<Place*>& places, bool depth_is_given);

}  // namespace spool::data
