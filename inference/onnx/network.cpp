// An imported graph as a module. Its state holds the graph, without the weights' numbers, so that a weights file or a
// checkpoint is complete by itself.
#include <spool/inference/onnx/network.hpp>

#include <cmath>
#include <mutex>
#include <spool/autograd/ops.hpp>
#include <spool/autograd/pooling_ops.hpp>
#include <spool/core/random.hpp>
#include <spool/core/wording.hpp>
#include <spool/data/images.hpp>
#include <spool/inference/onnx.hpp>
#include <spool/inference/onnx/habits.hpp>
#include <spool/inference/onnx/operators.hpp>

namespace spool::onnx {
namespace {

using detail::require;

constexpr const char* graph_key = "onnx_graph";
constexpr int64_t most_classes = 1 << 20;

/// A module's inputs for the graph's own sizes. Free ones are those of usual images, or of a short sequence.
std::vector<Shape> usual_inputs(const Graph& graph) {
  std::vector<Shape> shapes;
  for (const Port& port : graph.inputs) {
    Integers sizes;
    for (const int axis : input_order(graph, shapes.size())) {
      const bool images = port.sizes.size() == 4 && holds_floats(port);
      sizes.push_back(port.sizes[axis] > 0 ? port.sizes[axis]
                      : sizes.empty()      ? 2
                      : !images            ? 16
                      : sizes.size() == 3  ? 3
                                           : 224);
    }
    shapes.push_back(checked_shape(graph.path, sizes));
  }
  return shapes;
}

Graph supported(Graph graph) {
  simplify(graph);
  require_supported(graph);
  mark_constants(graph);
  return graph;
}

class Network : public OnnxNetwork {
 public:
  explicit Network(Graph graph)
      : imported_{std::move(graph),
                  Layers(*this, [this](const std::string& name,
                                       Tensor initial) { return parameter(name, std::move(initial)); }),
                  {},
                  Device::current()} {
    for (const Port& port : imported_.graph.inputs) inputs.push_back(port.name);
    for (const Port& port : imported_.graph.outputs) outputs.push_back(port.name);
  }

  /// Makes the layers, for inputs of these shapes.
  void build(const std::vector<Shape>& shapes) {
    Graph& graph = imported_.graph;
    make_plan(imported_, shapes, Device::meta());
    for (auto& [name, initializer] : graph.initializers) {
      if (imported_.layers.learnt().contains(name) && !imported_.needed.contains(name))
        initializer.value = initializer.value.to(Device::meta());
    }
    graph.metadata = {{"spool.graph", std::to_string(graph.version)}};
    const std::string bytes = graph.stored.empty() ? write_graph(graph) : graph.stored;
    buffer(graph_key, Tensor::from<uint8_t>({std::ssize(bytes)}, {bytes.begin(), bytes.end()}));
  }

  Variable operator()(const Variable& x) override { return run({{inputs[0], x}}).at(outputs[0]); }

  NamedVariables run(const NamedVariables& given) override {
    Variables values;
    std::vector<Shape> shapes;
    for (const Port& port : imported_.graph.inputs) {
      require(given.contains(port.name) && given.size() == inputs.size(), imported_.graph.path, "its inputs are ",
              wording::first_few(inputs, 20), ". Give `run` just those, by name.");
      const Variable& x = given.at(port.name);
      const DType dtype = x.value().dtype();
      require(is_integer(dtype) != holds_floats(port) || port.type == boolean, imported_.graph.path, "its input '",
              printable(port.name), "' takes ", holds_floats(port) ? "floats" : "integers", ", not ", dtype, ".");
      values.push_back(holds_floats(port) || dtype == DType::int64 ? x : x.value().to(DType::int64));
      shapes.push_back(x.shape());
    }
    const Variables results = (*plan_for(shapes, values[0].value().device()))(values);
    NamedVariables named;
    for (size_t i = 0; i < results.size(); ++i) named[outputs[i]] = results[i];
    return named;
  }

  const Imported& imported() const { return imported_; }

 protected:
  Imported imported_;

 private:
  std::shared_ptr<const Plan> plan_for(const std::vector<Shape>& shapes, Device device) {
    constexpr size_t most_plans = 64;
    const std::lock_guard lock(mutex_);
    std::string key = to_string(device);
    for (const Shape& shape : shapes) key += to_string(shape);
    if (plans_.contains(key)) return plans_[key];
    if (plans_.size() == most_plans) plans_.clear();
    auto plan = std::make_shared<const Plan>(make_plan(imported_, shapes, device));
    return plans_[key] = std::move(plan);
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Plan>> plans_;
};

/// What a graph is as a classifier.
struct Outline {
  Shape input;          // (N, H, W, C), even if the graph takes grey pictures with fewer axes
  int64_t classes = 0;  // 0 for a backbone
  std::string head = "new_head";
  size_t head_node = SIZE_MAX;
  std::string features = {};  // what a new last layer reads
};

/// Images (N, H, W, C) -> (N, classes). For other classes than the graph's own, the graph ends at its features, and a
/// dense layer follows. That reads the mean of an image's pixels, or the first token and the mean of the others.
class ImageNetwork : public Network {
 public:
  ImageNetwork(Graph graph, const Outline& outline, const nn::ImageModelOptions& options = {})
      : Network(std::move(graph)), dropout_(options.dropout.value_or(0)) {
    const int64_t classes = options.classes.value_or(outline.classes);
    Changes& changes = imported_.changes = {.cut = classes != outline.classes && imported_.graph.version > 1};
    if (options.norm_momentum != nn::ImageModelOptions().norm_momentum) changes.norm_momentum = options.norm_momentum;
    if (changes.cut) {
      imported_.graph.outputs = {{outputs[0] = outline.features}};
      simplify(imported_.graph);
    } else {
      std::tie(changes.head, changes.own_classes, changes.classes) =
          std::tuple(outline.head_node, outline.classes, classes);
      if (dropout_ > 0) changes.before_head = [this](const Variable& x) { return dropped(x); };
    }
    const Extent size = options.size.value_or(Extent{outline.input[1], outline.input[2]});
    const Tensor images =
        Tensor::empty({outline.input[0], size.height, size.width, outline.input[3]}, DType::float32, Device::meta());
    build({as_input(images).shape()});
    if (!changes.cut) return;
    const int64_t width = pooled(Tensor::empty(imported_.output_shapes[0], DType::float32, Device::meta())).shape()[1];
    head_ = &imported_.layers.parent_of(outline.head)
                 .add<nn::Dense>(outline.head.substr(outline.head.rfind('.') + 1), width, classes);
  }

  Variable operator()(const Variable& images) override {
    const Variable y = Network::operator()(as_input(images));
    if (head_ != nullptr) return (*head_)(dropped(pooled(y)));
    const Shape shape = y.shape();
    return shape.rank() == 1 || (shape.rank() > 2 &&
                                 shape[0] * *std::max_element(shape.begin() + 1, shape.end()) == shape.elements())
               ? reshape(y, {shape[0], -1})
               : y;
  }

 private:
  Variable as_input(const Variable& images) const {
    const size_t rank = imported_.graph.inputs[0].sizes.size();
    return rank == 2 ? flatten(images) : rank == 3 ? reshape(images, images.shape().part(0, 3)) : images;
  }
  Variable dropped(const Variable& x) const { return dropout(x, training() ? dropout_ : 0); }
  static Variable pooled(const Variable& x) {
    if (x.shape().rank() == 4) return global_average_pool(x);
    if (x.shape().rank() != 3 || x.shape()[1] == 1 || x.shape()[2] == 1) return flatten(x);
    return concatenate({flatten(slice(x, 1, 0, 1)), mean(slice(x, 1, 1, x.shape()[1]), 1)}, 1);
  }

  float dropout_;
  nn::Dense* head_ = nullptr;
};

Outline outline_of(const Graph& graph) {
  const DeviceScope shapes_only(Device::meta());
  const NoRecord no_record;
  Outline outline{.input = usual_inputs(graph)[0], .features = graph.outputs[0].name};
  Shape& input = outline.input;
  if (const int64_t side = input.rank() == 2 ? std::llround(std::sqrt(input[1])) : 0;
      side > 1 && side * side == input[1])
    input = {input[0], side, side};
  if (input.rank() == 3) input.push_back(1);
  require(graph.inputs.size() == 1 && holds_floats(graph.inputs[0]) && input.rank() == 4 &&
              (input[3] == 1 || input[3] == 3),
          graph.path,
          "a classifier takes only images, as floats with 3 channels, 1 or none. A program can load other graphs, with "
          "load_onnx.");
  const Random before = generator();
  ImageNetwork network(graph, outline);
  generator() = before;
  network.eval();
  const Shape output = network(Tensor::empty(input)).shape();
  const Imported& imported = network.imported();
  require(output.rank() >= 2 && output.rank() <= 4 && output[0] == input[0] && output.elements() > 0 &&
              (output.rank() > 2 || output[1] <= most_classes) && imported.last_layer != nullptr,
          graph.path, "it gives ", output, " for the images ", input,
          ", but a classifier has layers and gives (N, classes). A program can load other graphs, with load_onnx.");
  const std::optional<size_t> head = graph.version == 1 ? imported.last_node : find_head(graph);
  if (!head || output.rank() > 2) return outline;
  return {input, output[1], head == imported.last_node ? imported.last_layer->path() : outline.head, *head,
          graph.nodes[*head].inputs.at(0)};
}

nn::ImageModelTraits traits_of(const Outline& outline) {
  nn::ImageModelTraits traits{.size = std::max(outline.input[1], outline.input[2]),
                              .head = outline.head,
                              .classes = outline.classes > 0 ? outline.classes : 2};
  if (outline.input[3] == 1) traits.mean = traits.deviation = {0.5F};
  return traits;
}

}  // namespace

TensorFile read_classifier(const detail::InputFile& file, const std::string& output) {
  Graph graph = read_graph(file);
  choose_output(graph, output);
  graph = supported(std::move(graph));
  const std::string activation = drop_last_activation(graph);
  const Outline outline = outline_of(graph);
  const nn::ImageModelTraits traits = traits_of(outline);

  TensorFile content;
  ClassifierInfo info{onnx_model_name,
                      data::numbered_classes(0, std::max<int64_t>(traits.classes - 1, 1)),
                      {{outline.input[1], outline.input[2]}, traits.crop_fraction, traits.mean, traits.deviation}};
  if (graph.metadata.contains("spool.format")) {
    info = detail::classifier_info(graph.path, graph.metadata);
    info.model = onnx_model_name;
  } else {
    const Names names = class_names(graph, info.classes.size());
    if (!names.empty()) info.classes = names;
    if (activation == "Sigmoid") info.head = ClassifierInfo::Head::sigmoid;
    if (traits.classes == 1) info.head = ClassifierInfo::Head::one_logit;
    if (outline.classes == 0) info.head = ClassifierInfo::Head::none;
    content.metadata["onnx.guessed"] = detail::text(
        names.empty() ? "classes " : "", follow_preprocessing(graph, info.preprocessing) ? "" : "preprocessing");
  }
  content.metadata.merge(model_metadata(info));
  if (is_folded_untrained(graph)) content.metadata["onnx.untrained"] = "folded";

  const DeviceScope here(Device::cpu());
  const Random before = generator();
  content.tensors = ImageNetwork(std::move(graph), outline).state();
  generator() = before;
  return content;
}

}  // namespace spool::onnx

namespace spool {

bool names_onnx_file(const std::string& path) {
  const std::string name = wording::lowercase(without_secrets(path));
  return name.ends_with(".onnx") || name.find(".onnx#") != std::string::npos;
}

std::unique_ptr<OnnxNetwork> load_onnx(const std::string& path, const OnnxOptions& options) {
  onnx::Graph graph = onnx::supported(onnx::read_graph(detail::InputFile(path)));
  graph.keeps_layout = options.keeps_layout;
  const std::vector<Shape> shapes = onnx::usual_inputs(graph);
  auto network = std::make_unique<onnx::Network>(std::move(graph));
  network->build(shapes);
  return network;
}

std::optional<nn::ImageModel> onnx_model(const ModelFile& file) {
  const auto found = file.tensors.find(onnx::graph_key);
  if (found == file.tensors.end() || found->second.dtype() != DType::uint8) return std::nullopt;
  const std::string_view bytes(static_cast<const char*>(found->second.data<void>()), found->second.size());
  const auto graph = std::make_shared<const onnx::Graph>(onnx::supported(onnx::read_stored_graph(file.path, bytes)));
  const onnx::Outline outline = onnx::outline_of(*graph);
  const auto make = [=](const nn::ImageModelOptions& options) {
    return std::make_unique<onnx::ImageNetwork>(*graph, outline, options);
  };
  return nn::ImageModel{onnx_model_name, make, onnx::traits_of(outline)};
}

}  // namespace spool
