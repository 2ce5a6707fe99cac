// docs/weights.md describes the format.
#include <spool/inference/model_file.hpp>

#include <cmath>
#include <nlohmann/json.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/core/io/weights.hpp>
#include <spool/core/wording.hpp>
#include <spool/inference/description.hpp>
#include <spool/inference/onnx/network.hpp>
#include <spool/inference/published.hpp>
#include <spool/nn/models/image_models.hpp>
#include <spool/nn/models/resnet.hpp>

namespace spool {

using detail::fail;
using detail::Metadata;
using detail::metadata_of;
using detail::read_description;
using detail::require;

namespace {

using Json = nlohmann::json;  // the ordered kind finds its keys by going through them all

constexpr const char *version_key = "spool.format", *format_version = "2";  // 1 lacks some optional keys
constexpr const char* description_key = "spool.model";                      // of a JSON object
constexpr std::array head_names{"softmax", "one_logit", "sigmoid", "value", "none"};

NamedTensors shapes_of(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) {
    if (is_float(tensor.dtype()))
      tensor = Tensor::empty(tensor.shape(), tensor.dtype(), Device::meta());  // counters stay on the CPU
  }
  return tensors;
}

void require_built_in(const nn::Module& network, const NamedTensors& state, const ClassifierInfo& info) {
  try {
    const DeviceScope shapes_only(Device::meta());
    const Random before = generator();
    const auto named = nn::image_model(
        info.model,
        {.classes = info.outputs(), .channels = info.preprocessing.channels(), .size = info.preprocessing.size});
    generator() = before;
    named->load_state(shapes_of(state));
    const auto *given = dynamic_cast<const nn::ResNet*>(&network), *meant = dynamic_cast<nn::ResNet*>(named.get());
    if (given != nullptr && meant != nullptr && given->options().block != meant->options().block)
      throw Error("its strides are elsewhere. resnet50 and resnet50-v1 differ so.");
  } catch (const Error& error) {
    detail::fail("save_model", "the network is not a ", info.model, " for ", info.classes.size(),
                 " classes: ", error.what(), "\nGive a network of your own a name of its own.");
  }
}

/// By its first bytes, or else by its name.
bool is_onnx_file(const detail::InputFile& file) {
  const std::string start = file.read_up_to(0, 9);
  return (start.size() < 9 || start[8] != '{') && (start.starts_with('\x08') || file.path().ends_with(".onnx"));
}

TensorFile read_weights(const detail::InputFile& file, const std::string& output = "") {
  if (detail::is_torch_file(file)) return detail::read_torch_file(file);
  return is_onnx_file(file) ? onnx::read_classifier(file, output) : detail::read_safetensors(file);
}

}  // namespace

Json detail::read_description(const std::string& file, const Metadata& metadata) {
  if (metadata.contains("spool.checkpoint"))
    throw Error(file + " is a checkpoint, for " + wording::option("resume") +
                ". Its weights are beside it, in model.safetensors.");
  if (!metadata.contains(version_key)) return nullptr;
  require(metadata.at(version_key) == format_version || metadata.at(version_key) == "1", file,
          "the file has format version ", metadata.at(version_key), ", but this spool reads up to version ",
          format_version, ". Use a newer spool.");
  const std::string text = metadata.contains(description_key) ? metadata.at(description_key) : "";
  detail::require_parsable(file, "its description of the model", text);
  Json description = Json::parse(text, nullptr, false);
  require(description.is_object() && description["name"].is_string(), file, "its description of the model is damaged.");
  return description;
}

Metadata detail::metadata_of(const nlohmann::ordered_json& description) {
  try {
    return {{"format", "pt"}, {version_key, format_version}, {description_key, description.dump()}};
  } catch (const Json::exception&) {
    throw Error("a class name is not UTF-8, so it cannot be saved. Rename its folder; `convmv` converts names.");
  }
}

std::string weights_file(const std::string& path) {
  if (path.starts_with("http") && !is_local(path)) return path;  // a web server has no folders
  FileSystem& files = file_system(path);
  if (files.size(path) != FileSystem::folder) return path;
  for (const char* name : {"best.safetensors", "model.safetensors", "pytorch_model.bin"}) {
    if (files.size(join_path(path, name))) return join_path(path, name);
  }
  fail(path, "this folder has no model.safetensors. Name a run's folder, or the weights file itself.");
}

ModelFile::ModelFile(const std::string& file) {
  const size_t mark = file.rfind(".onnx#");
  const std::string output = mark == std::string::npos ? "" : file.substr(mark + 6);
  path = weights_file(output.empty() ? file : file.substr(0, mark + 5));
  static_cast<TensorFile&>(*this) =
      detail::read_one_version(path, [&](const detail::InputFile& input) { return read_weights(input, output); });
  if (!metadata.contains(version_key) && !metadata.contains("spool.checkpoint"))
    detail::adopt_translator(*this, detail::json_beside(path, "config.json"));
}

ModelFile::ModelFile(const void* bytes, size_t size) : path("the bytes") {
  require(bytes != nullptr || size == 0, "ModelFile", "the pointer to the bytes is null.");
  static_cast<TensorFile&>(*this) = read_weights({path, std::string_view(static_cast<const char*>(bytes), size)});
}

std::string ModelFile::model() const {
  const Json description = read_description(path, metadata);
  return description.is_null() ? "" : description.at("name");
}

bool ModelFile::is_translator() const { return read_description(path, metadata).contains("source_vocabulary"); }

ClassifierInfo ModelFile::classifier_info() const { return detail::classifier_info(path, metadata); }

ClassifierInfo detail::classifier_info(const std::string& path, const Metadata& metadata) {
  const Json stored = read_description(path, metadata);
  require(!stored.is_null(), path,
          "spool did not write it, so it has no classes or preprocessing. Load it into "
          "nn::image_model(...) with load_state, and write that with save_model.");
  require(!stored.contains("source_vocabulary"), path, "it holds a translator. Load it as a Translator.");
  try {
    ClassifierInfo info{
        stored.at("name"),
        stored.at("classes"),
        {{stored.at("height"), stored.at("width")}, stored.at("crop_fraction"), stored.at("mean"), stored.at("std")},
        stored.value("first_label", Json()) == 1 ? 1 : 0};
    data::Preprocessing& preprocessing = info.preprocessing;
    preprocessing.drops_alpha = !stored.contains("background");
    if (stored.value("background", Json()).is_array())
      preprocessing.background = stored["background"].get<data::Colour>();
    if (preprocessing.drops_alpha) preprocessing.levels = data::Levels{0, 65535};
    if (stored.contains("levels")) preprocessing.levels = stored["levels"].get<data::Levels>();
    preprocessing.squash = stored.value("squash", false);
    preprocessing.bicubic = stored.value("bicubic", false);
    preprocessing.floors_margin = stored.value("floors_margin", false);
    const auto* head =
        std::find(head_names.begin(), head_names.end(), stored.value("head", std::string(head_names[0])));
    if (head == head_names.end()) throw Error("its head is unknown.");
    info.head = static_cast<ClassifierInfo::Head>(head - head_names.begin());
    info.value_mean = stored.value("value_mean", 0.0);
    info.value_deviation = stored.value("value_std", 1.0);
    if (stored.contains("patch"))
      info.vit.emplace(stored_fields<nn::VisionTransformerOptions>(stored)).size = preprocessing.size;
    info.preprocessing.check();
    if (info.classes.empty()) throw Error("it has no classes.");
    return info;
  } catch (const std::exception& error) {
    fail(path, "its description of the model is damaged: ", error.what());
  }
}

Metadata model_metadata(const ClassifierInfo& info) {
  const data::Preprocessing& preprocessing = info.preprocessing;
  nlohmann::ordered_json description{
      {"classes", info.classes},           {"height", preprocessing.size.height},
      {"width", preprocessing.size.width}, {"crop_fraction", preprocessing.crop_fraction},
      {"mean", preprocessing.mean},        {"std", preprocessing.deviation}};
  // A key that is left out means what format 1 did.
  if (!preprocessing.drops_alpha) description["background"] = "auto";
  if (!preprocessing.drops_alpha && preprocessing.background) description["background"] = *preprocessing.background;
  if (preprocessing.levels && !(preprocessing.drops_alpha && preprocessing.levels == data::Levels{0, 65535}))
    description["levels"] = *preprocessing.levels;
  if (preprocessing.squash) description["squash"] = true;
  if (preprocessing.bicubic) description["bicubic"] = true;
  if (preprocessing.floors_margin) description["floors_margin"] = true;
  if (info.head != ClassifierInfo::Head::softmax) description["head"] = head_names.at(static_cast<size_t>(info.head));
  if (info.head == ClassifierInfo::Head::value)
    description.update({{"value_mean", info.value_mean}, {"value_std", info.value_deviation}});
  if (info.vit) detail::store_fields(*info.vit, description);
  if (info.first_label == 1) description["first_label"] = 1;
  description["name"] = info.model;
  return metadata_of(description);
}

Metadata model_metadata(std::string_view model) { return metadata_of({{"name", model}}); }

std::shared_ptr<nn::Module> detail::restore_network(const std::string& path, NamedTensors tensors, Device device,
                                                    bool is_all_state,
                                                    const std::function<std::unique_ptr<nn::Module>()>& make) {
  if (const auto name = find_non_finite(tensors)) fail(path, "'", *name, "' holds NaN or infinity.");
  const auto load_on = [&](Device place, NamedTensors state) {
    const DeviceScope here(place);
    const Random before = generator();
    std::unique_ptr<nn::Module> network = make();
    generator() = before;
    network->load_state(std::move(state));
    network->eval();
    return network;
  };
  try {
    load_on(Device::meta(), shapes_of(tensors));  // so that wrong sizes cost no memory
  } catch (const Error& error) {
    fail(path, error.what());
  }
  std::shared_ptr<nn::Module> network = load_on(is_all_state ? Device::meta() : device, std::move(tensors));
  network->to(device);
  return network;
}

void save_model(const std::string& path, const nn::Module& network, const ClassifierInfo& info) {
  info.preprocessing.check();
  const NamedTensors state = network.state();
  require(!info.model.empty() && !info.classes.empty(), "save_model", "give the network a name and its classes.");
  const nn::ImageModels table = nn::image_models();
  const auto is_named = [&](const nn::ImageModel& row) { return row.name == info.model; };
  if (std::any_of(table.begin(), table.end(), is_named) || nn::cifar_resnet(info.model))
    require_built_in(network, state, info);
  save_safetensors(path, {state, model_metadata(info)});
}

}  // namespace spool
