// Private: everything in a data set's folder, listed once.
#pragma once

#include <memory>
#include <spool/data/formats/image_source.hpp>

namespace spool::data {

/// So many pictures may lie beside the data without a label, such as a preview.
constexpr int64_t stray_pictures = 10;

/// Files that hold both images and labels.
struct DataFiles {
  enum class Format { idx, cifar, records } format = Format::records;
  std::vector<std::string> paths = {};
};

/// Those of the first format that has any among these files.
DataFiles find_data_files(const std::vector<std::string>& files);

/// Names end to end. A million of them take little more than their own letters.
class NameList {
 public:
  void add(std::string_view name) { ends_.push_back(letters_.append(name).size()); }
  int64_t size() const { return std::ssize(ends_) - 1; }
  std::string_view operator[](int64_t i) const { return {&letters_[ends_[i]], ends_[i + 1] - ends_[i]}; }

 private:
  std::string letters_;
  std::vector<size_t> ends_{0};
};

/// All lists are in byte order, and without hidden files and the litter of operating systems.
struct Folder {
  std::string path = {}, name = {};  // the name is in NFC, since macOS decomposes names
  const Folder* parent = nullptr;
  int depth = 0;
  std::vector<Folder> folders = {};
  NameList pictures = {};
  std::vector<std::string> files = {};    // the paths of all others
  std::vector<std::string> foreign = {};  // the paths of pictures that cannot be decoded
  DataFiles data = {};
  bool is_run = false;  // spool has written it, so it is no part of the data
  bool filled = false;  // it has pictures or data files, at any depth
  std::string identity = {};

  /// Its filled folders.
  std::vector<const Folder*> children() const;
  bool is_within(const Folder& other) const {
    return this == &other || (parent != nullptr && parent->is_within(other));
  }
};

/// It follows links, but not around a loop. A link that leads nowhere and is named like a folder is an error.
std::shared_ptr<const Folder> list_tree(const std::string& path);

/// A picture file, and what the layout has found out about it.
struct Picture {
  const Folder* folder;
  int32_t number;      // in its folder
  int32_t label = -1;  // none
  Split split = Split::training;

  std::string_view name() const { return folder->pictures[number]; }
  std::string path() const { return join_path(folder->path, std::string(name())); }
};

}  // namespace spool::data
