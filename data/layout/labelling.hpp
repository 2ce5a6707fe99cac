// Private: gives each picture file its split and its label, from its folders and from the tables beside it.
#pragma once

#include <array>
#include <map>
#include <spool/data/layout/label_table.hpp>
#include <spool/data/layout/places.hpp>

namespace spool::data {

class Labelling {
 public:
  /// The places must have their splits. Every table below the roots is used, or is found to say nothing new; any other
  /// is an error.
  Labelling(std::vector<std::shared_ptr<const Folder>> roots, std::vector<Place> places, const LayoutOptions& options,
            std::vector<std::string>& notes);

  bool has(Split split) const;
  /// In the order of their classes, and then of their paths. It throws if they have no labels.
  SourcePointer open(Split split) const;

 private:
  void add_pictures(const Folder& folder);
  void follow_folders(const std::vector<Place*>& places);
  void find_tables(const Folder& folder, bool in_class);
  void follow_table(const std::string& path, const Folder* folder);
  bool label_in_order(const Table& table);
  void take(const std::string& path, const LabelTable& table, bool labels);
  PictureIndex::Match find(const std::string& cell, const Folder* scope, std::optional<Split> split);
  int32_t number_of(const std::string& name);

  /// Which row of which table has labelled a picture.
  struct Origin {
    int32_t table = -1, line = 0, agreement = 0;
  };

  std::vector<std::shared_ptr<const Folder>> roots_;
  std::vector<Place> places_;
  const LayoutOptions& options_;
  std::vector<std::string>& notes_;
  std::vector<Picture> pictures_;
  std::map<const Folder*, const Place*> place_of_;
  std::map<std::string, int32_t> numbers_;  // of the classes, by their names without case
  std::vector<std::string> names_;
  std::array<bool, 3> has_class_folders_{};  // by split
  std::set<const Folder*> class_folders_;
  std::vector<std::pair<std::string, const Folder*>> candidates_;  // files that may be tables, and their folders
  std::vector<std::string> tables_, unused_;
  std::array<std::set<std::string>, 3> descriptions_;  // of the tables that have labelled each split
  std::vector<Origin> origins_;
  std::string heading_;
  std::map<std::pair<const Folder*, std::optional<Split>>, PictureIndex> indexes_;
};

}  // namespace spool::data
