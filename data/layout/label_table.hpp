// Private: what one table says about pictures: which columns name them, their labels and their splits.
#pragma once

#include <spool/data/layout/picture_index.hpp>
#include <spool/data/text/table.hpp>

namespace spool::data {

/// What a table is read against.
struct TableContext {
  const LayoutOptions& options;
  /// The picture that a cell names, in a row for this split.
  std::function<PictureIndex::Match(const std::string& cell, std::optional<Split> split)> find;
  /// The class that a picture's folders give it, or "".
  std::function<std::string(int64_t picture)> folder_class;
  /// The heading of the labels in the tables before this one, if there was one.
  std::string heading;
};

struct LabelTable {
  struct Row {
    PictureIndex::Match match;
    int64_t line;
    std::optional<Split> split;  // by its own cell, or else by the table's name
    std::string label = {};
  };

  std::vector<Row> rows = {};    // those that name a picture
  std::string description = {};  // "train.csv, column 2 (label)", or "" if it has no labels
  std::string heading = {};      // of its labels
  bool repeats_folders = false;  // its labels divide the pictures as their folders do
  int64_t lost = 0;              // rows that name no picture
  std::string first_lost = {};   // "line 5 (a.png)"
};

/// Throws if the columns could be chosen in two ways, or if a cell is in doubt.
LabelTable read_label_table(Table& table, const TableContext& context);

}  // namespace spool::data
