// Private: finds the picture that a table's cell means.
#pragma once

#include <spool/data/layout/tree.hpp>
#include <unordered_map>

namespace spool::data {

/// A cell may give a file with or without its ending and its folders. The folders that it gives must be the picture's,
/// unless the path is absolute, and so may come from another machine.
class PictureIndex {
 public:
  struct Match {
    int64_t picture = -1;  // if there is none, or several
    int agreement = 0;     // how many of the last parts of the two paths are equal
  };

  /// For those pictures that `admits`.
  PictureIndex(const std::vector<Picture>& pictures, const std::function<bool(const Picture&)>& admits);

  bool empty() const { return by_key_.empty(); }
  Match find(std::string cell) const;

 private:
  const std::vector<Picture>& pictures_;
  std::unordered_map<size_t, int64_t> by_key_;  // -1 for a key that several pictures have
};

}  // namespace spool::data
