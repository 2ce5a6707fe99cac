#include <spool/inference/onnx/planner.hpp>

#include <spool/autograd/ops.hpp>
#include <spool/inference/onnx/operators.hpp>

namespace spool::onnx {

using detail::require;

namespace {

constexpr const char* free_batch =
    "The graph has a fixed batch size, and cannot run at this one. Export it with a free batch, as by "
    "dynamic_shapes=({0: torch.export.Dim(\"batch\")},).";

using Run = std::vector<const Node*>;

/// A layer may be fused with the later ones of these that follow it.
int stage_of(const std::string& type) {
  const std::map<std::string, int> stages{{"Conv", 1},     {"Gemm", 1}, {"MatMul", 1}, {"BatchNormalization", 2},
                                          {"Add", 3},      {"Relu", 4}, {"Clip", 4},   {"Swish", 4},
                                          {"HardSwish", 4}};
  return stages.contains(type) ? stages.at(type) : 0;
}

/// The nodes in runs, in which each is the only user of the one before it. A run stands in the place of its last node,
/// where all that it needs has been computed.
std::vector<Run> runs_of(const Graph& graph) {
  std::map<std::string, Run> users{{graph.outputs[0].name, {nullptr}}};
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.inputs) users[name].push_back(&node);
  }
  std::vector<Run> runs(graph.nodes.size());
  std::set<const Node*> placed;
  for (const Node& first : graph.nodes) {
    if (!placed.insert(&first).second) continue;
    Run run{&first};
    while (stage_of(first.type) == 1 || stage_of(first.type) == 2) {
      const Run& next = users[run.back()->outputs.at(0)];
      if (next.size() != 1 || next[0] == nullptr || stage_of(next[0]->type) <= stage_of(run.back()->type) ||
          !placed.insert(next[0]).second)
        break;
      run.push_back(next[0]);
    }
    runs[run.back() - graph.nodes.data()] = run;
  }
  return runs;
}

}  // namespace

Variable Plan::operator()(const Variable& x) const {
  Variables values{x};
  for (const Step& step : steps) {
    Variables inputs;
    for (const int number : step.inputs) inputs.push_back(values[number]);
    for (const int number : step.last_uses) values[number] = {};
    values.push_back(step.function(inputs));
  }
  return values.back();
}

Order input_order(const Port& input) {
  const Integers& sizes = input.sizes;
  const auto is_colour = [](int64_t size) { return size == 1 || size == 3; };
  if (sizes.size() == 4 && (is_colour(sizes[1]) || !is_colour(sizes[3]))) return {0, 2, 3, 1};
  return plain_order(static_cast<int>(sizes.size()));
}

Plan make_plan(Imported& imported, const Shape& shape, Device device) {
  const Integers& sizes = imported.graph.inputs[0].sizes;
  require(shape.rank() == std::ssize(sizes) && shape.elements() > 0, imported.graph.path, "the input is ", shape,
          ", but the graph takes ", sizes.size(), " axes, none of size 0.");
  const NoRecord no_record;
  const PrecisionScope exact(Precision::fp32);
  const DeviceScope here(Device::cpu());
  if (sizes[0] < 0 || sizes[0] == shape[0]) return Planner(imported, shape, device, nullptr).translate();
  Shape own = shape;
  own[0] = sizes[0];
  Planner reference(imported, own, Device::meta(), nullptr);
  reference.translate();
  return Planner(imported, shape, device, &reference.shapes).translate();
}

Planner::Planner(Imported& owner, const Shape& shape, Device device, const Shapes* reference)
    : imported(owner), reference_(reference), device_(device), batch_(shape[0]), allowance_(1 << 26) {
  for (const auto& [name, initializer] : imported.graph.initializers) {
    if (!initializer.value.defined()) continue;
    Value& value = values_[name] = constant(initializer.value);
    value.constant = {initializer.value, name, name, initializer.uniform};
    allowance_ += 8 * initializer.value.size();
  }
  const Order order = input_order(imported.graph.inputs[0]);
  values_[imported.graph.inputs[0].name] = {
      .shape = spoken_shape(shape, order), .order = order, .number = 0, .batch_axis = reference != nullptr ? 0 : -1};
}

Plan Planner::translate() {
  const Graph& graph = imported.graph;
  for (const Run& run : runs_of(graph)) {
    run_ = run;
    for (current_ = 0; current_ < run_.size(); ++current_) {
      try {
        translate_node();
      } catch (const Error& error) {
        detail::fail(graph.path, node().type, " node '", node().title(), "': ", error.what(),
                     reference_ != nullptr ? "\n" : "", reference_ != nullptr ? free_batch : "");
      }
    }
  }
  require(values_.contains(graph.outputs[0].name) && values_[graph.outputs[0].name].number >= 0, graph.path,
          "its output is not computed from its input.");
  const Value last = named(graph.outputs[0].name);
  require(reference_ == nullptr || last.batch_axis == 0, graph.path, free_batch);
  const bool images = last.shape.rank() == 4 && input_order(graph.inputs[0]) != plain_order(4);
  const Value result = images ? arranged(last, {0, 2, 3, 1}) : plain(last);
  plan_.steps.push_back({{result.number}, [](const Variables& in) { return in[0]; }});
  std::set<int> used_later;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile libstdc++'s reverse view
  for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
    std::copy_if(step->inputs.begin(), step->inputs.end(), std::back_inserter(step->last_uses),
                 [&](int number) { return used_later.insert(number).second; });
  }
  return std::move(plan_);
}

void Planner::translate_node() {
  const size_t first = current_;
  const Value result = translation_of(node().type)(*this);
  Value from;  // an input that has the samples
  for (size_t member = first; member <= current_; ++member) {
    for (const std::string& name : run_[member]->inputs) {
      const auto found = values_.find(name);
      if (found == values_.end() || found->second.batch_axis < 0) continue;
      require(from.batch_axis < 0 || from.batch_step == found->second.batch_step, "its inputs",
              "their samples lie differently.");
      from = found->second;
    }
  }
  const std::vector<Value> outputs = node().type == "Split" ? result.items : std::vector{result};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = node().outputs.at(i);
    Value value = outputs[i];
    shapes[name] = value.shape;
    if (from.batch_axis >= 0 && value.number >= 0) follow_batch(name, value, from);
    values_[name] = std::move(value);
  }
}

// The samples' axis is the one whose size differs from the reference's. If there is not just one, an op has mixed them.
void Planner::follow_batch(const std::string& name, Value& value, const Value& from) const {
  const Shape own = reference_->contains(name) ? reference_->at(name) : Shape();
  int differing = 0;
  for (int axis = 0; axis < value.shape.rank() && own.rank() == value.shape.rank(); ++axis) {
    if (value.shape[axis] == own[axis]) continue;
    differing += value.shape[axis] / batch_ * fixed_batch() == own[axis] && value.shape[axis] % batch_ == 0 ? 1 : 2;
    if (value.batch_axis < 0) value.batch_step = from.batch_step;
    value.batch_axis = axis;
  }
  require(differing == 1, "its output", "it would mix the samples.");
}

Value Planner::named(const std::string& name) const {
  const auto found = values_.find(name);
  require(found != values_.end(), printable(name.substr(0, 200)),
          imported.graph.initializers.contains(name)
              ? "spool reads tensors of float32, float64, int64, int32, uint8 and bool. Export the model in float32."
              : "no earlier node gives this tensor, or it is an output that spool does not compute.");
  return found->second;
}

Value Planner::input(size_t number) const {
  require(has(number), "its inputs", "number ", number, " is missing.");
  Value value = named(node().inputs[number]);
  require(value.items.empty() || node().type == "SequenceAt", "its inputs", "number ", number, " is a sequence.");
  return value;
}

Tensor Planner::numbers(const Value& value) {
  require(value.is_constant() && value.constant.numbers.device() == Device::cpu(), "its inputs",
          "spool needs sizes, indices and limits to follow from the input's shape alone.");
  imported.needed.insert(value.constant.source);
  return plain(value).constant.numbers;
}

Integers Planner::integers(size_t number) { return numbers(input(number)).to_vector<int64_t>(); }

int Planner::axis(const Value& value, int64_t given) {
  const int rank = value.shape.rank();
  require(-rank <= given && given < rank, "its axis", value.shape, " has no axis ", given, ".");
  const int found = value.shape.position(static_cast<int>(given));
  require(found != value.batch_axis, "its axis", "it works along the samples.");
  return found;
}

Value Planner::constant(Tensor numbers) {
  return {.shape = numbers.shape(), .order = plain_order(numbers.rank()), .constant = {std::move(numbers)}};
}

void Planner::spend(int64_t elements) {
  require((allowance_ -= elements) >= 0, "its output",
          "a graph may compute 2^26 numbers from constants, and 8 more for each in its initializers.");
}

Value Planner::as_weight(const Value& value, size_t input) {
  if (!value.is_constant() || !Layers::looks_learnt(value.constant)) return value;
  Parameter weight = imported.layers.parameter(node(), input, plain(value).constant, imported.device);
  return step({}, value.shape, plain_order(value.shape.rank()),
              [weight](const Variables&) -> Variable { return weight; });
}

Value Planner::compute(const std::vector<Value>& inputs, const Order& order, const Function& function) {
  Variables trial, known;
  for (const Value& value : inputs) {
    const Tensor& numbers = value.constant.numbers;
    trial.emplace_back(
        Tensor::empty(value.stored(), value.is_constant() ? numbers.dtype() : DType::float32, Device::meta()));
    if (value.is_constant()) known.emplace_back(numbers);
  }
  const Tensor outline = function(trial).value();
  const Shape shape =
      spoken_shape(checked_shape("its output", {outline.shape().begin(), outline.shape().end()}), order);
  if (known.size() < inputs.size()) {
    Value result = step(inputs, shape, order, function);
    result.learnt = std::any_of(inputs.begin(), inputs.end(), [](const Value& value) { return value.learnt; });
    return result;
  }
  spend(outline.size());
  for (const Value& value : inputs) imported.needed.insert(value.constant.source);
  return {.shape = shape, .order = order, .constant = {function(known).value()}};
}

Value Planner::move(const Value& x, const Order& order, const Function& function) {
  Value nameless = x;
  nameless.constant.source.clear();
  Value result = compute({nameless}, order, function);
  if (!x.is_constant()) return result;
  result.constant.source = x.constant.source;
  const bool whole = result.shape.elements() == x.shape.elements();  // or else each part is a weight of its own
  if (!x.constant.name.empty())
    result.constant.name = whole ? x.constant.name : detail::text(x.constant.name.substr(0, 200), "_", ++parts_);
  result.constant.uniform = x.constant.uniform;
  return result;
}

Value Planner::step(const std::vector<Value>& inputs, const Shape& shape, const Order& order, Function function) {
  const auto add = [&](std::vector<int> from, Function call) {
    plan_.steps.push_back({std::move(from), std::move(call)});
    return static_cast<int>(plan_.steps.size());
  };
  std::vector<int> from;
  for (const Value& value : inputs) {
    require(value.items.empty(), "its inputs", "one is a sequence.");
    if (value.is_constant()) imported.needed.insert(value.constant.source);
    from.push_back(value.is_constant()
                       ? add({}, [kept = value.constant.numbers.to(device_)](const Variables&) { return kept; })
                       : value.number);
  }
  return {.shape = shape, .order = order, .number = add(from, std::move(function)), .learnt = true};
}

Value Planner::arranged(const Value& x, const Order& order) {
  require(std::ssize(order) == x.shape.rank(), "its inputs", "one is ", x.shape, ", but must have ", order.size(),
          " axes.");
  if (x.order == order) return x;
  const std::vector<int> axes = permutation_between(x.order, order);
  const Shape stored = stored_shape(x.shape, order);
  const bool moves = moves_numbers(x.shape, x.order, order);
  Value result =
      move(x, order, [=](const Variables& in) { return moves ? permute(in[0], axes) : reshape(in[0], stored); });
  result.batch_axis = x.batch_axis;
  result.batch_step = x.batch_step;
  return result;
}

Value Planner::reshaped(const Value& x, const Shape& shape) {
  require(shape.elements() == x.shape.elements(), "its shape", "the values of ", x.shape, " do not fill ", shape, ".");
  const auto [before, after] = regroup(x.shape, x.order, shape);
  const Shape stored = stored_shape(shape, after);
  return move(moves_numbers(x.shape, x.order, before) ? arranged(x, before) : x, after,
              [=](const Variables& in) { return reshape(in[0], stored); });
}

Shape Planner::own_shape(const Value& x) const {
  Shape shape = x.shape;
  if (x.batch_axis >= 0) shape[x.batch_axis] = shape[x.batch_axis] / batch_ * fixed_batch();
  return shape;
}

// The distance between two samples, counted in the graph's order, stays. That tells which new axis has them. A batch of
// 1 could be in several: an axis of its own size comes first, then the innermost one that is not the last.
Value Planner::reshaped_for_batch(const Value& x, const std::function<Shape()>& shape) {
  if (x.batch_axis < 0) return reshaped(x, shape());
  const std::string& name = node().outputs[0];
  Shape to = reference_->contains(name) ? reference_->at(name) : Shape();
  const int64_t distance = x.batch_step * x.shape.part(x.batch_axis + 1, x.shape.rank()).elements();
  int chosen = -1;
  const auto within = [&](int axis) { return to.part(axis, to.rank()).elements(); };
  for (int axis = 0; axis < std::max(to.rank() - 1, std::min(to.rank(), 1)) && within(0) > 0; ++axis) {
    const bool holds = distance % within(axis + 1) == 0 && within(axis) / fixed_batch() % distance == 0 &&
                       to[axis] % fixed_batch() == 0;
    if (holds && (chosen < 0 || to[chosen] != fixed_batch())) chosen = axis;
  }
  require(chosen >= 0, "its shape", "no axis of ", to, " can take the samples.");
  const int64_t step = distance / within(chosen + 1);
  to[chosen] = to[chosen] / fixed_batch() * batch_;
  Value result = reshaped(x, to);
  result.batch_axis = chosen;
  result.batch_step = step;
  return result;
}

}  // namespace spool::onnx
