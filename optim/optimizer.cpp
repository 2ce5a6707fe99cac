#include <spool/optim/optimizer.hpp>

#include <cmath>
#include <spool/core/cuda_graph.hpp>

namespace spool::optim {

Optimizer::Optimizer(const Parameters& parameters, double learning_rate, double weight_decay)
    : weight_decay_(weight_decay) {
  set_learning_rate(learning_rate);
  add_group({parameters});
}

void Optimizer::add_group(const Group& group) {
  const double weight_decay = group.weight_decay.value_or(weight_decay_);
  require_not_negative("weight decay", weight_decay);
  require_not_negative("learning rate's scale", group.learning_rate_scale);
  for (const Parameter& parameter : group.parameters) {
    Item& item = item_of(parameter);
    item.scale = group.learning_rate_scale;
    item.weight_decay = weight_decay;
  }
}

void Optimizer::step(const Tensor& proceed) {
  if (proceed.defined()) {
    detail::require(proceed.size() == 1, "step", "`proceed` is ", proceed.shape(), ", not a single number.");
    if (!heeds_proceed() && proceed.item() == 0) return zero_grad();
  }
  if (!heeds_proceed() && !items_.empty())
    detail::prevent_capture(items_[0].parameter.value().device(), "its optimizer computes on the host");
  for (Item& item : items_) {
    if (!item.parameter.gradient().defined()) continue;
    Tensor weights = item.parameter.value();
    update({weights,
            item.parameter.gradient(),
            item.state,
            learning_rate_ * item.scale,
            item.weight_decay,
            proceed,
            {learning_rate_, item.scale}});
    item.parameter.zero_grad();
  }
}

void Optimizer::zero_grad() {
  for (const Item& item : items_) item.parameter.zero_grad();
}

void Optimizer::set_learning_rate(double rate) {
  require_not_negative("learning rate", rate);
  learning_rate_ = rate;
}

NamedTensors Optimizer::state() const {
  NamedTensors all;
  for (const Item& item : items_) {
    for (const auto& [what, tensor] : item.state) all[item.parameter.name() + "/" + what] = tensor;
  }
  return all;
}

void Optimizer::load_state(NamedTensors all) {  // NOLINT(performance-unnecessary-value-param): a copy shares them
  std::vector<Item> loaded = items_;
  for (Item& item : loaded) item.state.clear();
  for (const auto& [key, tensor] : all) {
    const size_t slash = key.rfind('/');
    const auto item = std::find_if(loaded.begin(), loaded.end(), [&, name = key.substr(0, slash)](const Item& other) {
      return other.parameter.name() == name;
    });
    detail::require(slash != std::string::npos && item != loaded.end(), "optimizer", "'", key,
                    "' belongs to none of its parameters.");
    const bool counter = tensor.dtype() == DType::int64;
    detail::state_entry("optimizer", all, key, counter ? Shape() : item->parameter.shape());
    item->state[key.substr(slash + 1)] =
        (tensor.unique() ? tensor : tensor.clone()).to(counter ? Device::cpu() : item->parameter.value().device());
  }
  items_ = std::move(loaded);
}

Tensor& Optimizer::Update::buffer(const std::string& name) const {
  Tensor& tensor = state[name];
  if (!tensor.defined()) tensor = Tensor::zeros(weights.shape(), DType::float32, weights.device());
  detail::require(tensor.shape() == weights.shape(), "optimizer", "its state '", name, "' is ", tensor.shape(),
                  ", not ", weights.shape(), ".");
  return tensor;
}

int64_t Optimizer::Update::count() const {
  Tensor& steps = state["step"];
  if (!steps.defined()) steps = Tensor::zeros({}, DType::int64, Device::cpu());
  return ++*steps.mutable_data<int64_t>();
}

void Optimizer::require_not_negative(const char* what, double value) {
  detail::require(value >= 0 && std::isfinite(value), "optimizer", "the ", what, " must be 0 or more, not ", value,
                  ".");
}

Optimizer::Item& Optimizer::item_of(const Parameter& parameter) {
  bool named = !parameter.name().empty();
  for (Item& item : items_) {
    if (item.parameter.same_as(parameter)) return item;
    named = named && item.parameter.name() != parameter.name();
  }
  return items_.emplace_back(
      Item{named ? parameter : parameter.named(detail::text(parameter.name(), "#", items_.size())), 1, 0, {}});
}

}  // namespace spool::optim
