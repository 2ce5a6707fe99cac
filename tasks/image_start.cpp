#include <spool/tasks/image_start.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/core/io/file_system.hpp>
#include <spool/core/math.hpp>
#include <spool/core/wording.hpp>
#include <spool/inference/onnx.hpp>
#include <spool/tasks/image_data.hpp>

namespace spool::tasks {

using wording::option;
using wording::with_commas;

namespace {

/// In the metadata of weights whose run began with untrained ones, so that it is resumed by the same recipe.
constexpr const char* from_scratch = "spool.from_scratch";

/// Batch norms that have seen no data still have means of zero.
bool has_learnt(const NamedTensors& tensors) {
  bool has_norms = false;
  for (const auto& [name, tensor] : tensors) {
    if (!name.ends_with("running_mean") || tensor.size() == 0) continue;
    if (max(abs(tensor.to(DType::float32))).item() > 0) return true;
    has_norms = true;
  }
  return !has_norms;
}

void set_channels(const char* name, const std::vector<float>& given, std::vector<float>& values) {
  if (given.size() > 1 && given.size() != values.size())
    throw Error(
        fmt::format("{} has {} values, but the images have {} channels.", option(name), given.size(), values.size()));
  for (size_t i = 0; i < values.size() && !given.empty(); ++i) values[i] = given[i % given.size()];
}

/// A new last layer's tensor, with the stored one's rows wherever `sources` names one.
Tensor with_rows(const Tensor& fresh, const Tensor& stored, const std::vector<int64_t>& sources) {
  if (!stored.defined() || stored.rank() == 0 || stored.size() / stored.shape()[0] != fresh.size() / fresh.shape()[0])
    return fresh;
  Tensors rows;
  for (int64_t row = 0; row < std::ssize(sources); ++row) {
    const Tensor own = slice(fresh, 0, row, row + 1);
    const int64_t source = sources[row];
    rows.push_back(
        source < 0 ? own : slice(stored, 0, source, source + 1).to(own.dtype()).to(own.device()).reshape(own.shape()));
  }
  return concatenate(rows, 0);
}

}  // namespace

ImageStart::ImageStart(Task& task, const ImageOptions& images) : table(nn::image_models(images.models)) {
  TaskOptions& options = task.options;
  std::string model = options.model;
  if (names_onnx_file(model)) {  // other weights may follow, under the graph's names
    const Weights graph(std::exchange(model, onnx_model_name));
    const std::optional<nn::ImageModel> row = onnx_model(graph.file());
    detail::require(row.has_value(), graph.path(), "this is no ONNX file. Give weights with ", option("weights"), ".");
    table.push_back(*row);
    if (!options.weights) options.weights = graph;
  }
  by_default = !options.weights && model.empty() && !options.data.empty() && !options.is_synthetic() && !options.timing;
  if (by_default) {
    detail::require(!is_local(options.data) || options.data == "fashion-mnist" ||
                        options.data.find_first_of("*?[") != std::string::npos ||
                        file_system(options.data).size(options.data),
                    options.data, "there is no such file or folder.");
    try {
      options.weights = download_model(default_image_weights, options.weights.on_download);
    } catch (const std::exception& error) {
      throw Error(fmt::format(
          "{}\nWith no model, spool starts from those weights. To train from scratch, which needs no network, pass {}.",
          error.what(), option("model", "resnet18")));
    }
    task.notes.push_back(fmt::format("no model is named, so this starts from {}; {} would train from scratch",
                                     default_image_weights, option("model", "resnet18")));
  }

  if (!options.weights) {
    if (model.empty()) throw Error(fmt::format("say which network to use, such as {}.", option("model", "resnet50")));
    const nn::ImageModel row = nn::find_image_model(table, model);
    const nn::ImageModelTraits& traits = row.traits;
    found = {row,
             {model,
              data::numbered_classes(0, traits.classes - 1),
              {traits.size, traits.crop_fraction, traits.mean, traits.deviation}},
             {}};
    return;
  }

  const ModelFile& file = options.weights.file();
  found = image_weights(file, model, table);
  has_weights = true;
  has_head = found.tensors.contains(found.row.traits.head + ".weight");
  task.pretrained = found.own || has_learnt(found.tensors);
  found.tensors.clear();
  if (!task.pretrained || file.metadata.contains(from_scratch)) task.metadata[from_scratch] = "true";
  if (file.path != options.weights.path() && !by_default && !names_hub_model(options.weights.path()))
    task.notes.push_back("the weights are " + without_secrets(file.path));
  task.notes.insert(task.notes.end(), found.notes.begin(), found.notes.end());
  if (!images.labels.empty()) {
    found.info.classes = read_labels(images.labels, options.table.encoding, found.info.classes);
    found.names_classes = true;
  }
  if (file.metadata.contains("onnx.untrained")) {
    task.untrained = file.path +
                     ": this network has never been trained, and PyTorch's exporter has folded its batch norms away, "
                     "so it would learn little. "
                     "This keeps them:\n  torch.onnx.export(model.eval(), (x,), \"net.onnx\", optimize=False)";
  }
}

data::Preprocessing ImageStart::preprocessing(const Task& task, const ImageOptions& images,
                                              const data::Images* stored) const {
  using Preparation = ImageWeights::Preparation;
  const bool trains = !task.options.split && !task.options.data.empty();
  data::Preprocessing chosen = found.info.preprocessing;
  if (found.preparation == Preparation::unknown && !trains && !task.options.timing &&
      (images.mean.empty() || images.deviation.empty())) {
    detail::fail(task.options.weights.path(),
                 "it does not say how pictures are prepared, and a guess could give wrong answers. For ImageNet's "
                 "usual way, pass ",
                 option("mean", "0.485,0.456,0.406"), " ", option("std", "0.229,0.224,0.225"),
                 ". For levels from 0 to 1, pass ", option("mean", "0"), " ", option("std", "1"), ".");
  }

  // Formats such as IDX store all pictures at one size, which is then the default.
  if (stored != nullptr && stored->has_own_size() && !task.options.is_synthetic() &&
      found.preparation == Preparation::usual) {
    chosen.size = stored->preprocessing.size;
    chosen.crop_fraction = stored->preprocessing.crop_fraction;
    if (!has_weights) chosen = stored->preprocessing;
  }
  const auto augments = [&](const char* word) {
    return std::count(images.augment.begin(), images.augment.end(), word) > 0;
  };
  const bool crops = images.resize ? images.resize == ImageOptions::Resize::crop
                                   : images.crop_fraction || augments("crop") || augments("standard");
  if (images.resize == ImageOptions::Resize::squash || ((!has_weights || by_default) && !crops))
    chosen.squash = true, chosen.crop_fraction = 1;
  if (images.resize == ImageOptions::Resize::crop) chosen.squash = false;
  chosen.crop_fraction = images.crop_fraction.value_or(chosen.crop_fraction);
  if (images.image_size) chosen.size = *images.image_size;
  set_channels("mean", images.mean, chosen.mean);
  set_channels("std", images.deviation, chosen.deviation);

  if (images.background) chosen.background = images.background;
  chosen.drops_alpha = !chosen.background && (images.drops_alpha || (chosen.drops_alpha && !trains));
  if (images.levels) {
    chosen.levels = images.levels;
  } else if (const auto used = trains && stored != nullptr ? stored->find_levels() : std::nullopt) {
    chosen.levels = (*used)[1] - (*used)[0] < 32768 ? *used : data::Levels{0, 65535};
  }

  chosen.check();
  const int64_t smallest = found.row.traits.smallest_size;
  if (std::min(chosen.size.height, chosen.size.width) < smallest) {
    throw Error(fmt::format("{0} needs images of {1}x{1} or more, but these are {2}. Pass {3}.", found.row.name,
                            smallest, to_string(chosen.size), option("image_size", std::to_string(smallest))));
  }
  return chosen;
}

void ImageStart::plan_loading(Task& task, const ClassifierInfo& info) const {
  if (!has_weights) return;
  const std::string path = without_secrets(task.options.weights.file().path), head = found.row.traits.head;
  const std::vector<std::string>& before = found.info.classes;
  const bool same = has_head && (task.options.split || found.info.head == info.head) &&
                    (found.names_classes ? before == info.classes : before.size() == info.classes.size());

  // For each class, the stored row that has its name, or -1.
  std::vector<int64_t> sources(info.outputs(), -1);
  std::map<std::string, int64_t> rows;
  for (size_t row = 0; has_head && found.names_classes && found.info.outputs() > 1 && row < before.size(); ++row)
    rows.emplace(before[row], row);
  for (size_t i = 0; i < sources.size(); ++i) sources[i] = rows.contains(info.classes[i]) ? rows[info.classes[i]] : -1;
  task.head_is_new = !same;
  if (!same && !task.options.data.empty() && !by_default) {
    const int64_t kept = std::ssize(sources) - std::count(sources.begin(), sources.end(), -1);
    task.notes.push_back(
        !has_head
            ? fmt::format("{} has no last layer ({}), so that is new", path, head)
            : fmt::format(
                  "{} has {} classes and the data {}, so the last layer ({}) is replaced{}", path,
                  with_commas(std::ssize(before)), with_commas(std::ssize(info.classes)), head,
                  kept > 0 ? fmt::format(", but for the rows of the {} classes that have the same names", kept) : ""));
  }

  task.load = [=, size = info.preprocessing.size, weights = task.options.weights, model = found.row.name,
               table = table](nn::Module& network) {
    const ModelFile& file = weights.file();
    NamedTensors tensors = image_weights(file, model, table).tensors_for(size);
    if (!same) {
      NamedTensors stored = tensors;
      const NamedTensors state = network.state();
      // A graph loses all that followed its features.
      std::erase_if(tensors, [&](const auto& entry) {
        return entry.first.starts_with(head + ".") || (model == onnx_model_name && !state.contains(entry.first));
      });
      for (const auto& [name, fresh] : state) {
        if (name.starts_with(head + ".")) tensors[name] = with_rows(fresh, stored[name], sources);
      }
    }
    try {
      network.load_state(tensors);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      const std::string advice = file.model().empty() ? advice_on_model(file, table) : "";
      const bool fits = advice.empty() || advice.find(option("model", model) + " ") != std::string::npos ||
                        advice.ends_with(option("model", model) + ".");
      throw Error(fmt::format("{}: {}\n{}", path, error.what(),
                              fits ? "Check that the classes and channels are those that it was trained on." : advice));
    }
  };
}

// Attention forgets what it has learnt at rates that convolutions with batch norm need.
std::optional<Recipe> ImageStart::tuning(const Task& task, const ImageOptions& images) const {
  if (!has_weights || task.metadata.contains(from_scratch) || !task.training || task.options.is_synthetic() ||
      task.options.timing)
    return std::nullopt;
  const DeviceScope shapes_only(Device::meta());
  const Random before = generator();
  const std::unique_ptr<nn::Module> network = task.make_network();
  generator() = before;
  network->eval();
  const nn::Dense* last = last_layer_call(static_cast<nn::Layer&>(*network), task.example(1, false).inputs).layer;
  if (last == nullptr || last->path() != task.head || !last->bias.defined()) return std::nullopt;
  const bool varies = (!images.augment.empty() && images.augment[0] != "none") || images.mixup > 0 || images.cutmix > 0;
  const NamedTensors buffers = network->buffers();
  const bool has_norms = std::any_of(buffers.begin(), buffers.end(),
                                     [](const auto& entry) { return entry.first.ends_with("running_mean"); });
  return Recipe{.batch_size = task.recipe.batch_size,
                .optimizer = OptimizerKind::adamw,
                .learning_rate = has_norms ? 5e-4 : 2e-5,
                .schedule = ScheduleKind::cosine,
                .warmup_share = 0.1,
                .most_epochs = varies ? 1 : 0,
                .first_layer_share = 0.1};
}

}  // namespace spool::tasks
