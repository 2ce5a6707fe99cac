#include <spool/nn/module.hpp>

#include <utility>

namespace spool::nn {

Module::~Module() {
  for (const Child& child : children_) child.module->parent_ = nullptr;
  if (parent_ == nullptr) return;
  std::erase_if(parent_->children_,
                [&](const Child& child) { return child.module == this && parent_->names_.erase(child.name) > 0; });
}

Parameters Module::parameters() const {
  Parameters all;
  for (const Entry& entry : entries()) {
    if (entry.parameter.defined()) all.push_back(entry.parameter.named(entry.name));
  }
  return all;
}

int64_t Module::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters()) count += parameter.shape().elements();
  return count;
}

NamedTensors Module::buffers() const {
  NamedTensors all;
  for (const Entry& entry : entries()) {
    if (entry.buffer) all[entry.name] = *entry.buffer;
  }
  return all;
}

void Module::load_buffers(const NamedTensors& tensors) {
  for (const Entry& entry : entries()) {
    if (entry.buffer)
      entry.set(detail::state_entry("load_buffers", tensors, entry.name, entry.get().shape())
                    .to(entry.get().device())
                    .clone());
  }
}

void Module::pack_weights() const {
  for (const Parameter& parameter : parameters()) detail::pack_once(parameter.value());
}

void Module::train(bool on) {
  training_ = on;
  for (const Child& child : children_) child.module->train(on);
}

int Module::freeze(const std::string& name) {
  int found = 0;
  frozen_ = frozen_ || name.empty();
  for (const Entry& entry : entries_) {
    if (entry.buffer || !(name.empty() || name == entry.name)) continue;
    entry.parameter.set_trainable(false);
    ++found;
  }
  for (const Child& child : children_) {
    if (name.empty() || name == child.name) found += child.module->freeze();
    if (name.starts_with(child.name + ".")) found += child.module->freeze(name.substr(child.name.size() + 1));
  }
  return found;
}

void Module::to(Device device) {
  for (const Entry& entry : entries()) {
    if (entry.get().dtype() == DType::float32 && entry.get().device() != device) entry.set(entry.get().to(device));
    if (entry.parameter.defined()) entry.parameter.zero_grad();
  }
}

NamedTensors Module::state() const {
  NamedTensors tensors;
  for (const Entry& entry : entries()) {
    tensors[entry.name] = entry.stored_axes.empty() ? entry.get() : permute(entry.get(), entry.stored_axes);
  }
  return tensors;
}

Mismatches Module::load_state(NamedTensors tensors, LoadOptions options) {
  const std::vector<Entry> all = entries();
  Mismatches mismatches = compare(all, tensors, !options.partial);
  for (const Entry& entry : all) {
    if (!tensors.contains(entry.name) || tensors.at(entry.name).shape() != entry.stored_shape()) continue;
    Tensor value = tensors.extract(entry.name).mapped().to(entry.get().dtype());
    if (entry.get().device() != Device::meta()) value = value.to(entry.get().device());
    if (!entry.stored_axes.empty()) value = permute(value, detail::inverse_permutation(entry.stored_axes));
    entry.set(value.unique() ? std::move(value) : value.clone());
  }
  return mismatches;
}

void Module::blend(const Module& other, float share) {
  const std::vector<Entry> own = entries(), theirs = other.entries();
  const auto alike = [](const Entry& a, const Entry& b) {
    return a.name == b.name && a.get().shape() == b.get().shape();
  };
  detail::require(std::equal(own.begin(), own.end(), theirs.begin(), theirs.end(), alike), "blend",
                  "the two modules need the same parameters and buffers. load_state can copy some of them.");
  for (size_t i = 0; i < own.size(); ++i) {
    Tensor value = own[i].get();
    const Tensor goal = theirs[i].get().to(value.device());
    if (share == 1 || !is_float(value.dtype())) {
      own[i].set(goal.clone());
    } else {
      value += (goal - value) * share;
    }
  }
}

Parameter Module::parameter(const std::string& name, Tensor initial, std::vector<int> stored_axes) {
  return parameter(name, Parameter(std::move(initial), name), std::move(stored_axes));
}

Parameter Module::parameter(const std::string& name, const Parameter& shared, std::vector<int> stored_axes) {
  claim(name);
  return entries_.emplace_back(Entry{name, shared, nullptr, std::move(stored_axes)}).parameter;
}

Tensor& Module::buffer(const std::string& name, Tensor initial) {
  claim(name);
  return *entries_.emplace_back(Entry{name, {}, std::make_shared<Tensor>(std::move(initial)), {}}).buffer;
}

void Module::attach(Module& parent, const std::string& name) {
  detail::require(parent_ == nullptr, "Module", "'", path_, "' has a parent already, so it cannot become '", name,
                  "'.");
  parent.claim(name);
  parent_ = &parent;
  parent.children_.push_back({name, this});
  set_path(parent.path_, name);
}

void Module::Entry::set(Tensor value) const {
  if (buffer) {
    *buffer = std::move(value);
  } else {
    parameter.set_value(std::move(value));
    parameter.zero_grad();
  }
}

Shape Module::Entry::stored_shape() const {
  Shape shape = get().shape();
  for (int i = 0; i < std::ssize(stored_axes); ++i) shape[i] = get().shape()[stored_axes[i]];
  return shape;
}

void Module::claim(const std::string& name) {
  detail::require(!name.empty() && names_.insert(name).second, "Module", "the name '", name,
                  "' is empty or taken; each part of a module needs its own.");
}

void Module::set_path(const std::string& parent, const std::string& name) {
  path_ = parent.empty() ? name : parent + "." + name;
  for (const Child& child : children_) child.module->set_path(path_, child.name);
}

std::vector<Module::Entry> Module::entries() const {
  std::vector<Entry> all;
  collect("", all);
  std::set<const void*> met;
  std::erase_if(all,
                [&](const Entry& entry) { return !entry.buffer && !met.insert(entry.parameter.identity()).second; });
  return all;
}

void Module::collect(const std::string& prefix, std::vector<Entry>& all) const {
  for (const Entry& entry : entries_) all.emplace_back(entry).name = prefix + entry.name;
  for (const Child& child : children_) child.module->collect(prefix + child.name + ".", all);
}

Mismatches Module::compare(const std::vector<Entry>& all, NamedTensors rest, bool must_match) {
  Mismatches found;
  std::vector<std::string> shapes;  // of the misshapen
  for (const Entry& entry : all) {
    const auto given = rest.extract(entry.name);
    if (given.empty()) {
      if (entry.get().dtype() == DType::float32) found.missing.push_back(entry.name);
    } else if (given.mapped().shape() != entry.stored_shape()) {
      found.misshapen.push_back(entry.name);
      shapes.push_back(detail::text(entry.name, " is ", given.mapped().shape(), " for ", entry.stored_shape()));
    }
  }
  for (const auto& [name, tensor] : rest) found.extra.push_back(name);
  std::string report;
  const auto add = [&](const char* kind, const std::vector<std::string>& names) {
    if (names.empty()) return;
    report += detail::text("\n  ", names.size(), " ", kind, ": ", names[0]);
    for (size_t i = 1; i < std::min<size_t>(names.size(), 5); ++i) report += ", " + names[i];
    if (names.size() > 5) report += ", ...";
  };
  add("extra", found.extra);
  add("missing", found.missing);
  add("of another shape", shapes);
  if (must_match && !report.empty()) throw Error("the weights do not fit the model:" + report);
  return found;
}

}  // namespace spool::nn
