#include <spool/apps/commands/job.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/cluster/cluster.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/inference/onnx.hpp>

namespace spool::app {

Words Additions::translator_names() const {
  Words names{"transformer", "seq2seq"};
  for (const nn::TextModel& row : text) names.push_back(row.name);
  return names;
}

Words Additions::model_names() const {
  Words names;
  for (const nn::ImageModel& row : nn::image_models(images)) names.push_back(row.name);
  for (const std::string& name : translator_names()) names.push_back(name);
  if (make_task) names.push_back(task_model);
  return names;
}

Medium Job::medium() {
  std::string& model = settings.task.model;
  const Words names = own.model_names(), translators = own.translator_names();
  for (const std::string& name : std::count(names.begin(), names.end(), model) == 0 ? names : Words()) {
    if (wording::lowercase(name) == wording::lowercase(model)) model = name;
  }
  const tasks::Weights& weights = settings.task.weights;
  const std::string stored = weights ? weights.file().model() : "", name = stored.empty() ? model : stored;
  if (!model.empty() && !names_onnx_file(model) && name != model)
    throw Error(fmt::format("{} holds a {}, not a {}. Leave out --model.", without_secrets(weights.file().path), stored,
                            model));
  if (own.make_task && (name == own.task_model || (name.empty() && !weights))) return Medium::other;
  const bool sentences =
      !settings.text.source.empty() || (!settings.task.data.empty() && !data::may_hold_images(settings.task.data));
  return std::count(translators.begin(), translators.end(), name) > 0 || (weights && weights.file().is_translator()) ||
                 (name.empty() && !weights && sentences)
             ? Medium::text
             : Medium::images;
}

tasks::Task Job::make_task() {
  tasks::Task task;
  const std::vector<Json> found = gather_json(workers, [&] {
    const Medium kind = medium();
    const tasks::TaskOptions& options = settings.task;
    line.keep_to(kind, !options.model.empty() ? options.model : options.weights ? options.weights.path() : "this data");
    task = kind == Medium::other  ? own.make_task(options)
           : kind == Medium::text ? tasks::translation(options, settings.text)
                                  : tasks::classification(options, settings.images);
    Json facts{{"has_gpu", settings.fit.device.is_cuda()}, {"facts", task.facts}};
    for (const auto& [key, value] : task.metadata) facts[key] = std::hash<std::string>()(value);
    for (const tasks::HeldOut* split : {&task.validation, &task.test})
      facts["scored"].push_back(*split ? split->samples->size() : 0);
    for (const Setting& setting : line.to_repeat()) {  // each may have read its own config file
      if (setting.name != "device" && !setting.name.ends_with("threads")) facts[setting.name] = setting.values;
    }
    return facts;
  });
  const auto other = std::find_if(found.begin(), found.end(), [&](const Json& facts) { return facts != found[0]; });
  training::on_first_worker(workers, [&] {
    if (other == found.end()) return;
    throw Error(fmt::format("{} and {} {}", workers.host(0), workers.host(static_cast<int>(other - found.begin())),
                            other->at("has_gpu") != found[0]["has_gpu"]
                                ? "do not both have a GPU. Pass --device."
                                : "have other data, weights or settings under the same paths. Copy them again."));
  });
  for (const std::string& remark : task.notes) note(remark);
  const bool computes_long = task.training || task.test;
  if (computes_long && settings.fit.device == Device::cpu() && !settings.precision && !settings.input_only &&
      cpu_gains_from_bf16())
    note("this processor is faster with --precision bf16; --precision fp32 leaves out this note");
  return task;
}

tasks::Task Job::make_task(Medium wanted, const char* otherwise) {
  const tasks::TaskOptions& options = settings.task;
  if (!options.weights && !names_onnx_file(options.model))
    throw Error(fmt::format("--weights is required{}.\nSee `spool {} --help`.",
                            wanted == Medium::text ? "" : ", unless --model is an ONNX file", line.command));
  if (wanted != Medium::any && medium() != wanted)
    throw Error(fmt::format(
        "{} holds a {}. {}", without_secrets(options.weights.path()),
        options.weights.file().model().empty() ? "model from elsewhere" : options.weights.file().model(), otherwise));
  return make_task();
}

void require_replaceable(const Settings& settings, const Words& inputs, const std::string& mark) {
  const std::string& path = settings.file;
  FileSystem& files = file_system(path);
  const std::optional<int64_t> size = files.size(path);
  if (!size) return;
  for (const std::string& input : inputs) {
    if (!input.empty() && &file_system(input) == &files && files.identity(input) == files.identity(path))
      throw Error(fmt::format("--out {} is one of this command's inputs. Choose another name.", without_secrets(path)));
  }
  if (size != 0 && !settings.fit.overwrite && (size < 0 || files.read(path, 0, 512).find(mark) == std::string::npos))
    throw Error(fmt::format("--out {} exists, and spool did not write it. Choose another name, or pass --overwrite.",
                            without_secrets(path)));
}

}  // namespace spool::app
