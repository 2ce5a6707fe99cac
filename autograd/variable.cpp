#include <spool/autograd/variable.hpp>

#include <spool/autograd/engine/budget.hpp>

namespace spool {

using detail::own;
using detail::require;

namespace {

void require_shape(const Parameter& parameter, const char* what, const Tensor& tensor) {
  require(tensor.defined() && tensor.shape() == parameter.shape(), "Parameter", "'", parameter.name(), "' is ",
          parameter.shape(), ", but its new ", what, " is ", tensor.shape(), ".");
}

}  // namespace

Tensor detail::Slot::read() { return value.defined() || budget == nullptr ? value : budget->restore({this})[0]; }

Variable::Variable(Tensor value) : slot_(std::make_shared<detail::Slot>()) {
  require(value.defined(), "Variable", "the tensor is undefined.");
  slot_->shape = value.shape();
  slot_->dtype = value.dtype();
  slot_->value = std::move(value);
}

detail::Slot& Variable::slot() const {
  require(defined(), "Variable", "it is undefined: it was never given a value.");
  return *slot_;
}

const Shape& Variable::shape() const { return slot().shape; }
Tensor Variable::value() const { return slot().read(); }

std::ostream& operator<<(std::ostream& stream, const Variable& variable) {
  return stream << (variable.defined() ? variable.value() : Tensor());
}

Parameter::Parameter(Tensor value, std::string name) : Variable(own(std::move(value))), name_(std::move(name)) {
  slot_->trainable = true;
  slot_->name = name_;
}

Parameter::Parameter(std::shared_ptr<detail::Slot> slot) : name_(slot->name) { slot_ = std::move(slot); }

Parameter Parameter::named(std::string name) const {
  Parameter same = *this;
  same.name_ = std::move(name);
  return same;
}

const Tensor& Parameter::gradient() const { return slot().gradient; }
void Parameter::zero_grad() const { slot().gradient = {}; }
bool Parameter::trainable() const { return slot().trainable; }
void Parameter::set_trainable(bool trainable) const { slot().trainable = trainable; }

void Parameter::set_gradient(Tensor gradient) const {
  require_shape(*this, "gradient", gradient);
  slot().gradient = std::move(gradient);
}

void Parameter::set_value(Tensor value) const {
  require_shape(*this, "value", value);
  slot().dtype = value.dtype();
  slot().replace(own(std::move(value)), 1);
}

}  // namespace spool
