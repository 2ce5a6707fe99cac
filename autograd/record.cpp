#include <spool/autograd/record.hpp>

#include <spool/autograd/engine/budget.hpp>
#include <spool/autograd/inspect.hpp>
#include <spool/core/memory/memory_guard.hpp>
#include <utility>

namespace spool {

using detail::Link;
using detail::require;

namespace {

const Link& link_at(const detail::Node& node, const std::vector<Link>& links, size_t i) {
  require(i < links.size(), node.name, "the backward rule asks for ", &links == &node.inputs ? "input " : "output ", i,
          ", but the op has ", links.size(), ", counted from 0.");
  return links[i];
}

Tensor kept(const detail::Node& node, const Link& link, const char* kind, size_t i) {
  require(link.kept || !link.slot, node.name, "the backward rule reads ", kind, " ", i,
          ", which the op did not ask to keep. Pass Keep::", kind, "s to record.");
  node.require_unchanged(link);
  return link.slot ? link.slot->read() : Tensor();
}

detail::Slot& input_slot(const detail::Node& node, size_t i) {
  require(i < node.inputs.size() && node.inputs[i].slot, node.name, "the backward rule asks for input ", i,
          ", which the op was not given.");
  return *node.inputs[i].slot;
}

}  // namespace

Tensor Backward::input(size_t i) const { return kept(node_, link_at(node_, node_.inputs, i), "input", i); }
Tensor Backward::output(size_t i) const { return kept(node_, link_at(node_, node_.outputs, i), "output", i); }
const Shape& Backward::shape(size_t i) const { return input_slot(node_, i).shape; }
DType Backward::dtype(size_t i) const { return input_slot(node_, i).dtype; }
const Tensor& Backward::gradient(size_t i) const { return link_at(node_, node_.outputs, i).slot->gradient; }
Tensor Backward::take_gradient(size_t i) { return std::exchange(link_at(node_, node_.outputs, i).slot->gradient, {}); }
bool Backward::wanted(size_t i) const { return link_at(node_, node_.inputs, i).wanted; }
Tensor Backward::take_sum(size_t i) { return detail::own(std::exchange(input_slot(node_, i).gradient, {})); }

void Backward::add(size_t i, Tensor gradient) {
  if (!wanted(i)) return;
  detail::Slot& slot = input_slot(node_, i);
  require(gradient.defined() && gradient.shape() == slot.shape, node_.name, "the backward rule gave a gradient ",
          gradient.shape(), " for input ", i, ", which is ", slot.shape, ".");
  detail::check_for_nan(node_.name, gradient, i);
  if (slot.gradient.defined()) gradient = std::move(slot.gradient) + gradient;
  gradient = gradient.to(slot.dtype);
  slot.gradient = slot.trainable ? detail::own(std::move(gradient)) : std::move(gradient);  // users scale it in place
}

std::vector<Variable> record_outputs(Op op, const std::vector<Variable>& inputs, Keep keep,
                                     std::function<Tensors(const Tensors&)> forward,
                                     std::function<void(Backward&)> backward) {
  Tape* tape = Tape::current();
  std::vector<detail::Slot*> slots(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) slots[i] = inputs[i].slot_.get();
  const Tensors in = detail::read_together(slots, tape != nullptr ? tape->budget_.get() : nullptr);
  const double flops_before = detail::flops_so_far;
  Tensors out = forward(in);
  detail::check_for_nan(op.name, in, out);
  if (std::none_of(inputs.begin(), inputs.end(), Tape::tracks)) return {out.begin(), out.end()};

  auto node = std::make_unique<detail::Node>(std::move(op));
  node->flops = detail::flops_so_far - flops_before;
  node->forward = std::move(forward);
  node->backward = std::move(backward);
  return tape->append(std::move(node), inputs, keep, std::move(out));
}

Variable record(Op op, const std::vector<Variable>& inputs, Keep keep, std::function<Tensor(const Tensors&)> forward,
                std::function<void(Backward&)> backward) {
  auto as_list = [forward = std::move(forward)](const Tensors& in) { return Tensors{forward(in)}; };
  return record_outputs(std::move(op), inputs, keep, std::move(as_list), std::move(backward))[0];
}

}  // namespace spool
