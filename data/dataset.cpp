#include <spool/data/dataset.hpp>

#include <cmath>
#include <spool/core/digest.hpp>
#include <spool/core/math.hpp>

namespace spool::data {

using detail::require;

namespace {

class TensorDataset : public Dataset {
 public:
  TensorDataset(Tensor inputs, Tensor targets) : inputs_(std::move(inputs)), targets_(std::move(targets)) {}

  int64_t size() const override { return inputs_.shape()[0]; }
  Sample sample(int64_t index, Random&) const override { return {row(inputs_, index), row(targets_, index)}; }

 private:
  static Tensor row(const Tensor& all, int64_t index) {
    return slice(all, 0, index, index + 1).reshape(all.shape().part(1, all.rank()));
  }

  Tensor inputs_, targets_;
};

class Subset : public Dataset {
 public:
  Subset(DatasetPointer whole, std::vector<int64_t> indices) : whole_(std::move(whole)), indices_(std::move(indices)) {}

  int64_t size() const override { return std::ssize(indices_); }
  Sample sample(int64_t index, Random& random) const override { return whole_->sample(indices_.at(index), random); }
  int64_t sample_length(int64_t index) const override { return whole_->sample_length(indices_.at(index)); }
  Batch finish(Batch batch) const override { return whole_->finish(std::move(batch)); }

 private:
  DatasetPointer whole_;
  std::vector<int64_t> indices_;
};

}  // namespace

DatasetPointer from_tensors(const Tensor& inputs, const Tensor& targets) {
  require(inputs.rank() > 0 && targets.rank() > 0 && inputs.shape()[0] == targets.shape()[0], "from_tensors",
          "the inputs ", inputs.shape(), " and the targets ", targets.shape(), " must have equally many rows.");
  return std::make_shared<TensorDataset>(inputs.to(Device::cpu()), targets.to(Device::cpu()));
}

DatasetPointer subset(DatasetPointer whole, std::vector<int64_t> indices) {
  require(whole != nullptr, "subset", "the data set is null.");
  for (const int64_t index : indices) {
    require(0 <= index && index < whole->size(), "subset", "there is no sample ", index, " among ", whole->size(), ".");
  }
  return std::make_shared<Subset>(std::move(whole), std::move(indices));
}

uint64_t digest_of(const Tensor& tensor) {
  const std::string_view bytes(static_cast<const char*>(tensor.data<void>()), tensor.bytes());
  return Digest().add(to_string(tensor.shape())).add(bytes).value();
}

SplitIndices random_split(int64_t size, double fraction, uint64_t seed) {
  require(0 < fraction && fraction < 1 && size >= 2, "random_split", "cannot hold out ", fraction, " of ", size,
          " samples. It takes a fraction between 0 and 1, and two samples or more.");
  const std::vector<int64_t> order = Random(seed).permutation(size);
  const auto cut = order.begin() + std::clamp<int64_t>(std::llround(fraction * static_cast<double>(size)), 1, size - 1);
  SplitIndices split{{cut, order.end()}, {order.begin(), cut}};
  std::sort(split.training.begin(), split.training.end());
  std::sort(split.validation.begin(), split.validation.end());
  return split;
}

SplitIndices stratified_split(const std::vector<int64_t>& labels, double fraction, uint64_t seed) {
  require(0 < fraction && fraction < 1, "stratified_split", "cannot hold out ", fraction,
          ". It takes a fraction between 0 and 1.");
  std::map<int64_t, std::vector<int64_t>> by_label;  // each in a random order
  for (const int64_t index : Random(seed).permutation(std::ssize(labels))) by_label[labels[index]].push_back(index);
  SplitIndices split;
  for (const auto& [label, indices] : by_label) {
    const int64_t size = std::ssize(indices), share = std::llround(fraction * static_cast<double>(size));
    const auto cut = indices.begin() + std::min(std::max<int64_t>(share, 1), size - 1);
    split.validation.insert(split.validation.end(), indices.begin(), cut);
    split.training.insert(split.training.end(), cut, indices.end());
  }
  require(!split.validation.empty(), "stratified_split", "no class has two samples, so none can be held out.");
  std::sort(split.training.begin(), split.training.end());
  std::sort(split.validation.begin(), split.validation.end());
  return split;
}

}  // namespace spool::data
