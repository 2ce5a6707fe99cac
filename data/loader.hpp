// Loader: worker threads that prepare batches ahead, and hand them over in order.
#pragma once

#include <functional>
#include <optional>
#include <spool/data/dataset.hpp>

namespace spool::data {

/// One per two compute threads, at most 8.
inline int default_loader_threads() { return std::clamp(thread_count() / 2, 1, 8); }

struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;  // leave out an epoch's last batch if it is not full
  uint64_t seed = 0;
  int threads = 0;   // 0: default_loader_threads()
  int prefetch = 2;  // batches that may be ready or under way; at least one per thread
  Device device = Device::cpu();
  /// If set, a BadSample is left out of its batch, and reported here by the thread that takes the batch.
  std::function<void(const BadSample&)> on_bad_sample = {};
  /// Takes this one's share of batches that are `workers` times as large; an epoch's last is shared out evenly. All
  /// workers must take the same number of steps, so an empty share is not passed over: it arrives as undefined tensors.
  int worker = 0, workers = 1;
  /// Shuffled sequences go into batches of about the same number of tokens, each with all lengths. That suits a network
  /// that spends nothing on padding. By default, a batch has sequences of similar length.
  bool mixes_lengths = false;
};

/// `for (auto [inputs, targets] : loader)` runs to the end of the epoch; the next such loop takes the next epoch.
/// A loop that was left early is continued. The order follows from (seed, epoch), and a sample's augmentation from
/// (seed, epoch, index), so the number of threads changes nothing. A thread's exception reaches the caller at the
/// batch that it belongs to.
class Loader {
 public:
  explicit Loader(DatasetPointer dataset, LoaderOptions options = {});
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  const LoaderOptions& options() const { return options_; }
  const DatasetPointer& dataset() const { return dataset_; }
  int64_t samples() const { return dataset_->size(); }
  int64_t batches_per_epoch() const;
  /// Epochs that have ended.
  int64_t epoch() const;

  /// The time that `next` has spent waiting for the threads.
  double waited_seconds() const { return waited_seconds_; }

  /// The next batch, or nothing, once, at the end of each epoch.
  std::optional<Batch> next();

  /// The position in the data. After another batch size or number of workers, the batch that holds it comes next.
  NamedTensors state() const;
  void load_state(const NamedTensors& state);

  struct Iterator {
    Loader* loader;
    std::optional<Batch> batch;

    Batch& operator*() { return *batch; }
    void operator++() {
      batch.reset();
      batch = loader->next();
    }
    bool operator==(std::nullopt_t) const { return !batch; }
  };
  Iterator begin() { return {this, next()}; }
  static std::nullopt_t end() { return std::nullopt; }

 private:
  class Crew;

  int64_t joint_size() const { return options_.batch_size * options_.workers; }

  DatasetPointer dataset_;
  LoaderOptions options_;
  int64_t epoch_ = 0, position_ = 0;
  double waited_seconds_ = 0;
  std::unique_ptr<Crew> crew_;
};

}  // namespace spool::data
