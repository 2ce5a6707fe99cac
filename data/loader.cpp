#include <spool/data/loader.hpp>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <numeric>
#include <spool/core/memory/memory_guard.hpp>
#include <thread>

namespace spool::data {

using detail::require;

namespace {

/// Tensors of one shape, along a new first axis. Sequences may differ in length, and are padded with zeros.
Tensor stack(const std::vector<Tensor>& parts, bool sequences) {
  Shape each = parts[0].shape();
  const bool padded = sequences && each.rank() > 0;
  for (const Tensor& part : parts) {
    Shape own = part.shape();
    if (padded && own.rank() > 0) own[0] = each[0] = std::max(own[0], each[0]);
    require(own == each && part.dtype() == parts[0].dtype(), "Loader", "one sample is ", parts[0].dtype(), " ",
            parts[0].shape(), " and another ", part.dtype(), " ", part.shape(), ", so they cannot share a batch.");
  }
  Shape shape{std::ssize(parts)};
  for (const int64_t size : each) shape.push_back(size);
  Tensor all = Tensor::empty(shape, parts[0].dtype(), Device::cpu());
  auto* to = static_cast<char*>(all.mutable_data<void>());
  const int64_t step = all.bytes() / shape[0];
  for (const Tensor& part : parts) {
    std::memcpy(to, part.data<void>(), part.bytes());
    std::memset(to + part.bytes(), 0, step - part.bytes());
    to += step;
  }
  return all;
}

/// A random order of the samples. Sequences are sorted by their length plus a little noise, and then either cut into
/// batches, which are shuffled, or dealt out among the batches like cards. Those that fill no batch stay a random few.
std::vector<int64_t> shuffle(const Dataset& dataset, int64_t batch_size, bool deals, Random random) {
  std::vector<int64_t> order = random.permutation(dataset.size());
  if (dataset.sample_length(0) == 0) return order;
  const int64_t batches = dataset.size() / batch_size;
  std::vector<std::pair<double, int64_t>> sorted(batches * batch_size);
  for (size_t i = 0; i < sorted.size(); ++i)
    sorted[i] = {static_cast<double>(dataset.sample_length(order[i])) + random.uniform(0, 3), order[i]};
  std::sort(sorted.begin(), sorted.end());
  if (deals) {
    auto next = sorted.begin();
    for (const int64_t place : random.permutation(batch_size)) {
      for (const int64_t batch : random.permutation(batches)) order[batch * batch_size + place] = next++->second;
    }
    return order;
  }
  auto next = order.begin();
  for (const int64_t batch : random.permutation(batches)) {
    for (int64_t i = 0; i < batch_size; ++i) *next++ = sorted[batch * batch_size + i].second;
  }
  return order;
}

}  // namespace

/// Batches are numbered through all epochs. Each thread takes the next number, unless that is too far ahead.
class Loader::Crew {
 public:
  struct Result {
    std::function<Tensor()> inputs, targets;  // these bring them to the device; empty if every sample was skipped
    std::vector<BadSample> skipped;
    std::exception_ptr failure;
  };

  Crew(const Loader& loader, int64_t first)
      : dataset_(*loader.dataset_),
        options_(loader.options_),
        per_epoch_(loader.batches_per_epoch()),
        started_(first),
        taken_(first) {
    try {
      for (int i = 0; i < options_.threads; ++i) threads_.emplace_back([this] { work(); });
    } catch (...) {
      stop();
      throw;
    }
  }
  ~Crew() { stop(); }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  Result take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_.contains(taken_); });
    Result result = std::move(ready_.extract(taken_++).mapped());
    changed_.notify_all();
    return result;
  }

 private:
  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void work() {
    detail::leave_budgets();
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock,
                    [&] { return stopping_ || started_ - taken_ < std::max(options_.prefetch, options_.threads); });
      if (stopping_) return;
      const int64_t number = started_++;
      Result result;
      try {
        const std::vector<int64_t> indices = indices_of(number);
        lock.unlock();
        result = prepare(number / per_epoch_, indices);
      } catch (...) {
        result.failure = std::current_exception();
      }
      if (!lock.owns_lock()) lock.lock();
      ready_.emplace(number, std::move(result));
      changed_.notify_all();
    }
  }

  /// The first of an epoch's random streams orders it; sample i has stream i + 1.
  Random stream(int64_t epoch, int64_t number) const { return Random(options_.seed).fork(epoch).fork(number); }

  std::vector<int64_t> indices_of(int64_t number) {
    const int64_t joint = options_.batch_size * options_.workers, epoch = number / per_epoch_;
    const int64_t start = number % per_epoch_ * joint, size = std::min(joint, dataset_.size() - start);
    const int64_t first = size * options_.worker / options_.workers,
                  end = size * (options_.worker + 1) / options_.workers;
    std::vector<int64_t> indices(end - first);
    std::iota(indices.begin(), indices.end(), start + first);
    if (!options_.shuffle) return indices;
    if (ordered_epoch_ != epoch) order_ = shuffle(dataset_, joint, options_.mixes_lengths, stream(epoch, 0));
    ordered_epoch_ = epoch;
    for (int64_t& index : indices) index = order_[index];
    return indices;
  }

  Result prepare(int64_t epoch, const std::vector<int64_t>& indices) const {
    Result result;
    std::vector<Tensor> inputs;
    std::vector<Tensor> targets;
    for (const int64_t index : indices) {
      if (stopping_) return result;
      try {
        Random random = stream(epoch, index + 1);
        Sample sample = dataset_.sample(index, random);
        inputs.push_back(std::move(sample.input));
        targets.push_back(std::move(sample.target));
      } catch (const BadSample& bad) {
        if (!options_.on_bad_sample) throw;
        result.skipped.push_back(bad);
      }
    }
    const bool sequences = dataset_.sample_length(0) > 0;
    if (inputs.empty()) return result;
    result.inputs = detail::prepare_transfer(stack(inputs, sequences), options_.device);
    result.targets = detail::prepare_transfer(stack(targets, sequences), options_.device);
    return result;
  }

  const Dataset& dataset_;
  const LoaderOptions& options_;
  const int64_t per_epoch_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> stopping_ = false;
  int64_t started_, taken_, ordered_epoch_ = -1;
  std::vector<int64_t> order_;
  std::map<int64_t, Result> ready_;
  std::vector<std::thread> threads_;
};

Loader::Loader(DatasetPointer dataset, LoaderOptions options)
    : dataset_(std::move(dataset)), options_(std::move(options)) {
  require(dataset_ != nullptr && dataset_->size() > 0, "Loader", "the data set is empty.");
  require(options_.batch_size > 0 && options_.prefetch > 0 && 0 <= options_.threads && options_.threads <= 1024,
          "Loader", "the batch size and prefetch must be positive, and threads from 0 to 1,024.");
  require(0 <= options_.worker && options_.worker < options_.workers, "Loader", "there is no worker ", options_.worker,
          " among ", options_.workers, ".");
  require(batches_per_epoch() > 0, "Loader", "with drop_last, ", dataset_->size(), " samples make no batch of ",
          joint_size(), ".");
  if (options_.threads == 0) options_.threads = default_loader_threads();
}

Loader::~Loader() = default;

int64_t Loader::batches_per_epoch() const {
  return options_.drop_last ? dataset_->size() / joint_size() : (dataset_->size() - 1) / joint_size() + 1;
}

int64_t Loader::epoch() const { return epoch_; }

std::optional<Batch> Loader::next() {
  while (position_ < batches_per_epoch()) {
    if (!crew_) crew_ = std::make_unique<Crew>(*this, epoch_ * batches_per_epoch() + position_);
    const auto asked = std::chrono::steady_clock::now();
    const Crew::Result result = crew_->take();
    waited_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - asked).count();
    ++position_;
    if (result.failure) std::rethrow_exception(result.failure);
    for (const BadSample& bad : result.skipped) options_.on_bad_sample(bad);
    if (!result.inputs && options_.workers > 1) return Batch();
    if (!result.inputs) continue;
    return dataset_->finish({result.inputs(), result.targets()});
  }
  ++epoch_;
  position_ = 0;
  return std::nullopt;
}

NamedTensors Loader::state() const {
  return {{"epoch", Tensor::from<int64_t>({}, {epoch_})},
          {"batch", Tensor::from<int64_t>({}, {position_})},
          {"batch_size", Tensor::from<int64_t>({}, {joint_size()})},
          {"samples", Tensor::from<int64_t>({}, {dataset_->size()})}};
}

void Loader::load_state(const NamedTensors& state) {
  const int64_t epoch = *detail::state_entry("Loader", state, "epoch", {}).data<int64_t>();
  int64_t position = *detail::state_entry("Loader", state, "batch", {}).data<int64_t>();
  if (const int64_t size = *detail::state_entry("Loader", state, "batch_size", {}).data<int64_t>();
      size != joint_size()) {
    const double passed = static_cast<double>(position) * static_cast<double>(size) /
                          detail::state_entry("Loader", state, "samples", {}).to_vector<double>()[0];
    position =
        !(passed < 1)
            ? batches_per_epoch()
            : static_cast<int64_t>(std::max(passed, 0.0) * static_cast<double>(dataset_->size()) + 1e-6) / joint_size();
  }
  require(0 <= epoch && epoch < INT64_MAX / 2 / batches_per_epoch() && 0 <= position && position <= batches_per_epoch(),
          "Loader", "the state is at batch ", position, " of epoch ", epoch, ", but an epoch has ", batches_per_epoch(),
          " batches.");
  crew_.reset();
  epoch_ = epoch;
  position_ = position;
}

}  // namespace spool::data
