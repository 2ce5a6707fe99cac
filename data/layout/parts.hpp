// Private: the parts of a data set, as its folders and files show them.
#pragma once

#include <spool/data/layout/folders.hpp>
#include <spool/data/layout/part_names.hpp>

namespace spool::data {

struct Part {
  enum class Kind {
    files,          // IDX, CIFAR or TFRecord files
    class_folders,  // two or more, or one that is known to be a class
    one_folder,     // a lone class, or pictures that need a table
    pictures,       // that need a table
    broken          // `problem` says why
  };

  Role role;
  Kind kind;
  std::string folder = {};
  DataFiles::Format format = DataFiles::Format::records;
  std::vector<std::string> files = {};
  std::string problem = {};
};

struct FoundParts {
  std::vector<Part> parts = {};          // at least one, and at most one for each role
  std::vector<std::string> tables = {};  // that may hold labels
  std::vector<std::string> notes = {};
};

/// Of a folder, a file or a pattern. Data that shows no parts is one part, for training.
FoundParts find_parts(const std::string& path, Folders& folders);

}  // namespace spool::data
