// Data sets: numbered samples, which a Loader gathers into batches.
#pragma once

#include <spool/core/random.hpp>

namespace spool::data {

struct Sample {
  Tensor input, target;
};

/// Samples stacked along a new first axis.
struct Batch {
  Tensor inputs, targets;
};

/// A sample that cannot be read, such as a damaged image. A loader can be told to skip these.
class BadSample : public Error {
 public:
  using Error::Error;
};

class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// Sample `index`, on the CPU. Loader threads call this at once; all its randomness must come from `random`.
  virtual Sample sample(int64_t index, Random& random) const = 0;
  /// For sequences, how long a sample is. A loader pads sequences with zeros, and shuffles them into batches of
  /// similar length. 0 for every other kind of data.
  virtual int64_t sample_length(int64_t /*index*/) const { return 0; }
  /// The last step, taken on the batch's device. Images travel as bytes, and become normalised floats here.
  virtual Batch finish(Batch batch) const { return batch; }
};

using DatasetPointer = std::shared_ptr<const Dataset>;

/// Sample i is row i of both tensors.
DatasetPointer from_tensors(const Tensor& inputs, const Tensor& targets);

/// Sample i is sample `indices[i]` of `whole`.
DatasetPointer subset(DatasetPointer whole, std::vector<int64_t> indices);

/// Equal for tensors on the CPU that have the same shape and bytes.
uint64_t digest_of(const Tensor& tensor);

struct SplitIndices {
  std::vector<int64_t> training, validation;
};

/// Holds out a seeded random `fraction` of the numbers below `size`. Each part is sorted, and has at least one.
SplitIndices random_split(int64_t size, double fraction, uint64_t seed);
/// The same fraction of each label's samples. A label that has two or more is in both parts; a single one is trained
/// on.
SplitIndices stratified_split(const std::vector<int64_t>& labels, double fraction, uint64_t seed);

}  // namespace spool::data
