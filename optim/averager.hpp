// Data-parallel training: every worker takes its own batch, and all step by the mean of their gradients.
#pragma once

#include <spool/core/workers.hpp>
#include <spool/nn/module.hpp>

namespace spool::optim {

struct AveragerOptions {
  /// What the gradients travel as. bfloat16 halves the bytes, and keeps 8 bits of each number.
  DType dtype = DType::float32;
};

/// Gradients travel in buckets, last layers first, while backward still works on the earlier ones. A parameter that a
/// worker has not used counts as having a gradient of zero there. With one worker, nothing is added to a step.
class Averager {
 public:
  /// Gives every worker the state of worker 0's module. Freeze what is to be frozen first.
  Averager(const Workers& workers, nn::Module& module, AveragerOptions options = {})
      : workers_(workers), options_(options) {
    if (workers.count() == 1) return;
    module.load_state(workers.broadcast(module.state()));
    // Few enough to hide the network's latency, and small enough that little is left when backward ends.
    const int64_t full = std::clamp<int64_t>(module.parameter_count() / 12, 1 << 16, 1 << 22);
    const Parameters all = module.parameters();
    int64_t filled = 0;
    for (size_t i = all.size(); i-- > 0;) {
      if (!all[i].trainable()) continue;
      if (buckets_.empty() || filled + all[i].shape().elements() > full) buckets_.emplace_back(), filled = 0;
      buckets_.back().parameters.push_back(all[i]);
      filled += all[i].shape().elements();
    }
  }

  /// In place of `tape.backward(loss)`. It averages what earlier passes have left in the gradients, too.
  void backward(Tape& tape, const Variable& loss) {
    if (buckets_.empty()) return tape.backward(loss);
    tape.backward(loss, {.on_complete = [&](const Parameter& parameter) { complete(parameter); }});
    average();
  }

  /// Averages the gradients as they are, for a worker that has no backward pass to take.
  void average() {
    while (sent_ < buckets_.size()) send();
    sent_ = 0;
    for (Bucket& bucket : buckets_) {
      bucket.complete = 0;
      Tensor all = std::exchange(bucket.sum, {})();
      if (all.dtype() != DType::float32) all = all.to(DType::float32);
      all /= static_cast<float>(workers_.count());
      int64_t end = 0;
      for (const Parameter& parameter : bucket.parameters) {
        const int64_t start = std::exchange(end, end + parameter.shape().elements());
        parameter.set_gradient(
            (bucket.parameters.size() == 1 ? all : slice(all, 0, start, end)).reshape(parameter.shape()));
      }
    }
  }

 private:
  struct Bucket {
    Parameters parameters;
    size_t complete = 0;
    std::function<Tensor()> sum;
  };

  /// Buckets leave in one order on every worker, whatever the order of its gradients.
  void complete(const Parameter& parameter) {
    const auto same = [&](const Parameter& other) { return other.same_as(parameter); };
    const auto bucket = std::find_if(
        buckets_.begin() + static_cast<int64_t>(sent_), buckets_.end(),
        [&](const Bucket& some) { return std::any_of(some.parameters.begin(), some.parameters.end(), same); });
    if (bucket != buckets_.end()) ++bucket->complete;
    while (sent_ < buckets_.size() && buckets_[sent_].complete == buckets_[sent_].parameters.size()) send();
  }

  void send() {
    Bucket& bucket = buckets_[sent_++];
    std::vector<Tensor> parts;
    for (const Parameter& parameter : bucket.parameters) {
      const Tensor& gradient = parameter.gradient();
      parts.push_back(
          (gradient.defined() ? gradient : Tensor::zeros(parameter.shape(), DType::float32, parameter.value().device()))
              .reshape({-1}));
      parameter.zero_grad();
    }
    Tensor all = (parts.size() == 1 ? parts[0] : concatenate(parts, 0)).to(options_.dtype);
    parts.clear();
    bucket.sum = workers_.sum_later(std::move(all));
  }

  const Workers& workers_;
  AveragerOptions options_;
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
};

}  // namespace spool::optim
