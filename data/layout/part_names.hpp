// Private: what the name of a folder or a file says about the part of a data set that it holds.
#pragma once

#include <optional>
#include <string>

namespace spool::data {

enum class Role { training, validation, test };

struct PartName {
  Role role;
  /// The name says nothing else: "train", "seg_train" and "Train Images 2017", but not "train_station".
  bool plain;
  /// Of several folders with one role, the lowest is taken.
  int rank;
};

/// By the words of the name, which may be joined as in "val2017", "TestSet" and "trainval".
std::optional<PartName> part_named(const std::string& name);

}  // namespace spool::data
