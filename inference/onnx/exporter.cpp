// The forward pass is recorded twice, on batches of two and of three. What differs between the two depends on the
// batch.
#include <spool/inference/onnx/exporter.hpp>

#include <cstring>
#include <spool/autograd/attention.hpp>
#include <spool/autograd/engine/node.hpp>
#include <spool/core/random.hpp>
#include <spool/inference/classifier.hpp>
#include <spool/inference/onnx.hpp>
#include <utility>

namespace spool::onnx {

using detail::require;

const std::vector<double>& Exporter::values(const char* attribute) const {
  const auto found =
      std::find_if(op.attributes.begin(), op.attributes.end(), [&](const auto& one) { return one.name == attribute; });
  require(found != op.attributes.end(), op.name, "it has the name of one of spool's ops, but is another.");
  return found->values;
}

std::string Exporter::unused(const std::string& wish) {
  std::string name = wish;
  while (!names_.insert(name).second) name = detail::text(wish, "_", names_.size());
  return name;
}

std::string Exporter::add(const std::string& type, const Names& from, Attributes attributes) {
  std::string name = unused(layer.empty() ? "/" + type : "/" + layer + "/" + type);
  graph.nodes.push_back({type, from, {name}, std::move(attributes), name});
  return name;
}

std::string Exporter::constant(const Tensor& value) {
  const Tensor stored = value.to(Device::cpu()).to(is_integer(value.dtype()) ? DType::int64 : DType::float32);
  return add("Constant", {}, {{"value", {.type = Attribute::tensor, .value = stored}}});
}

std::string Exporter::initializer(const std::string& name, const Tensor& value) {
  std::string own = unused(name);
  graph.initializers[own] = {value.to(Device::cpu())};
  return own;
}

std::string Exporter::arranged(const Term& term, const Order& order) {
  require(term.rank() <= std::ssize(order), op.name, "its input ", term.shape, " has too many axes.");
  const int missing = static_cast<int>(order.size()) - term.rank();
  const Order own = with_leading(term.order, missing);
  const bool fits = term.rank() == 0 || own == order;
  if (fits && !term.constant.defined()) return term.name;
  const std::vector<int> axes = permutation_between(own, order);
  if (const auto known = arranged_.find({term.name, axes}); known != arranged_.end()) return known->second;
  std::string name;
  if (term.constant.defined()) {
    Shape longer;
    for (int axis = -missing; axis < term.rank(); ++axis) longer.push_back(axis < 0 ? 1 : term.shape[axis]);
    const Tensor value = fits ? term.constant : permute(term.constant.reshape(longer), axes);
    if (term.name.empty()) return constant(is_integer(value.dtype()) ? value.to(DType::float32) : value);
    name = initializer(term.name, value);
  } else {
    const Order front = plain_order(missing);
    name = missing > 0 ? add("Unsqueeze", {term.name, list({front.begin(), front.end()})}) : term.name;
    name = add("Transpose", {name}, {{"perm", Attribute::of(Integers(axes.begin(), axes.end()))}});
  }
  return arranged_[{term.name, axes}] = name;
}

void Exporter::give(std::string name, Order order, size_t output) {
  outputs.at(output).name = std::move(name);
  outputs[output].order = std::move(order);
}

namespace {

/// A forward pass between two ops that mark its ends.
class Recording {
 public:
  Recording(const std::function<Variable(const Variable&)>& forward, const Tensor& example, int64_t batch) {
    Tensor x = concatenate(Tensors(batch, slice(example, 0, 0, 1)), 0);
    if (is_float(x.dtype())) x = x + normal(x.shape(), 0, 1, RandomKey(batch), x.device());
    const auto mark = [](const char* name, const std::vector<Variable>& from) {
      return record(
          name, from, Keep::nothing, [](const Tensors& in) { return in[0]; }, [](Backward&) {});
    };
    mark("output", {forward(mark("input", {x, anchor_})), anchor_});
  }

  const detail::Nodes& nodes() const { return detail::nodes_of(tape_); }

 private:
  Parameter anchor_{Tensor::zeros({})};  // so that the tape follows the input
  Tape tape_;
};

bool same_numbers(const Tensor& first, const Tensor& second) {
  if (detail::sharing(first).storage == detail::sharing(second).storage) return true;
  const Tensor a = first.to(Device::cpu()), b = second.to(Device::cpu());
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         std::memcmp(a.data<void>(), b.data<void>(), a.bytes()) == 0;
}

bool same_attributes(const Op& first, const Op& second) {
  return std::equal(first.attributes.begin(), first.attributes.end(), second.attributes.begin(),
                    second.attributes.end(), [](const auto& a, const auto& b) { return a.values == b.values; });
}

Port port_of(const char* name, const Term& term, const Order& order, DType dtype) {
  Port port{name, is_integer(dtype) ? int64 : float32};
  for (const int axis : order) port.sizes.push_back(term.shape[axis] == term.other_shape[axis] ? term.shape[axis] : -1);
  return port;
}

Order port_order(const Term& term) { return term.rank() == 4 ? channels_first : plain_order(term.rank()); }

class Walker {
 public:
  Walker(const nn::Module& network, const ExportOptions& options) : options_(options) {
    for (const Parameter& parameter : network.parameters())
      names_[detail::sharing(parameter.value()).storage] = parameter.name();
  }

  Graph walk(const detail::Nodes& nodes, const detail::Nodes& twins) {
    const auto alike = [](const auto& a, const auto& b) {
      return a->name == b->name && a->inputs.size() == b->inputs.size() && a->outputs.size() == b->outputs.size();
    };
    require(std::equal(nodes.begin(), nodes.end(), twins.begin(), twins.end(), alike), "export_onnx",
            "the network runs other ops for another batch, so it is no fixed graph.");
    std::set<std::string> unknown;
    for (const auto& node : nodes) {
      if (!exports().contains(node->name) && node != nodes.front() && node != nodes.back())
        unknown.insert(node->name + (node->layer.empty() ? "" : " in " + node->layer));
    }
    std::string listed;
    for (const std::string& name : unknown) listed += (listed.empty() ? "" : ", ") + name;
    require(unknown.empty(), "export_onnx", "these ops cannot be exported: ", listed, ". Write them with other ops.");
    for (size_t i = 0; i < nodes.size(); ++i) {
      const InLayer here(nodes[i]->layer);
      load(*nodes[i], *twins[i]);
      i == 0                  ? begin(nodes[i]->outputs[0].slot->dtype)
      : i + 1 == nodes.size() ? end()
                              : translate(*nodes[i], *twins[i]);
      for (size_t k = 0; k < exporter_.outputs.size(); ++k)
        terms_[nodes[i]->outputs[k].slot.get()] = exporter_.outputs[k];
    }
    return std::move(exporter_.graph);
  }

 private:
  void load(const detail::Node& node, const detail::Node& twin) {
    exporter_.op = static_cast<const Op&>(node);
    exporter_.layer = node.layer;
    exporter_.inputs.clear();
    exporter_.outputs.clear();
    for (size_t i = 0; i < node.inputs.size() && node.position > 0; ++i) {
      detail::Slot *slot = node.inputs[i].slot.get(), *other = twin.inputs[i].slot.get();
      Term& term = exporter_.inputs.emplace_back(slot == nullptr || !terms_.contains(slot) ? Term() : terms_[slot]);
      if (slot == nullptr || terms_.contains(slot)) continue;
      const Tensor value = slot->read();
      require(other != nullptr && same_numbers(value, other->read()), node.name, "its input ", value.shape(),
              " depends on the data or on chance, but was not computed by recorded ops: by a comparison, or from a "
              "variable's value(). It cannot be exported.");
      const auto name = names_.find(detail::sharing(value).storage);
      term = {value.shape(), value.shape(), plain_order(value.rank()), name != names_.end() ? name->second : "", value};
    }
    for (size_t i = 0; i < node.outputs.size(); ++i)
      exporter_.outputs.push_back({node.outputs[i].slot->shape, twin.outputs[i].slot->shape});
  }

  void begin(DType dtype) {
    const Term& x = exporter_.outputs[0];
    exporter_.graph.inputs.emplace_back() =
        options_.with_preprocessing ? Port{"input", uint8, {-1, -1, -1, 3}} : port_of("input", x, port_order(x), dtype);
    exporter_.give(
        options_.with_preprocessing ? add_preprocessing(exporter_, "input", options_.info->preprocessing) : "input",
        port_order(x));
  }

  void end() {
    const Term& y = exporter_.inputs[0];
    exporter_.graph.outputs.emplace_back() = port_of("output", y, port_order(y), DType::float32);
    const std::string last = exporter_.arranged(y, port_order(y));
    std::vector<Node>& nodes = exporter_.graph.nodes;
    if (nodes.empty() || nodes.back().outputs[0] != last) exporter_.add("Identity", {last});
    nodes.back().outputs[0] = "output";
  }

  void translate(const detail::Node& node, const detail::Node& twin) {
    const bool follows_batch = node.name == "reshape" || node.name == "broadcast_to";
    require(follows_batch || same_attributes(node, twin), node.name,
            "its options depend on the batch size, which a graph leaves free.");
    const Term& first = exporter_.inputs.at(0);
    const bool moves =
        node.name == "reshape" || node.name == "split" || node.name == "permute" || node.name == "transpose";
    if (!moves || !first.constant.defined()) return exports().at(node.name)(exporter_);
    const Tensors parts = node.forward({first.constant});  // a weight in another shape is still one
    for (size_t i = 0; i < parts.size(); ++i) {
      exporter_.give(first.name.empty() ? "" : detail::text(first.name, "_", node.position, "_", i),
                     plain_order(parts[i].rank()), i);
      exporter_.outputs[i].constant = parts[i];
    }
  }

  const ExportOptions& options_;
  Exporter exporter_;
  std::map<const void*, std::string> names_;
  std::map<const detail::Slot*, Term> terms_;
};

}  // namespace
}  // namespace spool::onnx

void spool::detail::export_onnx(const std::string& path, nn::Module& network,
                                const std::function<Variable(const Variable&)>& forward, const Tensor& example,
                                const ExportOptions& options) {
  require(example.rank() > 0 && example.size() > 0, "export_onnx", "the example ", example.shape(),
          " must be a batch of inputs.");
  require(options.info || !options.with_preprocessing, "export_onnx",
          "with_preprocessing needs the classifier's `info`.");
  if (options.info) {
    const data::Preprocessing& preprocessing = options.info->preprocessing;
    const Shape shape{example.shape()[0], preprocessing.size.height, preprocessing.size.width,
                      preprocessing.channels()};
    require(example.shape() == shape, "export_onnx", "the example is ", example.shape(),
            ", but the preprocessing gives ", shape, ".");
  }
  struct InEvaluation {
    nn::Module& module;
    bool was_training = module.training();
    bool spelt_out = std::exchange(spells_out_heads, true);
    ~InEvaluation() { module.train(was_training), spells_out_heads = spelt_out; }
  } const mode{network};
  network.eval();
  const PrecisionScope exact(Precision::fp32);
  using Head = ClassifierInfo::Head;
  ClassifierInfo info = options.info.value_or(ClassifierInfo());
  const auto answer = [&](const Variable& x) {
    if (info.head == Head::none) return last_layer_call(dynamic_cast<nn::Layer&>(network), x).input;
    return info.head == Head::value
               ? forward(x) * static_cast<float>(info.value_deviation) + static_cast<float>(info.value_mean)
               : forward(x);
  };
  const onnx::Recording first(answer, example, onnx::recorded_batch), second(answer, example, onnx::other_batch);
  onnx::Graph graph = onnx::Walker(network, options).walk(first.nodes(), second.nodes());
  graph.opset = 18;
  std::tie(info.value_mean, info.value_deviation, info.vit) = std::tuple(0, 1, std::nullopt);  // the graph has these
  if (options.info && info.head != Head::none) graph.metadata = model_metadata(info);
  graph.metadata.erase("format");
  const std::string bytes = onnx::write_graph(graph);
  require(bytes.size() < INT32_MAX, path, "the model would have over 2 GiB, which is the limit of an ONNX file.");
  file_system(path).write(path, {bytes});
}
