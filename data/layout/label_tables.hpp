// Private: labels for folders of pictures, from tables that name the files.
#pragma once

#include <array>
#include <deque>
#include <spool/data/layout/label_columns.hpp>
#include <spool/data/layout/parts.hpp>
#include <spool/data/layout/picture_index.hpp>

namespace spool::data {

/// A row belongs to the part that its own cell names, or else its table's name, as in val.csv, or else its picture's
/// folder.
class TableLabels {
 public:
  std::vector<std::string> notes;

  /// Lists the pictures of these parts.
  TableLabels(std::vector<Part> parts, TableOptions options);

  /// Takes the table's labels. If it has none for these pictures, it returns why. It throws if the table is faulty or
  /// in doubt.
  std::optional<std::string> read(const std::string& path);

  bool has(Role role) const { return !rows_[static_cast<int>(role)].empty(); }
  /// Whether a table has given a label to a picture of this part's folder.
  bool covers(Role folder) const { return covered_.contains(folder); }
  /// The pictures are in the order of their classes and then their paths, as in class folders. `path` is for messages.
  SourcePointer open(Role role, const std::string& path) const;
  /// Whether the labels are called so, and have nothing to do with the folders that their pictures are in.
  bool cut_across_folders() const;

 private:
  struct Match {
    int64_t part = -1, picture = -1;
    int agreement = 0;
  };
  struct Row {
    Match match;
    int64_t label, table, line;
  };

  Match match(std::string cell, std::optional<Role> table_role) const;
  std::optional<std::string> read_in_order(const Table& table);
  void add(Role role, const Match& match, const std::string& label, int64_t line);
  std::string path_of(const Match& match) const { return indexes_[match.part].files.path(match.picture); }
  std::vector<Row> distinct_rows(Role role, std::vector<std::string>& notes_on_them) const;

  std::vector<Part> parts_;
  TableOptions options_;
  std::deque<PictureIndex> indexes_;                // for each part
  std::vector<std::string> tables_, descriptions_;  // for each table that has given labels
  std::map<std::string, int64_t> labels_;           // numbered as they come
  std::array<std::vector<Row>, 3> rows_;            // by role
  std::set<Role> covered_;
  bool named_ = false;
};

}  // namespace spool::data
