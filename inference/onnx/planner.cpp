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
  static const std::map<std::string, int> stages{{"Conv", 1},     {"Gemm", 1}, {"MatMul", 1}, {"BatchNormalization", 2},
                                                 {"Add", 3},      {"Relu", 4}, {"Clip", 4},   {"Swish", 4},
                                                 {"HardSwish", 4}};
  return stages.contains(type) ? stages.at(type) : 0;
}

/// The nodes in runs, in which each is the only user of the one before it. A run stands in the place of its last node,
/// where all that it needs has been computed.
std::vector<Run> runs_of(const Graph& graph) {
  std::map<std::string, Run> users;
  for (const Port& port : graph.outputs) users[port.name].push_back(nullptr);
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

Variables Plan::operator()(Variables values) const {
  for (const Step& step : steps) {
    Variables inputs;
    for (const int number : step.inputs) inputs.push_back(values[number]);
    for (const int number : step.last_uses) values[number] = {};
    values.push_back(step.function ? step.function(inputs) : Variable());
  }
  Variables results;
  for (const int number : outputs) results.push_back(values[number]);
  return results;
}

Order input_order(const Graph& graph, size_t input) {
  const Integers& sizes = graph.inputs[input].sizes;
  const auto is_colour = [](int64_t size) { return size == 1 || size == 3; };
  const bool may_be_images = sizes.size() == 4 && !graph.keeps_layout && holds_floats(graph.inputs[input]);
  return may_be_images && (is_colour(sizes[1]) || !is_colour(sizes[3])) ? Order{0, 2, 3, 1}
                                                                        : plain_order(static_cast<int>(sizes.size()));
}

Plan make_plan(Imported& imported, const std::vector<Shape>& shapes, Device device) {
  const std::vector<Port>& ports = imported.graph.inputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    require(shapes[i].rank() == std::ssize(ports[i].sizes) && shapes[i].elements() > 0, imported.graph.path,
            "the input '", printable(ports[i].name), "' is ", shapes[i], ", but the graph takes ",
            ports[i].sizes.size(), " axes, none of size 0.");
  }
  const NoRecord no_record;
  const PrecisionScope exact(Precision::fp32);
  const DeviceScope here(Device::cpu());
  const Integers& sizes = ports[0].sizes;
  if (sizes.empty() || sizes[0] < 0 || sizes[0] == shapes[0][0])
    return Planner(imported, shapes, device, nullptr).translate();
  std::vector<Shape> own = shapes;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (own[i].rank() > 0 && ports[i].sizes[0] == sizes[0]) own[i][0] = sizes[0];
  }
  Planner reference(imported, own, Device::meta(), nullptr);
  reference.translate();
  return Planner(imported, shapes, device, &reference.shapes).translate();
}

Planner::Planner(Imported& owner, const std::vector<Shape>& inputs, Device device, const Shapes* reference)
    : imported(owner),
      reference_(reference),
      device_(device),
      batch_(reference != nullptr ? inputs[0][0] : 0),
      allowance_(1 << 26) {
  const Graph& graph = imported.graph;
  for (const auto& [name, initializer] : graph.initializers) {
    if (!initializer.value.defined()) continue;
    Value& value = values_[name] = constant(initializer.value);
    value.constant = {initializer.value, name, name, initializer.uniform, initializer.fixed};
    allowance_ += 8 * initializer.value.size();
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs[i];
    const Order order = input_order(graph, i);
    const bool has_samples = reference != nullptr && !port.sizes.empty() && port.sizes[0] == fixed_batch();
    values_[port.name] = {.shape = spoken_shape(inputs[i], order),
                          .order = order,
                          .number = static_cast<int>(i),
                          .integer = !holds_floats(port),
                          .batch_axis = has_samples ? 0 : -1};
  }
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
  imported.output_shapes.clear();
  for (const Port& port : graph.outputs) {
    require(values_.contains(port.name) && values_[port.name].items.empty(), graph.path,
            "spool does not compute its output '", printable(port.name), "'.");
    const Value last = named(port.name);
    require(reference_ == nullptr || last.batch_axis == 0, graph.path, free_batch);
    const bool images = last.shape.rank() == 4 && input_order(graph) == Order{0, 2, 3, 1};
    const Value result = imported.changes.cut && last.position(0) == 0 ? last
                         : images                                      ? arranged(last, {0, 2, 3, 1})
                                                                       : plain(last);
    imported.output_shapes.push_back(result.stored());
    const bool whole = port.type == int32 || port.type == int64;
    plan_.outputs.push_back(step({result}, result.shape, result.order, [whole](const Variables& in) {
                              return whole ? in[0].value().to(DType::int64) : in[0];
                            }).number);
  }
  std::set<int> used_later(plan_.outputs.begin(), plan_.outputs.end());
  for (size_t i = plan_.steps.size(); i-- > 0;) {
    Plan::Step& own = plan_.steps[i];
    if (!used_later.contains(static_cast<int>(i + graph.inputs.size()))) own = {};
    std::copy_if(own.inputs.begin(), own.inputs.end(), std::back_inserter(own.last_uses),
                 [&](int number) { return used_later.insert(number).second; });
  }
  return std::move(plan_);
}

void Planner::translate_node() {
  const size_t first = current_;
  Value result = translation_of(node().type)(*this);
  const Value given = operand(node(), 0);
  if (result.number != given.number || result.order != given.order ||
      result.shape != given.shape) {  // or it has only passed on
    result.maker = first == current_ ? &node() : nullptr;
    if (result.number >= 0) result = fused(*this, result);
  }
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
              ? "spool reads tensors of floats, int64, int32, uint8 and bool. Export the model without quantisation."
              : "no earlier node gives this tensor, or it is an output that spool does not compute.");
  return found->second;
}

Value Planner::operand(const Node& earlier, size_t number) const {
  if (const auto weight = weights_.find({&earlier, number}); weight != weights_.end()) return weight->second;
  const auto found = number < earlier.inputs.size() ? values_.find(earlier.inputs[number]) : values_.end();
  return found != values_.end() ? found->second : Value();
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

Integers Planner::integers(size_t number) {
  return has(number) ? numbers(input(number)).to_vector<int64_t>() : Integers();
}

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
  const bool first_rules = imported.graph.version == 1;  // each part of an initializer was a parameter of its own
  const Constant& whole = value.moves.empty() || first_rules ? value.constant : value.whole;
  if (!value.is_constant() || !Layers::looks_learnt(whole, imported.graph.version)) return value;
  const Value own = first_rules ? plain(value) : value;
  const Parameter weight =
      imported.layers.parameter(node(), input, first_rules ? own.constant : whole, imported.device);
  return weights_[{&node(), input}] =
             step({}, own.shape, own.order,
                  [weight, moves = first_rules ? std::vector<Function>() : value.moves](const Variables&) {
                    Variable moved = weight;
                    for (const Function& one : moves) moved = one({moved});
                    return moved;
                  });
}

Value Planner::compute(const std::vector<Value>& inputs, const Order& order, const Function& function) {
  Variables trial, known;
  for (const Value& value : inputs) {
    const Tensor& numbers = value.constant.numbers;
    trial.emplace_back(
        Tensor::empty(value.stored(), value.is_integer() ? DType::int64 : DType::float32, Device::meta()));
    if (value.is_constant()) known.emplace_back(numbers);
  }
  const Tensor outline = function(trial).value();
  const Shape shape =
      spoken_shape(checked_shape("its output", {outline.shape().begin(), outline.shape().end()}), order);
  if (known.size() < inputs.size()) {
    Value result = step(inputs, shape, order, function);
    result.integer = is_integer(outline.dtype());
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
  if (x.constant.source.empty()) return result;
  require(x.moves.size() < 100, "its input", "an initializer may be rearranged up to 100 times.");
  result.whole = x.moves.empty() ? x.constant : x.whole;
  result.moves = x.moves;
  result.moves.push_back(function);
  return result;
}

Value Planner::step(const std::vector<Value>& inputs, const Shape& shape, const Order& order, Function function) {
  const auto add = [&](std::vector<int> from, Function call) {
    plan_.steps.push_back({std::move(from), std::move(call)});
    return static_cast<int>(plan_.steps.size() + imported.graph.inputs.size()) - 1;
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
