#include <spool/apps/tasks/start.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <set>
#include <spool/apps/report/output.hpp>
#include <spool/data/images.hpp>
#include <spool/inference/onnx.hpp>

namespace spool::app {
namespace {

Words parts_of(const std::string& name) {
  Words parts(1);
  for (const char letter : name) letter == '.' ? parts.emplace_back() : parts.back() += letter;
  return parts;
}

bool holds_fractions(const Tensor& tensor) { return is_float(tensor.dtype()) || tensor.dtype() == DType::float64; }

NamedTensors state_of(const nn::ImageModel& row) {
  const DeviceScope shapes_only(Device::meta());
  return row.make({.classes = row.traits.classes, .channels = std::ssize(row.traits.mean), .size = row.traits.size})
      ->state();
}

/// torchvision's name for a tensor of a ResNet in Hugging Face's transformers, such as
/// "resnet.encoder.stages.0.layers.1.layer.2.convolution.weight"; or the same name.
std::string from_transformers(const std::string& name) {
  Words parts = parts_of(name);
  if (parts[0] == "resnet") parts.erase(parts.begin());
  if (parts.size() < 3) return name;
  const bool convolution = parts[parts.size() - 2] == "convolution";
  const auto next = [](const std::string& digit) { return std::string(1, static_cast<char>(digit[0] + 1)); };
  if (parts[0] == "classifier") return "fc." + parts.back();
  if (parts[0] == "embedder") return (convolution ? "conv1." : "bn1.") + parts.back();
  if (parts[0] != "encoder" || parts.size() < 8) return name;
  const std::string layer = parts[5] == "shortcut" ? (convolution ? "downsample.0" : "downsample.1")
                                                   : (convolution ? "conv" : "bn") + next(parts[6]);
  return fmt::format("layer{}.{}.{}.{}", next(parts[2]), parts[4], layer, parts.back());
}

/// The files that torchvision publishes for its transformers still have these older names.
std::string from_older_vit(const std::string& name) {
  const size_t at = name.find(".mlp.linear_");
  if (at == std::string::npos) return name;
  return name.substr(0, at) + (name.find("linear_1", at) != std::string::npos ? ".mlp.0" : ".mlp.3") +
         name.substr(name.rfind('.'));
}

/// DataParallel and torch.compile put these into the names, wherever they wrap a part.
std::string unwrapped(const std::string& name) {
  Words parts = parts_of(name);
  std::erase_if(parts, [](const std::string& part) { return part == "module" || part == "_orig_mod"; });
  return fmt::format("{}", fmt::join(parts, "."));
}

/// What stands before most of the expected names, such as Lightning's "model.". Of equals, the shortest.
std::string common_prefix(const NamedTensors& tensors, const NamedTensors& expected) {
  constexpr size_t longest = 200;
  std::map<std::string, int64_t> counts{{"", 0}};
  for (const auto& [name, tensor] : tensors) {
    for (size_t at = 0; at < std::min(name.size(), longest); ++at) {
      if ((at == 0 || name[at - 1] == '.') && name.size() - at < longest && expected.contains(name.substr(at)))
        ++counts[name.substr(0, at)];
    }
  }
  return std::max_element(counts.begin(), counts.end(),
                          [](const auto& a, const auto& b) {
                            return std::pair(a.second, b.first.size()) < std::pair(b.second, a.first.size());
                          })
      ->first;
}

/// Gives the tensors the names in `expected`, where other programs' habits explain the difference. Returns what it did.
Words adapt_names(NamedTensors& tensors, const NamedTensors& expected) {
  Words notes;
  const auto rename = [&](std::string (*change)(const std::string&), const char* why) {
    NamedTensors renamed;
    bool changed = false;
    for (const auto& [name, tensor] : tensors) {
      const std::string other = expected.contains(name) ? name : change(name);
      changed = changed || other != name;
      renamed[other] = tensor;
    }
    if (!changed || renamed.size() < tensors.size()) return;
    tensors = std::move(renamed);
    notes.emplace_back(why);
  };
  rename(unwrapped, "'module.' and '_orig_mod.', which PyTorch's wrappers add, are left out of its names");
  if (tensors.contains("resnet.embedder.embedder.convolution.weight") ||
      tensors.contains("embedder.embedder.convolution.weight"))
    rename(from_transformers, "its names are those of Hugging Face's transformers, and are changed to torchvision's");
  rename(from_older_vit, "'linear_1' and 'linear_2' are changed to torchvision's present names");
  const std::string prefix = common_prefix(tensors, expected);
  if (!prefix.empty()) notes.push_back(fmt::format("'{}' is left out of its names", printable(prefix)));
  // A further tensor of fractions may be a layer that the model lacks, so that one stays, to be refused.
  NamedTensors kept;
  Words unused;
  for (const auto& [name, tensor] : tensors) {
    const std::string rest = name.starts_with(prefix) ? name.substr(prefix.size()) : "";
    if (name.starts_with(prefix) && (expected.contains(rest) || holds_fractions(tensor))) {
      kept[rest] = tensor;
    } else {
      unused.push_back(name);
    }
  }
  if (!unused.empty())
    notes.push_back("tensors that the model does not need, and are passed over: " + first_few(unused, 5));
  tensors = std::move(kept);
  return notes;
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
    return holds_fractions(wanted) && !name.starts_with(row.traits.head + ".");  // the classes may differ
  };
  for (const auto& [name, wanted] : expected) {
    if (must_match(name, wanted) && !outlines.contains(outline_of(wanted))) return false;
  }
  NamedTensors tensors = stored;
  adapt_names(tensors, expected);
  for (const auto& [name, wanted] : expected) {
    const auto found = tensors.extract(name);
    if (must_match(name, wanted) && (found.empty() || outline_of(found.mapped()) != outline_of(wanted))) return false;
  }
  return tensors.empty();
}

void adapt(ModelFile& file, const nn::ImageModel& row, const nn::ImageModels& models) {
  const NamedTensors expected = state_of(row);
  const auto is_expected = [&](const auto& entry) { return expected.contains(entry.first); };
  const ModelFile stored = file;
  const Words notes = adapt_names(file.tensors, expected);
  if (!stored.tensors.empty() && !expected.empty() &&
      std::none_of(file.tensors.begin(), file.tensors.end(), is_expected)) {
    throw Error(fmt::format("{}: its tensors have names such as '{}', and {}'s such as '{}'. {}", file.path,
                            printable(stored.tensors.begin()->first), row.name, expected.begin()->first,
                            advice_on_model(stored, models)));
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (expected.contains(name) && holds_fractions(expected.at(name)) && !holds_fractions(tensor) &&
        tensor.shape() == expected.at(name).shape())
      throw Error(fmt::format("{}: '{}' holds integers, as quantised weights do. Use the network's float weights.",
                              file.path, name));
  }
  for (const std::string& line : notes) note(fmt::format("{}: {}", without_secrets(file.path), line));
}

}  // namespace

std::string advice_on_model(const ModelFile& file, const nn::ImageModels& models) {
  std::set<Outline> outlines;
  for (const auto& [name, tensor] : file.tensors) outlines.insert(outline_of(tensor));
  Words fitting;
  for (const nn::ImageModel& row : models) {
    if (fits(file.tensors, outlines, row)) fitting.push_back("--model " + row.name);
  }
  if (!fitting.empty()) return fmt::format("Its tensors fit {}.", fmt::join(fitting, " or "));
  return "Its tensors fit none of this program's models, which have torchvision's names and shapes; `spool info` lists "
         "those.";
}

void Start::read_weights(const std::string& path) {
  const std::string stored = file.emplace(path).model(), shown = without_secrets(file->path);
  const auto& metadata = file->metadata;
  if (file->path != path) note("the weights are " + shown);
  if (metadata.contains("torch.key"))
    note(fmt::format("{}: the weights are those under '{}'", shown, printable(metadata.at("torch.key"))));
  if (metadata.contains("onnx.dropped"))
    note(shown + ": its last softmax is left out, since the loss and `predict` apply their own");
  described = !stored.empty();
  named = described && !metadata.contains("onnx.guessed");
  if (described && !model.empty() && model != stored)
    throw Error(fmt::format("{} holds a {}, not a {}. Leave out --model.", shown, stored, model));
  if (described) model = stored;
  if (std::optional<nn::ImageModel> imported = onnx_model(*file)) row = std::move(imported);
}

/// Other weights may follow, under the graph's names.
void Start::read_graph(const std::string& path) {
  model.clear();
  read_weights(path);
  if (!row) throw Error(fmt::format("--model {} is no ONNX file. Give weights with --weights.", without_secrets(path)));
}

Start::Start(const Job& job) : model(job.settings.model.name) {
  const Settings& settings = job.settings;
  if (names_onnx_file(model)) read_graph(settings.model.name);
  if (!settings.model.weights.empty()) read_weights(settings.model.weights);
  if (model.empty() && settings.bench.input_only)
    model = settings.model.text_flag.empty() && data::may_hold_images(settings.data.path) ? "resnet50"
                                                                                          : TranslatorInfo::model;
  if (model.empty()) {
    throw Error(file ? fmt::format("{} was not written by spool, so say which network it is for, with --model. {}",
                                   without_secrets(file->path), advice_on_model(*file, job.models))
                     : "say which network to use, such as --model resnet50.");
  }
  if (model == TranslatorInfo::model) return;
  try {
    if (!row) row = nn::find_image_model(job.models, model);
  } catch (const Error&) {
    if (!described)
      throw Error(fmt::format("there is no model '{}'. The choices are {}, or a file NAME.onnx.", model,
                              fmt::join(model_names(job.models), ", ")));
    throw Error(
        fmt::format("{0} holds a '{1}', which this program does not have. Use the program that trained it, or supply "
                    "the network in one of your own:\n"
                    "  return program::run(argc, argv, {{nn::image_model_of<YourNetwork>(\"{1}\")}});",
                    settings.model.weights, model));
  }
  if (file && !(described && model == onnx_model_name)) adapt(*file, *row, job.models);
}

}  // namespace spool::app
