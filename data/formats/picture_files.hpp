// Private: labelled images that are files of their own.
#pragma once

#include <map>
#include <set>
#include <spool/data/formats/image_source.hpp>

namespace spool::data {

/// ".jpg", in small letters; or "".
std::string ending_of(std::string_view name);
/// By its ending. Formats that spool cannot decode count too, so that they are reported and not silently missed.
bool is_picture(std::string_view name);

/// Paths below a folder. A million of them take little more than their own letters.
class PictureFiles {
 public:
  std::string folder;                          // with a last slash
  std::vector<std::string> foreign = {};       // paths of files that cannot be decoded
  std::map<std::string, int64_t> others = {};  // how many files that are no pictures have each ending

  explicit PictureFiles(std::string prefix = "") : folder(std::move(prefix)) {}

  /// Adds all the pictures below the folder, in byte order. It follows links, but enters no folder twice, nor those
  /// whose identities are `seen`.
  void collect(std::set<std::string> seen = {});
  void add(std::string_view below) { starts_.push_back(names_.append(below).size()); }

  int64_t size() const { return std::ssize(starts_) - 1; }
  std::string_view name(int64_t i) const {
    return std::string_view(names_).substr(starts_[i], starts_[i + 1] - starts_[i]);
  }
  std::string path(int64_t i) const { return folder + std::string(name(i)); }

 private:
  void collect_below(const std::string& below, std::set<std::string>& seen);

  std::string names_;  // end to end
  std::vector<size_t> starts_{0};
};

/// Class i has the pictures `files[i]`.
SourcePointer open_picture_files(const std::string& path, std::vector<std::string> classes,
                                 std::vector<PictureFiles> files);
/// The classes are the folders in `root`.
SourcePointer open_class_folders(const std::string& root);

}  // namespace spool::data
