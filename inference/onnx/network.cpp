// An imported graph as a module. Its state holds the graph, without the weights' numbers, so that a weights file or a
// checkpoint is complete by itself.
#include <spool/inference/onnx/network.hpp>

#include <mutex>
#include <spool/autograd/ops.hpp>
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

/// A module's input for the graph's own sizes, with the usual ones of images where it has none.
Shape usual_input(const Graph& graph) {
  Integers sizes;
  for (const int axis : input_order(graph.inputs[0])) sizes.push_back(graph.inputs[0].sizes[axis]);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    require(sizes[axis] > 0 || axis == 0 || sizes.size() == 4, graph.path,
            "its input may have free sizes only for the batch, or for an image's sides.");
    if (sizes[axis] < 0) sizes[axis] = axis == 0 ? 2 : axis == 3 ? 3 : 224;
  }
  return checked_shape(graph.path, sizes);
}

Graph supported(Graph graph) {
  simplify(graph);
  require_supported(graph);
  return graph;
}

class Network : public nn::Layer {
 public:
  /// Its layers are made for the input `shape`. A `classifier` gives (N, classes).
  Network(Graph graph, const Shape& shape, bool classifier, const Changes& changes = {})
      : imported_{std::move(graph),
                  Layers(*this, [this](const std::string& name,
                                       Tensor initial) { return parameter(name, std::move(initial)); }),
                  changes, Device::current()},
        classifier_(classifier) {
    make_plan(imported_, shape, Device::meta());
    for (auto& [name, initializer] : imported_.graph.initializers) {
      if (imported_.layers.learnt().contains(name) && !imported_.needed.contains(name))
        initializer.value = initializer.value.to(Device::meta());
    }
    imported_.graph.metadata.clear();
    const std::string bytes = write_graph(imported_.graph);
    buffer(graph_key, Tensor::from<uint8_t>({std::ssize(bytes)}, {bytes.begin(), bytes.end()}));
  }

  Variable operator()(const Variable& x) override {
    const Variable y = (*plan_for(x.shape(), x.value().device()))(x);
    return classifier_ && y.shape().rank() == 4 && y.shape()[1] * y.shape()[2] == 1 ? flatten(y) : y;
  }

  const Imported& imported() const { return imported_; }

 private:
  std::shared_ptr<const Plan> plan_for(const Shape& shape, Device device) {
    constexpr size_t most_plans = 16;
    const std::lock_guard lock(mutex_);
    const std::string key = detail::text(shape, device);
    if (plans_.contains(key)) return plans_[key];
    if (plans_.size() == most_plans) plans_.clear();
    auto plan = std::make_shared<const Plan>(make_plan(imported_, shape, device));
    return plans_[key] = std::move(plan);
  }

  Imported imported_;
  bool classifier_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Plan>> plans_;
};

/// What a graph is as a classifier.
struct Outline {
  Shape input;
  Changes own;
  std::string head;
};

Outline outline_of(const Graph& graph) {
  const DeviceScope shapes_only(Device::meta());
  const NoRecord no_record;
  const Random before = generator();
  const Shape input = usual_input(graph);
  require(input.rank() == 4 && (input[3] == 1 || input[3] == 3), graph.path,
          "a classifier takes images (N, 3, H, W) or (N, 1, H, W). A program can load other graphs, with load_onnx.");
  Network network(graph, input, true);
  generator() = before;
  network.eval();
  const Shape output = network(Tensor::empty(input)).shape();
  const Imported& imported = network.imported();
  require(output.rank() == 2 && output[0] == input[0] && 0 < output[1] && output[1] <= most_classes &&
              imported.last_layer != nullptr,
          graph.path, "it gives ", output, " for the images ", input,
          ", but a classifier has layers and gives (N, classes). A program can load other graphs, with load_onnx.");
  return {input, {imported.last_node, output[1], output[1]}, imported.last_layer->path()};
}

nn::ImageModelTraits traits_of(const Outline& outline) {
  nn::ImageModelTraits traits{
      .size = std::max(outline.input[1], outline.input[2]), .head = outline.head, .classes = outline.own.classes};
  if (outline.input[3] == 1) traits.mean = traits.deviation = {0.5F};
  return traits;
}

}  // namespace

bool is_onnx_file(const detail::InputFile& file) {
  const std::string start = file.read_up_to(0, 9);
  return (start.size() < 9 || start[8] != '{') && (start.starts_with('\x08') || file.path().ends_with(".onnx"));
}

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
    content.metadata["onnx.guessed"] = detail::text(
        names.empty() ? "classes " : "", follow_preprocessing(graph, info.preprocessing) ? "" : "preprocessing");
  }
  content.metadata.merge(model_metadata(info));
  if (is_folded_untrained(graph)) content.metadata["onnx.untrained"] = "folded";

  const DeviceScope here(Device::cpu());
  const Random before = generator();
  content.tensors = Network(std::move(graph), outline.input, true).state();
  generator() = before;
  return content;
}

}  // namespace spool::onnx

namespace spool {

bool names_onnx_file(const std::string& path) {
  const std::string name = wording::lowercase(without_secrets(path));
  return name.ends_with(".onnx") || name.find(".onnx#") != std::string::npos;
}

std::unique_ptr<nn::Layer> load_onnx(const std::string& path) {
  onnx::Graph graph = onnx::supported(onnx::read_graph(detail::InputFile(path)));
  const Shape input = onnx::usual_input(graph);
  return std::make_unique<onnx::Network>(std::move(graph), input, false);
}

std::optional<nn::ImageModel> onnx_model(const ModelFile& file) {
  const auto found = file.tensors.find(onnx::graph_key);
  if (found == file.tensors.end() || found->second.dtype() != DType::uint8) return std::nullopt;
  const std::string_view bytes(static_cast<const char*>(found->second.data<void>()), found->second.size());
  const auto graph = std::make_shared<const onnx::Graph>(onnx::supported(onnx::read_stored_graph(file.path, bytes)));
  const onnx::Outline outline = onnx::outline_of(*graph);
  const auto make = [=](const nn::ImageModelOptions& options) {
    onnx::Changes changes = outline.own;
    changes.classes = options.classes.value_or(changes.classes);
    changes.dropout = options.dropout.value_or(0);
    if (options.norm_momentum != nn::ImageModelOptions().norm_momentum) changes.norm_momentum = options.norm_momentum;
    const Extent size = options.size.value_or(Extent{outline.input[1], outline.input[2]});
    return std::make_unique<onnx::Network>(*graph, Shape{outline.input[0], size.height, size.width, options.channels},
                                           true, changes);
  };
  return nn::ImageModel{onnx_model_name, make, onnx::traits_of(outline)};
}

}  // namespace spool
