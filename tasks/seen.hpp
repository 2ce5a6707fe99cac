// Private: what a run remembers of its data, so that no later score is taken on samples that it has seen.
//
// The run's folder has a digest of each sample. The weights file, which people hand on, has only those of a few
// witnesses, and the way in which the data was split.
#pragma once

#include <optional>
#include <spool/inference/model_file.hpp>
#include <unordered_set>

namespace spool::tasks {

using Contents = std::unordered_set<uint64_t>;

struct Seen {
  Contents trained = {}, validated = {};

  /// As the run's samples.txt has it.
  std::string text() const;
};

/// The metadata "spool.data".
struct Provenance {
  int64_t samples = 0;  // in the data's training split, before any were held out
  std::optional<double> val_split = {};
  uint64_t seed = 0;
  bool stratify = false;
  bool holds_out = false;                             // the usual tenth
  std::vector<uint64_t> witnesses = {};               // none in weights of format 1
  std::map<uint64_t, uint64_t> first_witnesses = {};  // in format 1: by name, their content

  static constexpr const char* key = "spool.data";
  std::string text() const;
};

std::optional<Provenance> provenance_of(const ModelFile& file);
/// From the samples.txt beside the weights, if there is one, and it belongs to them.
std::optional<Seen> seen_by(const ModelFile& file);

}  // namespace spool::tasks
