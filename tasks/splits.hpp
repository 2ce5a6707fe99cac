// Private: which samples are trained on, which choose the weights, and which are only reported. Equal content never
// lies on both sides, and a sample that the weights have seen is scored only on request.
#pragma once

#include <spool/data/images.hpp>
#include <spool/tasks/task.hpp>

namespace spool::tasks {

/// One of the splits that the data comes in.
struct Samples {
  int64_t count;
  /// A digest of a sample's input. It may throw BadSample. Synthetic data has none.
  std::function<uint64_t(int64_t)> content = {};
  std::function<int64_t(int64_t)> label = {};
  /// The digests of a sample's name and content by which weights of format 1 remember it.
  std::function<uint64_t(int64_t)> first_name = {}, first_content = {};
};

/// Some samples of one such split.
struct Selection {
  data::Split source;
  std::vector<int64_t> indices;
  std::vector<int64_t> copies = {};  // left out, or for training, repeated
  int64_t trained_on = 0;
};

struct Division {
  std::optional<Selection> training = {}, validation = {}, test = {};
};

/// `open` gives nothing for a split that the data lacks, and is asked only for those that are needed. A task for
/// `evaluate` gets only `test`. This sets the task's notes, facts and metadata on its data.
Division divide(Task& task, const std::function<std::optional<Samples>(data::Split)>& open);

/// Sets the fact by which a resumed run knows its training data. The digest must not depend on where that lies.
void describe_training(Task& task, const std::string& digest);

}  // namespace spool::tasks
