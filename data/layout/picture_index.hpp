// Private: finds the picture that a table's cell means. Tables give a file with or without its ending, and with as many
// of its folders as they like, even those of another machine.
#pragma once

#include <spool/data/formats/picture_files.hpp>
#include <unordered_map>

namespace spool::data {

class PictureIndex {
 public:
  PictureFiles files;

  explicit PictureIndex(const std::string& folder);
  PictureIndex(const PictureIndex&) = delete;  // its keys point into `files`
  PictureIndex& operator=(const PictureIndex&) = delete;

  /// The picture's number, or -1 if there is none or several. The cell has '/' between its parts.
  int64_t find(std::string_view cell) const;
  /// How many of the last parts of the cell and of that picture's path agree.
  int agreement(std::string_view cell, int64_t picture) const;

 private:
  void add(std::string_view key, int64_t picture);

  std::unordered_map<std::string_view, int64_t> pictures_;
};

}  // namespace spool::data
