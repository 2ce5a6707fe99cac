// The forward pass is recorded twice, with other sizes for the batch and each free axis. What differs between the two
// depends on those.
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

std::string Exporter::size(int64_t value, int64_t other_value) {
  const auto of = [&](const FreeAxis& own) {
    return add("Shape", {own.input}, {{"start", Attribute::of(own.axis)}, {"end", Attribute::of(own.axis + 1)}});
  };
  for (size_t chosen = 0; chosen < size_t{1} << free_axes.size(); ++chosen) {
    int64_t product = 1, other_product = 1;
    for (size_t i = 0; i < free_axes.size(); ++i) {
      if ((chosen >> i & 1) == 1) product *= free_axes[i].size, other_product *= free_axes[i].other_size;
    }
    if (value % product != 0 || value / product * other_product != other_value) continue;
    std::string name = list({value / product});
    for (size_t i = 0; i < free_axes.size(); ++i)
      name = (chosen >> i & 1) == 1 ? add("Mul", {name, of(free_axes[i])}) : name;
    return name;
  }
  for (const FreeAxis& own : free_axes) {
    if (value - own.size == other_value - own.other_size) return add("Add", {of(own), list({value - own.size})});
  }
  return "";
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

using Forward = std::function<NamedVariables(const NamedVariables&)>;

/// A forward pass between ops that mark its inputs and its outputs.
class Recording {
 public:
  /// The free axes are shorter by `cut`, twice that, and so on.
  Recording(const Forward& forward, const NamedTensors& examples, const std::vector<int>& free_axes, int64_t batch,
            int64_t cut) {
    const auto mark = [&](const char* role, const std::string& name, const Variable& x) {
      const InLayer named(name);
      return record(
          role, {x, anchor_}, Keep::nothing, [](const Tensors& in) { return in[0]; }, [](Backward&) {});
    };
    NamedVariables inputs;
    for (const auto& [name, example] : examples) {
      Tensor x = concatenate(Tensors(batch, slice(example, 0, 0, 1)), 0);
      for (int64_t i = 0; i < std::ssize(free_axes); ++i)
        x = free_axes[i] < x.rank() ? slice(x, free_axes[i], 0, x.shape()[free_axes[i]] - cut * (i + 1)) : x;
      inputs[name] =
          mark("input", name, is_float(x.dtype()) ? x + uniform(x.shape(), 0, 1, RandomKey(batch), x.device()) : x);
    }
    struct Exporting {
      ~Exporting() { detail::as_exported_input = nullptr; }
    } const scope;
    detail::as_exported_input = [&](const Tensor& mask) -> Variable {
      for (const auto& [name, x] : inputs) {
        if (detail::sharing(x.value()).storage == detail::sharing(mask).storage) return reshape(x, mask.shape());
      }
      return mask;
    };
    for (const auto& [name, y] : forward(inputs)) mark("output", name, y);
  }
  const detail::Nodes& nodes() const { return detail::nodes_of(tape_); }

 private:
  Parameter anchor_{Tensor::zeros({})};  // so that the tape follows the inputs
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

Port port_of(const std::string& name, const Term& term, const Order& order, DType dtype) {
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
      if (!exports().contains(node->name) && node->name != "input" && node->name != "output")
        unknown.insert(node->name + (node->layer.empty() ? "" : " in " + node->layer));
    }
    std::string listed;
    for (const std::string& name : unknown) listed += (listed.empty() ? "" : ", ") + name;
    require(unknown.empty(), "export_onnx", "these ops cannot be exported: ", listed, ". Write them with other ops.");
    for (const auto& node : nodes) {
      if (!exports().contains(node->name))
        require(exporter_.unused(node->layer) == node->layer && !node->layer.empty(), "export_onnx",
                "each input and output needs a name of its own.");
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      const InLayer here(nodes[i]->layer);
      load(*nodes[i], *twins[i]);
      const DType dtype = nodes[i]->outputs[0].slot->dtype;
      nodes[i]->name == "input"    ? begin(dtype)
      : nodes[i]->name == "output" ? end(dtype)
                                   : translate(*nodes[i], *twins[i]);
      for (size_t k = 0; k < exporter_.outputs.size(); ++k)
        terms_[nodes[i]->outputs[k].slot.get()] = exporter_.outputs[k];
    }
    return std::move(exporter_.graph);
  }

 private:
  void load(const detail::Node& node, const detail::Node& twin) {
    exporter_.op = static_cast<const Op&>(node);
    exporter_.other_op = static_cast<const Op&>(twin);
    exporter_.layer = node.layer;
    exporter_.inputs.clear();
    exporter_.outputs.clear();
    for (size_t i = 0; i < node.inputs.size() && node.name != "input"; ++i) {
      detail::Slot *slot = node.inputs[i].slot.get(), *other = twin.inputs[i].slot.get();
      Term& term = exporter_.inputs.emplace_back(slot == nullptr || !terms_.contains(slot) ? Term() : terms_[slot]);
      if (slot == nullptr || terms_.contains(slot)) continue;
      const Tensor value = slot->read();
      const bool same = other != nullptr && same_numbers(value, other->read());
      if (!same && other != nullptr && (term = from_sizes(value, other->read())).defined()) continue;
      require(same, node.name, "its input ", value.shape(),
              " depends on the data, on a free size or on chance, but was not computed by recorded ops: by a "
              "comparison, or from a "
              "variable's value(). It cannot be exported.");
      const auto name = names_.find(detail::sharing(value).storage);
      term = {value.shape(), value.shape(), plain_order(value.rank()), name != names_.end() ? name->second : "", value};
    }
    for (size_t i = 0; i < node.outputs.size(); ++i)
      exporter_.outputs.push_back({node.outputs[i].slot->shape, twin.outputs[i].slot->shape});
  }

  /// A constant that is a free size, as a mean's divisor is, or that counts up to one, as positions do.
  Term from_sizes(const Tensor& value, const Tensor& other) {
    Exporter& e = exporter_;
    const auto counts = [](const Tensor& x) {
      return x.rank() > 0 && x.size() == x.shape()[-1] && same_numbers(x.reshape({-1}), arange(x.size()).to(x.dtype()));
    };
    const bool counting = counts(value) && counts(other);
    if (!counting && (value.rank() > 0 || other.rank() > 0 || value.item() != std::round(value.item()))) return {};
    std::string name =
        counting ? e.size(value.size(), other.size()) : e.size(std::llround(value.item()), std::llround(other.item()));
    if (name.empty()) return {};
    name = e.add("Squeeze", {name});
    Integers sizes(value.rank(), 1);
    if (counting) {
      sizes.back() = -1;
      name = e.add("Reshape", {e.add("Range", {e.constant(Tensor::from<int64_t>({}, {0})), name,
                                               e.constant(Tensor::from<int64_t>({}, {1}))}),
                               e.list(sizes)});
    }
    return {value.shape(), other.shape(), plain_order(value.rank()),
            is_integer(value.dtype()) ? name : e.add("Cast", {name}, {{"to", Attribute::of(int64_t{float32})}})};
  }

  void begin(DType dtype) {
    const Term& x = exporter_.outputs[0];
    const std::string name = exporter_.layer;
    const Order order = port_order(x);
    exporter_.graph.inputs.push_back(options_.with_preprocessing ? Port{name, uint8, {-1, -1, -1, 3}}
                                                                 : port_of(name, x, order, dtype));
    for (int axis = 0; axis < x.rank(); ++axis) {
      const auto is_same = [&](const Exporter::FreeAxis& known) {
        return known.size == x.shape[axis] && known.other_size == x.other_shape[axis];
      };
      if (x.shape[axis] != x.other_shape[axis] &&
          std::none_of(exporter_.free_axes.begin(), exporter_.free_axes.end(), is_same))
        exporter_.free_axes.push_back({name, position_in(order, axis), x.shape[axis], x.other_shape[axis]});
    }
    exporter_.give(
        options_.with_preprocessing ? add_preprocessing(exporter_, name, options_.info->preprocessing) : name, order);
  }

  void end(DType dtype) {
    const Term& y = exporter_.inputs[0];
    exporter_.graph.outputs.push_back(port_of(exporter_.layer, y, port_order(y), dtype));
    exporter_.graph.nodes.push_back({"Identity", {exporter_.arranged(y, port_order(y))}, {exporter_.layer}});
  }

  void translate(const detail::Node& node, const detail::Node& twin) {
    const bool follows_batch = node.name == "reshape" || node.name == "broadcast_to" || node.name == "slice";
    require(follows_batch || same_attributes(node, twin), node.name,
            "its options depend on a size that the graph leaves free.");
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

void spool::export_onnx(const std::string& path, nn::Module& network, const onnx::Forward& forward,
                        const NamedTensors& examples, const ExportOptions& options) {
  using detail::require;
  require(!examples.empty() && options.free_axes.size() <= 3, "export_onnx",
          "it needs an example, and takes up to three free axes.");
  for (const auto& [name, example] : examples) {
    require(example.rank() > 0 && example.size() > 0, "export_onnx", "the example ", example.shape(),
            " must be a batch of inputs.");
    for (const int axis : options.free_axes)
      require(axis > 0 && (axis >= example.rank() || example.shape()[axis] > 6), "export_onnx",
              "a free axis counts from 1, and must be longer than 6 in the example ", example.shape(), ".");
  }
  const Tensor& example = examples.begin()->second;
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
    ~InEvaluation() { module.train(was_training); }
  } const mode{network};
  network.eval();
  const PrecisionScope exact(Precision::fp32);
  using Head = ClassifierInfo::Head;
  ClassifierInfo info = options.info.value_or(ClassifierInfo());
  const auto answer = [&](const NamedVariables& in) {
    if (info.head == Head::none)
      return NamedVariables{{"output", last_layer_call(dynamic_cast<nn::Layer&>(network), in.begin()->second).input}};
    NamedVariables out = forward(in);
    for (auto& [name, y] : out)
      y = info.head == Head::value ? y * static_cast<float>(info.value_deviation) + static_cast<float>(info.value_mean)
                                   : y;
    return out;
  };
  const onnx::Recording first(answer, examples, options.free_axes, onnx::recorded_batch, 0),
      second(answer, examples, options.free_axes, onnx::other_batch, 1);
  onnx::Graph graph = onnx::Walker(network, options).walk(first.nodes(), second.nodes());
  graph.opset = 18;
  std::tie(info.value_mean, info.value_deviation, info.vit) = std::tuple(0, 1, std::nullopt);  // the graph has these
  if (options.info && info.head != Head::none) graph.metadata = model_metadata(info);
  graph.metadata.erase("format");
  const std::string bytes = onnx::write_graph(graph);
  require(bytes.size() < INT32_MAX, path, "the model would have over 2 GiB, which is the limit of an ONNX file.");
  file_system(path).write(path, {bytes});
}
