// Private: what the folders of a data set hold. Each is listed once, and no deeper than a question needs.
#pragma once

#include <map>
#include <set>
#include <spool/data/formats/image_source.hpp>

namespace spool::data {

/// Files that hold both images and labels.
struct DataFiles {
  enum class Format { idx, cifar, records } format;
  Parts parts;
};
std::optional<DataFiles> recognise_files(const std::vector<std::string>& files);

class Folders {
 public:
  /// All are whole paths, in byte order.
  struct Contents {
    std::vector<std::string> folders, files;  // the files that are no pictures
    int64_t pictures = 0;
    std::optional<DataFiles> data;
  };

  /// Folders with these names are classes, whatever they hold.
  std::set<std::string> classes;

  const Contents& in(const std::string& folder);
  /// Up to `most` of its folders that have pictures or data files somewhere below them.
  std::vector<std::string> filled(const std::string& folder, size_t most = 2);
  /// The same folder; or the one within it that matters, if it only wraps that, as unpacking an archive leaves it.
  std::string unwrap(const std::string& folder);
  /// The folder at or below this one that has data files, or "".
  std::string data_below(const std::string& folder, int depth = 0);
  /// The files that may be tables of labels for the pictures below it: those beside the folders on the way to them,
  /// and in neighbours such as "annotations".
  std::vector<std::string> tables(const std::string& folder);
  /// Its links that lead nowhere, and are named like folders: without a dot, or as "001.Albatross".
  std::vector<std::string> dangling_links(const std::string& folder);
  bool is_class(const std::string& folder) const;

 private:
  bool is_filled(const std::string& folder, int depth = 0);

  std::map<std::string, Contents> contents_;
  std::map<std::string, bool> filled_;  // by identity, so that a loop of links ends
};

}  // namespace spool::data
