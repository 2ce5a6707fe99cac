#include <spool/inference/image_weights.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <spool/core/wording.hpp>
#include <spool/data/images.hpp>
#include <spool/inference/onnx.hpp>
#include <spool/inference/published.hpp>
#include <spool/inference/tensor_names.hpp>

namespace spool {

using detail::holds_floats;
using detail::require;
using wording::option;

namespace {

constexpr int64_t most_classes = 1 << 20;

NamedTensors state_of(const nn::ImageModel& row) {
  const DeviceScope shapes_only(Device::meta());
  const Random before = generator();
  const auto network =
      row.make({.classes = row.traits.classes, .channels = std::ssize(row.traits.mean), .size = row.traits.size});
  generator() = before;
  return network->state();
}

/// A tensor's rank, its number of outputs, and a kernel's width. The number of inputs is left out, because weights for
/// grey images fit the same model as weights for RGB.
using Outline = std::array<int64_t, 3>;
Outline outline_of(const Tensor& tensor) {
  return {tensor.rank(), tensor.rank() > 0 ? tensor.shape()[0] : 0, tensor.rank() > 2 ? tensor.shape()[-1] : 0};
}

/// `outlines` are those of the stored tensors. They rule most models out, without the cost of adapting every name.
bool fits(const NamedTensors& stored, const std::set<Outline>& outlines, const nn::ImageModel& row) {
  const NamedTensors expected = state_of(row);
  const auto must_match = [&](const std::string& name, const Tensor& wanted) {
    return holds_floats(wanted) && !name.starts_with(row.traits.head + ".");  // the classes may differ
  };
  for (const auto& [name, wanted] : expected) {
    if (must_match(name, wanted) && !outlines.contains(outline_of(wanted))) return false;
  }
  NamedTensors tensors = stored;
  detail::adapt_names(tensors, expected, row.traits.head);
  for (const auto& [name, wanted] : expected) {
    const auto found = tensors.extract(name);
    if (must_match(name, wanted) && (found.empty() || outline_of(found.mapped()) != outline_of(wanted))) return false;
  }
  return tensors.empty();
}

/// `configured` means that a config.json names the model.
nn::ImageModel row_of(const ModelFile& file, const std::string& model, bool configured, const nn::ImageModels& table) {
  if (std::optional<nn::ImageModel> imported = onnx_model(file)) return *imported;
  try {
    return nn::find_image_model(table, model);
  } catch (const Error&) {
    if (file.model().empty() && !configured) throw;
    require(!configured, file.path, "it holds a ", printable(model),
            ", which is not a built-in model. Export it as ONNX.");
    detail::fail(file.path, "it holds a '", model,
                 "', which is not a built-in model. Use the program that trained it, or add "
                 "nn::image_model_of<YourNetwork>(\"",
                 model, "\") to the models of your own.");
  }
}

/// The tensors tell the number of classes, and whether the pictures are grey.
void follow_tensors(const ModelFile& file, const nn::ImageModels& table, ImageWeights& weights) {
  const nn::ImageModel& row = weights.row;
  const NamedTensors expected = state_of(row);
  weights.notes = detail::adapt_names(weights.tensors, expected, row.traits.head);
  const auto is_expected = [&](const auto& entry) { return expected.contains(entry.first); };
  if (!file.tensors.empty() && !expected.empty() &&
      std::none_of(weights.tensors.begin(), weights.tensors.end(), is_expected)) {
    detail::fail(file.path, "its tensors have names such as '", printable(file.tensors.begin()->first), "', and ",
                 row.name, "'s such as '", expected.begin()->first, "'. ", advice_on_model(file, table));
  }

  int64_t outputs = row.traits.classes;
  weights.info.preprocessing = {row.traits.size, row.traits.crop_fraction, row.traits.mean, row.traits.deviation};
  for (const auto& [name, tensor] : weights.tensors) {
    if (!expected.contains(name) || tensor.rank() != expected.at(name).rank() || tensor.size() == 0) continue;
    require(holds_floats(tensor) || !holds_floats(expected.at(name)), file.path, "'", name,
            "' holds integers, as quantised weights do. Use the network's float weights.");
    if (name == row.traits.head + ".weight") outputs = tensor.shape()[0];
    if (tensor.rank() == 4 && tensor.shape()[1] == 1 && expected.at(name).shape()[1] == 3)
      weights.info.preprocessing.mean = weights.info.preprocessing.deviation = {0.5F};
  }
  require(outputs <= most_classes, file.path, "'", row.traits.head, ".weight' has ", wording::with_commas(outputs),
          " rows, but a classifier may have up to ", wording::with_commas(most_classes), " classes. Check ",
          option("model"), ".");
  weights.info.classes = data::numbered_classes(0, std::max<int64_t>(outputs - 1, 1));
  if (outputs == 1) weights.info.head = ClassifierInfo::Head::one_logit;
  if (!weights.tensors.contains(row.traits.head + ".weight")) weights.info.head = ClassifierInfo::Head::none;
}

void follow_config(const ModelFile& file, const detail::ImageConfig& config, ImageWeights& weights) {
  ClassifierInfo& info = weights.info;
  if (config.preprocessing) {
    info.preprocessing = *config.preprocessing;
    weights.preparation = ImageWeights::Preparation::stated;
  }
  const bool has_head = weights.tensors.contains(weights.row.traits.head + ".weight");
  if (config.multi_label && info.outputs() > 1 && info.head != ClassifierInfo::Head::none)
    info.head = ClassifierInfo::Head::sigmoid;
  if (config.regression && info.outputs() == 1) info.head = ClassifierInfo::Head::value, info.classes = {"value"};
  if (!has_head || config.classes.size() < 2 || config.classes[0] == "LABEL_0") return;
  require(config.classes.size() == info.classes.size(), file.path, "it has ", info.classes.size(),
          " classes, but the config.json beside it names ", config.classes.size(),
          ". If that belongs to another model, keep the two in different folders.");
  info.classes = config.classes;
  weights.names_classes = true;
}

}  // namespace

NamedTensors ImageWeights::tensors_for(Extent size) const {
  NamedTensors own = tensors;
  const auto positions = own.find("encoder.pos_embedding");
  const auto grid = [&](Extent pixels) {
    return Extent(pixels.height / info.vit->patch, pixels.width / info.vit->patch);
  };
  if (info.vit && positions != own.end())
    positions->second = detail::resized_positions(positions->second, grid(info.vit->size), grid(size));
  return own;
}

std::string advice_on_model(const ModelFile& file, const nn::ImageModels& table) {
  std::set<Outline> outlines;
  for (const auto& [name, tensor] : file.tensors) outlines.insert(outline_of(tensor));
  std::vector<std::string> fitting;
  for (const nn::ImageModel& row : table) {
    if (fits(file.tensors, outlines, row)) fitting.push_back(option("model", row.name));
  }
  if (!fitting.empty()) return fmt::format("Its tensors fit {}.", fmt::join(fitting, " or "));
  return "Its tensors fit none of the built-in models, which have torchvision's names and shapes. Export the network "
         "as ONNX.";
}

ImageWeights image_weights(const ModelFile& file, const std::string& model, const nn::ImageModels& table) {
  const std::string stored = file.model();
  const bool described = !stored.empty();
  const bool foreign_graph = file.metadata.contains("onnx.guessed");
  const detail::ImageConfig config = described && !foreign_graph
                                         ? detail::ImageConfig()
                                         : detail::read_image_config(file.in_memory() ? "" : file.path);
  ImageWeights weights;
  weights.tensors = file.tensors;
  if (described) weights.info = file.classifier_info();
  std::optional<nn::VisionTransformerOptions>& vit = weights.info.vit;
  try {
    if (!described && (model.empty() || model == "vit" || model == "dinov2"))
      vit = detail::adopt_vit(config.whole, weights.tensors);
  } catch (const std::exception& error) {
    detail::fail(file.path, error.what());
  }
  const std::string stated = described ? stored : !vit ? config.model : vit->joins_mean ? "dinov2" : "vit";
  require(!stated.empty() || !model.empty(), file.path, "spool did not write it, so say which network it is for, with ",
          option("model"), ". ", stated.empty() && model.empty() ? advice_on_model(file, table) : "");
  require(stated.empty() || model.empty() || model == stated || (!described && model == onnx_model_name), file.path,
          "it holds a ", stated, ", not a ", model, described ? "" : ", says the config.json beside it", ". Leave out ",
          option("model"), ".");

  weights.row = vit ? nn::vit_model(stated, *vit)
                    : row_of(file, model.empty() ? stated : model, !described && model.empty(), table);
  if (described) {
    weights.own = !foreign_graph;
    weights.names_classes = weights.own || weights.info.classes[0] != "0";
    const bool silent = foreign_graph && file.metadata.at("onnx.guessed").find("preprocessing") != std::string::npos;
    weights.preparation = silent ? ImageWeights::Preparation::unknown : ImageWeights::Preparation::stated;
  } else {
    follow_tensors(file, table, weights);
    weights.info.model = weights.row.name;
  }
  follow_config(file, config, weights);
  if (file.metadata.contains("torch.key"))
    weights.notes.insert(weights.notes.begin(),
                         "the weights are those under '" + printable(file.metadata.at("torch.key")) + "'");
  for (std::string& line : weights.notes) line = fmt::format("{}: {}", without_secrets(file.path), line);
  return weights;
}

}  // namespace spool
