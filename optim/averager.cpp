#include <spool/optim/averager.hpp>

#include <utility>

namespace spool::optim {

Averager::Averager(const Workers& workers, nn::Module& module, AveragerOptions options)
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

void Averager::backward(Tape& tape, const Variable& loss) {
  if (buckets_.empty()) return tape.backward(loss);
  tape.backward(loss, {.on_complete = [&](const Parameter& parameter) { complete(parameter); }});
  average();
}

void Averager::average() {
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

void Averager::complete(const Parameter& parameter) {
  const auto same = [&](const Parameter& other) { return other.same_as(parameter); };
  const auto bucket = std::find_if(
      buckets_.begin() + static_cast<int64_t>(sent_), buckets_.end(),
      [&](const Bucket& some) { return std::any_of(some.parameters.begin(), some.parameters.end(), same); });
  if (bucket != buckets_.end()) ++bucket->complete;
  while (sent_ < buckets_.size() && buckets_[sent_].complete == buckets_[sent_].parameters.size()) send();
}

void Averager::send() {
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

}  // namespace spool::optim
