// What weights remember of the data that they were trained on, so that `eval` can tell when it scores that data.
#pragma once

#include <functional>
#include <spool/apps/report/output.hpp>
#include <spool/data/dataset.hpp>

namespace spool::app {

/// A short code for much text: 64-bit FNV-1a.
class Digest {
 public:
  Digest& add(std::string_view text);
  uint64_t value() const { return state_; }
  std::string text() const;

 private:
  uint64_t state_ = 0xcbf29ce484222325;
};

/// A data set before any split. Both functions give digests.
struct Samples {
  int64_t count;
  std::function<uint64_t(int64_t)> name;     // known without reading the sample, but others may have it too
  std::function<uint64_t(int64_t)> content;  // it may throw BadSample
  std::function<int64_t(int64_t)> label = {};
};

/// By --val-split, --seed and --stratify. Without the first, all samples are in both parts.
data::SplitIndices split_samples(const Samples& samples, const DataSettings& settings);

/// The key of a weights file's metadata, and its value.
constexpr const char* provenance_key = "spool.data";
std::string provenance(const Samples& samples, const DataSettings& settings);

/// How many of the samples that these settings score were trained on; of data that has changed since, a lower bound. It
/// warns if there are any.
int64_t count_trained_on(const std::string& stored, const Samples& samples, const DataSettings& settings);

}  // namespace spool::app
